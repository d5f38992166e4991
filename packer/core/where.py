"""`--where`: a SQL condition on the columns of a table, parsed and evaluated by DuckDB."""

import difflib
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packer.core.errors import UsageError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # else a table's name could reach a Python variable
    "temp_directory": "",
    "threads": 1,
}
# Kinds of node in DuckDB's syntax tree that would look beyond one clip's named columns.
_REFUSED = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "POSITIONAL_REFERENCE": "a column's number",
    "PARAMETER": "a parameter",
}
_EXAMPLE = "snr_db > 20 and language = 'de'"
_LISTED = 60  # columns, in a message


class Where:
    """One condition. It sees one row at a time, and no file or network. Mistakes are UsageErrors."""

    def __init__(self, condition: str) -> None:
        self.condition = condition
        nodes = list(_nodes(self._parse()))
        if kind := next((node["class"] for node in nodes if node["class"] in _REFUSED), None):
            raise self._mistake(f"holds {_REFUSED[kind]}. It can only use the columns of one clip, by name.")
        self._functions = {node["function_name"].lower() for node in nodes if node["class"] == "FUNCTION"}
        self._mentioned = [node["column_names"][0] for node in nodes if node["class"] == "COLUMN_REF"]
        self._mentioned += [node["schema"] for node in nodes if node.get("schema")]  # as in voice.lower()
        self._refuse_unrepeatable()

    def names(self, available: Iterable[str]) -> list[str]:
        """Those of `available` that the condition mentions. Case only decides between two that match."""
        exact = dict.fromkeys(available)
        folded = {name.lower(): name for name in reversed(exact)}
        found: dict[str, str] = {}
        for mention in self._mentioned:
            name = mention if mention in exact else folded.get(mention.lower())
            if name is not None and found.setdefault(name.lower(), name) != name:
                raise self._mistake(f"uses {found[name.lower()]} and {name}, which SQL cannot tell apart.")
        return list(found.values())

    def others(self, available: Iterable[str]) -> list[str]:
        """The names in the condition that are not among `available`."""
        known = {name.lower() for name in available}
        return [name for name in self._mentioned if name.lower() not in known]

    def mask(self, table: pa.Table, available: Iterable[str]) -> NDArray[np.bool_]:
        """Which rows meet the condition; null counts as false. An empty table is enough to find mistakes.

        `table` needs only the columns that `names` gave. `available` is used to suggest what was meant.
        """
        import duckdb

        used = table.select(self.names(table.column_names))
        if not used.num_columns:
            used = pa.table({" ": pa.nulls(len(table))})  # DuckDB needs a column to count the rows
        try:
            with _connect() as connection:
                rows = connection.from_arrow(used.to_reader().__arrow_c_stream__())
                expression = duckdb.SQLExpression(self.condition)
                rows.filter(expression)  # binds it as a WHERE clause, which refuses aggregates such as max()
                result = rows.project(expression)
                if str(result.types[0]) != "BOOLEAN":
                    raise self._mistake(f"is not true or false. Write a comparison, such as {_EXAMPLE}.")
                (kept,) = result.to_arrow_table().columns
        except duckdb.Error as error:
            raise self._unknown_column(used.column_names, list(available), str(error)) or self._mistake(
                f"cannot be evaluated. {_summary(str(error))}"
            ) from error
        return np.asarray(kept.fill_null(False).to_numpy(), np.bool_)

    def _parse(self) -> Any:
        import duckdb

        try:
            self.condition.encode()
            with _connect() as connection:
                # Only one expression, with nothing after it, is valid both bare and in brackets.
                trees = [
                    connection.execute("SELECT json_serialize_sql(?::VARCHAR)", [query]).fetchall()[0][0]
                    for query in (f"SELECT 1 WHERE {self.condition}", f"SELECT ({self.condition}\n)")
                ]
            parsed = [json.loads(tree) for tree in trees]
            if fault := next((tree["error_message"] for tree in parsed if tree["error"]), None):
                raise ValueError(fault)
        except (duckdb.Error, ValueError, RecursionError) as error:
            raise self._mistake(
                f"is not one SQL condition: {_summary(str(error))} An example: {_EXAMPLE}. "
                'Put a name that is a SQL word or has spaces in double quotes, as in "end" > 5.'
            ) from error
        return parsed[0]["statements"][0]["node"]["where_clause"]

    def _refuse_unrepeatable(self) -> None:
        """The same condition must keep the same clips in every run."""
        if not any(name.isidentifier() for name in self._functions):
            return
        with _connect() as connection:
            query = "SELECT function_name FROM duckdb_functions() WHERE stability != 'CONSISTENT'"
            changing = self._functions.intersection(name for (name,) in connection.execute(query).fetchall())
        if changing:
            raise self._mistake(
                f"calls {min(changing)}(), whose result changes from run to run. For a repeatable tenth of "
                "the clips, use hash(id) % 10 = 0."
            )

    def _unknown_column(self, used: list[str], available: list[str], message: str) -> UsageError | None:
        name = next((name for name in self.others(used) if f'"{name}"' in message), None)
        if name is None:
            return None
        folded = {column.lower(): column for column in available}
        if nearest := difflib.get_close_matches(name.lower(), folded, 1):
            advice = f"Did you mean {folded[nearest[0]]}?"
        else:
            listed = ", ".join(available[:_LISTED]) + ", …" * (len(available) > _LISTED)
            advice = f"The columns are {listed}."
        return self._mistake(
            f"uses {name}, which is not a column. {advice} Text goes in single quotes: '{name}'."
        )

    def _mistake(self, what: str) -> UsageError:
        return UsageError(f"--where {self.condition!r:.200} {what}")


def _connect() -> "DuckDBPyConnection":
    import duckdb

    return duckdb.connect(":memory:", config=_SEALED)


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Every expression in a syntax tree."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if "class" in item:
                yield item
            pending += reversed(item.values())
        elif isinstance(item, list):
            pending += reversed(item)


def _summary(message: str) -> str:
    """DuckDB's first line. The rest quotes a query that the user did not write."""
    return message.partition("\n")[0].rstrip(".!") + "."
