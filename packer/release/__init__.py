"""The release format: the only code that knows how a release is laid out on disk."""

from packer.release.reader import Example, Release, SplitView, open_release

__all__ = ["Example", "Release", "SplitView", "open_release"]
