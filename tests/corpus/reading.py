"""An input's clips as plain values, which outlive the temporary cache that they were read into."""

from typing import NamedTuple

from packer.core.cache import PackReader
from packer.core.records import Notes
from packer.corpus import Clip, Input, open_corpus


class Read(NamedTuple):
    clip: Clip
    notes: Notes
    record: dict
    cells: dict  # its row of the corpus's table


def read(path, with_audio=True, **options):
    with open_corpus(Input(path, **options), map, with_audio=with_audio) as corpus, PackReader() as reader:
        assert corpus.rejections == corpus.duplicate_ids == []
        return [
            Read(clip, clip.notes(reader), clip.record(reader), cells)
            for clip, cells in zip(corpus.clips(), corpus.table.to_pylist(), strict=True)
        ]


def rejections(path, with_audio=True, **options):
    with open_corpus(Input(path, **options), map, with_audio=with_audio) as corpus:
        return corpus.rejections
