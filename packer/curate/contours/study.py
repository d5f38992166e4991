"""`packer contours` from start to end, and the files that it writes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, astuple

from packer.core.cache import Cache
from packer.core.errors import DataError, UsageError
from packer.core.output import output_folder, write_csv, write_jsonl
from packer.core.processes import process_map
from packer.core.progress import note
from packer.core.records import Rejection
from packer.curate.contours.families import Family, group
from packer.curate.contours.judgments import Distribution, Judgments, distributions, read_judgments
from packer.curate.contours.lift import Lift, lifts
from packer.curate.contours.shapes import Contour
from packer.curate.contours.tracks import contours_of
from packer.release.recordings import with_recordings
from packer.sources import AudioRef, Input, read_corpus

MAX_FAMILIES = 24


class Member(Struct, frozen=True):
    """One row of contours.jsonl."""

    id: str
    family: int
    name: str
    contour: list[float]  # semitones around the clip's median, in equal time bins


@dataclass(frozen=True)
class ContourStudy:
    members: list[Member]  # by id
    families: list[Family]  # `typical` holds positions in `members`
    agreement: float | None  # adjusted Rand index on held-out clips; None with too few clips to halve
    left_out: list[Rejection]
    audio: Mapping[str, AudioRef]  # by id, for playing the members
    # Empty without labels.
    lifts: list[Lift]
    distributions: list[Distribution]
    trials: int  # those behind the lifts
    listeners: int


def find_contours(
    source: Path,
    out: Path,
    *,
    cache: Path,
    labels: Path | None = None,
    audio: Path | None = None,
    families: int = 6,
    seed: int = 0,
) -> ContourStudy:
    """Group the clips of `source` by the shape of their pitch, relate that to `labels`, and fill `out`."""
    if not 2 <= families <= MAX_FAMILIES:
        raise UsageError(f"--families must be from 2 to {MAX_FAMILIES}, not {families}.")
    if seed < 0:
        raise UsageError(f"--seed must be 0 or more, not {seed}.")
    with output_folder(out, "contours", [source, audio, labels]) as folder:
        judgments = read_judgments(labels) if labels else {}
        with process_map() as mapper:
            corpus = read_corpus(with_recordings(Input(source, audio)), Cache(cache), mapper, False)
            left_out = corpus.rejections + corpus.duplicate_ids
            if labels:  # before the long part
                judgments = _of_known_clips(judgments, {clip.id for clip in corpus.clips + left_out}, labels)
            contours, untracked = contours_of(corpus.clips, corpus.cache, mapper)
        recordings = {clip.id: clip.audio for clip in corpus.clips}
        study = _study(contours, sorted(left_out + untracked), recordings, judgments, families, seed)
        _write(study, folder)
    return study


def _of_known_clips(judgments: Judgments, ids: set[str], labels: Path) -> Judgments:
    known = {trial: given for trial, given in judgments.items() if trial.id in ids}
    if unknown := sorted({trial.id for trial in judgments} - ids):
        examples = f"such as {unknown[0]!r}; the input's ids look like {min(ids)!r}"
        if not known:
            raise DataError(f"No id in {labels} is in the input, {examples}.")
        note(f"Ids in {labels} that are not in the input, and are not counted: {len(unknown):,}, {examples}.")
    return known


def _study(
    contours: Mapping[str, Contour],
    left_out: list[Rejection],
    audio: Mapping[str, AudioRef],
    judgments: Judgments,
    count: int,
    seed: int,
) -> ContourStudy:
    if len(contours) < count and left_out:
        raise DataError(
            f"{count} families need at least as many clips, and {len(contours)} could be used. "
            f"Left out: {len(left_out):,}, such as {left_out[0].id!r}: {left_out[0].reason}."
        )
    ids = sorted(contours)  # so that the order of the input decides nothing
    grouping = group(np.stack([contours[clip_id] for clip_id in ids]), count, seed)
    names = [family.name for family in grouping.families]
    family_of = dict(zip(ids, grouping.numbers.tolist(), strict=True))
    counted = {trial: given for trial, given in judgments.items() if trial.id in family_of}
    if judgments and not any(counted.values()):
        raise DataError("No labelled clip has a contour. Run without --labels to see why each is left out.")
    return ContourStudy(
        members=[Member(i, family, names[family], contours[i].tolist()) for i, family in family_of.items()],
        families=grouping.families,
        agreement=grouping.agreement,
        left_out=left_out,
        audio=audio,
        lifts=lifts(counted, family_of, names, seed) if counted else [],
        distributions=distributions(judgments),
        trials=len(counted),
        listeners=len({trial.listener for trial in counted}),
    )


def _write(study: ContourStudy, folder: Path) -> None:
    from packer.curate.contours.figure import draw_families  # matplotlib would slow every worker's start
    from packer.curate.pages.contours import write_contours_page

    write_jsonl(folder / "contours.jsonl", study.members)
    families = (
        asdict(family) | {"typical": [study.members[position].id for position in family.typical[:5]]}
        for family in study.families
    )
    write_jsonl(folder / "families.jsonl", families)
    write_jsonl(folder / "left-out.jsonl", study.left_out)
    draw_families(folder / "families.png", study.families, np.array([m.contour for m in study.members]))
    write_contours_page(study, folder)
    if study.lifts:
        rows = (
            [round(cell, 6) if isinstance(cell, float) else cell for cell in astuple(row)]
            for row in study.lifts
        )
        write_csv(folder / "lift.csv", Lift.__struct_fields__, rows)
        write_jsonl(folder / "labels.jsonl", study.distributions)
