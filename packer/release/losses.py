"""Whether putting one release in the place of another would destroy work. `build` and `publish` both ask."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from packer.core.errors import UsageError
from packer.core.output import counted
from packer.release.prose import Edits

_MOST_DROPPED = 0.25  # of its clips: an ordinary rebuild may follow the removal of some rows


def check_clips_survive(
    where: object, index: Path, audio: pa.Array, listed: Iterable[str], pilot: bool
) -> None:
    """`index` is that of the full release at `where`.

    Its clips survive if the new release has their `audio`, as SHA-256 in hex, or leaves them out on purpose
    and has their ids `listed`.
    """
    try:
        earlier = pq.read_table(index, columns=["id", "audio_sha256"])
    except (OSError, pa.ArrowException):
        return  # building again must be able to mend a damaged release
    kept = pc.or_(
        pc.is_in(earlier["audio_sha256"], audio), pc.is_in(earlier["id"], pa.array(listed, pa.string()))
    )
    lost = earlier["id"].filter(pc.invert(kept))
    if len(lost) > (0 if pilot else _MOST_DROPPED * len(earlier)):
        raise UsageError(
            f"{where} holds a release of {counted(len(earlier), 'clip')}, and this "
            f"{'pilot' if pilot else 'one'} lacks {len(lost):,} of them, such as {pc.min(lost).as_py()!r}. "
            "Nothing was changed. Name another place for it, or pass --replace to lose them."
        )


def check_edits_survive(card: object, edits: Edits) -> None:
    if edits.elsewhere:
        raise UsageError(
            f"{card} has edits that a new card would lose: in {', '.join(edits.elsewhere)}. Nothing was "
            "changed. Copy them to the card's place for your own text, which is kept, and pass --replace."
        )
