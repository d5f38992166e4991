import gzip
import os
import random

import pytest

from packer.core import deflate
from packer.core.cache import Cache, DamagedPack, key_of, write_pack

VALUES = {key_of(number): str(number).encode() * number for number in range(600)}  # some keys end in zero


@pytest.fixture
def pack(tmp_path):
    with write_pack(tmp_path, b"label") as writer:
        for key, value in VALUES.items():
            writer.add(key, value)
    (path,) = tmp_path.iterdir()
    return path


def test_values_come_back_and_others_are_absent(pack):
    cache = Cache(pack.parent)
    assert list(cache.read([key_of("other"), *VALUES])) == [None, *VALUES.values()]
    assert cache.labels == {b"label"}


def test_a_flipped_byte_is_noticed_and_repair_keeps_all_other_values(pack):
    content = bytearray(pack.read_bytes())
    content[0] ^= 1
    pack.write_bytes(content)
    cache = Cache(pack.parent)
    with pytest.raises(DamagedPack) as damage:
        list(cache.read(VALUES))
    cache.repair(damage.value.args[0])
    assert list(Cache(pack.parent).read(VALUES)) == list((VALUES | {key_of(1): None}).values())


@pytest.mark.parametrize("keep", [0, 10, -40, -1])
def test_a_cut_pack_counts_as_absent(pack, keep):
    pack.write_bytes(pack.read_bytes()[:keep])
    assert not Cache(pack.parent).holds(list(VALUES)).any()


def test_pruning_spares_what_was_used_and_what_is_not_ours(pack):
    with write_pack(pack.parent) as writer:
        writer.add(key_of("old"), b"")
    (pack.parent / "holiday.pack").write_text("mine")
    for path in pack.parent.iterdir():
        os.utime(path, (0, 0))
    cache = Cache(pack.parent)
    cache.holds([key_of(5)])
    cache.mark_used()
    assert cache.prune(30).packs == 1
    assert {path.name for path in pack.parent.iterdir()} == {pack.name, "holiday.pack"}


def test_pieces_compressed_apart_join_into_one_gzip_file():
    texts = [b"", b"a" * 100_000, random.Random(0).randbytes(70_000), b"end"]
    assert gzip.decompress(deflate.gzip_of(map(deflate.compress, texts))) == b"".join(texts)
    assert [deflate.text_of(deflate.compress(text)) for text in texts] == texts
