"""A build destroys no work unless `--replace` says so."""

import shutil

import pytest

import packer
from packer import UsageError
from packer.release.prose import OPENING
from tests.corpora import fingerprint, make_rows, write_jsonl
from tests.support import DATA


@pytest.fixture
def rebuild(build, tmp_path):
    rows = make_rows(tmp_path, 12)

    def run(chosen=slice(8), cells=lambda row: {}, **settings):
        manifest = write_jsonl(tmp_path / "m.jsonl", [row | cells(row) for row in rows[chosen]])
        return build(manifest, ratios="1,0,0", **settings)

    return run


def test_a_pilot_or_other_recordings_do_not_replace_a_full_release(rebuild):
    before = fingerprint(out := rebuild().path)
    with pytest.raises(UsageError, match=r"8 clips, and this pilot lacks 1 of them.*--replace"):
        rebuild(limit=7)
    with pytest.raises(UsageError, match="lacks 4 of them, such as 'clip-0'"):
        rebuild(slice(4, 12), lambda row: {"id": f"clip-{int(row['id'][5:]) - 4}"})  # under the same ids
    rebuild(limit=2, dry_run=True)
    assert fingerprint(out) == before
    assert rebuild(limit=2, replace=True).manifest.totals.clips == 2
    assert rebuild(slice(8, 12)).manifest.totals.clips == 4  # a pilot is nobody's work


def test_an_ordinary_rebuild_needs_no_flag(rebuild):
    rebuild()
    rebuild(cells=lambda row: {"id": row["id"].upper(), "caption": "Another."})
    rebuild(slice(2, 12))
    assert rebuild(slice(2, 12), where="id = 'clip-3'").manifest.totals.clips == 1


def test_the_owners_text_and_header_fields_survive(rebuild):
    card = rebuild().path / "README.md"
    mine = "## Consent\n\nEvery speaker agreed, in Köln. {{ not a template }} \\1"
    edited = (
        card.read_text().replace(OPENING, f"{OPENING}\n{mine}").replace("configs:", "viewer: false\nconfigs:")
    )
    card.write_bytes(edited.replace("\n", "\r\n").encode("utf-8-sig"))  # as Notepad saves it
    rebuild(slice(9), title="New title")
    once = card.read_text()
    assert mine in once and "\nviewer: false\n---" in once and "# New title" in once and "9 clips" in once
    rebuild(slice(9), title="New title")
    assert card.read_text() == once and packer.verify(card.parent).ok


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("## Limits\n", "## Limits\n\nOnly adults.\n", "the section 'Limits'"),
        ("- webdataset\n", "- webdataset\n- german\n", "the header's `tags`"),
        (OPENING, "All mine.", "its text"),
    ],
)
def test_any_other_edit_of_the_card_stops_a_rebuild(rebuild, old, new, named):
    card = rebuild().path / "README.md"
    fresh = card.read_text()
    card.write_text(edited := fresh.replace(old, new))
    with pytest.raises(UsageError, match=f"would lose: in {named}"):
        rebuild()
    assert card.read_text() == edited
    rebuild(replace=True)
    assert card.read_text() == fresh


def test_a_card_of_format_1_is_kept_beside_the_new_one(rebuild, tmp_path):
    shutil.copytree(DATA / "format-1", tmp_path / "release")
    with pytest.raises(UsageError, match="lacks"):  # its clips, but not its card, stand in the way
        rebuild()
    kept = rebuild(replace=True).path / "README.format-1.md"
    assert kept.read_text() == (DATA / "format-1/README.md").read_text()
