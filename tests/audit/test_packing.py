"""The packing check passes the real collator, and fails one that has any of the usual faults."""

import shutil

import pytest

from packer.audit import packing, verify
from packer.training import Collator
from tests.audit.forge import errors_of
from tests.support import DATA

TOKENIZER = DATA / "packing/tokenizer"
CHATML = "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n{% endfor %}"


@pytest.mark.parametrize("template", ["", CHATML], ids=["bare", "chat"])
def test_the_collator_passes(sound_release, tmp_path, template):
    folder = shutil.copytree(TOKENIZER, tmp_path / "tokenizer")
    (folder / "chat_template.jinja").write_text(template)
    report = verify(sound_release, tokenizer=folder)
    assert (report.errors, report.stages) == ([], ["release", "packing"])


def supervise_every_audio_end(inputs, labels, mask, ids):
    labels[:, :-1, 0][inputs[:, 1:, 0] == ids.audio_end] = ids.audio_end


def forget_stop(inputs, labels, mask, ids):
    labels[labels == ids.audio_end] = -100


def leave_labels_unshifted(inputs, labels, mask, ids):
    labels[:] = labels.roll(1, 1)


def attend_to_padding(inputs, labels, mask, ids):
    mask[:] = True


def reverse_the_codebooks(inputs, labels, mask, ids):
    inputs[..., 1:], labels[..., 1:] = inputs[..., 1:].flip(2), labels[..., 1:].flip(2)


def blank_the_reference(inputs, labels, mask, ids):
    inputs[..., 1:][inputs[..., 0] == ids.user_slot] = 0


def pad_text_with_zeros(inputs, labels, mask, ids):
    inputs[inputs == ids.audio_pad] = 0


def lose_the_prompt(inputs, labels, mask, ids):
    inputs[..., 0][inputs[..., 0] < ids.pad] = 5


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (supervise_every_audio_end, "with a reference"),
        (forget_stop, "steps get a loss"),
        (leave_labels_unshifted, "one row ahead"),
        (attend_to_padding, "attention mask"),
        (reverse_the_codebooks, "the target"),
        (blank_the_reference, "the reference's rows"),
        (pad_text_with_zeros, "pad code"),
        (lose_the_prompt, "Instruction field"),
    ],
)
def test_a_faulty_collator_fails(sound_release, monkeypatch, spoil, said):
    class Faulty(Collator):
        def __call__(self, examples):
            batch = super().__call__(examples)
            spoil(batch["input_ids"], batch["labels"], batch["attention_mask"], self.ids)
            return batch

    monkeypatch.setattr(packing, "Collator", Faulty)
    report = verify(sound_release, tokenizer=TOKENIZER)
    assert errors_of(report) == {"packing"}
    assert all(said in finding.message for finding in report.errors)
