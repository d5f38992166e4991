import json
import shutil

import pytest

import packer
from packer.corpus import Input
from packer.release import open_release
from packer.report.sample import Listening
from packer.report.site import write_report
from tests.corpora import make_rows, write_jsonl
from tests.report.support import MARKUP
from tests.support import EXAMPLES, TINY_CHECKPOINT, unavailable

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """The 13 examples, a flagged clip that is markup wherever it can be, and a clip without its audio."""
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("input") / "examples")
    rows = [json.loads(line) for line in (folder / "clips.jsonl").read_text(encoding="utf-8").splitlines()]
    hostile, lost = make_rows(folder, 2)
    hostile |= dict.fromkeys(("id", "caption", "voice", "subset", "scenario"), MARKUP)
    hostile |= {
        "transcript": "Other words",
        "words": [{"text": "<b>Tag</b>", "start": 0.05, "end": 0.3}],
        "sentences": [{"start": 0.05, "end": 0.3, "cue": MARKUP}],
        "events": [{"start": 0.2, "end": 0.4, "text": f"{MARKUP})"}],
    }
    return write_jsonl(folder / "clips.jsonl", [*rows, hostile, lost | {"id": "<i>lost", "audio": "no.wav"}])


@pytest.fixture(scope="session")
def build(manifest, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    def build(out, **settings):
        options = {"codec": str(TINY_CHECKPOINT), "device": "cpu", "workers": 1, "skip_bad": True}
        packer.build(manifest, out=out, cache=cache, title=MARKUP, **options, **settings)
        return out

    return build


@pytest.fixture(scope="session")
def release(build, tmp_path_factory):
    return build(tmp_path_factory.mktemp("built") / "release")


@pytest.fixture(scope="session")
def report(release, manifest, tmp_path_factory):
    """With audio for the flagged clip and two named ones."""
    out = tmp_path_factory.mktemp("report")
    ids = ("en-kitchen-1", "en-weather-1")
    write_report(
        open_release(release), out, Listening(1, 0, ids, Input(manifest), str(TINY_CHECKPOINT), "cpu")
    )
    return out


@pytest.fixture(scope="session")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not found:
        unavailable("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=_QUIET)


@pytest.fixture
def page(browser):
    """A test fails if its page logs an error, asks for anything but a file, or runs a user's text."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on(
            "console", lambda message: message.type in ("error", "warning") and faults.append(message.text)
        )
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url))
        yield page
        assert page.locator("img, main script, main b, main i").count() == 0
    assert faults == []
