"""A clip's printed pauses against its audio: how much of a voice is in them is measured again."""

from collections.abc import Iterable

import numpy as np

from packer.audio import Audio, Resampler
from packer.audit.findings import Findings
from packer.core.errors import ClipError
from packer.core.timebase import SPEECH_RATE
from packer.models.activity import find_activity, voice_in
from packer.models.sound import Span

# A build measures an author's timeline at the codec's rate, and only around its pauses.
_SLACK_S, _SLACK_SHARE = 0.25, 0.1


def check_pauses(
    blocks: Iterable[Audio], pauses: bytes, stated_s: float, clip: str, findings: Findings
) -> None:
    resampler = Resampler(SPEECH_RATE, 1)
    try:
        speech = np.concatenate([*map(resampler.feed, blocks), resampler.finish()])
    except ClipError:  # the check of the recording reports it
        return
    printed = [Span(*pause) for pause in np.frombuffer(pauses).reshape(-1, 2).tolist()]
    slack_s = _SLACK_S + _SLACK_SHARE * stated_s
    if abs((quick_s := voice_in(speech, SPEECH_RATE, printed)) - stated_s) <= slack_s:
        return
    found_s = find_activity(speech).voice_s(printed)
    if not min(quick_s, found_s) - slack_s <= stated_s <= max(quick_s, found_s) + slack_s:
        message = f"Its pauses hold {found_s:.2f} s of a voice, but `unexplained_s` is {stated_s:.2f}."
        findings.add("source-pauses", message, clip, found=round(found_s, 2), expected=stated_s)
