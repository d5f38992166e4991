"""With `-s`, these print the figures of docs/delivery.md."""

import csv
from typing import NamedTuple

import numpy as np
import pytest

from packer import audio
from packer.core.records import Samples
from packer.core.timebase import SPEECH_RATE
from packer.instruction import measured
from packer.models import pitch


class Take(NamedTuple):
    speaker: str
    style: str
    speech: Samples
    track: pitch.Track

    def measured(self, axis):
        return measured.measure(self.track, [], len(self.speech) / SPEECH_RATE).get(axis)


@pytest.fixture(scope="module")
def takes(external_data):
    folder = external_data / "data/speech"
    rows = list(csv.DictReader((folder / "clips.csv").read_text("utf-8").splitlines()))
    clips = [audio.convert(audio.decode(folder / row["file"]), SPEECH_RATE) for row in rows]
    return [Take(r["speaker"], r["style"], c, pitch.track(c)) for r, c in zip(rows, clips, strict=True)]


def test_pitch_agrees_with_praat(takes):
    parselmouth = pytest.importorskip("parselmouth")
    pairs, median_gaps = [], []
    for take in takes:
        sound = parselmouth.Sound(take.speech[:, 0].astype(float), SPEECH_RATE)
        praat = sound.to_pitch_ac(time_step=0.01, pitch_floor=60, pitch_ceiling=800)
        theirs = praat.selected_array["frequency"]
        pairs.append([take.track.pitch_hz[(praat.xs() * 100).astype(int)], np.where(theirs, theirs, np.nan)])
        if take.style != "whisper":
            median_gaps.append(abs(12 * np.log2(take.measured("pitch") / np.nanmedian(pairs[-1][1]))))
    ours, theirs = np.concatenate(pairs, axis=1)
    cents = np.abs(1200 * np.log2(ours / theirs))
    cents = cents[np.isfinite(cents)]
    voicing = np.mean(np.isnan(ours) == np.isnan(theirs))
    print(f"{len(cents)} frames: median {np.median(cents):.1f} cents, {np.mean(cents > 300):.1%} over 300")
    print(f"voicing {voicing:.1%}; clip medians {np.median(median_gaps):.2f}, at most {max(median_gaps):.2f}")
    assert np.median(cents) < 15 and np.mean(cents > 300) < 0.025
    assert voicing > 0.85 and np.median(median_gaps) < 0.5


@pytest.mark.parametrize("speaker", ["emodb_03", "emodb_08"])
@pytest.mark.parametrize("axis", ["pitch", "pitch_range"])
def test_angry_takes_measure_higher_than_sad_ones(takes, speaker, axis):
    angry, sad = (
        [take.measured(axis) for take in takes if (take.speaker, take.style) == (speaker, style)]
        for style in ("anger", "sadness")
    )
    print(f"{speaker} {axis}: angry {angry}, sad {sad}")
    assert min(angry) > max(sad)


def test_only_whispers_lack_pitch(takes):
    assert [take.style for take in takes if take.measured("voicing") < 5] == ["whisper", "whisper"]
