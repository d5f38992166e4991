"""packer's own checks, which leave out a sound clip because its example would teach something false."""

from collections import Counter
from collections.abc import Iterable, Sequence

from packer.core.errors import CheckFailed, UsageError
from packer.core.records import Doubt, Rejection

# The checks that `--keep` accepts, and what is probably wrong when one of them takes many clips.
CAUSES = {
    "missing_speech": "The texts are probably incomplete, or their times are of other audio. Complete them, "
    "or remove them to use the recognised words",
    "text_mismatch": "The transcripts probably belong to other recordings, or hold text that is not spoken",
    "language": "The language is probably wrong or missing. Give the right one, or leave a wrong one out",
    "second_voice": "They are probably conversations. Pass --cut for clips of one voice each",
    "unclear_speech": "The recordings are probably too noisy for the recogniser. Give transcripts",
}

# Broken clips, those that the user asked to drop, and those whose audio is packed anyway.
_NOT_OUR_OWN = ("input", "exclude", "where", "max-wer", "copy")
_MOST_LEFT_OUT = 0.25


def keepable(names: Iterable[str]) -> tuple[str, ...]:
    """The checks that `--keep` names, sorted."""
    kept = {name.strip().lower().replace("-", "_") for typed in names for name in typed.split(",")} - {""}
    if unknown := kept - CAUSES.keys():
        raise UsageError(f"--keep {min(unknown)}: the checks that can be kept are {', '.join(CAUSES)}.")
    return tuple(sorted(kept))


def flags_of(doubts: Sequence[Doubt], keep: Sequence[str]) -> list[str]:
    """The flags of a clip whose every doubt is kept. Raises CheckFailed for the first that is not."""
    for doubt in doubts:
        if doubt.check not in keep:
            raise CheckFailed(doubt.check, doubt.reason)
    return list(dict.fromkeys(doubt.check for doubt in doubts))


def by_own_checks(rejections: Iterable[Rejection]) -> list[Rejection]:
    return [rejection for rejection in rejections if rejection.check not in _NOT_OUR_OWN]


def too_many(left_out: Sequence[Rejection], clips: int) -> str | None:
    """What is probably wrong, if packer's own checks left out too many of the clips to go on."""
    if len(left_out) <= _MOST_LEFT_OUT * clips:
        return None
    counts = Counter(rejection.check for rejection in left_out).most_common()
    commonest = counts[0][0]
    cause = f" {CAUSES[commonest]}." if commonest in CAUSES else ""
    keep = f", or --keep {commonest} to pack those, flagged" if commonest in CAUSES else ""
    return (
        f"Checks left out {len(left_out):,} of {clips:,} clips, which is over a quarter "
        f"({', '.join(f'{check}: {count:,}' for check, count in counts)}).{cause}\n"
        f"No release was written; finished work is kept. Pass --skip-bad to go on without them{keep}."
    )
