import os
import subprocess
import sys

import numpy as np
import pytest

from packer.models import pitch
from tests.models.pitch.signals import noise, silence, voice


@pytest.mark.parametrize(("from_hz", "to_hz"), [(60, 120), (240, 80), (150, 450), (900, 300)])
@pytest.mark.parametrize("noise_db", [-120, -33])
def test_glides_are_followed(from_hz, to_hz, noise_db):
    glide = voice([0, 12 * np.log2(to_hz / from_hz)], 2, from_hz) + noise(2, noise_db)
    true_hz = from_hz * (to_hz / from_hz) ** ((np.arange(200) + 0.5) / 200)
    cents = np.abs(1200 * np.log2(pitch.track(glide).pitch_hz / true_hz))[5:-5]
    print(f"median {np.median(cents):.1f} cents, worst {cents.max():.1f}")
    assert np.median(cents) < 5 and cents.max() < 15


@pytest.mark.parametrize("rms_db", [-6, -23, -60])
def test_level_and_voicing_are_in_place_at_any_gain(rms_db):
    found = pitch.track(np.concatenate([silence(0.5), voice([0, 2], 1, rms_db=rms_db), silence(0.5)]))
    voiced = np.flatnonzero(found.cents)
    assert abs(voiced[0] - 50) <= 2 and abs(voiced[-1] - 149) <= 2
    assert np.abs(found.level_db[55:145] - rms_db).max() <= 1
    assert (found.level_db[:45] == pitch.FLOOR_DB).all()


def test_noise_has_no_pitch():
    assert not pitch.track(noise(2)).cents.any()


@pytest.mark.parametrize("samples", [0, 1, 159, 160, 161, 255, 257, 128_000, 128_001])
def test_any_length_gives_a_frame_every_10_ms_and_survives_the_cache(samples):
    found = pitch.track(voice([0, 5], 8.1)[:samples])
    assert len(found.cents) == len(found.level_db) == -(-samples // 160)
    restored = pitch.Track.from_bytes(found.to_bytes())
    np.testing.assert_array_equal(restored.cents, found.cents, strict=True)
    np.testing.assert_array_equal(restored.level_db, found.level_db, strict=True)


class Sliced:
    """Offers only what a waveform on disk does, and remembers the longest read."""

    def __init__(self, samples):
        self._samples, self.shape, self.longest = samples, samples.shape, 0

    def __getitem__(self, span):
        self.longest = max(self.longest, len(self._samples[span]))
        return self._samples[span]


def test_windows_leave_no_seams(monkeypatch):
    speech = Sliced(voice([0, 7, -3, 5, 0, 9], 20) + noise(20, -45))
    windowed = pitch.track(speech)
    assert speech.longest < 9 * 16_000
    assert windowed.to_bytes() == pitch.track(speech).to_bytes()
    monkeypatch.setattr(pitch, "_WINDOW", 4 * pitch._WINDOW)
    whole = pitch.track(speech)
    np.testing.assert_allclose(windowed.cents.astype(int), whole.cents.astype(int), atol=1)
    np.testing.assert_array_equal(windowed.level_db, whole.level_db)


def test_the_tracker_loads_late_and_with_telemetry_off():
    # The hook stops the import itself, so that nothing can be sent even where this test fails.
    script = """
import os, sys, numpy, packer.models.pitch
assert not {"onnxruntime", "torch"} & sys.modules.keys()
def on_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY", "unset"))
sys.addaudithook(on_import)
packer.models.pitch.track(numpy.ones((160, 1), "float32"))
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stderr.strip() == "1"
