import numpy as np
import pytest

from packer import audio
from packer.core.timebase import SPEECH_RATE
from packer.models.copies import first_copies
from packer.models.fingerprint import FINGERPRINT, LANDMARKS, fingerprint
from tests import copying
from tests.support import EXAMPLES


def firsts_of(recordings):
    stored = b"".join(fingerprint(audio.convert(recording, SPEECH_RATE)) for recording in recordings)
    return first_copies(np.frombuffer(stored, FINGERPRINT)).tolist()


@pytest.fixture(scope="module")
def examples():
    return [audio.decode(path) for path in sorted((EXAMPLES / "audio").iterdir())]


def test_copies_are_found_through_coding_gain_and_moved_ends(examples):
    random, copies = np.random.default_rng(0), []
    for recording, coding in zip(examples, 3 * list(copying.CODINGS), strict=False):
        changed = copying.with_ends_moved(recording, *random.choice([-0.499, 0.499], 2), random)
        changed = copying.with_gain(changed, random.uniform(-20, 0))
        copies.append(audio.decode(copying.coded(changed, coding)))
    assert firsts_of(examples + copies) == 2 * list(range(len(examples)))


def test_real_takes_are_apart_and_their_mixes_are_copies(external_data):
    """The German ones include the same sentence up to seven times from one speaker."""
    files = sorted((external_data / "data/speech/de").iterdir())
    takes, random = [audio.decode(file) for file in files], np.random.default_rng(0)
    mixes = [copying.mixed_with_second_microphone(take, random) for take in takes]
    assert firsts_of(takes + mixes) == 2 * list(range(len(takes)))


def test_a_loud_jingle_before_two_clips_does_not_make_them_copies(examples):
    speech = [audio.convert(recording, SPEECH_RATE) for recording in examples]
    jingle = speech[0][: 2 * SPEECH_RATE]
    shows = [
        np.concatenate([jingle, *(0.1 * part for part in parts)]) for parts in (speech[1:5], speech[5:9])
    ]
    assert firsts_of(audio.Audio(show, SPEECH_RATE) for show in shows) == [0, 1]


@pytest.mark.parametrize("samples", [0, 1, 1024, 1088, 1153, 16_000])
def test_silence_is_a_copy_of_nothing(samples):
    silence = audio.Audio(np.zeros((samples, 1), np.float32), SPEECH_RATE)
    noise = audio.Audio(np.random.default_rng(0).normal(size=(samples, 1)).astype(np.float32), SPEECH_RATE)
    assert firsts_of([silence, silence, noise]) == [0, 1, 2]


def test_a_large_family_and_copies_in_different_batches():
    random = np.random.default_rng(0)
    made = np.zeros(20_000, FINGERPRINT)
    made["times"] = random.integers(13, 200, (len(made), LANDMARKS)).cumsum(axis=1)
    made["length"] = made["times"][:, -1] + 20
    made["shapes"] = random.integers(1 << 64, size=made["shapes"].shape, dtype=np.uint64)
    expected = np.arange(len(made))
    expected[1000:4000] = 7
    expected[-500:] = np.arange(500, 1000)
    made = made[expected]
    made["shapes"] ^= np.uint64(1) << random.integers(64, size=made["shapes"].shape, dtype=np.uint64)
    assert np.array_equal(first_copies(made), expected)
    assert first_copies(made[:0]).size == 0


def test_fingerprints_in_stored_releases_still_match():
    stored = bytes.fromhex(
        "2304bf00f600220145017b01ba01ef01b10205036f039503cc0372c5553681a3ba8230e7c09c55231412"
        "097fec1357f7fa7f31cb4c0117813f450def456de47d5ba731ad5542b10350443c4d5121418bba913c4f"
        "450495c77aab50a1850daa8a1c93116d104136a93fa98e79636d4af3dabb7006815ce6013b61"
    )
    fresh = fingerprint(audio.convert(audio.decode(EXAMPLES / "audio/en-kitchen-1.mp3"), SPEECH_RATE))
    assert first_copies(np.frombuffer(stored + fresh, FINGERPRINT)).tolist() == [0, 0]
