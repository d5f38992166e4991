"""TARs of `ID.mp3` and `ID.json`, as LAION publishes them. They are read in place, passing over the audio."""

import re
import tarfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path, PurePosixPath

import msgspec
from msgspec.structs import replace

from packer.audio.recordings import AudioRef
from packer.core.errors import DataError
from packer.core.files import Stamp, stamp
from packer.core.limits import MAX_RECORD_BYTES
from packer.corpus.listing import NOT_AUDIO, Files, Listing, is_hidden
from packer.corpus.records import parse_record, path_id
from packer.corpus.rows import Home, Part, Row, Section

_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # how tarfile passes such bytes on


class _Tar(Section, frozen=True):
    path: str
    stamp: Stamp
    with_records: bool
    home: Home

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        path = Path(self.path)
        for stem, audio, text in _pairs(path, self.with_records):
            row = parse_record(
                text or b"{}", f"{path.name}, {stem}", self.home, opened, audio.name if audio else None
            )
            if audio:
                row.container, row.name, row.path_id = self.path, audio.name, path_id(audio.name)
                row.offset, row.size, row.stamp = audio.offset, audio.size, hash(self.stamp)
            yield row


def parts(listing: Listing) -> Iterator[Part]:
    """The TARs of one folder and split make one part."""
    files = listing.claim(listing.find(r".*\.tar"))
    for (home, _), group in groupby(files, lambda file: (listing.home(file), file.parent)):
        tars = list(group)
        yield Part(
            "TAR", tars[0], [_Tar(str(f.absolute()), stamp(f), listing.with_records, home) for f in tars]
        )


class _Listed(msgspec.Struct):
    path: str


def inventory(listing: Listing) -> Iterator[Part]:
    """LAION lists its source TARs. The same folder may hold other TARs, such as its own tokenised ones."""
    folder, path = listing.path, listing.path / "inventory.json"
    if not path.is_file():
        return
    try:
        listed = msgspec.json.decode(path.read_bytes(), type=list[_Listed])
    except msgspec.DecodeError as error:
        raise DataError(f"{path} must be a list of {{path}} objects: {error}") from error
    if missing := [entry.path for entry in listed if not (folder / entry.path).is_file()]:
        raise DataError(
            f"{len(missing)} of the {len(listed)} files in {path} are missing, such as "
            f"{missing[0]}. Finish the download, or give the folder that holds the TARs to use only those."
        )
    listing.files = Files({}, {})
    home = replace(listing.home(), split=None)
    tars = (folder / entry.path for entry in listed)
    yield Part("LAION's TARs", folder, [_Tar(str(f.absolute()), stamp(f), True, home) for f in tars])


def _pairs(path: Path, with_records: bool) -> Iterator[tuple[str, AudioRef | None, bytes | None]]:
    """Each stem with its audio and its record, either of which may be missing."""
    audio: dict[str, AudioRef] = {}
    records: dict[str, bytes] = {}
    transcripts: dict[str, tarfile.TarInfo] = {}
    seen: dict[str, tarfile.TarInfo] = {}
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if member.isdir() or not name.name or any(map(is_hidden, name.parts)):
                    continue
                stem, suffix = str(name.with_suffix("")), name.suffix.lower()
                if suffix in NOT_AUDIO and not (suffix in (".json", ".txt") and with_records):
                    continue
                if _NOT_UTF8.search(member.name):
                    raise DataError(f"{path} holds {member.name!a}, whose name is not UTF-8. Rename it.")
                # tar stores a second copy of a file as a link to the first.
                stored = seen[member.name] = seen.get(member.linkname, member) if member.islnk() else member
                if not stored.isreg() or stored.issparse():
                    raise DataError(f"{path} holds {name}, which is not a plain file. Pack it with `tar -h`.")
                if suffix == ".txt":
                    transcripts[stem] = stored
                    continue
                if stem in (records if suffix == ".json" else audio):
                    raise DataError(f"{path} holds {name} and another file of that name and kind.")
                if suffix == ".json":
                    file.seek(stored.offset_data)
                    records[stem] = file.read(min(stored.size, MAX_RECORD_BYTES + 1))
                else:
                    audio[stem] = AudioRef(str(path), stored.size, str(name), stored.offset_data)
                if stem in audio and stem in records:
                    yield stem, audio.pop(stem), records.pop(stem)
            for stem in audio.keys() & transcripts.keys():  # without a record, as in a folder
                file.seek(transcripts[stem].offset_data)
                text = file.read(min(transcripts[stem].size, MAX_RECORD_BYTES + 1)).decode("utf-8-sig")
                records[stem] = msgspec.json.encode({"transcript": " ".join(text.split())})
            # tarfile stops without a word at a cut between members, or at a damaged header.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"no end mark at byte {archive.offset:d}")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} holds {stem}.txt, which is not UTF-8 text.") from error
    except tarfile.TarError as error:
        raise DataError(
            f"{path} is cut short, damaged or not a plain TAR ({error}). Copy it again."
        ) from error
    for stem in sorted(audio.keys() | records.keys()):
        yield stem, audio.get(stem), records.get(stem)
