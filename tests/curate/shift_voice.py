"""A voice converter for tests: Praat moves the pitch to the target's, and the formants part of the way.

shift_voice.py SOURCE TARGET OUT LOG [LENGTH_FACTOR]
"""

import sys
from pathlib import Path

import parselmouth
from parselmouth.praat import call

source, target, out, log, *factor = sys.argv[1:]
sounds = [parselmouth.Sound(path) for path in (source, target)]
own_hz, target_hz = (call(sound.to_pitch(), "Get quantile", 0, 0, 0.5, "Hertz") for sound in sounds)
formants, length = (target_hz / own_hz) ** 0.25, float(factor[0]) if factor else 1
call(sounds[0], "Change gender", 75, 600, formants, target_hz, 1, length).save(out, "WAV")
with Path(log).open("a") as file:
    print(out, file=file)
