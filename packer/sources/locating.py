"""Finding the audio files that records name, and hashing each at most once."""

import unicodedata
from functools import partial
from pathlib import Path

from packer.core.cache import Cache, Key, key_of, write_pack
from packer.core.errors import ClipError
from packer.core.files import file_stamp
from packer.core.processes import Mapper, batched
from packer.core.progress import progress
from packer.sources.model import AudioRef, Head

_FIND_BATCH = 20_000
_HASH_BATCH = 2000
_HASH_BATCH_BYTES = 256 << 20


def hash_key(audio: AudioRef) -> Key:
    """Of the SHA-256 that these bytes had while the file had this stamp."""
    return key_of("sha256", audio)


def find_files(heads: list[Head], audio_folder: Path | None, mapper: Mapper) -> None:
    """Stamp the audio of each head that names a file, or set it to None if there is no such file."""
    wanted = [head for head in heads if head.audio and head.audio.stamp is None]
    tasks = batched(((head.audio.path, head.typed_path or "") for head in wanted if head.audio), _FIND_BATCH)
    folder = str(audio_folder.resolve()) if audio_folder else None
    found = (audio for batch in mapper(partial(_find_batch, folder), tasks) for audio in batch)
    for head, audio in zip(wanted, found, strict=True):
        head.audio = audio


def hash_audio(heads: list[Head], cache: Cache, mapper: Mapper) -> None:
    """Give each head that has audio and no declared hash its SHA-256, or a fault."""
    wanted = [(head, head.audio) for head in heads if head.audio and not head.sha256 and not head.fault]
    for (head, _), known in zip(wanted, cache.read([hash_key(audio) for _, audio in wanted]), strict=True):
        head.sha256 = known.hex() if known else None
    wanted = [(head, audio) for head, audio in wanted if not head.sha256]
    tasks = batched((audio for _, audio in wanted), _HASH_BATCH, lambda audio: audio.size, _HASH_BATCH_BYTES)
    batches = mapper(partial(_hash_batch, cache.folder), tasks)
    results = (result for batch in batches for result in batch)
    with progress("Hashing audio", len(wanted), "files") as advance:
        for (head, _), (sha256, fault) in zip(wanted, results, strict=True):
            head.sha256, head.fault = sha256, fault
            advance(1)


def _hash_batch(folder: Path, batch: list[AudioRef]) -> list[tuple[str | None, str | None]]:
    results: list[tuple[str | None, str | None]] = []
    with write_pack(folder) as pack:
        for audio in batch:
            try:
                digest = audio.digest()
            except ClipError as error:
                results.append((None, str(error)))
            else:
                pack.add(hash_key(audio), digest)  # if the file changed meanwhile, this stamp never recurs
                results.append((digest.hex(), None))
    return results


def _find_batch(audio_folder: str | None, batch: list[tuple[str, str]]) -> list[AudioRef | None]:
    return [_find(path, typed, audio_folder) for path, typed in batch]


def _find(path: str, typed: str, audio_folder: str | None) -> AudioRef | None:
    if found := file_stamp(path):
        return AudioRef(path, found)
    # As typed on another system: spaces around it, backslashes, umlauts in the other Unicode form.
    name = typed.strip().replace("\\", "/")
    for folder in (path.removesuffix(typed), *filter(None, [audio_folder])):
        for form in ("NFC", "NFD"):
            candidate = str(Path(folder, unicodedata.normalize(form, name)))
            if found := file_stamp(candidate):
                return AudioRef(candidate, found)
    return None
