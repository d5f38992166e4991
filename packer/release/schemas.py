"""The format's records as JSON Schemas, as Parquet columns and as `datasets` features."""

from typing import Any

import msgspec
import pyarrow as pa
from msgspec import inspect

from packer.core.records import Rejection
from packer.release import format as fmt

# `schemas/NAME.schema.json` for each; `scripts/write_schemas.py` writes them.
DESCRIBED: dict[str, type] = {
    "manifest": fmt.Manifest,
    "export-lock": fmt.Lock,
    "index-row": fmt.IndexRow,
    "rejected": Rejection,
    "run": fmt.Run,
    "record": fmt.ClipRecord,
    "sidecar": fmt.Sidecar,
}

_ARROW = {"string": pa.string(), "int64": pa.int64(), "float64": pa.float64(), "bool": pa.bool_()}
_DTYPES = {inspect.IntType: "int64", inspect.FloatType: "float64", inspect.BoolType: "bool"}


def json_schema(name: str) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(DESCRIBED[name])}


def index_schema() -> pa.Schema:
    return pa.schema(
        (field["name"], pa.list_(_ARROW[field["list"]]) if "list" in field else _ARROW[field["dtype"]])
        for field in _features(fmt.IndexRow)
    )


def card_features(kind: fmt.ShardKind, codebooks: int) -> list[dict[str, Any]]:
    """Every feature is declared: `datasets` would guess from five rows, and drop or truncate the rest."""
    members: list[dict[str, Any]] = [{"name": fmt.SIDECAR_MEMBER, "dtype": "string"}]
    if kind == "data":
        members = [
            {"name": fmt.CODES_MEMBER, "dtype": {"array2_d": {"shape": [None, codebooks], "dtype": "int16"}}},
            {"name": fmt.RECORD_MEMBER, "struct": _features(fmt.ClipRecord)},
        ]
    return [*members, {"name": "__key__", "dtype": "string"}, {"name": "__url__", "dtype": "string"}]


def _features(record: type) -> list[dict[str, str]]:
    described = inspect.type_info(record)
    assert isinstance(described, inspect.StructType)
    features = []
    for field in described.fields:
        kind = field.type.type if isinstance(field.type, inspect.Metadata) else field.type
        shape = "list" if isinstance(kind, inspect.ListType) else "dtype"
        features.append({"name": field.name, shape: _DTYPES.get(type(kind), "string")})
    return features
