"""A release as an input. It holds no audio, so that is found by hash where it is needed."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from packer.core.errors import DataError
from packer.core.processes import batched
from packer.core.records import Notes, Scores
from packer.corpus.headers import Renames
from packer.corpus.listing import Files, Listing
from packer.corpus.records import parse_record, unread_labels
from packer.corpus.rows import RELEASE, Home, Part, Row, Section, merge_notes
from packer.release import Release
from packer.release.folder import is_release
from packer.release.format import EarsSummary, SidecarSummary
from packer.scores.names import canonical_scores

_SECTION_CLIPS = 8192
_SECTION_BYTES = 16 << 20  # of compressed sidecars
_FACTS = ("id", "language", "scenario", "subset", "split", "voice", "start", "end")


class _Sidecar(SidecarSummary, kw_only=True):
    source: msgspec.Raw
    annotations: list[msgspec.Raw]


class _Clips(Section, frozen=True):
    path: str
    stamp: int
    positions: list[int]
    renames: Renames

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        release = opened_release(self.path, self.stamp)
        for position in self.positions:
            example, sidecar = release[position], release.sidecar(position, _Sidecar)
            origin = f"{release.path.name}, clip {example.id!r}"
            row, *annotations = (
                parse_record(bytes(text), origin, Home("", ""), [])
                for text in (sidecar.source, *sidecar.annotations)
            )
            for name in _FACTS:
                setattr(row, name, getattr(example, name, None))
            row.sha256, row.duration_s = example.audio_sha256, example.duration_s
            row.container, row.name, row.offset, row.stamp = self.path, None, position, self.stamp
            # Its record was accepted once, perhaps under other rules.
            row.fault, row.uses = None, frozenset()
            notes = merge_notes(row.notes, (annotation.notes for annotation in annotations))
            notes = _with_ears(notes, sidecar.ears, sidecar.measurements) if sidecar.ears else notes
            row.notes = replace(notes, words=sidecar.words, events=sidecar.events)
            for annotation in annotations:
                row.cells = annotation.cells | row.cells
                row.measurements = annotation.measurements | row.measurements
            row.measurements |= sidecar.measurements
            for name in unread_labels(self.renames):
                setattr(row, name, None)
            yield row


def parts(listing: Listing) -> Iterator[Part]:
    """A release has no order of its own, so its clips come by id."""
    if not is_release(listing.path):
        return
    listing.files = Files({}, {})
    release = Release(listing.path)
    ids, sizes = release.index(["id", "sidecar_size"]).to_pydict().values()
    positions = sorted(range(len(ids)), key=lambda position: _natural(ids[position]))
    batches = batched(positions, _SECTION_CLIPS, sizes.__getitem__, _SECTION_BYTES)
    sections = (_Clips(str(release.path), _stamp(release), b, listing.source.renames) for b in batches)
    yield Part(RELEASE, listing.path, sections)


@lru_cache(4)
def opened_release(path: str, stamp: int) -> Release:
    release = Release(Path(path))
    if _stamp(release) != stamp:
        raise DataError(f"{path} was rebuilt while it was read. Run the command again.")
    return release


def _stamp(release: Release) -> int:
    """Changes whenever any clip does."""
    return int(release.index_sha256[:15], 16)


def _with_ears(notes: Notes, ears: EarsSummary, measurements: Scores) -> Notes:
    """The build has already let the record's own scores and cues win."""
    return replace(
        notes,
        scores=canonical_scores(measurements),
        sentences=tuple(replace(one, scores=canonical_scores(one.scores or {})) for one in ears.sentences),
        embedding=notes.embedding or tuple(ears.identity),
    )


def _natural(text: str) -> list[str | tuple[int, str]]:
    """A key that puts take 2 before take 10."""
    return [(len(part), part) if n % 2 else part for n, part in enumerate(re.split(r"0*([0-9]+)", text))]
