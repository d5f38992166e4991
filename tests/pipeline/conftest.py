import pytest

from tests.corpora import write_jsonl


@pytest.fixture
def save(tmp_path):
    return lambda rows: write_jsonl(tmp_path / "in/clips.jsonl", rows)
