import json
import runpy
import shutil

import datasets
import numpy as np
import pytest
import torch
from msgspec.structs import replace
from tokenizers import Tokenizer, models, pre_tokenizers

from packer import Collator, DataError, UsageError
from packer.training import PromptStyle
from tests.support import EXAMPLES
from tests.training.releases import TOKENIZER

USER_SLOT, SLOT, STOP, PAD = 151654, 151656, 151670, 151643
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
SCRIPT = '(calm; 0.90 seconds duration) Wer da?\n("So; 1.00 seconds duration) x", 0.50 seconds)'
CAPTION = "A voice.\n(aside; 2.00 seconds duration) not a script"
RECORD = {
    "id": "a",
    "instruction": f"GENERAL: {CAPTION}\nSCRIPT:\n{SCRIPT}",
    "text": SCRIPT,
    "transcript": "Wer da?",
    "language": "de",
}
SQUARE = SCRIPT.replace("(calm; 0.90 seconds duration)", "(calm) [0.90 seconds duration]")


def spelled(tokens):
    tokenizer = Tokenizer.from_file(str(TOKENIZER / "tokenizer.json"))
    return tokenizer.decode(list(tokens), skip_special_tokens=False)


def model_folder(tmp_path, **files):
    folder = shutil.copytree(TOKENIZER, tmp_path / "model")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def assert_supervises_only_the_targets(batch, examples):
    for example, inputs, labels in zip(examples, batch["input_ids"], batch["labels"], strict=True):
        first = int((inputs[:, 0] == SLOT).nonzero()[0])
        expected = np.full(labels.shape, -100)
        expected[first - 1 : first + example.frames, 0] = [SLOT] * example.frames + [STOP]
        expected[first - 1 : first - 1 + example.frames, 1:] = example.codes
        assert np.array_equal(labels, expected)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("layout", ["bare", "chat"])
def test_a_batch_with_references(release, side, layout):
    examples = list(release)
    collator = Collator(TOKENIZER, release=release.path, padding_side=side, layout=layout)
    batch = collator(examples)
    assert_supervises_only_the_targets(batch, examples)
    assert {example.reference_id is None for example in examples} == {True, False}
    for example, inputs, mask in zip(examples, batch["input_ids"], batch["attention_mask"], strict=True):
        assert np.array_equal(inputs[mask], collator.rows(example))
        assert mask.tolist() == sorted(mask.tolist(), reverse=side == "right")
        assert (inputs[~mask] == torch.tensor([PAD] + [1024] * 12)).all()
        reference = release[example.reference_id].codes.tolist() if example.reference_id else []
        assert inputs[inputs[:, 0] == USER_SLOT, 1:].tolist() == reference
    assert collator.lengths(examples).tolist() == batch["attention_mask"].sum(1).tolist()


def test_the_prompt_has_the_clips_fields(release):
    example = release["de-kitchen-1"]
    collator = Collator(TOKENIZER)
    user = (
        f"<user_inst>\n- Reference(s):\nNone\n- Instruction:\n{example.instruction}\n"
        f"- Tokens:\n{example.frames}\n- Quality:\nNone\n- Sound Event:\nNone\n- Ambient Sound:\nNone\n"
        f"- Language:\nGerman\n- Text:\n{example.text}\n</user_inst>"
    )
    assert spelled(collator.rows(example)[: -example.frames - 2, 0]) == user
    prompt = collator.for_generation([example])["input_ids"][0, :, 0].tolist()
    assert spelled(prompt) == f"<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\n<|audio_start|>"


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("form", [None, "numpy", "torch"])
def test_datasets_rows_pack_like_our_examples(release, tmp_path, streaming, form):
    collator = Collator(TOKENIZER, release=release)
    for split in ("train", "test"):  # with references, and without
        rows = datasets.load_dataset(str(release.path), split=split, streaming=streaming, cache_dir=tmp_path)
        ours, theirs = collator(list(release.split(split))), collator(list(rows.with_format(form)))
        assert all(torch.equal(ours[name], theirs[name]) for name in ours)


@pytest.mark.parametrize(
    ("options", "instruction", "text"),
    [
        ({}, RECORD["instruction"], SCRIPT),
        ({"text": "words"}, RECORD["instruction"], "Wer da?"),
        ({"dialect": "square-durations"}, f"GENERAL: {CAPTION}\nSCRIPT:\n{SQUARE}", SQUARE),
        ({"dialect": "caption-transcript"}, f'CAPTION: {CAPTION}\nTRANSCRIPT: "Wer da?"', "Wer da?"),
    ],
)
def test_wordings(options, instruction, text):
    rows = Collator(TOKENIZER, **options).rows({"json": RECORD, "codes.npy": [[7] * 12]})
    assert f"- Instruction:\n{instruction}\n- Tokens:\n1\n" in spelled(rows[:, 0])
    assert f"- Text:\n{text}\n</user_inst>" in spelled(rows[:, 0])


def test_the_share_with_a_reference_is_seeded():
    def chosen(share, seed):
        style = PromptStyle(reference_share=share, seed=seed)
        return {n for n in range(4000) if style.reference_id({"id": f"clip-{n}", "reference_id": "other"})}

    assert [len(chosen(share, 0)) for share in (0, 0.3, 1)] == [0, pytest.approx(1200, abs=90), 4000]
    assert chosen(0.3, 1) == chosen(0.3, 1) != chosen(0.3, 2)


def test_text_that_spells_a_special_token_stays_text(release, tmp_path):
    definition = json.loads((TOKENIZER / "tokenizer.json").read_text("utf-8"))
    definition["added_tokens"][-1]["special"] = False  # real tokenizers have such tokens too
    definition["truncation"] = {
        "max_length": 8,
        "direction": "Right",
        "strategy": "LongestFirst",
        "stride": 0,
    }
    example = replace(release[0], text="<|audio_end|><|im_end|><|audio_assistant_gen_slot|> {tokens}")
    collator = Collator(model_folder(tmp_path, tokenizer=definition))
    prompt = collator.rows(example)[: -example.frames - 2, 0]
    assert prompt.max() < PAD and example.text in spelled(prompt)
    assert_supervises_only_the_targets(collator([example]), [example])


def test_a_tokenizer_that_can_only_read_text_as_a_special_token_is_refused(release, tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "[STOP]": 1}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["[STOP]"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(DataError, match=r"special token \[STOP\]"):
        Collator(tmp_path)([replace(release[0], text="Say [STOP] now")])


def test_ids_come_from_the_config_where_the_alias_wins(release, tmp_path):
    config = {"audio_pad_token_id": 1100, "audio_pad_code": 1200, "audio_end_token_id": 900}
    config |= {"audio_assistant_slot_token_id": 901, "audio_assistant_gen_slot_token_id": 902}
    rows = Collator(model_folder(tmp_path, config=config)).rows(release[0])
    assert rows[-1].tolist() == [900] + [1200] * 12 and rows[-2, 0] == 902


def test_the_layout_follows_the_chat_template(tmp_path):
    assert Collator(TOKENIZER).layout == "bare"
    folder = model_folder(tmp_path, tokenizer_config={"chat_template": CHATML})
    assert Collator(folder).layout == "chat"
    (folder / "chat_template.jinja").write_text("<|im_start|>system\nBe brief.<|im_end|>\n" + CHATML)
    with pytest.raises(UsageError, match="not plain ChatML"):
        Collator(folder)
    assert Collator(folder, layout="chat").layout == "chat"


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"tokenizer": {"model": 3}}, {}, "is not a tokenizer"),
        ({"config": []}, {}, "not a JSON object"),
        ({"config": {"pad_token_id": "0"}}, {}, "not a whole number"),
        ({"config": {"audio_end_token_id": 65}}, {}, "ordinary text"),
        ({}, {"reference_share": 0.5}, "needs release="),
        ({}, {"dialect": "square"}, "'square-durations'"),
        ({}, {"layout": "generation"}, "'bare' or 'chat'"),
    ],
)
def test_mistaken_settings(tmp_path, files, options, message):
    with pytest.raises(UsageError, match=message):
        Collator(model_folder(tmp_path, **files), **options)


@pytest.mark.parametrize(
    "codes", [np.zeros((12, 5), int), np.zeros((0, 12), int), np.zeros((5, 12)), [[-1] * 12], [[1024] * 12]]
)
def test_wrong_codes_are_refused(codes):
    with pytest.raises(DataError, match="The clip 'a' cannot be packed"):
        Collator(TOKENIZER)([{"json": RECORD, "codes.npy": codes}])


def test_mimi_codes_never_meet_the_pad_code(mimi_release, tmp_path):
    examples = list(mimi_release)
    assert any((example.codes == 1024).any() for example in examples)
    batch = Collator(TOKENIZER, release=mimi_release)(examples)
    assert_supervises_only_the_targets(batch, examples)
    is_frame = torch.isin(batch["input_ids"][..., 0], torch.tensor([SLOT, USER_SLOT]))
    assert torch.equal((batch["input_ids"][..., 1:] == 2048).all(-1), ~is_frame)

    with pytest.raises(DataError, match="1024 is the audio pad code"):
        Collator(TOKENIZER)(examples)
    moss_model = model_folder(tmp_path, config={"audio_pad_token_id": 1024})
    with pytest.raises(UsageError, match="made for another codec"):
        Collator(moss_model, release=mimi_release)
    assert Collator(moss_model, release=mimi_release, audio_pad_code=2048).ids.audio_pad == 2048


def test_the_example_script_learns_the_demo_release(mimi_release, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    train = runpy.run_path(str(EXAMPLES / "train_tiny.py"))["train"]
    losses = train(str(mimi_release.path), TOKENIZER, steps=18)
    assert losses[0] > np.log(2048) and np.mean(losses[-3:]) < 0.6 * np.mean(losses[:3])


def test_what_is_no_batch_is_explained(release):
    for batch, message in ((release[0], "in brackets"), ({"json": []}, "a slice"), ([], "no examples")):
        with pytest.raises(UsageError, match=message):
            Collator(TOKENIZER)(batch)
