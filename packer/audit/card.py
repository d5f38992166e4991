"""The dataset card. Its owner may rewrite the prose; the header, which `datasets` loads by, must be true."""

import re
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import yaml

from packer.audit.clips import Clips
from packer.audit.findings import Fault, Findings
from packer.audit.opening import read_inside
from packer.release import format as fmt
from packer.release.documents import loading_header

_HEADER = re.compile(r"\s*+---\r?\n(.*?)\r?\n---\r?(?:\n|\Z)", re.DOTALL)
_HEADER_CHARS, _CHARS_A_SHARD = 50_000, 100
_DEEPEST = 32
_TOTALS_ROW = re.compile(r"^\| (train|validation|test|all) \|((?: [0-9,.]+ \|){6})\r?$", re.MULTILINE)


def check_card(root: Path, manifest: fmt.Manifest, clips: Clips, findings: Findings) -> None:
    with findings.catching():
        try:
            text = read_inside(root, fmt.CARD).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise Fault("card", f"{fmt.CARD} is not UTF-8 text.") from error
        header = _header(text, _HEADER_CHARS + _CHARS_A_SHARD * len(manifest.shards))
        expected = {**loading_header(manifest), "license": manifest.license or None}
        if clips.whole:
            expected["language"] = sorted(pc.unique(clips.table["language"]).to_pylist())
        for name, value in expected.items():
            if header.get(name) != value:
                findings.add("card", f"`{name}` in the header of {fmt.CARD} is not what the release holds.")

        stated: dict[str, fmt.Totals] = {"all": manifest.totals, **manifest.splits}  # type: ignore[dict-item]
        for name, cells in _TOTALS_ROW.findall(text):  # the table may be removed, but not falsified
            count, _, *counts, _ = cells.replace(" ", "").split("|")
            t = stated.get(name)
            true = [f"{n:,}" for n in (t.clips, t.scenarios, t.frames, t.words, t.events)] if t else []
            if [count, *counts] != true:
                findings.add("card", f"The row {name!r} of the table of splits is not the manifest's.")


def _header(text: str, most_chars: int) -> dict[str, Any]:
    found = _HEADER.match(text[:most_chars])
    if not found:
        raise Fault(
            "card", f"{fmt.CARD} does not open with a YAML header of up to {most_chars:,} characters."
        )
    try:
        depth = 0
        for event in yaml.parse(found[1], yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST or isinstance(event, yaml.AliasEvent):  # both can make a few lines take hours
                raise ValueError("it has an alias, or is nested too deeply")
        header = yaml.safe_load(found[1])
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the last three: a wrong tag
        reason = " ".join(str(error).split())
        raise Fault("card", f"The YAML header of {fmt.CARD} cannot be read: {reason}.") from error
    return header if isinstance(header, dict) else {}
