"""What the headers of a table mean: packer's own columns, other tools' names for them, and `--column`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import DamerauLevenshtein

from packer.core.errors import UsageError
from packer.scores.names import score_name

# Each pair is one of our columns and the user's header for it, or "" where it is not to be read.
Renames = tuple[tuple[str, str], ...]
# Each pair is a header and the column that it feeds, or "" if it is only kept. In a record that lacks
# the column which a header seems to mean, that column stands there after a question mark.
Uses = frozenset[tuple[str, str]]
SPLIT_LIKE = "=split"  # in place of a column, for a header whose cells are all names of splits

# Where a record has several spellings of a column, the first here wins and the rest are just kept.
_SPELLINGS = {
    "audio": (
        *("audio", "audio_filepath", "audio_path", "audio_file", "file_name", "filename", "file", "path"),
        *("wav_filename", "wav_path"),
    ),
    "sha256": ("sha256", "audio_sha256"),
    "language": ("language", "lang"),
    "voice": ("voice", "speaker", "speaker_id", "speaker_name"),
    "duration": ("duration", "duration_s"),
    "transcript": ("transcript", "text", "transcription", "sentence", "text_normalized", "normalized_text"),
    "words_source": ("words_source",),
    "words": ("words", "word_segments"),
    **{name: (name,) for name in ("id", "scenario", "subset", "split", "start", "end", "offset", "caption")},
    **{name: (name,) for name in ("script", "sentences", "events", "scores", "embedding", "delivery")},
    "made_from": ("made_from",),
}
_COLUMNS = {
    spelling: (column, rank) for column, names in _SPELLINGS.items() for rank, spelling in enumerate(names)
}
# In other tables than Common Voice's, a client is not a speaker.
_COMMON_VOICE_COLUMNS = _COLUMNS | {"client_id": ("voice", 99), "locale": ("language", 99)}
_GROUPINGS = ("id", "scenario", "subset")  # a column that feeds one of these keeps its own meaning too
_SEPARATORS = re.compile(r"[\s_-]+")


class Headers(NamedTuple):
    """A record's headers, sorted by what they hold."""

    columns: dict[str, str]  # for each of packer's columns, the header that holds it
    scores: list[str]
    paths: list[str]  # every spelling of `audio`
    own: list[str]  # those that are served to `--where` and to curation as they are


@lru_cache(4096)
def column_name(header: str) -> str:
    """`audio_path` for ` Audio Path`."""
    return _SEPARATORS.sub("_", header.strip().casefold())


def is_common_voice(headers: Iterable[str]) -> bool:
    names = set(map(column_name, headers))
    return "client_id" in names and not names.isdisjoint(("sentence", "up_votes"))


@lru_cache(64)
def sort_headers(headers: tuple[str, ...]) -> Headers:
    known = _COMMON_VOICE_COLUMNS if is_common_voice(headers) else _COLUMNS
    found = sorted((known[name], h) for h in headers if (name := column_name(h)) in known)
    columns = {column: header for (column, _), header in reversed(found)}
    scores = [header for header in headers if score_name(header)]
    paths = [header for (column, _), header in found if column == "audio"]
    read = {*scores, *paths, *columns.values()} - {columns.get("delivery"), columns.get("script")}
    return Headers(columns, scores, paths, [header for header in headers if header not in read])


def our_name(header: str) -> str | None:
    """The column or the score that a header spells."""
    known = _COLUMNS.get(column_name(header))
    return known[0] if known else score_name(header.strip())


def is_known(header: str) -> bool:
    return our_name(header) is not None


def parse_renames(typed: Iterable[str]) -> Renames:
    """From the values of `--column`."""
    renames: dict[str, str] = {}
    for pair in typed:
        name, equals, theirs = (part.strip() for part in pair.partition("="))
        if not equals or not (ours := our_name(name)):
            advice = f"Did you mean {theirs}={name}? " if is_known(theirs) else ""
            raise UsageError(
                f"--column {pair}: {advice}Write packer's name, =, and yours, as in voice=client_id. "
                f"packer's names are {', '.join(_SPELLINGS)}, and those of the scores."
            )
        if renames.setdefault(ours, theirs) != theirs:
            raise UsageError(f"--column names {ours} twice: as {renames[ours]!r} and as {theirs!r}.")
    return tuple(sorted(renames.items()))


@lru_cache(64)
def renamed(headers: tuple[str, ...], renames: Renames) -> dict[str, str]:
    """A record's headers once they are renamed, each with the old header whose cell it gets.

    A header that has to give way is kept as `given_text`, unless it holds a path.
    """
    by_name = {column_name(header): header for header in headers} | {header: header for header in headers}
    found = {ours: by_name.get(theirs) or by_name.get(column_name(theirs)) for ours, theirs in renames}
    chosen = {ours: header for ours, header in found.items() if header}
    replaced = {*chosen, *(ours for ours, theirs in renames if not theirs)}
    moved = {h for ours, h in chosen.items() if ours not in _GROUPINGS or our_name(h) in (None, *replaced)}
    new: dict[str, str] = {}
    for header in headers:
        if header not in moved and our_name(header) not in replaced:
            new[header] = header
        elif header not in moved and our_name(header) != "audio":
            new[f"given_{header}"] = header
    return new | chosen


@lru_cache(64)
def uses_of(headers: tuple[str, ...], renames: Renames) -> Uses:
    old = renamed(headers, renames)
    found = sort_headers(tuple(old))
    uses = {(old[header], column) for column, header in found.columns.items()}
    uses |= {(old[header], "scores") for header in found.scores}
    settled = {*found.columns, *dict(renames)}
    for header in set(found.own) - set(found.columns.values()):
        meant = near_miss(header)
        uses.add((old[header], "" if meant is None or meant in settled else f"?{meant}"))
    return frozenset(uses)


@lru_cache(4096)
def near_miss(header: str) -> str | None:
    """The column that an unknown header seems to mean: `split` for `splits`, `spilt` or `data_split`."""
    name = column_name(header)
    if is_known(header) or name.startswith("given_"):
        return None
    for column in ("split", "scenario", "subset"):
        if name in (f"{column}_name", f"{column}_id", f"data_{column}", f"dataset_{column}"):
            return column
    for spelling, (column, _) in _COLUMNS.items():
        most_edits = (len(spelling) > 4) + (len(spelling) > 7)
        if name == f"{spelling}s" or DamerauLevenshtein.distance(name, spelling) <= most_edits:
            return column
    return None
