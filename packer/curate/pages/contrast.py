"""The page of `packer contrast`: each emotion's 2 x 2, with a pair of takes to hear in each row."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from packer.core.processes import process_map
from packer.curate.pages.players import write_recordings
from packer.curate.takes import Take
from packer.report.pages import write_page
from packer.sources import AudioRef, Input, open_corpus
from packer.sources.locating import find_files

if TYPE_CHECKING:
    from packer.curate.contrast import Contrast, Pair


def write_contrast_page(
    found: "Contrast", audio: Path | None, folder: Path, thin: int, confidence: float
) -> None:
    """`audio` is where to look for recordings that are not where their takes say."""
    heard = {key: _median_pair(pairs) for key, pairs in found.pairs.items()}
    deltas = [abs(delta or 0) for row in found.rows for delta in (row.delta_vuln, row.delta_emotion)]
    write_page(
        folder / "index.html",
        "contrast.html",
        title="Contained emotion",
        found=found,
        heard=heard,
        urls=write_recordings(folder, _recordings([take for pair in heard.values() for take in pair], audio)),
        reach=1.5 * max(deltas) or 1,
        thin=thin,
        confidence=confidence,
    )


def _median_pair(pairs: list["Pair"]) -> tuple[Take, ...]:
    """A free take and a contained one. The clearest pair would flatter the verdict."""
    firsts = [(pair.free[0], pair.contained[0]) for pair in pairs]
    firsts.sort(key=lambda takes: takes[1].vuln - takes[0].vuln)
    return firsts[len(firsts) // 2] if firsts else ()


def _recordings(takes: list[Take], audio: Path | None) -> Iterator[tuple[str, AudioRef]]:
    heads = {take.id: take.entry.head for take in takes}
    with process_map(1) as mapper:
        find_files(list(heads.values()), audio, mapper)
    yield from ((take_id, head.audio) for take_id, head in heads.items() if head.audio)
    hashed = [{"id": take_id, "sha256": h.sha256} for take_id, h in heads.items() if h.sha256 and not h.audio]
    if audio and hashed:
        with open_corpus(Input(audio, audio, rows=hashed), keep_sources=False) as corpus:
            yield from ((clip.id, clip.audio) for clip in corpus.clips)
