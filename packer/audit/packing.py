"""Examples packed by the collator, checked row by row against rules that are stated here a second time."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers import Tokenizer

from packer.audit.clips import Clips
from packer.audit.findings import Findings
from packer.core.errors import DataError
from packer.core.processes import batched
from packer.core.records import Codes
from packer.release import format as fmt
from packer.release import open_release
from packer.training import Collator, TokenIds

Rows = NDArray[np.int64]  # [rows, 1 + codebooks]

_CLIPS = 128  # with a reference, and as many without
_BATCH = 4  # more than one, so that there is padding to check
_NO_LOSS = -100


def check_packing(clips: Clips, folder: Path, findings: Findings) -> None:
    release = open_release(clips.root)
    collators = [Collator(folder, release=release, reference_share=share) for share in (0, 1)]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    order = clips.shuffled()
    referring = pc.is_valid(clips.table["reference_id"]).to_numpy()
    samples = order[:_CLIPS], list(islice((row for row in order if referring[row]), _CLIPS))

    for with_reference, (collator, sample) in enumerate(zip(collators, samples, strict=True)):
        for rows in batched(sample, _BATCH):
            records = [clips.record(row) for row in rows]
            try:
                batch = collator([release[record.id] for record in records])
            except DataError as error:
                findings.add("packing", str(error))
                continue
            arrays = (batch[name].numpy() for name in ("input_ids", "labels", "attention_mask"))
            for row, record, inputs, labels, mask in zip(rows, records, *arrays, strict=True):
                reference = None
                if with_reference:
                    reference = clips.codes(pc.index(clips.table["id"], record.reference_id).as_py())
                packed = _Packed(inputs, labels, mask.astype(bool), collator.ids)
                if fault := next(packed.faults(record, clips.codes(row), reference, tokenizer), None):
                    message = f"Packed with{'' if with_reference else 'out'} a reference, {fault}."
                    findings.add("packing", message, record.id, frames=record.frames)


class _Packed:
    """One example of a batch."""

    def __init__(self, inputs: Rows, labels: Rows, attended: NDArray[np.bool_], ids: TokenIds) -> None:
        self.inputs, self.labels, self.attended, self.ids = inputs, labels, attended, ids

    def faults(
        self, record: fmt.ClipRecord, codes: Codes, reference: Codes | None, tokenizer: Tokenizer
    ) -> Iterator[str]:
        """Take only the first fault, because each rule assumes that those before it hold."""
        inputs, labels, ids = self.inputs, self.labels, self.ids
        if not inputs.shape == labels.shape == (len(self.attended), channels := 1 + codes.shape[1]):
            yield f"the inputs are {[*inputs.shape]} and the labels {[*labels.shape]}, not [L, {channels}]"
        tokens = inputs[:, 0]
        if np.any(self.attended == (tokens == ids.pad)) or np.count_nonzero(np.diff(self.attended)) > 1:
            yield "the attention mask does not cover exactly what is not padding"
        if not self._holds(ids.assistant_slot, codes):
            yield "the target is not the clip's codes between audio-start and STOP"
        if not (
            self._holds(ids.user_slot, reference) if reference is not None else ids.user_slot not in tokens
        ):
            yield "the reference's rows are not those of `reference_id`"
        is_frame = np.isin(tokens, (ids.assistant_slot, ids.user_slot))
        if np.any(inputs[~is_frame, 1:] != ids.audio_pad):
            yield "a row of text or padding has something other than the pad code in its audio channels"

        first, frames = int(np.argmax(tokens == ids.assistant_slot)), len(codes)
        if (steps := np.count_nonzero((labels != _NO_LOSS).any(axis=1))) != frames + 1:
            yield f"{steps} steps get a loss, not T + 1 = {frames + 1}"
        due = np.full_like(labels, _NO_LOSS)
        due[first - 1 : first + frames - 1] = inputs[first : first + frames]
        due[first + frames - 1, 0] = ids.audio_end
        if not np.array_equal(labels, due):
            yield "the labels are not the frames and STOP, one row ahead of the inputs"

        prompt = tokenizer.decode(tokens[:first][(self.attended & ~is_frame)[:first]].tolist())
        fields = {"Instruction": record.instruction, "Tokens": str(frames), "Text": record.text}
        for name, value in fields.items():
            # Through the tokenizer and back, since it may normalise.
            if tokenizer.decode(tokenizer.encode(f"- {name}:\n{value}\n").ids) not in prompt:
                yield f"the prompt's {name} field is not the record's"

    def _holds(self, slot: int, codes: Codes) -> bool:
        """Whether the rows of this slot are these codes, in one run between audio-start and audio-end."""
        tokens = self.inputs[:, 0]
        rows = np.flatnonzero(tokens == slot)
        run = [self.ids.audio_start, *[slot] * len(codes), self.ids.audio_end]
        return (
            np.array_equal(self.inputs[rows, 1:], codes)
            and tokens[rows[0] - 1 : rows[-1] + 2].tolist() == run
        )
