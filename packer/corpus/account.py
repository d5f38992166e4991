"""An account of what was read, which a build prints before it does any work."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packer.audio.decoding import estimated_seconds
from packer.core.arrays import rows_where, to_numpy
from packer.core.errors import ClipError
from packer.core.records import SPLITS
from packer.corpus.headers import SPLIT_LIKE, column_name
from packer.corpus.listing import suffix_of
from packer.corpus.survey import ReadPart
from packer.corpus.table import LOCATION, Corpus, recordings_of

_PROBED_RECORDINGS = 48
_SHOWN, _SHOWN_IN_FULL = 4, 200  # items of a list


@dataclass(frozen=True)
class Layout:
    """The parts of the input that have one layout."""

    name: str
    paths: list[str]
    rows: int
    fields: dict[str, list[str]]  # for each of packer's columns, what feeds it
    kept: list[str]  # the other columns


@dataclass(frozen=True)
class Account:
    layouts: list[Layout]
    clips: int
    rejected: int  # rows whose faults show without decoding any audio
    seconds: float
    is_estimated: bool  # the seconds, from the headers of some recordings
    voices: int
    voiceless: int  # clips
    languages: dict[str | None, int]  # clips; None for those that state none
    splits: dict[str | None, int]  # clips; None for those left to the seed
    carried: int  # from releases
    with_words: int
    with_transcript: int  # and no words: these are timed
    to_recognise: int
    unlisted: list[str]  # recordings that their folder's table does not list
    unread: list[str]  # other files
    remarks: list[str]

    def lines(self, in_full: bool = False) -> Iterator[str]:
        """Names come from the input, so any control characters in them are escaped."""
        for line in self._lines(_SHOWN_IN_FULL if in_full else _SHOWN):
            yield "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)

    def _lines(self, most: int) -> Iterator[str]:
        for layout in self.layouts:
            yield f"Read {_some(layout.paths, most)} as {layout.name}: {_counted(layout.rows, 'row')}"
            yield from _item("Columns", _fields(layout.fields))
            yield from _item("Only kept", _some(layout.kept, most * 3))
        length = ("about " if self.is_estimated else "") + _length(self.seconds)
        faulty = f"; {_counted(self.rejected, 'row')} with faults" if self.rejected else ""
        yield f"Total: {_counted(self.clips, 'clip')}, {length}{faulty}"
        voiceless = f"{_counted(self.voiceless, 'clip')} without one" if self.voiceless else ""
        yield from _item(
            "Voices",
            ", ".join(filter(None, (f"{self.voices:,}", voiceless))) if self.voices else "none given",
        )
        yield from _item("Languages", _shares(self.languages, "not given", most * 3))
        yield from _item("Splits", _shares(self.splits, "left to the seed", most))
        texts = {
            "carried over": self.carried,
            "with timed words": self.with_words,
            "with a transcript to time": self.with_transcript,
        }
        given = [f"{count:,} {kind}" for kind, count in texts.items() if count]
        yield from _item("Text", ", ".join([*given, f"{self.to_recognise:,} to recognise"]))
        if self.unlisted:
            unlisted = f"{_counted(len(self.unlisted), 'recording')} that no table lists"
            yield from _item("Passed over", f"{unlisted}: {_some(self.unlisted, most)}")
        if self.unread:
            yield from _item("Passed over", _by_kind(self.unread, most))
        yield from (f"  {remark}" for remark in self.remarks)


def account_of(corpus: Corpus) -> Account:
    by_layout = defaultdict(list)
    for part in corpus.survey.parts:
        by_layout[part.layout].append(part)
    has_words, has_transcript = to_numpy(corpus["has_words"]), to_numpy(corpus["has_transcript"])
    carried = int(corpus.is_carried.sum())
    splits = _counts(corpus["split"])
    return Account(
        [_layout(name, parts) for name, parts in by_layout.items()],
        len(corpus),
        len(corpus.rejections) + len(corpus.duplicate_ids),
        *_seconds(corpus),
        pc.count_distinct(corpus["voice"]).as_py(),
        corpus["voice"].null_count,
        _counts(corpus["language"]),
        {split: splits[split] for split in (*SPLITS, None) if split in splits},
        carried,
        int(has_words.sum()) - carried,
        int((has_transcript & ~has_words).sum()),
        int((~has_transcript & ~has_words).sum()),
        corpus.survey.unlisted,
        corpus.survey.unread,
        corpus.survey.remarks,
    )


def _layout(name: str, parts: list[ReadPart]) -> Layout:
    fields: dict[str, dict[str, None]] = defaultdict(dict)
    kept: dict[str, str] = {}
    for part in parts:
        for header, column in sorted(part.uses):
            if not column or column.startswith("?"):
                kept[header] = f"{header} (for {column[1:]}?)" if column else kept.get(header, header)
            elif column != SPLIT_LIKE:
                fields[column][
                    part.sources.get(header, column if column_name(header) == column else header)
                ] = None
    fed = {column: list(sources) for column, sources in sorted(fields.items())}
    if len(fed.get("scores", ())) > _SHOWN:
        fed["scores"] = [f"{len(fed['scores'])} columns"]
    paths = list(dict.fromkeys(str(part.path) for part in parts))
    return Layout(name, paths, sum(len(part.rows) for part in parts), fed, list(kept.values()))


def _counts(column: pa.Array) -> dict[str | None, int]:
    counts = pc.value_counts(column).to_pylist()
    return {count["values"]: count["counts"] for count in sorted(counts, key=lambda count: -count["counts"])}


def _seconds(corpus: Corpus) -> tuple[float, bool]:
    """Lengths that the input does not state are estimated from the sizes of the files."""
    stated = pc.coalesce(pc.subtract(corpus["end"], corpus["start"]), corpus["duration_s"])
    seconds = pc.sum(stated, min_count=0).as_py()
    rows = rows_where(pc.and_(stated.is_null(), corpus["size"].is_valid()))
    if not len(rows):
        return seconds, False
    spread = rows[np.unique(np.linspace(0, len(rows) - 1, _PROBED_RECORDINGS).astype(np.intp))]
    # In a Parquet file, reaching a row means reading those before it.
    is_embedded = suffix_of(corpus["container"][rows[0]].as_py()) == ".parquet"
    probed = corpus.table.select(LOCATION).take(rows[:_PROBED_RECORDINGS] if is_embedded else spread)
    probed_s, probed_bytes = 0.0, 0
    for recording in filter(None, recordings_of(probed)):
        with suppress(ClipError):  # the build reports it
            if length_s := estimated_seconds(recording.read() if recording.member else Path(recording.path)):
                probed_s, probed_bytes = probed_s + length_s, probed_bytes + recording.size
    whole_s = pc.sum(corpus["size"].take(rows)).as_py() * probed_s / max(probed_bytes, 1)
    return seconds + max(whole_s - pc.sum(corpus["start"].take(rows), min_count=0).as_py(), 0), True


def _fields(fields: dict[str, list[str]]) -> str:
    """Such as `id, caption; start, end from segments; voice from client_id`."""
    by_source = defaultdict(list)
    for name, sources in fields.items():
        by_source["" if sources == [name] else f" from {' or '.join(sources)}"].append(name)
    return "; ".join(", ".join(by_source[source]) + source for source in sorted(by_source, key=bool))


def _item(label: str, text: str) -> Iterator[str]:
    if text:
        yield f"  {label + ':':<13}{text}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _length(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def _some(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def _shares(counts: dict[str | None, int], none: str, most: int) -> str:
    return _some([f"{count:,} {name or none}" for name, count in counts.items()], most)


def _by_kind(paths: list[str], most: int) -> str:
    """Each file by name, but a kind of which there are many only by its number."""
    kinds = Counter(map(suffix_of, paths))
    many = [f"{count:,} {kind or 'other'} files" for kind, count in kinds.most_common() if count > most]
    return _some(many + [path for path in paths if kinds[suffix_of(path)] <= most], most)
