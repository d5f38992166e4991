import shutil

import pytest

import packer
from tests.audit.forge import Forge
from tests.support import EXAMPLES, TINY_CHECKPOINT


@pytest.fixture(scope="session")
def build_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("audit-cache")


@pytest.fixture(scope="session")
def build(build_cache):
    def build(source, out, **settings):
        packer.build(source, out=out, codec=str(TINY_CHECKPOINT), cache=build_cache, **settings)
        return out

    return build


@pytest.fixture(scope="session")
def sound_release(build, tmp_path_factory):
    """The examples, built. Never change it: `release` is a copy."""
    return build(EXAMPLES, tmp_path_factory.mktemp("audit") / "release")


@pytest.fixture
def release(sound_release, tmp_path):
    return shutil.copytree(sound_release, tmp_path / "release")


@pytest.fixture
def forge(release):
    return Forge(release)
