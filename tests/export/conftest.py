from tests.training.releases import mimi_release, release

__all__ = ["mimi_release", "release"]
