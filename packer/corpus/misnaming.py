"""Telling a mistake in a holdout or exclusion list from a list that is only wider than the input.

A mistake means that clips are trained on against the user's wish, so it stops the build. The rules are
heuristics: they take an absent name for a mistake if the input has one that it was probably meant to be.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import process
from rapidfuzz.distance import OSA

from packer.core.errors import UsageError
from packer.core.output import counted
from packer.core.progress import note

_SHOWN = 10
_TELLING_LETTERS = 5  # a slip in a shorter word is more likely another name, as `de-1` is beside `en-1`
_WORD = re.compile(r"[^\W\d_]+")

# Patterns and their replacements, after which names that differ only in how they were typed are equal.
_LOOSENING = (
    (r"\.(wav|flac|mp3|ogg|oga|opus|m4a|mp4|aac|aiff?|webm|mkv|wma)$", ""),
    (r"[^\pL\pM\pN]+", " "),
    (r"(^|\D)0+(\d)", r"\1\2"),
    (r"(^|\D) ", r"\1"),
    (r" (\D|$)", r"\1"),  # only the spaces between two numbers are left
)


def check_list(
    path: Path,
    kind: str,
    entries: Set[str],
    found: Set[str],
    names: pa.Array,
    aliases: Iterable[pa.Array],
    is_part: bool,
) -> None:
    """`names` are the input's names of this `kind`, one for each clip. The entries in `found` match one.

    `aliases` are the clips' other names, which a user might list instead. `is_part` says that the input is
    known to be incomplete, as a pilot is.
    """
    distinct = names.unique()
    listed = pa.array(sorted(entries), pa.string())
    absent = pa.array(sorted(entries - found), pa.string())
    absent = absent.filter(pc.invert(pc.is_in(absent, distinct)))
    if not len(absent):
        return
    unlisted = distinct.filter(pc.invert(pc.is_in(distinct, listed))).sort()
    strange = absent.filter(pc.invert(pc.is_in(_patterns(absent), _patterns(distinct))))
    meant = dict(_mistyped(absent, unlisted)) | dict(_respelled(absent, unlisted, unlisted, r"[:/\\]"))
    for alias in aliases if len(strange) else ():
        is_open = pc.and_(alias.is_valid(), pc.is_in(names, unlisted))
        meant = dict(_respelled(strange, alias.filter(is_open), names.filter(is_open), r"[/\\]")) | meant

    if meant:
        lines = [f"{entry!r}: did you mean {name!r}?" for entry, name in sorted(meant.items())[:_SHOWN]]
        more = [f"... and {len(meant) - _SHOWN:,} more"] * (len(meant) > _SHOWN)
        opening = f"{path} names {counted(len(meant), kind)} that the input does not have:"
        raise UsageError(
            "\n  ".join([opening, *lines, *more]) + "\nCorrect the list, or take these out of it."
        )
    if is_part or not len(distinct):
        return
    example = absent[0].as_py()
    if len(strange) == len(entries):
        raise UsageError(
            f"Nothing in {path} is in the input. It names {example!r}, and the input has {kind}s such as "
            f"{pc.min(distinct).as_py()!r}. Correct the list, or build without it."
        )
    note(f"Note: {path} names {counted(len(absent), kind)} that the input lacks, such as {example!r}.")


def _respelled(
    entries: pa.Array, spellings: pa.Array, names: pa.Array, separator: str
) -> Iterator[tuple[str, str]]:
    """Each entry that is loosely a spelling, give or take a leading folder or subset; and its name."""
    tails = _loose(pc.replace_substring_regex(spellings, f"(?s)^.*{separator}", ""))
    endings = [
        (entry, entry[cut.end() :])
        for entry in entries.to_pylist()
        for cut in re.finditer(f"^|{separator}", entry)
    ]
    owners, texts = zip(*reversed(endings), strict=True)  # the longest ending comes last, and wins
    for listed, rows in (
        (entries.to_pylist(), pc.index_in(_loose(entries), tails)),
        (owners, pc.index_in(_loose(pa.array(texts)), _loose(spellings))),
    ):
        yield from (pair for pair in zip(listed, names.take(rows).to_pylist(), strict=True) if pair[1])


def _mistyped(entries: pa.Array, names: pa.Array) -> Iterator[tuple[str, str]]:
    """Each entry that is one slip of the hand from a name. Other digits always make another name."""
    digits, own_digits = (pc.replace_substring_regex(texts, r"\D+", "") for texts in (names, entries))
    is_rival, rivals = pc.is_in(digits, own_digits), defaultdict(list)
    for number, name in zip(
        digits.filter(is_rival).to_pylist(), names.filter(is_rival).to_pylist(), strict=True
    ):
        rivals[number].append(name)
    for number, entry in zip(own_digits.to_pylist(), entries.to_pylist(), strict=True):
        if near := process.extractOne(
            entry, rivals[number], scorer=OSA.distance, processor=str.lower, score_cutoff=1
        ):
            differing = set(_WORD.findall(entry.lower())) ^ set(_WORD.findall(near[0].lower()))
            if max(map(len, differing), default=0) >= _TELLING_LETTERS:
                yield entry, near[0]


def _loose(names: pa.Array) -> pa.Array:
    loose = pc.utf8_lower(names)
    for pattern, replacement in _LOOSENING:
        loose = pc.replace_substring_regex(loose, pattern, replacement)
    return pc.if_else(pc.equal(loose, ""), names, loose)


def _patterns(names: pa.Array) -> pa.Array:
    """Names without their numbers and hashes. Those of one corpus tend to share a few patterns."""
    return pc.replace_substring_regex(names, r"[0-9a-f]{16,}|\d+", "0")
