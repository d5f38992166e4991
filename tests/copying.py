"""Copies of a recording, as they come about: coded, resampled, mixed, louder or softer, padded or cut."""

import io

import av
import numpy as np

from packer import audio

# Container, encoder, rate and bits a second.
CODINGS = {
    "flac 44.1 kHz": ("flac", "flac", 44_100, 0),
    "wav 8 kHz mu-law": ("wav", "pcm_mulaw", 8_000, 0),
    "mp3 128k": ("mp3", "libmp3lame", 44_100, 128_000),
    "mp3 32k": ("mp3", "libmp3lame", 22_050, 32_000),
    "aac 48k": ("adts", "aac", 32_000, 48_000),
    "opus 24k": ("ogg", "libopus", 48_000, 24_000),
}


def coded(recording, coding):
    """The bytes of a mono file."""
    container, encoder, rate, bit_rate = CODINGS[coding]
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(encoder, rate, layout="mono")
        stream.bit_rate = bit_rate
        samples = audio.convert(recording, rate).clip(-1, 1).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
        frame.sample_rate = rate
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def with_ends_moved(recording, before_s, after_s, random):
    """Faint noise is added at an end, or sound is cut from it if its time is negative."""
    before, after = (round(seconds * recording.rate) for seconds in (before_s, after_s))
    kept = recording.samples[max(-before, 0) : len(recording.samples) - max(-after, 0)]
    noise = [random.normal(0, 1e-3, (max(count, 0), kept.shape[1])) for count in (before, after)]
    return audio.Audio(np.concatenate([noise[0], kept, noise[1]], dtype=np.float32), recording.rate)


def mixed_with_second_microphone(recording, random):
    """The sum of two channels, of which the second is up to 30 cm further away and hears more of the room."""
    from scipy.signal import fftconvolve

    near = recording.samples.mean(axis=1)
    response = random.normal(size=recording.rate // 10) * np.geomspace(1, 0.01, recording.rate // 10)
    response *= 0.15 / np.linalg.norm(response)
    response[random.integers(recording.rate // 1100)] += 0.7
    far = fftconvolve(near, response)[: len(near)]
    return audio.Audio(((near + far) / 2).astype(np.float32)[:, None], recording.rate)


def with_gain(recording, gain_db):
    return audio.Audio(recording.samples * np.float32(10 ** (gain_db / 20)), recording.rate)
