"""Releases for the tests of what reads one. Each is built once, and must not be changed."""

import pytest

import packer
from packer.pipeline.build import run_build
from packer.pipeline.settings import load_settings
from tests.support import DATA, EXAMPLES, TINY_CHECKPOINT

TOKENIZER = DATA / "packing/tokenizer"

_built = {}


def _examples(codec, runner, tmp_path_factory):
    if codec not in _built:
        folder = tmp_path_factory.mktemp("examples")
        settings = load_settings(input=EXAMPLES, codec=codec, out=folder / "release", cache=folder / "cache")
        _built[codec] = run_build(settings, runner).path
    return packer.open_release(_built[codec])


@pytest.fixture
def release(runner, tmp_path_factory):
    """examples/ through the tiny checkpoint."""
    return _examples(TINY_CHECKPOINT, runner, tmp_path_factory)


@pytest.fixture
def mimi_release(mimi_weights, runner, tmp_path_factory):
    """The demo release."""
    return _examples("mimi", runner, tmp_path_factory)
