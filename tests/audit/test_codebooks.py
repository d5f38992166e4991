"""A release with another number of codebooks than 12, through everything that reads one."""

import json

import datasets
import pytest
from msgspec.structs import replace

import packer
from packer.export import decode_clip, export
from packer.report.sample import Listening
from packer.report.site import write_report
from tests.support import TINY_CHECKPOINT
from tests.training.releases import TOKENIZER


def test_every_reader_follows_the_manifest(forge, tmp_path):
    for clip in forge.clips:
        clip.codes = clip.codes[:, :5].copy()
    forge.lock = replace(forge.lock, codec=replace(forge.lock.codec, codebooks=5))
    forge.seal()
    release = packer.open_release(forge.folder)
    example = release[0]
    assert example.codes.shape == (example.frames, 5)
    assert packer.verify(release, tokenizer=TOKENIZER).errors == []

    row = next(iter(datasets.load_dataset(str(forge.folder), split="train", streaming=True)))
    assert packer.Collator(TOKENIZER, codebooks=5)([row])["input_ids"].shape[2] == 6
    with pytest.raises(packer.DataError, match="codebooks="):
        packer.Collator(TOKENIZER)([row])
    with pytest.raises(packer.UsageError, match="packer build --codebooks 12"):
        packer.Collator(TOKENIZER, release=release, codebooks=12)

    export(release, "moss-jsonl", tmp_path / "moss")
    first = json.loads((tmp_path / "moss/train.jsonl").read_text().splitlines()[0])
    assert first["audio_codes"] == example.codes.tolist()
    with pytest.raises(packer.UsageError, match=r"packer build .* --codebooks 12"):
        export(release, "humanness", tmp_path / "humanness")

    decoded = decode_clip(release, example.id, tmp_path / "clip.wav", str(TINY_CHECKPOINT))
    assert len(decoded.samples) == example.samples
    written = write_report(release, tmp_path / "report", Listening(sample=0), audit=False)
    assert written.ok and "5 codebooks" in written.page.read_text()
