"""Everything in a release but its shards."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct

from packer.core.files import atomic_write, sha256_file
from packer.core.package import ASSETS
from packer.core.records import SPLITS, Rejection, Split
from packer.release import format as fmt
from packer.release.card import render_card
from packer.release.totals import totals_of


class About(Struct, frozen=True):
    """What only the maker of a release can say."""

    title: str
    description: str | None
    license: str | None


def write_documents(
    folder: Path,
    splits: Sequence[Split],
    shards: Sequence[fmt.Shard],
    index: pa.Table,
    rejections: Sequence[Rejection],
    lock: fmt.Lock,
    about: About,
) -> fmt.Manifest:
    """`index` must be ordered by split, as in SPLITS, and then by key."""
    rejections = sorted(rejections)
    write_document(folder / fmt.LOCK, lock)
    _write(folder / fmt.REJECTED, msgspec.json.Encoder().encode_lines(rejections))
    index = index.combine_chunks()  # how it was chunked must not show in the bytes
    with atomic_write(folder / fmt.INDEX) as file:
        pq.write_table(index, file, compression="zstd", row_group_size=1 << 18)

    counted = index.select(["split", "subset", "scenario", "frames", "samples", "words", "events"])
    manifest = fmt.Manifest(
        format_version=1,
        instruction_format=lock.instruction_format,
        codec=lock.codec,
        license=about.license,
        pilot=lock.settings.limit is not None,
        totals=totals_of(counted),
        splits={s: totals_of(counted.filter(pc.field("split") == s)) for s in SPLITS if s in splits},
        rejected=len(rejections),
        shards=sorted(shards, key=lambda shard: (SPLITS.index(shard.split), shard.path)),
        files={
            name: fmt.FileDigest((folder / name).stat().st_size, sha256_file(folder / name))
            for name in ("export-lock.json", "index.parquet", "rejected.jsonl")
        },
    )
    write_document(folder / fmt.MANIFEST, manifest)
    card = render_card(manifest, lock, index, rejections, about.title, about.description)
    _write(folder / fmt.CARD, card.encode())
    for notice in (ASSETS / fmt.LICENSES).iterdir():
        _write(folder / fmt.LICENSES / notice.name, notice.read_bytes())
    return manifest


def write_document(path: Path, document: Struct) -> None:
    _write(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)
