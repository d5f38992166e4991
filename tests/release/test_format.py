"""The index of format 2, and format 1 read as format 2."""

import gzip
import json
import shutil

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_hexdigest

import packer
from packer.core.records import SPLITS, Rejection
from packer.core.splits import group_of
from packer.export import export
from packer.release import format as fmt
from packer.release.index import coverage_by, index_of, index_schema, join_index, totals_of
from packer.release.upgrade import Upgrade
from tests.audit.forge import edit_json
from tests.support import DATA

STORED = DATA / "format-1"


@given(
    st.lists(st.dictionaries(st.sampled_from(["pitch", "zeta", "alpha"]), st.just(1.0))), st.integers(0, 9)
)
def test_the_columns_do_not_depend_on_the_shards(measurements, cut):
    rows = [{"id": str(number)} for number in range(len(measurements))]
    parts = [index_of(rows[part], measurements[part]) for part in (slice(cut), slice(cut, None))]
    assert join_index(parts).equals(index_of(rows, measurements))
    assert join_index([index_of(rows, measurements).slice(0, cut)]).equals(parts[0])


def test_a_measurement_cannot_replace_a_fact():
    with pytest.raises(ValueError, match="frames"):
        index_of([{}], [{"frames": 1.0}])


@given(
    st.lists(
        st.tuples(st.sampled_from(SPLITS), st.sampled_from([None, "", "a"]), st.sampled_from(["b", "a:b"]))
    )
)
def test_totals_and_coverage_equal_a_plain_count(clips):
    counted = {"frames": 2, "samples": 3600, "words": 1, "events": 0}
    rows = [{"split": split, "subset": subset, "scenario": name, **counted} for split, subset, name in clips]
    index = pa.Table.from_pylist(rows, index_schema())
    totals, by_split = totals_of(index, SPLITS)
    for found, splits in ((totals, SPLITS), *((by_split[split], [split]) for split in SPLITS)):
        own = [group_of(subset, name) for split, subset, name in clips if split in splits]
        assert found == fmt.Totals(len(own), len(set(own)), 2 * len(own), 3600 * len(own), len(own), 0)
    for row in coverage_by("subset", index, 1):
        own = [split for split, subset, _ in clips if subset == row.value]
        assert (row.clips, row.hours) == ({split: own.count(split) for split in SPLITS}, len(own))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "release")


def measure_first_clip(folder):
    """The stored release has no measurements, so one clip gets a new sidecar at the end of its shard."""
    sidecar = packer.open_release(folder).sidecar(0, dict) | {
        "measurements": {"pitch": 99.5},
        "script_wer": 0.25,
    }
    member, index = gzip.compress(msgspec.json.encode(sidecar)), pq.read_table(folder / fmt.INDEX)
    rows = index.to_pylist()
    with (folder / fmt.sidecar_shard_of(rows[0]["shard"])).open("ab") as shard:
        rows[0].update(
            sidecar_offset=shard.tell(), sidecar_size=len(member), sidecar_xxh3=xxh3_64_hexdigest(member)
        )
        shard.write(member)
    pq.write_table(pa.Table.from_pylist(rows, index.schema), folder / fmt.INDEX)


def test_format_1_has_the_columns_of_format_2(stored):
    measure_first_clip(stored)
    release = packer.open_release(stored)
    index = release.index()
    assert index.schema == index_schema() and (index["pitch"][0].as_py(), index["script_wer"][0].as_py()) == (
        99.5,
        0.25,
    )
    for row, example in zip(index.to_pylist(), release, strict=True):
        assert all(row[name] == getattr(example, name) for name in fmt.ClipFacts.__struct_fields__)
        assert (example.start, example.end, example.words_source) == (None, None, "given")
        measured = {name: row[name] for name in fmt.MEASUREMENTS if row[name] is not None}
        assert measured == release.sidecar(example.id).all_measurements()
    assert release.index(["start"]).to_pylist() == [{"start": None}] * 12
    assert release.lock.settings.where is None


def test_format_1_needs_its_sidecars_only_for_measurements(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "release", ignore=shutil.ignore_patterns("sidecars"))
    lock = json.loads((folder / fmt.LOCK).read_text())
    lock["models"]["parakeet"] = {"repository": "", "revision": "", "license": "", "credit": "", "files": {}}
    (folder / fmt.LOCK).write_text(json.dumps(lock))
    release = packer.open_release(folder)
    assert release[0].words_source is None and release.index(["words_source"])[0].null_count == 12
    with pytest.raises(packer.DataError, match="has no measurements"):
        release.index(["pitch"])


@pytest.mark.parametrize(
    ("reason", "check"),
    [
        ("excluded on review", "exclude"),
        ("the word error rate against the script is 0.500, over --max-wer 0.2", "max-wer"),
        ("the file is empty", "input"),
    ],
)
def test_format_1_rejections_get_their_check(reason, check):
    assert Upgrade.rejection(Rejection("a", reason)) == Rejection("a", reason, check)


@pytest.mark.parametrize("format", ["moss-jsonl", "humanness"])
def test_format_1_exports(format, stored, tmp_path):
    """The stored release is Mimi's, which these exports refuse, so its manifest is made to name MOSS."""
    edit_json(
        stored / fmt.MANIFEST, lambda d: d.update(codec=msgspec.to_builtins(packer.codec.describe("moss-v2")))
    )
    assert sum(export(packer.open_release(stored), format, tmp_path / "out").clips.values()) == 12
