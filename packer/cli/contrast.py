"""`packer contrast`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from packer.cli.options import (
    AnnotationsOption,
    AudioOption,
    ConfigOption,
    ScoredInput,
    VoiceOption,
    input_of,
)
from packer.cli.tables import print_table, printable
from packer.output import counted

if TYPE_CHECKING:
    from packer.curate.contrast import Interval, Row


def contrast(
    source: ScoredInput,
    out: Annotated[Path, Option(help="Folder for contrast.jsonl, cells.csv and clips.jsonl.")],
    band: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=LOW,HIGH,FLOOR",
            help="Raw band of moderate takes and floor of intense ones, for an emotion or a family: anger, "
            "fear, sadness, joy or cognitive. May be repeated.",
        ),
    ] = None,
    voice: VoiceOption = None,
    annotations: AnnotationsOption = None,
    audio: AudioOption = None,
    config: ConfigOption = None,
) -> None:
    """Test whether takes directed to hold an emotion in do so, against free takes of the same line.

    Takes need the columns emotion, intensity (moderate, intense), delivery (free, contained) and scores.
    """
    from packer.curate.contrast import CONFIDENCE, THIN
    from packer.curate.contrast import contrast as compare
    from packer.settings import load_settings

    settings = load_settings(config, audio=audio, voice=voice)
    found = compare(input_of(source, settings, annotations), out, band or ())
    rows = found.rows
    print_table(
        "Each emotion's 2 x 2: mean raw score, band, and takes",
        ("emotion", "intensity", "free", "contained"),
        (
            (
                row.emotion,
                row.intensity,
                *(
                    f"{c.emotion:.2f} {c.band} ({c.takes})" if c.takes else None
                    for c in (row.free, row.contained)
                ),
            )
            for row in rows
        ),
    )
    print_table(
        f"Contained minus free, with {CONFIDENCE:.0%} intervals",
        ("emotion", "intensity", "VULN", "emotion score", "verdict", "basis", "naturalness"),
        (
            (
                row.emotion,
                row.intensity,
                _delta(row.delta_vuln, row.delta_vuln_interval),
                _delta(row.delta_emotion, row.delta_emotion_interval),
                row.verdict,
                _basis(row),
                _naturalness(row),
            )
            for row in rows
        ),
    )
    if any(row.thin for row in rows):
        print(f"thin: under {THIN} takes a side.")
    if not all(row.matched for row in rows):
        print("unmatched: no free and contained take share a voice and a script, so the deltas may be noise.")
    if any(map(_naturalness, rows)):
        print("Naturalness, free then contained, plays no part in the verdict.")
    if unchecked := sum(row.n_without_wer for row in rows):
        print(
            f"{unchecked:,} takes were counted without a WER check: they lack `wer`, or a script and words."
        )
    for reason, count in found.left_out.items():
        print(printable(f"Left out {count:,} with {reason}."))
    print(printable(f"Takes that keep their `delivery` in {out / 'clips.jsonl'}: {found.confirmed:,}."))
    print(printable(f"Wrote {out / 'contrast.jsonl'}. To see and hear the pairs, open {out / 'index.html'}"))


def _delta(delta: float | None, interval: "Interval | None") -> str | None:
    if delta is None:
        return None
    return f"{delta:+.2f}" + (f" [{interval[0]:+.2f}, {interval[1]:+.2f}]" if interval else "")


def _basis(row: "Row") -> str:
    basis = counted(row.pairs, "pair") if row.matched else f"{row.n_free:,} + {row.n_contained:,} unmatched"
    return f"{basis}, thin" if row.thin else basis


def _naturalness(row: "Row") -> str | None:
    ratings = [cell.naturalness for cell in (row.free, row.contained)]
    return None if ratings == [None, None] else " / ".join("-" if r is None else f"{r:.1f}" for r in ratings)
