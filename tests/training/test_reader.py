import io
import json
import os
import shutil
import tarfile

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import packer
from packer import DataError, UsageError
from tests.corpora import make_rows, write_jsonl


@pytest.fixture
def copy(release, tmp_path):
    return shutil.copytree(release.path, tmp_path / "copy")


def test_every_way_in_gives_what_the_tars_hold(release):
    stored = []
    for shard in (shard for shard in release.manifest.shards if shard.path.startswith("data/")):
        with tarfile.open(release.path / shard.path) as tar:
            members = [tar.extractfile(member).read() for member in tar]
        stored += zip(
            map(json.loads, members[1::2]), map(np.load, map(io.BytesIO, members[::2])), strict=True
        )
    assert len(stored) == len(release) == 13
    for position, (record, codes) in enumerate(stored):
        for example in (release[position], release[np.int64(position - 13)], release[record["id"]]):
            assert msgspec.structs.asdict(example) | {"codes": None} == record | {"codes": None}
            assert example.codes.dtype == np.int16 and example.codes.flags.writeable
            assert np.array_equal(example.codes, codes)
    for split in ("train", "validation", "test"):
        ids = [record["id"] for record, _ in stored if record["split"] == split]
        assert [example.id for example in release.split(split)] == ids
        assert [example.id for example in release.split(split)[::-2]] == ids[::-2]


def test_examples_compare_by_their_codes_too(release):
    one, other = release[0], release[0]
    assert (one == other, one != other) == (True, False)
    other.codes[0, 0] ^= 1
    assert (one == other, one != other) == (False, True)


def test_what_is_not_there(release, tmp_path):
    assert "en-kitchen-1" in release and "en-kitchen-2" not in release and "\udcff" not in release
    with pytest.raises(KeyError, match="no clip with the id 'en-kitchen-2'"):
        release["en-kitchen-2"]
    with pytest.raises(IndexError):
        release.split("validation")[2]
    with pytest.raises(UsageError, match="train, validation, test"):
        release.split("dev")
    with pytest.raises(UsageError, match="There is no release"):
        packer.open_release(tmp_path / "nowhere")


def test_reading_outlives_a_change_of_folder_and_leaves_no_file_open(release, tmp_path, monkeypatch):
    monkeypatch.chdir(release.path.parent)
    opened = packer.open_release()
    monkeypatch.chdir(tmp_path)
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    assert list(opened) == list(release)
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208


@pytest.mark.parametrize("member", ["codes", "record", "sidecar"])
def test_a_flipped_bit_is_noticed(copy, member):
    release = packer.open_release(copy)
    row = release.index().to_pylist()[3]
    path = copy / (row["shard"].replace("data", "sidecars") if member == "sidecar" else row["shard"])
    content = bytearray(path.read_bytes())
    content[row[f"{member}_offset"] + row[f"{member}_size"] - 4] ^= 1
    path.write_bytes(content)
    read = release.sidecar if member == "sidecar" else release.__getitem__
    assert read(2)
    with pytest.raises(DataError, match="does not match the index"):
        read(3)


@pytest.mark.parametrize("name", ["manifest.json", "index.parquet", "data/train/train-00000.tar"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 700)], ids=["gone", "cut"])
def test_a_damaged_file_is_named(copy, name, damage):
    damage(copy / name)
    with pytest.raises(DataError, match=name):
        packer.open_release(copy)[0]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("shard", "../elsewhere.tar"),
        ("shard", None),
        ("key", "short"),
        ("codes_offset", -1),
        ("codes_offset", None),
        ("record_size", -(10**6)),
        ("record_size", 10**15),
    ],
)
def test_a_wrong_index_is_a_fault_of_the_data(copy, column, value):
    index = pq.read_table(copy / "index.parquet")
    values = pa.array([value, *index[column].to_pylist()[1:]], index[column].type)
    pq.write_table(index.drop_columns(column).append_column(column, values), copy / "index.parquet")
    with pytest.raises(DataError):
        packer.open_release(copy)[0]


def test_a_release_rebuilt_under_a_reader_is_never_mixed_with_it(build, tmp_path):
    rows = make_rows(tmp_path, 3)
    rows[0]["id"] = "Mu\u0308de/a.b"
    release = packer.open_release(build(write_jsonl(tmp_path / "m.jsonl", rows)).path)
    assert release["Mu\u0308de/a.b"] == release["M\u00fcde/a.b"]
    build(write_jsonl(tmp_path / "m.jsonl", [row | {"caption": "Other."} for row in rows]))
    for read in (lambda: release[0], lambda: release.sidecar(0), release.index):
        with pytest.raises(DataError, match="open it again"):
            read()
