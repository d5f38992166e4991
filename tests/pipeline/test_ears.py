"""`build --ears`, with random weights: the scores mean nothing, but must arrive where they belong."""

import huggingface_hub
import pytest

import packer
from packer import audio
from packer.cli import _with_values
from packer.core.errors import UsageError
from packer.core.hardware import Placement
from packer.corpus import Input, open_corpus
from packer.instruction.scored import Wording
from packer.models.ears.outputs import SCORE_NAMES, named
from packer.models.ears.rater import Rater
from packer.models.ears.windows import around_sentence
from packer.pipeline.build import run_build
from packer.pipeline.settings import load_settings
from packer.release.format import SidecarSummary
from packer.scores.names import canonical_scores
from tests.corpora import wav_bytes, write_jsonl
from tests.curate.planted import read_jsonl
from tests.pipeline.runners import InProcess
from tests.support import EXAMPLES, TINY_CHECKPOINT

STATION, KITCHEN = (EXAMPLES / f"audio/en-{name}-1.mp3" for name in ("station", "kitchen"))


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    (folder / "blip.wav").write_bytes(wav_bytes(0, 0.09))
    given = {row["id"]: row for row in read_jsonl(EXAMPLES / "clips.jsonl")}
    first, second = given["en-kitchen-1"]["sentences"]
    rows = [
        {"id": "bare", "audio": str(STATION), "words": given["en-station-1"]["words"]},
        given["en-kitchen-1"]
        | {"id": "given", "audio": str(KITCHEN), "scores": {"Anger": 9}, "embedding": [1, 0] * 125}
        | {"sentences": [first, second | {"cue": None, "scores": {"TEMP": 60}}]},
        {"id": "blip", "audio": "blip.wav", "words": []},
    ]
    return write_jsonl(folder / "clips.jsonl", [row | {"language": "en", "split": "train"} for row in rows])


@pytest.fixture(scope="module")
def build(manifest, narrow_ears):
    def run(name, **settings):
        places = {"out": manifest.parent / name, "cache": manifest.parent / "cache", "ears": narrow_ears}
        loaded = load_settings(input=manifest, codec=TINY_CHECKPOINT, **places | settings)
        return packer.open_release(run_build(loaded, InProcess()).path)

    return run


@pytest.fixture(scope="module")
def release(build):
    return build("release")


def test_the_clip_and_each_sentence_are_scored_and_worded(release, narrow_ears):
    sidecar, speech = release.sidecar("bare", SidecarSummary), audio.convert(audio.decode(STATION), 16_000)
    cuts = [around_sentence(one.start, one.end, len(speech)) for one in sidecar.sentences]
    rater = Rater(str(narrow_ears), Placement("cpu", "fp32", 1))
    whole, *sentences = rater.rate([(speech, cut) for cut in (range(len(speech)), *cuts)])
    assert len(sentences) == 2
    assert [one.scores for one in sidecar.ears.sentences] == [named(one.values) for one in sentences]
    assert (sidecar.ears.identity, sidecar.ears.proposals) == (whole.identity, whole.proposals)
    row = next(row for row in release.index().to_pylist() if row["id"] == "bare")
    assert [row[name] for name in SCORE_NAMES] == whole.values

    wording, example = Wording(), release["bare"]
    assert example.caption_source == "scores" and wording.caption(named(whole.values)) in example.instruction
    for position, rating in enumerate(sentences):
        assert f"({wording.cue(named(rating.values), 'bare', position)}; " in example.text
    assert len(whole.proposals) > 10 and not sidecar.events  # it has no sound but its words
    assert release.lock.settings.ears.startswith("sha256:")
    assert "Humaneness Ears, run with weights from a folder." in (release.path / "README.md").read_text()


def test_what_the_input_gives_wins(release):
    sidecar, example = release.sidecar("given", SidecarSummary), release["given"]
    assert example.caption_source == "given" and sidecar.measurements["Anger"] == 9
    assert [one.cue.split(",")[0] for one in sidecar.sentences] == ["curious", "very fast"]
    assert len(sidecar.events) == 1 < len(sidecar.ears.proposals)
    assert release.sidecar("blip", SidecarSummary).ears is None


def test_the_release_gives_curation_all_that_was_heard(release):
    with open_corpus(Input(release.path), map, with_audio=False) as corpus:
        notes = {clip.id: clip.notes() for clip in corpus.clips()}
        assert set(SCORE_NAMES) <= set(corpus.columns.axes)
    sidecar = release.sidecar("bare", SidecarSummary)
    assert notes["bare"].scores == canonical_scores(sidecar.measurements) and len(notes["bare"].scores) == 100
    assert notes["bare"].sentences[1].scores["Fear"] == sidecar.ears.sentences[1].scores["Fear"]
    assert notes["bare"].embedding == pytest.approx(sidecar.ears.identity)
    assert (notes["given"].scores["Anger"], notes["given"].embedding[:2]) == (9, (1, 0))


def test_where_sees_the_scores_and_runs_no_model_again(build, release, monkeypatch):
    monkeypatch.delattr(Rater, "rate")
    kept = build("calm", where='anger < 5 and "dnsmos:OVRL" is not null')
    assert [example.id for example in kept] == ["bare"]


def test_weights_that_cannot_be_had_stop_the_build(build, manifest, monkeypatch):
    def refuse(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(UsageError, match=r"(?s)ears-base-medium.*fetch ears-medium.*--ears FOLDER"):
        build("never", ears=True)
    with pytest.raises(UsageError, match="is not a folder of Humaneness Ears"):
        build("never", ears=manifest.parent)
    assert not (manifest.parent / "never").exists()


def test_the_pinned_weights_are_asked_for_by_revision(build, narrow_ears, monkeypatch):
    asked = set()

    def download(repository, file, revision):
        asked.add((repository, revision))
        return narrow_ears / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    release = build("pinned", ears=True, where="id = 'given'")
    pin = release.lock.models["ears-medium"]
    assert asked == {(pin.repository, pin.revision)} and release.lock.settings.ears.endswith(pin.revision)
    assert release.sidecar("given", SidecarSummary).ears


def test_the_folder_may_be_left_out():
    assert _with_values(["in", "--ears"]) == ["in", f"--ears={load_settings(ears=True).ears}"]
    assert _with_values(["--ears", "--skip-bad"])[0] == "--ears=ears-medium"
    assert _with_values(["--ears", "folder"]) == ["--ears", "folder"]
