"""All scores and labels here are made up."""

import csv

import pytest
from playwright.sync_api import expect

from packer import audio
from packer.corpus import Input
from packer.corpus.listing import walk
from packer.curate.contours.study import find_contours
from packer.curate.contrast import contrast
from packer.curate.mining.command import Options, mine
from packer.curate.mining.rules import Rule
from packer.curate.mining.splitting import Splitting
from tests.corpora import make_rows, sha256, write_jsonl
from tests.report.support import MARKUP, fits_a_phone, visit, wait_until
from tests.support import EXAMPLES


@pytest.fixture
def ramp(tmp_path):
    """Four clips of a second or so, at the percentiles 1/8, 3/8, 5/8 and 7/8."""
    rows = [
        row | {"voice": "v", "split": "train", "caption": MARKUP, "scores": {"Anger": n, "Relief": 3 - n}}
        for n, row in enumerate(make_rows(tmp_path, 4, seconds=1))
    ]
    return Input(write_jsonl(tmp_path / "clips.jsonl", rows))


def test_a_chain_card_tells_its_numbers_and_plays_from_a_clip(page, ramp, tmp_path):
    (card,) = mine(ramp, tmp_path / "out", Rule("AB2", "Anger", "Relief"), Options(render=Splitting())).cards
    visit(page, tmp_path / "out/index.html")
    expect(page.locator("main")).to_contain_text("0.90 means “above 90 % of the corpus”")
    expect(page.locator("#tiers tr", has_text="2 clips").locator("td")).to_have_text(["3", "3", *"–" * 11])
    page.get_by_role("link", name="0.75").click()
    shown = page.locator(":target .chain")
    expect(shown).to_contain_text("Anger rises from 0.12 to 0.88, while Relief falls from 0.88 to 0.12.")
    expect(shown.locator("dd")).to_have_text("not measured")
    third = shown.locator("tbody tr").nth(2)
    for text in (MARKUP, "Guten Tag.", "0.62", f"{abs(card.rendering.gains_db[2]):.1f} dB"):
        expect(third).to_contain_text(text)
    shown.locator("audio").evaluate("audio => { audio.onplaying = () => (window.began = audio.currentTime) }")
    third.click()
    expect(third).to_have_class("now")
    wait_until(page, "window.began")
    assert page.evaluate("began") == pytest.approx(2.05, abs=0.3)
    assert fits_a_phone(page)


def test_without_an_axis_every_score_has_a_row_of_tiers(page, ramp, tmp_path):
    mine(ramp, tmp_path / "out", Rule(), Options())
    visit(page, tmp_path / "out/index.html")
    expect(page.locator("#tiers tbody td:nth-child(2)")).to_have_text(["6", "0"])


@pytest.mark.parametrize("by_hash", [False, True])
def test_the_matrix_plays_the_median_pair_one_take_at_a_time(page, tmp_path, by_hash):
    rows = make_rows(tmp_path / "input", 6, seconds=2)
    recordings = [tmp_path / "input" / row["audio"] for row in rows]
    for n, (row, vuln) in enumerate(zip(rows, (3, 1.9, 3, 2.0, 3, 2.1), strict=True)):
        row |= {"voice": f"{MARKUP}{n // 2}", "script": "Guten Tag.", "scores": {"Fear": 1.3, "VULN": vuln}}
        row |= {"emotion": "Fear", "intensity": "moderate", "delivery": ("free", "contained")[n % 2]}
        row |= {"audio": None, "sha256": sha256(recordings[n].read_bytes())} if by_hash else {}
    manifest = write_jsonl(tmp_path / "input/takes.jsonl", rows)
    contrast(Input(manifest, tmp_path / "input/audio" if by_hash else None), tmp_path / "out")
    assert not [path for path in walk(tmp_path) if path.suffix == ".flac"]

    visit(page, tmp_path / "out/index.html")
    expect(page.locator(".verdict .tag")).to_have_text(["contained", "thin"])
    expect(page.locator(".verdict tr", has_text="VULN")).to_contain_text("−1.00")
    for player, recording in zip(page.locator("audio").all(), recordings[2:4], strict=True):
        played = audio.decode(tmp_path / "out" / player.get_attribute("src"))
        assert (played.samples == audio.decode(recording).samples).all()
        player.evaluate("audio => audio.play()")
    assert page.locator("audio").evaluate_all("all => all.map(audio => audio.paused)") == [True, False]
    assert fits_a_phone(page)


def test_contours_lead_from_label_to_family_and_back(page, tmp_path):
    with (labels := tmp_path / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        judged = [
            (path.stem, "one", MARKUP if path.name < "e" else "calm") for path in EXAMPLES.glob("*/*.mp3")
        ]
        csv.writer(file).writerows([("id", "listener", "label"), *judged])
    study = find_contours(
        Input(EXAMPLES), tmp_path / "out", cache=tmp_path / "cache", labels=labels, families=2
    )
    top = max((row for row in study.lifts if row.label == MARKUP), key=lambda row: row.lift)

    visit(page, tmp_path / "out/index.html")
    page.locator(".chip", has_text=MARKUP).click()
    first = page.locator(":target tbody tr").first
    expect(first).to_contain_text(f"{top.lift:.2f}")
    first.get_by_role("link").click()
    expect(page.locator(":target h3")).to_have_text(top.name.capitalize())
    page.locator(":target audio").first.evaluate("audio => audio.play()")
    page.locator(":target").get_by_role("link", name="calm").click()
    expect(page.locator(":target h3")).to_have_text("calm")
    assert fits_a_phone(page)
