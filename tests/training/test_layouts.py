"""Against rows made by MOSS-TTS's own processor."""

import json

import numpy as np
import pytest

from packer.training import Collator, Prompt, labels_of
from tests.support import DATA

VECTORS = DATA / "packing"


def read(name):
    return {row["id"]: row for row in map(json.loads, (VECTORS / name).read_text("utf-8").splitlines())}


RECORDS = read("records.jsonl")


@pytest.fixture(scope="module")
def layouts():
    return Collator(VECTORS / "tokenizer").layouts


@pytest.fixture(params=RECORDS)
def record(request):
    return RECORDS[request.param]


def prompt_of(record):
    single = [record["ref_audio_codes"]] if "ref_audio_codes" in record else []
    references = tuple(map(np.array, record.get("reference_audio_codes", single)))
    fields = (record.get(name) for name in ("text", "instruction", "tokens", "language"))
    return Prompt(*fields, references)


def test_bare_rows_and_labels(layouts, record):
    expected = read("expected_bare.jsonl")[record["id"]]
    rows = layouts.training(prompt_of(record), record["audio_codes"], "bare")
    assert rows.tolist() == expected["input_ids"]
    assert labels_of(rows, layouts.ids).tolist() == expected["labels"]


def test_generation_rows(layouts, record):
    expected = read("expected_generation.jsonl")[record["id"]]
    assert layouts.generation(prompt_of(record)).tolist() == expected["input_ids"]


def test_chat_rows_with_every_frame_supervised(layouts, record):
    expected = read("expected_sft_chatml.jsonl")[record["id"]]
    rows = layouts.training(prompt_of(record), record["audio_codes"], "chat")
    assert rows[:-1].tolist() == expected["input_ids"]  # MOSS's trainer drops the last row
    labels, first = labels_of(rows, layouts.ids), expected["first_audio_row"]
    frames = len(record["audio_codes"])
    assert np.flatnonzero(labels[:, 0] != -100).tolist() == list(range(first - 1, first + frames))
    assert labels[first - 1 : first - 1 + frames, 1:].tolist() == record["audio_codes"]
