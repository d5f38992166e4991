"""`--where` on a release."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import packer
from packer.corpus.selection import select
from packer.export import export
from packer.release.index import index_schema
from packer.release.subset import references_within
from packer.report.sample import Listening
from packer.report.site import write_report
from packer.training import PromptStyle
from tests.corpora import make_rows, write_jsonl
from tests.support import DATA, run_packer


@pytest.fixture
def release(build, tmp_path):
    rows = make_rows(tmp_path, 12)
    for number, row in enumerate(rows):
        row.update(
            Take=number,
            frames=-1,
            DNSMOS=number / 4,
            voice="ana",
            scenario=f"s{number}",
            split="test" if number > 9 else "train",
        )
    return packer.open_release(build(write_jsonl(tmp_path / "m.jsonl", rows)).path)


def test_the_index_and_the_input_choose_clips_and_all_else_follows(release, tmp_path):
    kept = select(release, "take % 2 = 0 and frames > 0")  # `frames` is the index's, not the input's
    ids = {f"clip-{number}" for number in range(0, 12, 2)}
    assert {example.id for example in kept} == set(kept.index(["id"])[0].to_pylist()) == ids
    assert (kept.manifest.totals.clips, len(kept.split("train")), len(kept.split("test"))) == (6, 5, 1)
    assert kept.manifest.totals.frames == sum(release[clip].frames for clip in ids)
    assert kept["clip-4"].instruction == release["clip-4"].instruction and "clip-1" not in kept
    assert kept.sidecar("clip-4").source["Take"] == 4
    assert {example.reference_id for example in kept.split("train")} <= ids
    assert kept["clip-10"].reference_id is None
    assert kept.index(["reference_id"])[0].to_pylist() == [example.reference_id for example in kept]

    export(kept, "moss-jsonl", tmp_path / "out", "train", PromptStyle(reference_share=1))
    rows = [json.loads(line) for line in (tmp_path / "out/train.jsonl").read_text().splitlines()]
    assert len(rows) == 5
    assert all(row["ref_audio_codes"] in [other["audio_codes"] for other in rows] for row in rows)

    written = write_report(kept, tmp_path / "report", Listening(sample=0), audit=False)
    assert (written.clips, written.unreadable) == (6, 0) and "take % 2 = 0" in written.page.read_text()
    assert len(select(release, "dnsmos >= 2")) == 4  # the input's, since the build did not measure it
    with pytest.raises(packer.UsageError, match="Did you mean Take"):
        select(release, "takes > 1")
    with pytest.raises(packer.UsageError, match=r"nothing to export.*where false"):
        export(select(release, "false"), "moss-jsonl", tmp_path / "none")


def test_show_on_format_1():
    printed = run_packer("show", DATA / "format-1", "--where", "language = 'de' and pitch is null").stdout
    assert [line.split()[1] for line in printed.splitlines() if line.split()[:1] == ["all"]] == ["6"]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3), st.integers(0, 12)), max_size=12))
def test_a_dropped_reference_is_replaced_by_the_next_fit_one(clips):
    rows = [
        {
            "id": str(n),
            "scenario": str(scenario),
            "audio_sha256": str(n),
            "reference_id": str(to) if to < len(clips) else None,
        }
        for n, (_, scenario, to) in enumerate(clips)
    ]

    def walk(own):
        other = clips[own][2]
        for step in range(len(clips)):
            if other >= len(clips):
                break
            if clips[other][0] and (not step or clips[other][1] != clips[own][1]):
                return str(other)
            other = clips[other][2]
        return None

    kept = np.array([clip[0] for clip in clips], bool)
    found = references_within(pa.Table.from_pylist(rows, index_schema()), kept)
    assert found.to_pylist() == [walk(own) for own in np.flatnonzero(kept)]
