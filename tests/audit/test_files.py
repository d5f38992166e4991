"""Damage to the files: what a bad copy, a careless edit or a stranger's upload can do."""

import os
import random
import shutil
import tarfile

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from isal import igzip

from packer.audit import verify
from packer.core.limits import MAX_SIDECAR_BYTES
from packer.release.shards import tar_member
from tests.audit.forge import edit_index, edit_json, errors_of, reseal_files

TRAIN, TEST = "data/train/train-00000.tar", "data/test/test-00000.tar"
SIDECARS = "sidecars/train/train-00000.tar"


def edit(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def replace(name, old, new):
    def change(content):
        assert old in content
        return content.replace(old, new, 1)

    return edit(name, change)


def flip(name, offset):
    return edit(name, lambda b: b[:offset] + bytes([b[offset] ^ 1]) + b[offset + 1 :])


def remove(name):
    return lambda folder: (folder / name).unlink()


def manifest(change):
    return lambda folder: edit_json(folder / "manifest.json", change)


def lock(change):
    return lambda folder: edit_json(folder / "export-lock.json", change)


def index(change):
    return lambda folder: edit_index(folder, change)


def first_member(name, **fields):
    header = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(header, field, value)
    return edit(TRAIN, lambda content: header.tobuf(tarfile.GNU_FORMAT) + content)


def exchanged(one, other):
    def plant(folder):
        (folder / one).rename(folder / "aside")
        (folder / other).rename(folder / one)
        (folder / "aside").rename(folder / other)

    return plant


def linked(name):
    """To a true copy outside, so that following the link would pass."""

    def plant(folder):
        (folder / name).rename(folder.parent / "outside")
        (folder / name).symlink_to(folder.parent / "outside")

    return plant


def made(name, make):
    def plant(folder):
        (folder / name).unlink()
        make(folder / name)

    return plant


def grown(name):
    return lambda folder: os.truncate(folder / name, 1 << 40)  # sparse


def index_bomb(folder):
    table = pq.read_table(folder / "index.parquet").take([0] * 20_000)
    ids = pa.DictionaryArray.from_arrays([0] * len(table), ["x" * 500_000])  # 10 GB
    pq.write_table(table.set_column(0, "id", ids), folder / "index.parquet", store_schema=False)


ALIASES = b"---\na0: &a0 {x: 1}\n" + b"".join(
    b"a%d: &a%d {<<: [*a%d, *a%d]}\n" % (n + 1, n + 1, n, n) for n in range(60)
)

AS_FOUND = {
    "a shard missing": (remove(TRAIN), "file-missing"),
    "a sidecar shard missing": (remove(SIDECARS), "file-missing"),
    **{
        f"{name} missing": (remove(name), "file-missing")
        for name in ("manifest.json", "export-lock.json", "index.parquet", "rejected.jsonl", "README.md")
    },
    "the credits missing": (remove("LICENSES/CREDITS.md"), "file-missing"),
    "a stray shard": (lambda f: shutil.copy(f / TEST, f / "data/train/train-00001.tar"), "file-stray"),
    "a shard cut": (edit(TRAIN, lambda b: b[: b.index(b'{"id"') + 9]), "file-size shard-tar shard-members"),
    "a shard emptied": (edit(TRAIN, lambda b: b""), "file-size shard-tar"),
    "a shard grown to a terabyte": (grown(TRAIN), "file-size shard-tar"),
    "a bit of the codes flipped": (flip(TRAIN, 700), "file-hash index-values"),
    "a bit of a TAR header flipped": (flip(TRAIN, 3), "file-hash shard-tar"),
    "a bit of a sidecar flipped": (flip(SIDECARS, 600), "file-hash sidecar-gzip index-values"),
    "two shards exchanged": (
        exchanged(TEST, "data/validation/validation-00000.tar"),
        "file-hash record sidecar-members manifest-totals index-values split-seed",
    ),
    "the lock edited": (replace("export-lock.json", b'"measure": true', b'"measure":false'), "file-hash"),
    "a manifest cut": (edit("manifest.json", lambda b: b[:100]), "schema"),
    "a manifest that is a list": (edit("manifest.json", lambda b: b"[]"), "schema"),
    "a manifest that is not UTF-8": (replace("manifest.json", b"custom", b"cus\xff"), "schema"),
    "a manifest nested without end": (edit("manifest.json", lambda b: b"[" * 10**6), "schema"),
    "a manifest of a terabyte": (grown("manifest.json"), "file-size"),
    "an index of a terabyte": (grown("index.parquet"), "file-size schema"),
    "rejections of a terabyte": (grown("rejected.jsonl"), "file-size schema"),
    "a later format": (manifest(lambda m: m.update(format_version=3)), "schema"),
    "a path that climbs out": (manifest(lambda m: m["shards"][0].update(path=f"../{TRAIN}")), "schema"),
    "an absolute path": (manifest(lambda m: m["shards"][0].update(path=f"/{TRAIN}")), "schema"),
    "a digest of a file outside": (
        manifest(lambda m: m["files"].update({"../x": m["files"]["index.parquet"]})),
        "schema",
    ),
    "a run that breaks its schema": (edit("run.json", lambda b: b"{}"), "schema"),
    "a shard that is a link": (linked(TRAIN), "file-unsafe"),
    "a folder that is a link": (linked("sidecars"), "file-unsafe"),
    "a manifest that is a link": (linked("manifest.json"), "file-unsafe"),
    "a shard that is a pipe": (made(TRAIN, os.mkfifo), "file-unsafe"),
    "a manifest that is a pipe": (made("manifest.json", os.mkfifo), "file-unsafe"),
    "an index that is a folder": (made("index.parquet", os.mkdir), "file-unsafe"),
    "a card without its header": (edit("README.md", lambda b: b"# Mine\n"), "card"),
    "a card with broken YAML": (replace("README.md", b"configs:", b"configs: ["), "card"),
    "a card that loads test as train": (replace("README.md", TRAIN.encode(), TEST.encode()), "card"),
    "a card with a wrong count": (replace("README.md", b"num_examples: 9", b"num_examples: 90"), "card"),
    "a card with a wrong dtype": (replace("README.md", b"dtype: int16", b"dtype: int8"), "card"),
    "a card with a wrong language": (replace("README.md", b"- de\n", b"- fr\n"), "card"),
    "a card with a licence of its own": (replace("README.md", b"---\n", b"---\nlicense: mit\n"), "card"),
    "a card with a false table": (replace("README.md", b"| train | 9 |", b"| train | 900 |"), "card"),
    "a card of aliases that double": (replace("README.md", b"---\n", ALIASES), "card"),
}

RESEALED = {
    "wrong totals": (manifest(lambda m: m["totals"].update(samples=1)), "manifest-totals"),
    "a wrong count of words": (
        manifest(lambda m: m["splits"]["test"].update(words=1)),
        "manifest-totals card",
    ),
    "a wrong count of a shard": (manifest(lambda m: m["shards"][0].update(count=8)), "shard-count"),
    "a wrong count of rejections": (manifest(lambda m: m.update(rejected=1)), "rejected"),
    "a shard listed twice": (manifest(lambda m: m["shards"].append(m["shards"][0])), "manifest card"),
    "a sidecar shard not listed": (manifest(lambda m: m["shards"].pop(1)), "manifest file-stray card"),
    "a digest left out": (manifest(lambda m: m["files"].pop("index.parquet")), "manifest"),
    "a frame of no samples": (manifest(lambda m: m["codec"].update(frame_samples=0)), "manifest"),
    "another codec's name": (manifest(lambda m: m["codec"].update(name="mimi")), "manifest"),
    "a pilot passed off as whole": (lock(lambda d: d["settings"].update(limit=13)), "lock"),
    "a lock of another codec": (lock(lambda d: d["codec"].update(sha256="0" * 64)), "lock"),
    "a lock without its seed": (lock(lambda d: d["settings"].pop("seed")), "schema"),
    "a rejection without a reason": (edit("rejected.jsonl", lambda b: b'{"id":"x"}\n'), "schema"),
    "an offset off by a block": (index(lambda rows: rows[1].update(codes_offset=1024)), "index-values"),
    "another voice in the index": (index(lambda rows: rows[0].update(voice=None)), "index-values"),
    "a flag only in the index": (index(lambda rows: rows[0].update(flags=["too_long"])), "index-values"),
    "a row lost": (index(lambda rows: rows.pop(3)), "index-rows"),
    "a row twice": (index(lambda rows: rows.append(rows[-1])), "index-rows"),
    "a row of no clip": (index(lambda rows: rows.append(rows[-1] | {"key": "f" * 20})), "index-rows"),
    "rows out of order": (index(list.reverse), "index-rows"),
    "no rows": (index(list.clear), "index-rows"),
    "an index path that climbs out": (index(lambda rows: rows[0].update(shard="../x.tar")), "schema"),
    "a null offset": (index(lambda rows: rows[0].update(codes_offset=None)), "schema"),
    "an index that is not Parquet": (edit("index.parquet", lambda b: b"PAR1"), "schema"),
    "an index that unpacks to 10 GB": (index_bomb, "index-rows"),
    "a member that climbs out": (
        first_member("../../escaped.json"),
        "shard-members shard-count index-values",
    ),
    "a member that is a link": (first_member("a.json", type=tarfile.SYMTYPE, linkname="../x"), "shard-tar"),
    "a member of an exabyte": (first_member("a.json", size=1 << 60), "shard-tar"),
    "a member of negative size": (first_member("a.json", size=-512), "shard-tar"),
    "an extended header of 8 GB": (first_member("pax", type=tarfile.XHDTYPE, size=8 << 30), "shard-tar"),
    "a member after the end mark": (edit(TRAIN, lambda b: b + tar_member("a.json", b"{}")), "shard-tar"),
    "the sidecars of another split": (
        lambda f: shutil.copy(f / "sidecars/test/test-00000.tar", f / SIDECARS),
        "sidecar-members shard-count",
    ),
}


@pytest.mark.parametrize(("plant", "checks"), AS_FOUND.values(), ids=AS_FOUND)
def test_damage_as_found(release, plant, checks):
    plant(release)
    report = verify(release)
    assert (report.ok, errors_of(report)) == (False, set(checks.split()))


@pytest.mark.parametrize(("plant", "checks"), RESEALED.values(), ids=RESEALED)
def test_damage_with_the_files_sealed_again(release, plant, checks):
    plant(release)
    reseal_files(release)
    report = verify(release)
    assert (report.ok, errors_of(report)) == (False, set(checks.split()))


def test_a_gzip_bomb_is_refused(forge):
    forge["en-station-1"].sidecar = igzip.compress(bytes(MAX_SIDECAR_BYTES + 1))
    forge.seal()
    (finding,) = verify(forge.folder).errors
    assert (finding.check, finding.clip) == ("sidecar-gzip", "en-station-1")


def test_what_belongs_to_the_owner_is_no_fault(release):
    (release / ".git").mkdir()
    for name in (".git/x.tar", ".gitattributes", "notes.txt", "audio.tar", "data/train/._train-00000.tar"):
        (release / name).write_text("mine")
    (release / "run.json").unlink()
    header = (release / "README.md").read_text().split("\n---\n")[0]
    card = f"{header}\nsize_categories: [n<1K]\n---\n# My own words\n"
    (release / "README.md").write_text(card, encoding="utf-8-sig", newline="\r\n")
    (release.parent / "latest").symlink_to(release)
    assert verify(release.parent / "latest").errors == []


def test_a_stray_shard_whose_name_is_not_utf8_can_be_reported(release):
    (release / "data" / os.fsdecode(b"\xff.tar")).touch()
    report = verify(release)
    assert msgspec.json.decode(report.to_json())["counts"]["file-stray"] == 1


def test_no_changed_byte_goes_unseen_or_crashes_the_audit(release):
    generator = random.Random(0)
    sealed = [TRAIN, SIDECARS, "index.parquet", "export-lock.json"]
    untouched = {name: (release / name).read_bytes() for name in (*sealed, "manifest.json", "README.md")}
    for name in sealed * 15:
        flip(name, generator.randrange(len(untouched[name])))(release)
        assert "file-hash" in errors_of(verify(release))
        reseal_files(release)
        assert "file-hash" not in errors_of(verify(release))
        for other, content in untouched.items():
            (release / other).write_bytes(content)
