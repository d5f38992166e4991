"""Any input to clips: manifests, folders of recordings, TARs in LAION's layout, and annotation files."""

from packer.sources.corpus import Corpus, open_corpus, read_corpus
from packer.sources.listing import read_records
from packer.sources.model import AudioRef, Clip, Input, Record

__all__ = ["AudioRef", "Clip", "Corpus", "Input", "Record", "open_corpus", "read_corpus", "read_records"]
