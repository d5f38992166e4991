from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from packer.cli.options import CodecOption, ConfigOption, DeviceOption, ReleaseArgument, codec_of
from packer.cli.tables import print_table, printable
from packer.output import counted

if TYPE_CHECKING:
    from packer.audit import Report

_SHOWN_PER_CHECK = 10

File = Path | None


def verify(
    release: ReleaseArgument = None,
    sources: Annotated[
        File, Option(metavar="INPUT", help="Compare with the input it was built from.")
    ] = None,
    audio: Annotated[File, Option(metavar="PATH", help="With --sources: as given to build.")] = None,
    annotations: Annotated[File, Option(metavar="PATH", help="With --sources: as given to build.")] = None,
    canary: Annotated[int, Option(metavar="N", min=0, help="Decode N clips and recognise their words.")] = 0,
    codec: CodecOption = None,
    device: DeviceOption = None,
    tokenizer: Annotated[File, Option(metavar="DIR", help="Pack examples with this tokenizer.")] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    workers: Annotated[int | None, Option(metavar="N", min=1, help="Default: one for each core.")] = None,
    config: ConfigOption = None,
) -> None:
    """Audit a release: its files, codes, instructions and splits."""
    from packer import audit
    from packer.settings import load_settings

    settings = load_settings(config, device=device)
    release = release or settings.out
    if sources:
        audio, annotations = audio or settings.audio, annotations or settings.annotations
    report = audit.verify(
        release,
        sources=sources,
        audio=audio,
        annotations=annotations,
        canary=canary,
        tokenizer=tokenizer,
        codec=codec or (codec_of(release, settings) if canary else None),
        device=settings.device,
        strict=strict,
        workers=workers,
    )
    if json:
        print(report.to_json())
    else:
        print_report(report)
    raise Exit(0 if report.ok else 1)


def print_report(report: "Report") -> None:
    if report.canary:
        print_table(
            "Canary",
            ("Clip", "Word error rate", "Similarity"),
            ((clip.clip, clip.word_error_rate, clip.similarity) for clip in report.canary),
        )
    totals = []
    for title, findings in (("Warnings", report.warnings), ("Errors", report.errors)):
        rows: list[tuple[str, str | None, str]] = []
        total = 0
        for check, group in groupby(findings, lambda finding: finding.check):
            rows += [(check, finding.clip, finding.message) for finding in islice(group, _SHOWN_PER_CHECK)]
            if (more := report.counts[check] - _SHOWN_PER_CHECK) > 0:
                rows.append((check, "…", f"{more:,} more; see --json."))
            total += report.counts[check]
        if rows:
            print_table(title, ("Check", "Clip", "Finding"), rows)
        totals.append(counted(total, title.lower().removesuffix("s")))
    verdict = "passed" if report.ok else "FAILED" if report.errors else "FAILED under --strict"
    checked = f"{counted(report.clips, 'clip')}; checked: {', '.join(report.stages)}"
    print(printable(f"{report.release} {verdict}: {totals[1]}, {totals[0]} ({checked})."))
