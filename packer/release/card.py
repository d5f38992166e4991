"""The dataset card: a header that `datasets` loads by, and prose rendered from DATASET_CARD.md."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jinja2
import pyarrow as pa
import yaml

from packer.core.languages import language_name
from packer.core.package import ASSETS
from packer.core.records import SPLITS, Rejection
from packer.release import format as fmt
from packer.release.schemas import card_features
from packer.release.totals import coverage_by, flag_counts

CONFIGS: dict[str, fmt.ShardKind] = {"default": "data", "sidecars": "sidecars"}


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
            for name, kind in CONFIGS.items()
        ],
        "dataset_info": [
            {
                "config_name": name,
                "features": card_features(kind, manifest.codec.codebooks),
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
            for name, kind in CONFIGS.items()
        ],
    }


def render_card(
    manifest: fmt.Manifest,
    lock: fmt.Lock,
    index: pa.Table,
    rejections: Sequence[Rejection],
    title: str,
    description: str | None,
) -> str:
    rate = manifest.codec.sample_rate
    coverage = {name: coverage_by(name, index, rate) for name in ("language", "subset", "voice")}
    header = {
        "pretty_name": title,
        **({"license": manifest.license} if manifest.license else {}),
        "language": sorted(str(row.value) for row in coverage["language"]),
        "task_categories": ["text-to-speech"],
        "tags": ["packer", "webdataset", "audio-codec-tokens"],
        **loading_header(manifest),
    }
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(text=_as_text, count="{:,}".format, language=language_name)
    prose = environment.from_string((ASSETS / "DATASET_CARD.md").read_text(encoding="utf-8")).render(
        title=title,
        description=description,
        manifest=manifest,
        lock=lock,
        codec=manifest.codec,
        splits=[split for split in SPLITS if split in manifest.splits and manifest.splits[split].clips],
        coverage=coverage,
        caption_sources={
            row.value: sum(row.clips.values()) for row in coverage_by("caption_source", index, rate)
        },
        split_sources={
            row.value: sum(row.clips.values()) for row in coverage_by("split_source", index, rate)
        },
        flags=flag_counts(index),
        rejections=Counter(_kind_of(rejection.reason) for rejection in rejections).most_common(8),
    )
    return f"---\n{yaml.safe_dump(header, sort_keys=False, width=1000)}---\n\n{prose}"


def _as_text(value: object) -> str:
    """A user's text, such that Markdown and HTML show it as it is."""
    return re.sub(r"[\\`*_\[\]<>|&#~$!]", lambda char: f"&#{ord(char[0])};", " ".join(str(value).split()))


def _kind_of(reason: str) -> str:
    """A reason without its names and numbers."""
    return re.sub(r"""(?<!\w)'[^']*'|"[^"]*"|\b[0-9a-f]{64}\b|(?<![\w-])\d[\d.,]*\b""", "…", reason)
