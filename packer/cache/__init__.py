"""Finished work, in immutable pack files. It needs only files and rename, so it works on Lustre and NFS."""

from packer.cache.index import Cache, Usage
from packer.cache.packs import DamagedPack, Key, Location, PackReader, PackWriter, key_of, write_pack

__all__ = [
    "Cache",
    "DamagedPack",
    "Key",
    "Location",
    "PackReader",
    "PackWriter",
    "Usage",
    "key_of",
    "write_pack",
]
