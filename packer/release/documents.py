"""Everything in a release but its shards: the lock, the index, the manifest and the dataset card."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from msgspec import Struct

from packer.core.files import atomic_write, sha256_file
from packer.core.languages import language_name
from packer.core.package import ASSETS
from packer.core.records import SPLITS, Rejection, Split
from packer.release import format as fmt
from packer.release.index import (
    check_counts,
    count_values,
    coverage_by,
    flag_counts,
    join_index,
    totals_of,
    value_counts,
)
from packer.release.prose import OPENING, sealed

_CONFIGS: dict[str, fmt.ShardKind] = {"default": "data", "sidecars": "sidecars"}
_ROW_GROUP = 1 << 16
_COVERAGE_ROWS = 40  # in each of the card's tables
# Only these columns of the index repeat enough to repay a Parquet dictionary.
_REPETITIVE = [
    "split",
    "subset",
    "language",
    "voice",
    "caption_source",
    "words_source",
    "split_source",
    "shard",
]


class About(Struct, frozen=True):
    """What only the maker of a release can say."""

    title: str
    description: str | None
    license: str | None


def write_documents(
    folder: Path,
    splits: Sequence[Split],
    shards: Sequence[fmt.Shard],
    index_parts: Sequence[pa.Table],
    rejections: Sequence[Rejection],
    lock: fmt.Lock,
    about: About,
) -> fmt.Manifest:
    """`index_parts` are the shards' index tables, ordered by split, as in SPLITS, and then by key."""
    rejections = sorted(rejections)
    write_document(folder / fmt.LOCK, lock)
    _write(folder / fmt.REJECTED, msgspec.json.Encoder().encode_lines(rejections))
    index = join_index(index_parts)
    _write_index(folder / fmt.INDEX, index)

    totals, by_split = totals_of(index, splits)
    manifest = fmt.Manifest(
        format_version=fmt.FORMAT_VERSION,
        instruction_format=lock.instruction_format,
        codec=lock.codec,
        license=about.license,
        pilot=lock.settings.limit is not None,
        totals=totals,
        splits=by_split,
        rejected=len(rejections),
        shards=sorted(shards, key=lambda shard: (SPLITS.index(shard.split), shard.path)),
        files={
            name: fmt.FileDigest((folder / name).stat().st_size, sha256_file(folder / name))
            for name in ("export-lock.json", "index.parquet", "rejected.jsonl")
        },
    )
    write_document(folder / fmt.MANIFEST, manifest)
    _write(folder / fmt.CARD, _render_card(manifest, lock, index, rejections, about).encode())
    for notice in (ASSETS / fmt.LICENSES).iterdir():
        _write(folder / fmt.LICENSES / notice.name, notice.read_bytes())
    return manifest


def write_document(path: Path, document: Struct) -> None:
    _write(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def _write_index(path: Path, index: pa.Table) -> None:
    options = {"compression": "zstd", "use_dictionary": _REPETITIVE, "write_statistics": ["split"]}
    with atomic_write(path) as file, pq.ParquetWriter(file, index.schema, **options) as writer:
        for first in range(0, len(index), _ROW_GROUP):
            # Combined, so that the shards' sizes do not show in the bytes; a group at a time, to save memory.
            writer.write_table(index.slice(first, _ROW_GROUP).combine_chunks())


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def loading_header(manifest: fmt.Manifest) -> dict[str, Any]:
    """The part of the card's YAML that decides what `load_dataset` returns."""
    # `datasets` caches by this header. Without a digest in it, a rebuilt release gives the old rows.
    digest = hashlib.sha256("".join(shard.sha256 for shard in manifest.shards).encode()).hexdigest()
    # An empty split would break the loading of all of them.
    counts = {split: totals.clips for split, totals in manifest.splits.items() if totals.clips}

    def shards(kind: fmt.ShardKind, split: str) -> list[fmt.Shard]:
        return [shard for shard in manifest.shards if shard.path.startswith(f"{kind}/{split}/")]

    return {
        "configs": [
            {
                "config_name": name,
                **({"default": True} if name == "default" else {}),
                "description": f"content {digest}",
                "data_files": [
                    {"split": split, "path": [s.path for s in shards(kind, split)]} for split in counts
                ],
            }
            for name, kind in _CONFIGS.items()
        ],
        "dataset_info": [
            {
                "config_name": name,
                "features": _features(kind, manifest),
                # Without `num_bytes`, `datasets` does not check the counts.
                "splits": [
                    {
                        "name": split,
                        "num_bytes": sum(s.size for s in shards(kind, split)),
                        "num_examples": count,
                    }
                    for split, count in counts.items()
                ],
            }
            for name, kind in _CONFIGS.items()
        ],
    }


def _features(kind: fmt.ShardKind, manifest: fmt.Manifest) -> list[dict[str, Any]]:
    """Every feature is declared: `datasets` would guess from five rows, and drop or truncate the rest."""
    members: list[dict[str, Any]] = [{"name": fmt.SIDECAR_MEMBER, "dtype": "string"}]
    if kind == "data":
        codes = {"array2_d": {"shape": [None, manifest.codec.codebooks], "dtype": "int16"}}
        record = [
            {"name": name, "list": "string"} if dtype == "list" else {"name": name, "dtype": dtype}
            for name, dtype in fmt.field_types("record", manifest.format_version).items()
        ]
        members = [{"name": fmt.CODES_MEMBER, "dtype": codes}, {"name": fmt.RECORD_MEMBER, "struct": record}]
    return [*members, {"name": "__key__", "dtype": "string"}, {"name": "__url__", "dtype": "string"}]


def _render_card(
    manifest: fmt.Manifest, lock: fmt.Lock, index: pa.Table, rejections: Sequence[Rejection], about: About
) -> str:
    """A YAML header that `datasets` loads by, and prose from the template DATASET_CARD.md."""
    import jinja2  # slow to import, and those who only read a release have no use for it

    header = {
        "pretty_name": about.title,
        **({"license": manifest.license} if manifest.license else {}),
        "language": list(value_counts(index["language"])),
        "task_categories": ["text-to-speech"],
        "tags": ["packer", "webdataset", "audio-codec-tokens"],
        **loading_header(manifest),
    }
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(text=_as_text, count="{:,}".format, language=language_name)
    rate, covered = manifest.codec.sample_rate, ("language", "subset", "voice")
    prose = environment.from_string((ASSETS / "DATASET_CARD.md").read_text(encoding="utf-8")).render(
        title=about.title,
        description=about.description,
        manifest=manifest,
        lock=lock,
        codec=manifest.codec,
        splits=[split for split, totals in manifest.splits.items() if totals.clips],
        coverage={name: coverage_by(name, index, rate, _COVERAGE_ROWS) for name in covered},
        distinct={name: count_values(name, index) for name in covered},
        caption_sources=value_counts(index["caption_source"]),
        words_sources=value_counts(index["words_source"]),
        split_sources=value_counts(index["split_source"]),
        spans=len(index) - index["start"].null_count,
        flags=flag_counts(index),
        checks=check_counts(rejections),
        meanings=fmt.MEANINGS,
        place_for_own_text=OPENING,
    )
    return sealed(f"---\n{yaml.safe_dump(header, sort_keys=False, width=1000)}---\n\n{prose}")


def _as_text(value: object) -> str:
    """A user's text, such that Markdown and HTML show it as it is."""
    return re.sub(r"[\\`*_\[\]<>|&#~$!]", lambda char: f"&#{ord(char[0])};", " ".join(str(value).split()))
