import pyarrow as pa
import pytest

from packer.core.errors import UsageError
from packer.core.where import Where

TABLE = pa.table(
    {
        "snr_db": [30.0, 10.0, None],
        "Voice": ["ana", "bo", "ana"],
        "end": [1.0, 9.0, None],
        "flags": [[], ["too_long"], []],
    }
)


def kept(condition, table=TABLE):
    where = Where(condition)
    return where.mask(table.select(where.names(TABLE.column_names)), TABLE.column_names).tolist()


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("snr_db > 20", [True, False, False]),
        ("not snr_db > 20", [False, True, False]),
        ("SNR_DB is null or voice in ('bo')  -- a remark", [False, True, True]),
        ('"end" > 5', [False, True, False]),
        ("'too_long' in flags", [False, True, False]),
        ("len(list_filter(flags, lambda f: f like 'too%')) = 0", [True, False, True]),
        ("voice.upper() = 'ANA'", [True, False, True]),
        ("true", [True, True, True]),
    ],
)
def test_rows_that_meet_a_condition(condition, expected):
    assert kept(condition) == expected
    assert kept(condition, TABLE.slice(0, 0)) == []


def test_only_the_columns_mentioned_are_needed():
    assert Where("voice = 'snr_db' and nothing").names(TABLE.column_names) == ["Voice"]
    assert Where("anger > 1").names(["Anger", "anger"]) == ["anger"]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("snr > 20", "uses snr, which is not a column. Did you mean snr_db"),
        ('voice = "zed"', "single quotes: 'zed'"),
        ("end > 5", "double quotes"),
        ("", "not one SQL condition"),
        ("snr_db >", "not one SQL condition"),
        ("true; select 1", "not one SQL condition"),
        ("true) or (true", "not one SQL condition"),
        ("true order by 1", "not one SQL condition"),
        ("snr_db", "not true or false"),
        ("max(snr_db) > 1", "cannot be evaluated"),
        ("voice > 3", "cannot be evaluated"),
        ("voice in (select * from 'voices.csv')", "a subquery"),
        ("row_number() over () < 2", "a window function"),
        ("random() < 0.1", "changes from run to run"),
    ],
)
def test_mistakes_are_explained(condition, message):
    with pytest.raises(UsageError, match=message):
        kept(condition)
