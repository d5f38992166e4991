"""Real Mimi and real Parakeet, on real speech."""

import json
from functools import cache

import numpy as np
import pytest

import packer
from packer import audio
from packer.audit import verify
from packer.core.errors import UsageError
from packer.models import asr, codec
from tests.audit.forge import Forge, errors_of
from tests.support import EXAMPLES, TINY_CHECKPOINT

SPEECH = {
    "en/lj_001-0002.wav": "in being comparatively modern.",
    "en/lj_001-0008.wav": "has never been surpassed.",
    "de/emodb_03a01Fa.wav": "Der Lappen liegt auf dem Eisschrank.",
}


def test_real_speech_passes_and_exchanged_codes_fail(
    external_data, mimi_weights, parakeet_weights, tmp_path, monkeypatch
):
    monkeypatch.setattr(asr, "load_recogniser", cache(asr.load_recogniser))  # load it once for all audits
    rows = []
    for number, (name, transcript) in enumerate(SPEECH.items()):
        samples = audio.convert(audio.decode(external_data / "data/speech" / name), 24_000)
        padded = np.pad(samples, ((0, 48_000 - len(samples)), (0, 0)))  # equal lengths hide the exchange
        audio.write(tmp_path / f"{number}.wav", audio.Audio(padded, 24_000))
        words = [
            {"text": w, "start": n * 0.3, "end": n * 0.3 + 0.3} for n, w in enumerate(transcript.split())
        ]
        rows.append({"audio": f"{number}.wav", "language": name[:2], "words": words})
    source, release = tmp_path / "clips.json", tmp_path / "release"
    source.write_text(json.dumps(rows))
    packer.build(source, out=release, codec="mimi", cache=tmp_path / "cache", measure=False)

    report = verify(release, sources=source, canary=5, workers=1)
    assert (report.ok, len(report.canary)) == (True, 3)
    assert all(clip.similarity > 0.9 and clip.word_error_rate <= 0.25 for clip in report.canary)

    forge = Forge(release)
    forge["0"].codes, forge["1"].codes = forge["1"].codes, forge["0"].codes
    forge.seal()
    assert verify(release, sources=source, workers=1).ok
    report = verify(release, sources=source, canary=3, workers=1)
    assert {(finding.check, finding.clip) for finding in report.errors} == {
        (check, clip) for check in ("canary-words", "canary-similarity") for clip in "01"
    }


@pytest.fixture
def unheard(forge):
    """In a language that Parakeet lacks, so that only the tiny checkpoint runs."""
    for clip in forge.clips:
        clip.record["language"] = "ja"
    forge.seal()
    return forge.folder


def test_a_canary_that_compared_nothing_says_so(unheard):
    report = verify(unheard, canary=2, codec=TINY_CHECKPOINT)
    assert (report.ok, report.counts["canary-unjudged"], len(report.canary)) == (True, 1, 2)
    assert verify(unheard, canary=1, codec=TINY_CHECKPOINT).canary == report.canary[:1]


@pytest.mark.parametrize("spoil", [lambda samples: samples[:-1], lambda samples: samples * np.nan])
def test_a_decoder_that_gives_wrong_audio(unheard, monkeypatch, spoil):
    class Spoiled:
        def __init__(self, *arguments, real=codec.decoder_for):
            self.decoder = real(*arguments)

        def decode(self, clips):
            return list(map(spoil, self.decoder.decode(clips)))

    monkeypatch.setattr(codec, "decoder_for", Spoiled)
    assert errors_of(verify(unheard, canary=1, codec=TINY_CHECKPOINT)) == {"canary-audio"}


def test_custom_codes_need_their_checkpoint(sound_release):
    with pytest.raises(UsageError, match="--codec"):
        verify(sound_release, sources=EXAMPLES, canary=1, workers=1)
