"""The release against the input that it was built from, which is read, hashed and decoded afresh."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_digest

from packer.audio import Audio
from packer.audio.recordings import AudioRef, Bounds, split_spans
from packer.audit.carried import check_carried
from packer.audit.clips import Clips, Contents
from packer.audit.cuts import cut_differences, recording_id
from packer.audit.files import JSON_FAULTS
from packer.audit.findings import Findings, shown
from packer.audit.members import timed_digest
from packer.audit.pauses import check_pauses
from packer.core.cache import PackReader
from packer.core.errors import ClipError
from packer.core.processes import Mapper, batched
from packer.core.progress import progress
from packer.core.records import Notes, Word
from packer.core.splits import SplitRule
from packer.corpus import Clip, Corpus, Input, open_corpus
from packer.release.format import Sidecar, SidecarSummary

_LABELS = ("scenario", "subset", "language", "voice")
_COLUMNS = (
    *("id", "split", "audio_sha256", "start", "end", "samples", "duration_s", "caption_source", *_LABELS),
    *("records", "caption", "timed_words", "timed_events", "pauses", "unexplained_s"),
)
_DIGEST_BYTES = 16
_NOT_A_LETTER = re.compile(r"\W")
_BATCH, _BATCH_BYTES = 64, 8 << 20


class _Claim(NamedTuple):
    """A clip's span in the input, and the hash and length that the release gives for it."""

    clip: str
    bounds: Bounds
    sha256: str
    samples: int
    pauses: bytes | None
    unexplained_s: float | None


_Claims = dict[AudioRef, list[_Claim]]


def check_sources(
    contents: Contents,
    paths: list[Path],
    audio_path: Path | None,
    annotations: Path | None,
    mapper: Mapper,
    findings: Findings,
) -> dict[str, AudioRef]:
    """Returns the recording of each packed clip that the input has."""
    assert contents.lock
    settings = contents.lock.settings
    how = tuple(paths[1:]), tuple(settings.column), settings.path_fields, settings.shared_voices
    source = Input(paths[0], audio_path, annotations, settings.language, settings.voice, settings.limit, *how)
    with (
        open_corpus(source, mapper, with_records=False, carries_releases=True) as corpus,
        PackReader() as reader,
    ):
        claims, rewritten = _match(corpus, reader, contents, settings.split_rule(), findings)
        if corpus.is_carried.any():
            packed = {clip_id for (clip_id,) in contents.clips.rows("id")}
            check_carried(contents.clips.root, corpus, packed, findings)
    if rewritten:  # this is rare, so reading the input again is cheaper than keeping gigabytes of records
        with open_corpus(source, mapper, carries_releases=True) as corpus:
            _compare_by_value(corpus, contents.clips, rewritten, findings)

    # In this order, each TAR is read from front to back.
    ordered = sorted(claims.items(), key=lambda item: (item[0].path, item[0].offset))
    batches = list(batched(ordered, _BATCH, lambda item: item[0].size, _BATCH_BYTES))
    with progress("Decoding the sources", len(ordered), "recordings") as advance:
        results = mapper(partial(_check_recordings, contents.clips.spec.sample_rate), batches)
        for batch, found in zip(batches, results, strict=True):
            findings.merge(found)
            advance(len(batch))
    return {claim.clip: recording for recording, own in ordered for claim in own}


def _match(
    corpus: Corpus, reader: PackReader, contents: Contents, rule: SplitRule, findings: Findings
) -> tuple[_Claims, dict[str, int]]:
    """Returns what to check in each recording, and the rows whose record has other bytes in the input."""
    clips, rejected = contents.clips, contents.rejected
    unpacked = {clip.id: clip for clip in corpus.clips()}
    faulty = {rejection.id: rejection.reason for rejection in (*corpus.rejections, *corpus.duplicate_ids)}
    recordings = dict(unpacked) if contents.lock and contents.lock.settings.cut else {}
    for clip_id in sorted((rejected or set()).difference(unpacked, faulty)):
        if recording_id(clip_id) in recordings:
            unpacked.pop(recording_id(clip_id), None)
            continue
        findings.add("source-extra", "It is listed as rejected, but is not in the input.", clip_id)

    claims: _Claims = defaultdict(list)
    rewritten = {}
    for number, values in enumerate(clips.rows(*_COLUMNS)):
        row = dict(zip(_COLUMNS, values, strict=True))
        row["split_source"] = contents.split_sources[number]
        claimed = [row[name] for name in ("audio_sha256", "samples", "pauses", "unexplained_s")]
        if (whole := recordings.get(recording_id(row["id"]))) and whole.audio:
            unpacked.pop(whole.id, None)
            claims[whole.recording].append(_Claim(row["id"], (row["start"], row["end"]), *claimed))
            for check, message in cut_differences(whole, row):
                findings.add(check, message, row["id"])
        elif clip := unpacked.pop(row["id"], None):
            if clip.audio:
                claims[clip.audio].append(_Claim(clip.id, clip.bounds, *claimed))
            if (row["start"] or 0, row["end"]) != (clip.start or 0, clip.end):
                packed, given = _span_text(row["start"], row["end"]), _span_text(*clip.bounds)
                findings.add(
                    "source-span", f"It is {packed} in the release, but {given} in the input.", clip.id
                )
            if clip.audio and row["records"] and not row["records"].startswith(clip.records[0].digest):
                rewritten[clip.id] = number
            for difference in _differences(clip, row, reader, partial(clips.sidecar, number, SidecarSummary)):
                findings.add("source-metadata", difference, clip.id)
        elif reason := faulty.pop(row["id"], None):
            findings.add("source-audio", f"It is packed, but in the input, {reason}.", row["id"])
        else:
            findings.add("source-extra", "It is packed, but is not in the input.", row["id"])

    if clips.whole and rejected is not None:
        built = contents.manifest.splits
        due = (
            clip.id
            for clip in unpacked.values()
            if (clip.split or rule.split_of(rule.group_of(clip))) in built
        )
        for clip_id in (*due, *faulty):
            if clip_id not in rejected:
                findings.add("source-missing", "It is in the input, but is not packed or rejected.", clip_id)
    return claims, rewritten


def _span_text(start: float | None, end: float | None) -> str:
    if not start and end is None:
        return "the whole recording"
    return f"{start or 0} s to " + ("the end" if end is None else f"{end} s")


def _compare_by_value(corpus: Corpus, clips: Clips, rows: dict[str, int], findings: Findings) -> None:
    """Records that differ only in spacing or in the order of their keys are equal."""
    with progress("Comparing records", len(rows)) as advance, PackReader() as reader:
        for clip in corpus.clips(corpus.rows_of(list(rows))):
            try:
                kept, given = clips.sidecar(rows[clip.id], Sidecar).source, clip.record(reader)
                changed = [name for name in kept | given if kept.get(name, ...) != given.get(name, ...)]
            except JSON_FAULTS:
                changed = ["a value that cannot be read"]
            if changed:
                message = f"The record in its sidecar differs from the input's in {shown(changed)}."
                findings.add("source-metadata", message, clip.id)
            advance(1)


def _differences(
    clip: Clip, row: dict[str, Any], reader: PackReader, sidecar: Callable[[], SidecarSummary]
) -> Iterator[str]:
    for name in _LABELS:
        value = getattr(clip, name)
        if row[name] != value and (value or name != "language"):  # one that is not given is detected
            yield f"Its {name} is {shown(row[name])} in the release, but {shown(value)} in the input."
    if clip.split not in (None, row["split"]) or (not clip.split and row["split_source"] == "given"):
        yield f"It is in {row['split']}, but the input gives it {clip.split or 'no split'}."
    if not clip.audio:  # it was carried over, and `check_carried` compares the rest
        return
    annotations = b"".join(record.digest for record in clip.records[1:])
    if row["records"] and (found := row["records"][_DIGEST_BYTES:]) != annotations:
        yield (
            f"The {len(found) // _DIGEST_BYTES} annotation records in its sidecar are not the "
            f"{len(clip.records) - 1} that --annotations gives."
        )
        return
    try:
        notes = clip.notes(reader)
    except ClipError as error:
        yield f"In the input, {error}."
        return
    caption = (notes.caption or "").strip().replace("\r\n", "\n")
    if bool(caption) != (row["caption_source"] == "given") or (
        caption and row["caption"] not in (None, xxh3_64_digest(caption.encode()))
    ):
        yield "Its caption is not the one that the input gives."
    for name, items in (("words", notes.words), ("events", notes.events or ())):
        if items is None or row[f"timed_{name}"] in (None, timed_digest(items, row["duration_s"])):
            continue
        if notes.is_timeline or not _is_only_mended(name, notes, sidecar(), row["duration_s"]):
            yield f"Its timed {name} are not those that the input gives."


def _is_only_mended(name: str, notes: Notes, packed: SidecarSummary, duration_s: float) -> bool:
    """Outside an author's timeline, a build adds bursts, drops tags, and keeps the times that it moves."""
    if name == "events":
        digests = {timed_digest([event], duration_s) for event in packed.events}
        return all(timed_digest([event], duration_s) in digests for event in notes.events or ())

    def origins(words: Iterable[Word]) -> Counter[tuple[str, float]]:
        starts = ((word, word.start if word.raw_start is None else word.raw_start) for word in words)
        return Counter(
            (letters, start) for word, start in starts if (letters := _NOT_A_LETTER.sub("", word.text))
        )

    given = notes.words or ()
    untagged = (word for word in given if word.text[0] not in "[(<（")
    return origins(untagged) <= origins(packed.words) <= origins(given)


class _Counted(Iterator[Audio]):
    """A recording's blocks, which are counted as they pass."""

    def __init__(self, blocks: Iterator[Audio]) -> None:
        self._blocks, self._samples, self._rate = blocks, 0, 1
        self._fault: ClipError | None = None

    def __next__(self) -> Audio:
        try:
            block = next(self._blocks)
        except ClipError as error:
            self._fault = error
            raise
        self._samples, self._rate = self._samples + len(block.samples), block.rate
        return block

    def finish(self) -> tuple[int, int]:
        """The samples and the rate of all of it. Raises ClipError if it does not decode."""
        deque(self, maxlen=0)
        if self._fault:
            raise self._fault
        return self._samples, self._rate


def _check_recordings(rate: int, batch: list[tuple[AudioRef, list[_Claim]]]) -> Findings:
    """Each recording is decoded once, however many spans it has. `rate` is the codec's."""
    findings = Findings()
    for recording, claims in batch:
        try:
            found, blocks = recording.open()
            counted = _Counted(blocks)
            heard = [
                claim for claim in claims if claim.pauses is not None and claim.unexplained_s is not None
            ]
            if heard and all(claim.sha256 == found for claim in claims):
                for claim, span in zip(heard, split_spans(counted, [c.bounds for c in heard]), strict=True):
                    check_pauses(span, claim.pauses or b"", claim.unexplained_s or 0, claim.clip, findings)
            own_samples, own_rate = counted.finish()
        except ClipError as error:
            for claim in claims:
                findings.add("source-audio", f"{recording.name}: {error}.", claim.clip)
            continue
        for clip_id, (start, end), sha256, samples, *_ in claims:
            # Not the build's `sample_range`: a fault in that must show here.
            last = own_samples if end is None else min(round(end * own_rate), own_samples)
            length = max(last - round((start or 0) * own_rate), 0) * rate / own_rate
            if found != sha256:
                message = f"{recording.name}: its SHA-256 is {found}, but the release was made from {sha256}."
                findings.add("source-audio", message, clip_id)
            elif abs(length - samples) > 0.501:  # resampling rounds to the nearest sample
                message = (
                    f"{recording.name} gives it {round(length):,} samples; the release says {samples:,}."
                )
                findings.add("source-length", message, clip_id, found=round(length), expected=samples)
    return findings
