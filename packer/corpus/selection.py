"""`--where` on a release: over the columns of its index, and the numbers and labels of its input."""

import numpy as np
import pyarrow.compute as pc

from packer.core.where import Where
from packer.corpus.reader import open_columns
from packer.corpus.rows import Input
from packer.release import Release
from packer.release.format import MEASUREMENTS
from packer.release.subset import Subset


def select(release: Release, condition: str | None) -> Release:
    """The release with only the clips that meet the condition.

    If the index and the input have a column of the same name, the index's is used, unless it is a
    measurement that no clip has.
    """
    if condition is None:
        return release
    where, available = Where(condition), release.columns
    table = release.index(list(dict.fromkeys(["id", *where.names(available)])))
    empty = [
        name for name in table.column_names if name in MEASUREMENTS and table[name].null_count == len(table)
    ]
    if (empty or where.others(available)) and len(
        release
    ):  # the input's columns take a pass over every sidecar
        with open_columns(Input(release.path)) as columns:
            indexed = {name.lower() for name in available if name not in empty}
            own = [name for name in columns.loaders if name.lower() not in indexed]
            rows = pc.index_in(table["id"], columns.text("id"))
            given = columns.table(where.names(own))
        table = table.drop_columns([name for name in empty if name in map(str.lower, given.column_names)])
        for name in given.column_names:
            table = table.append_column(name, given[name].take(rows))
        available = [*available, *own]
    return Release(release.path, Subset(condition, np.packbits(where.mask(table, available)).tobytes()))
