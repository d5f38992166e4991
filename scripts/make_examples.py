"""Synthesise examples/ with eSpeak NG: the MP3s, and clips.jsonl with the synthesiser's own word times.

python scripts/make_examples.py OUT_DIR     (needs libespeak-ng; the committed files come from 1.51)
"""

import argparse
import ctypes
import ctypes.util
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import msgspec
import numpy as np
from scipy import signal

from packer import audio
from packer.core.records import Event, Samples, Scores, Sentence, Word
from packer.core.timebase import to_samples, to_seconds

RATE = 22_050  # Hz: the only rate that eSpeak NG speaks at
GAIN = 0.7  # leaves room for the MP3 encoder's overshoot
VOICES = {"espeak-low": ("m3", 42), "espeak-mid": ("m2", 55), "espeak-high": ("f3", 50)}  # variant, pitch
ACCENTS = {"en": "en-us", "de": "de"}


@dataclass(frozen=True)
class Say:
    """One sentence, with its cue or its scores."""

    text: str
    delivery: str | Scores
    words_a_minute: int = 145


@dataclass(frozen=True)
class Breath:
    """Filtered noise. It overlaps what came before by `early_s`, which makes it an inline event."""

    text: str
    seconds: float
    band_hz: tuple[int, int]
    early_s: float = 0.0


Step = Say | Breath | float  # a number is that many seconds of silence

INHALE = Breath("A quick breath in.", 0.35, (1200, 4000))
SIGH = Breath("A long sigh.", 0.7, (400, 1800))
TRAILING = Breath("A breath out that trails off the last word.", 0.5, (500, 2200), early_s=0.1)

# (scenario, language, voice, caption, steps). Under the default seed harbour-34 is validation and
# library-10 is test.
TAKES: list[tuple[str, str, str, str, list[Step]]] = [
    ("station-1", "en", "espeak-low", "A low synthetic voice makes a calm station announcement.", [
        0.1, Say("This train is ten minutes late.", "calm, formal"),
        0.5, Say("Please wait outside.", "polite, even"), 0.15]),
    ("station-1", "de", "espeak-high", "A high synthetic voice makes a clear station announcement.", [
        0.1, Say("Der Zug kommt zehn Minuten später.", "clear, formal"),
        0.45, Say("Bitte warten Sie hier.", "polite, even"), 0.15]),
    ("kitchen-1", "en", "espeak-mid", "A synthetic voice draws breath and asks about dinner.", [
        0.1, INHALE, 0.25, Say("What are you making for dinner?", "curious, friendly"),
        0.35, Say("It smells very good.", "warm, pleased"), 0.1]),
    ("kitchen-1", "de", "espeak-low", "A low synthetic voice asks about dinner and breathes out.", [
        0.1, Say("Was gibt es heute zum Essen?", "curious"),
        0.35, Say("Ich habe großen Hunger.", "plain, eager"), TRAILING, 0.1]),
    ("lost-keys-1", "en", "espeak-high", "A high synthetic voice hurries, sighs, then slows in relief.", [
        0.1, Say("Where did I put my keys?", {"TEMP": 3.9, "TENS": 3.0, "Distress": 1.2}, 160),
        0.3, SIGH, 0.3,
        Say("They are under my jacket.", {"TEMP": 2.3, "TENS": 1.6, "Relief": 1.1}, 130), 0.1]),
    ("lost-keys-1", "de", "espeak-mid", "A synthetic voice searches for something, sighs and finds it.", [
        0.1, Say("Wo ist mein Schlüssel?", {"TEMP": 3.7, "TENS": 2.9, "Distress": 1.0}, 155),
        0.3, SIGH, 0.3, Say("Er liegt auf dem Tisch.", {"TEMP": 2.4, "TENS": 1.7, "Relief": 0.9}, 130), 0.1]),
    ("good-news-1", "en", "espeak-low", "A low synthetic voice shares good news, a little out of breath.", [
        0.15, Say("I have some wonderful news!", "bright, excited", 155),
        0.4, Say("We are going home tomorrow.", "happy, quick", 155), TRAILING, 0.25]),
    ("weather-1", "en", "espeak-mid", "A synthetic voice reads a short forecast at an even pace.", [
        0.3, Say("Tomorrow will be cold and windy.", "neutral, steady"), 0.3]),
    ("weather-1", "de", "espeak-high", "A high synthetic voice breathes in and reads a short forecast.", [
        0.1, INHALE, 0.1, Say("Das Wetter wird heute schön.", "light, steady"),
        0.4, Say("Später gibt es Regen.", "neutral, steady"), 0.1]),
    ("harbour-34", "en", "espeak-high", "A high synthetic voice watches a ship leave, and sighs.", [
        0.1, Say("The last ship is leaving today.", "slow, wistful", 135), 0.3, SIGH, 0.25]),
    ("harbour-34", "de", "espeak-low", "A low synthetic voice watches a ship leave.", [
        0.1, Say("Jetzt fährt das letzte Schiff nach Hause.", "slow, wistful", 135), 0.4]),
    ("library-10", "en", "espeak-mid", "A synthetic voice gives notice that a library is closing.", [
        0.1, Say("The library closes in five minutes.", "formal, even"),
        0.5, Say("Thank you for coming.", "polite"), 0.1]),
    ("library-10", "de", "espeak-mid", "A synthetic voice gives notice of closing time, with a breath.", [
        0.1, Say("Wir schließen in fünf Minuten.", "formal, even"),
        0.25, INHALE, 0.25, Say("Vielen Dank für Ihren Besuch.", "polite"), 0.1]),
]  # fmt: skip


class _SynthEvent(ctypes.Structure):
    """`espeak_EVENT` of speak_lib.h."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("type", "message", "text_position", "length", "ms", "sample")),
        ("user_data", ctypes.c_void_p),
        ("id", ctypes.c_char * 8),
    )


_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.POINTER(_SynthEvent)
)


class Espeak:
    """The library rather than the command, which does not tell where each word starts."""

    _SYNCHRONOUS, _UTF8, _WORD_EVENT, _SPEED, _PITCH = 2, 1, 1, 1, 3

    def __init__(self) -> None:
        path = ctypes.util.find_library("espeak-ng")
        if path is None:
            raise SystemExit("error: eSpeak NG is not installed (on Debian: apt install espeak-ng).")
        self._library = ctypes.CDLL(path)
        self._library.espeak_Initialize(self._SYNCHRONOUS, 0, None, 0)

    def speak(self, say: Say, language: str, voice: str) -> tuple[Samples, list[int]]:
        """Mono samples, and the sample at which each word starts."""
        samples: list[int] = []
        starts: list[int] = []

        @_Callback
        def collect(block, count, events):
            samples.extend(block[:count] if block else ())
            for event in takewhile(lambda event: event.type, events):  # type 0 ends the list
                if event.type == self._WORD_EVENT and event.length:
                    starts.append(to_samples(event.ms / 1000, RATE))
            return 0

        variant, pitch = VOICES[voice]
        self._library.espeak_SetSynthCallback(collect)
        self._library.espeak_SetVoiceByName(f"{ACCENTS[language]}+{variant}".encode())
        self._library.espeak_SetParameter(self._SPEED, say.words_a_minute, 0)
        self._library.espeak_SetParameter(self._PITCH, pitch, 0)
        text = say.text.encode()
        self._library.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, 1, 0, self._UTF8, None, None)
        if len(starts) != len(say.text.split()):  # its dictionary holds pairs such as "on the" as one word
            raise SystemExit(f"error: eSpeak NG timed {len(starts)} words of {say.text!r}; reword it.")
        return np.array(samples, np.float32) * np.float32(GAIN / 32768), starts


def breathe(breath: Breath) -> Samples:
    noise = np.random.default_rng(0).standard_normal(to_samples(breath.seconds, RATE))
    noise = signal.sosfilt(signal.butter(2, breath.band_hz, "bandpass", fs=RATE, output="sos"), noise)
    return (0.035 * noise / noise.std() * signal.windows.tukey(len(noise), 0.6)).astype(np.float32)


def seconds(samples: int) -> float:
    return round(to_seconds(samples, RATE), 3)


def perform(espeak: Espeak, language: str, voice: str, steps: list[Step]) -> tuple[Samples, dict[str, list]]:
    """A take's mono samples, and its `words`, `sentences` and `events` columns."""
    take = np.zeros(0, np.float32)
    words: list[Word] = []
    sentences, events = [], []
    for step in steps:
        at = len(take)
        if isinstance(step, Say):
            sound, starts = espeak.speak(step, language, voice)
            audible = np.flatnonzero(np.abs(sound) > 0.003)
            # A word ends with the last sound before the next one starts.
            ends = [int(audible[audible < limit][-1]) + 1 for limit in [*starts[1:], len(sound)]]
            sound = sound[: ends[-1]]
            for text, start, end in zip(step.text.split(), starts, ends, strict=True):
                words.append(Word(text, seconds(at + start), seconds(at + end)))
            delivery = {"cue" if isinstance(step.delivery, str) else "scores": step.delivery}
            sentences.append(Sentence(seconds(at + starts[0]), words[-1].end, **delivery))
        elif isinstance(step, Breath):
            sound = breathe(step)
            at -= to_samples(step.early_s, RATE)
            events.append(Event(seconds(at), seconds(at + len(sound)), step.text))
        else:
            sound = np.zeros(to_samples(step, RATE), np.float32)
        take = np.pad(take, (0, at + len(sound) - len(take)))
        take[at:] += sound
    return take, {"words": words, "sentences": sentences, "events": events}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    espeak = Espeak()
    rows = []
    for scenario, language, voice, caption, steps in TAKES:
        clip_id = f"{language}-{scenario}"
        samples, timings = perform(espeak, language, voice, steps)
        path = f"audio/{clip_id}.mp3"
        audio.write(out / path, audio.Audio(samples[:, None], RATE))
        row = {"id": clip_id, "audio": path, "language": language, "voice": voice, "scenario": scenario}
        rows.append({**row, "caption": caption, **timings})
    (out / "clips.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))


if __name__ == "__main__":
    main()
