"""An input as columns of scores and labels."""

from collections.abc import Sequence

from packer.core.errors import DataError
from packer.curate.table.model import Embeddings, ScoreTable
from packer.curate.table.parquet import from_parquet
from packer.curate.table.rows import from_entries
from packer.sources import Input

__all__ = ["Embeddings", "ScoreTable", "read_scores"]


def read_scores(source: Input, wanted: Sequence[str] = ()) -> ScoreTable:
    """`wanted` names, as typed, the axes that will be asked for: any column of numbers can be one."""
    columnar = source.path.suffix.lower() == ".parquet" and source.path.is_file() and not source.annotations
    table = (columnar and from_parquet(source)) or from_entries(source, wanted)
    if not table.rows:
        raise DataError(f"{source.path} holds no clips.")
    return table
