import json
import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import packer
from packer import open_release
from packer.report import clips, site
from packer.report.sample import Listening
from packer.report.site import write_report
from tests.corpora import make_rows, write_jsonl
from tests.report.support import MARKUP, fits_a_phone, visit, wait_until
from tests.support import TINY_CHECKPOINT


def open_clip(page, report, clip_id):
    visit(page, report / "clips.html", urlencode({"id": clip_id}))
    expect(page.locator("#title")).to_have_text(clip_id)


def listed(page):
    return page.locator("#list strong")


def test_the_overview_leads_to_the_clips_behind_its_numbers(page, report):
    visit(page, report / "index.html")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#audit")).to_contain_text("The audit passed")
    expect(page.locator("#rejected td.name").first).to_have_text("<i>lost")
    expect(page.locator("#checks tbody tr")).to_contain_text("input")
    expect(page.locator(".plot svg")).to_have_count(7)  # three of them are of the sound's quality
    expect(page.locator("#cues tr", has_text="polite").locator(".number")).to_have_text("4")
    assert fits_a_phone(page)
    for table, link, count in (
        ("#cues", "polite", 4),
        ("#by-language", "English", 7),
        ("#by-voice", MARKUP, 1),
        ("#flagged", "transcript_differs", 1),
    ):
        page.locator(table).get_by_role("link", name=link).click()
        expect(listed(page)).to_have_count(count)
        page.go_back()


def test_plots_follow_the_colour_scheme(page, report):
    visit(page, report / "index.html")
    bar = page.locator(".plot path[style*='--accent']").first
    expect(bar).to_have_css("fill", "rgb(36, 86, 199)")
    page.emulate_media(color_scheme="dark")
    expect(bar).to_have_css("fill", "rgb(130, 169, 255)")


def test_every_clip_shows_its_instruction_as_printed(page, report, release):
    for example in open_release(release):
        open_clip(page, report, example.id)
        caption = page.locator("#caption").text_content()
        script = "\n".join(page.locator("#script li > span").all_text_contents())
        assert f"GENERAL: {caption}\nSCRIPT:\n{script}" == example.instruction
    open_clip(page, report, MARKUP)
    expect(page.locator("#remarks")).to_contain_text("transcript_differs")
    assert fits_a_phone(page)


def test_a_word_seeks_and_the_versions_switch_in_place(page, report):
    open_clip(page, report, "en-kitchen-1")
    page.locator("#script .word", has_text="dinner?").click()
    assert page.evaluate("$('audio-original').currentTime") == pytest.approx(1.858, abs=0.002)
    expect(page.locator(".word.now")).to_have_text(["dinner?", "dinner?"])
    wave = page.locator("#wave").get_attribute("d")

    page.keyboard.press("s")
    assert page.evaluate("$('audio-codec').currentTime") == pytest.approx(1.858, abs=0.002)
    assert page.locator("#wave").get_attribute("d") != wave

    page.keyboard.press("Space")
    wait_until(page, "$('audio-codec').currentTime > 2")
    before, after = page.evaluate(
        """() => {
            const before = $("audio-codec").currentTime;
            $("versions").firstElementChild.click();
            return [before, $("audio-original").currentTime];
        }"""
    )
    assert after == pytest.approx(before, abs=0.05)
    assert page.evaluate("[$('audio-original').paused, $('audio-codec').paused]") == [False, True]
    expect(page.locator("#script li.now")).to_contain_text("It smells very good.")

    page.keyboard.press("j")
    expect(page.locator("#title")).to_have_text("en-weather-1")
    page.locator("#timeline .word", has_text="windy").click()
    assert page.evaluate("$('audio-original').currentTime") > 1.5


def test_search_filters_and_order_survive_a_reload(page, report):
    open_clip(page, report, "en-kitchen-1")
    page.keyboard.press("/")
    page.keyboard.type("SCHLÜSSEL sigh")  # holds keys that mark and move, outside the box
    expect(listed(page)).to_have_text(["de-lost-keys-1"])
    page.fill("[name=q]", '"sigh long"')
    expect(page.locator("#message")).to_contain_text("No clip matches")
    page.fill("[name=q]", '"long sigh"')
    page.select_option("[name=language]", "en")
    page.select_option("[name=order]", "shortest")
    expect(listed(page)).to_have_text(["en-harbour-34", "en-lost-keys-1"])
    page.reload()
    expect(listed(page)).to_have_text(["en-harbour-34", "en-lost-keys-1"])
    expect(page.locator("#tally")).to_have_text("0 good, 0 bad")


def review(page, report, marks, saved):
    for clip_id, keys in marks.items():
        for key in keys:
            open_clip(page, report, clip_id)
            page.keyboard.press(key)
    page.reload()
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(saved)
    return saved


def test_marks_exclude_clips_over_two_rounds_of_review(page, report, build, tmp_path):
    marks = {MARKUP: "b", "de-station-1": "bg", "en-station-1": "bu"}
    saved = review(page, report, marks, tmp_path / "marks.jsonl")
    assert list(map(json.loads, saved.read_text(encoding="utf-8").splitlines())) == [
        {"id": MARKUP, "mark": "bad"},
        {"id": "de-station-1", "mark": "good"},
    ]
    second = build(tmp_path / "release", exclude=saved)
    write_report(open_release(second), tmp_path / "report", Listening(sample=0))
    review(page, tmp_path / "report", {"en-kitchen-1": "b"}, saved)
    third = open_release(build(tmp_path / "release", exclude=saved))
    assert {rejection.id for rejection in third.rejections} == {MARKUP, "en-kitchen-1", "<i>lost"}
    assert len(third) == 12


def test_without_audio_the_page_says_why_and_finds_clips_in_every_file(page, release, tmp_path, monkeypatch):
    for module in (clips, site):
        monkeypatch.setattr(module, "CHUNK_CLIPS", 4)
    write_report(open_release(release), tmp_path, Listening(device="cpu"))
    last = open_release(release)[13]
    open_clip(page, tmp_path, last.id)
    expect(page.locator("#no-audio")).to_contain_text(re.compile("no audio.*--sources.*--codec", re.DOTALL))
    expect(page.locator("#transport")).to_be_hidden()
    page.locator("#script .word").last.click()
    expect(page.locator("#script .word.now")).to_have_text(last.transcript.split()[-1])


def test_a_damaged_release_gets_a_report_that_says_so(page, release, tmp_path):
    damaged = shutil.copytree(release, tmp_path / "release")
    (damaged / "data/validation/validation-00000.tar").unlink()
    written = write_report(open_release(damaged), tmp_path / "report", Listening(sample=0))
    assert (written.ok, written.unreadable) == (False, 2)
    visit(page, written.page)
    expect(page.locator("#audit")).to_contain_text(
        re.compile("failed.*validation-00000.tar is missing", re.DOTALL)
    )
    assert str(tmp_path) not in page.content()
    open_clip(page, tmp_path / "report", "en-harbour-34")
    expect(page.locator("#remarks")).to_have_text(
        "This clip cannot be shown: its shard is missing or damaged."
    )


def test_lines_are_set_as_their_script_is_written(page, tmp_path):
    texts = {"zh": ["今", "天", "好。"], "he": ["BBC", "שלום", "עולם!"]}
    rows = [
        row
        | {"id": code, "language": code, "transcript": None, "events": [], "split": "train"}
        | {"words": [{"text": text, "start": n / 10, "end": (n + 1) / 10} for n, text in enumerate(words)]}
        for row, (code, words) in zip(make_rows(tmp_path, 2), texts.items(), strict=True)
    ]
    rows[0] |= {"events": None}  # an author's timeline is printed with a space between any two words
    options = {"codec": TINY_CHECKPOINT, "cache": tmp_path / "cache", "recogniser": "parakeet", "workers": 1}
    packer.build(write_jsonl(tmp_path / "clips.jsonl", rows), out=tmp_path / "release", **options)
    write_report(
        open_release(tmp_path / "release"), tmp_path / "report", Listening(0, 0, (), None, None, "cpu")
    )
    visit(page, tmp_path / "report/index.html")
    expect(page.get_by_text("Character rate")).to_be_visible()
    open_clip(page, tmp_path / "report", "zh")
    assert page.locator("#script .speech .spoken").text_content() == " 今天好。"
    open_clip(page, tmp_path / "report", "he")
    lefts = [word.bounding_box()["x"] for word in page.locator("#script .word").all()]
    assert len(lefts) == 3 and lefts == sorted(lefts, reverse=True)
