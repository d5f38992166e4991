"""Which proposed bursts are printed. Nine in ten proposals are false, so none is believed by itself.

A proposal only names a sound that packer has found between the words, and that sound keeps its own times.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from packer.core.records import Event
from packer.core.timebase import PAUSE_S
from packer.instruction.checks import Speech
from packer.models.activity import Activity
from packer.models.asr.markup import VOCAL_SOUND
from packer.models.sound import Span, gaps_between, parts_within
from packer.scores.proposals import Proposal, select_proposals

_SURE_CLASS = 0.5  # LAION's bar for printing the name of a class
_NO_CLASS = "Other / rare burst"
_SHORTEST_S = 0.1  # less is a click
_WORDS_OWN_S = 0.25  # a shorter sound that touches a word is that word's onset or decay
_TOUCHING_S = 0.03


def with_proposals(
    speech: Speech, proposals: Sequence[Proposal], activity: Activity, duration_s: float
) -> Speech:
    """Names the bursts that have no name, and adds breaths and sighs, which do not pass for a voice."""
    selected = sorted(select_proposals(proposals), key=lambda proposal: -proposal.onset_probability)

    def name_of(sound: Span | Event) -> str | None:
        return next((_name(one) for one in selected if one.overlaps(sound.start, sound.end)), None)

    events = [
        replace(event, text=name_of(event) or event.text) if event.text == VOCAL_SOUND else event
        for event in speech.events
    ]
    sounds = _sounds_in_pauses(speech, activity, duration_s)
    events += [Event(*sound, name) for sound in sounds if (name := name_of(sound))]
    return speech._replace(events=sorted(events, key=lambda event: event.start))


def _name(proposal: Proposal) -> str:
    best = proposal.likeliest
    is_sure = best and best.softmax_probability >= _SURE_CLASS and best.label != _NO_CLASS
    return best.label if best and is_sure else VOCAL_SOUND


def _sounds_in_pauses(speech: Speech, activity: Activity, duration_s: float) -> Iterator[Span]:
    explained = [Span(item.start, item.end) for items in (speech.words, speech.events) for item in items]
    for pause in gaps_between(sorted([*explained, *speech.missing]), duration_s):
        for sound in parts_within(activity.sound.bursts, pause) if pause.seconds >= PAUSE_S else ():
            touches = min(sound.start - pause.start, pause.end - sound.end) < _TOUCHING_S
            if sound.seconds >= (_WORDS_OWN_S if touches else _SHORTEST_S):
                yield Span(max(round(sound.start, 3), pause.start), min(round(sound.end, 3), pause.end))
