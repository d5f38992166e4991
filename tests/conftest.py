import os
from pathlib import Path

import pytest
from hypothesis import settings

from packer import models
from packer.errors import UsageError
from tests.support import ROOT, unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def external_data():
    """Other people's recordings and annotations, which this repository may not hold."""
    folder = Path(os.environ.get("PACKER_TEST_DATA") or ROOT.parent / "shared")
    if not (folder / "data").is_dir():
        unavailable(
            "needs third-party recordings and annotations; set PACKER_TEST_DATA (see CONTRIBUTING.md)"
        )
    return folder


def _downloaded(name):
    try:
        return models.fetch(name)
    except UsageError as error:
        if "403" in str(error):
            pytest.skip(f"THE HUB REFUSED {name}, SO IT WAS NOT TESTED: {error}")
        unavailable(str(error))


@pytest.fixture(scope="session")
def mimi_weights():
    return _downloaded("mimi")


@pytest.fixture(scope="session")
def parakeet_weights():
    return _downloaded("parakeet")
