"""TARs of `ID.mp3` and `ID.json`, read in place: records in order, audio only noted."""

import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from packer.errors import DataError
from packer.files import Stamp
from packer.limits import MAX_RECORD_BYTES
from packer.sources.folders import NOT_AUDIO, is_hidden
from packer.sources.model import AudioRef


def pairs(
    path: Path, stamp: Stamp, with_records: bool
) -> Iterator[tuple[str, AudioRef | None, bytes | None]]:
    """Each stem with its audio and its record, either of which may be missing."""
    audio: dict[str, AudioRef] = {}
    records: dict[str, bytes] = {}
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if member.isdir() or not name.name or any(map(is_hidden, name.parts)):
                    continue
                stem, suffix = str(name.with_suffix("")), name.suffix.lower()
                if suffix in NOT_AUDIO and not (suffix == ".json" and with_records):
                    continue
                stored = _stored(archive, member)
                if stem in (records if suffix == ".json" else audio):
                    raise DataError(f"{path} holds {name} and another file of that name and kind.")
                if suffix == ".json":
                    file.seek(stored.offset_data)
                    records[stem] = file.read(min(stored.size, MAX_RECORD_BYTES + 1))
                else:
                    audio[stem] = AudioRef(str(path), stamp, str(name), stored.offset_data, stored.size)
                if stem in audio and stem in records:
                    yield stem, audio.pop(stem), records.pop(stem)
            # tarfile stops without a word at a cut between members, or at a damaged header.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"no end mark at byte {archive.offset}")
    except tarfile.TarError as error:
        raise DataError(
            f"{path} is cut short, damaged or not a plain TAR ({error}). Copy it again."
        ) from error
    for stem in sorted(audio.keys() | records.keys()):
        yield stem, audio.get(stem), records.get(stem)


def _stored(archive: tarfile.TarFile, member: tarfile.TarInfo) -> tarfile.TarInfo:
    """The member that holds the bytes: tar stores a second copy of a file as a link to the first."""
    earlier = (other for other in archive if other.name == member.linkname or other is member)
    stored = next(earlier) if member.islnk() else member
    if not stored.isreg() or stored.issparse():
        raise DataError(
            f"{archive.name} holds {member.name}, which is not a plain file. Pack it with `tar -h`."
        )
    return stored
