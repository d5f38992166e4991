"""A release to its report."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from packer.audit import Report, verify
from packer.core.output import output_folder
from packer.release import Release
from packer.release.index import check_counts, coverage_by, flag_counts
from packer.report import overview
from packer.report.clips import CHUNK_CLIPS, Survey, write_clips
from packer.report.pages import write_data, write_page
from packer.report.sample import Listening, Sample, write_sample

# The audit unpacks every input record in the sidecars, which may be a hundred times the rest.
AUDITED_BYTES = 1 << 30

_FACETS = ("split", "language", "subset", "voice")
_LISTED = ("id", *_FACETS, "duration_s", "words", "flags")


@dataclass(frozen=True)
class Written:
    page: Path  # the first one
    clips: int
    sample: Sample
    audit: Report | None  # None where it was not run
    unreadable: int  # clips

    @property
    def ok(self) -> bool:
        return not self.unreadable and (self.audit is None or self.audit.ok)


def write_report(release_path: Path, out: Path, listening: Listening, audit: bool | None = None) -> Written:
    """A damaged release still gets a report, which says so. By default only a large one is not audited."""
    release = Release(release_path)
    if audit is None:
        audit = sum(shard.size for shard in release.manifest.shards) <= AUDITED_BYTES
    with output_folder(out, "report") as folder:
        sample = write_sample(release, folder, listening)  # first, as it is what wrong options can stop
        findings = verify(release_path) if audit else None
        survey = write_clips(release, folder)
        index = release.index([*_LISTED, "samples"])
        _write_list(release, index, survey, sample, folder)

        rate = release.manifest.codec.sample_rate
        shared = {
            "title": overview.title_of(release),
            "coverage": {column: coverage_by(column, index, rate) for column in _FACETS},
            "flags": overview.explained(flag_counts(index)),
            "sample": sample,
        }
        write_page(folder / "clips.html", "clips.html", **shared)
        write_page(
            folder / "index.html",
            "overview.html",
            release=release,
            audit=findings,
            seed=listening.seed,
            checks=overview.explained(check_counts(release.rejections)),
            unreadable=survey.unreadable,
            plots=overview.plots_of(index, survey),
            cues=overview.commonest(survey.cues),
            bursts=overview.commonest(survey.bursts),
            **shared,
        )
    return Written(out / "index.html", len(release), sample, findings, survey.unreadable)


def _write_list(release: Release, index: pa.Table, survey: Survey, sample: Sample, folder: Path) -> None:
    """The search text is a file of its own, so that the page need not wait for it."""
    heard = set(sample.rows)
    clips = index.select(_LISTED).to_pydict()
    clips.update(opening=survey.openings, audio=[row in heard for row in range(len(release))])
    listed = {
        "clips": clips,
        "chunk_clips": CHUNK_CLIPS,
        "release": release.lock.plan_sha256,
        "excluded": [rejection.id for rejection in release.rejections if rejection.check == "exclude"],
    }
    write_data(folder, "list", listed)
    write_data(folder, "search", survey.searched)
