"""The files that `packer init` writes."""

import csv
import io
import os
from pathlib import Path

from packer.core.errors import UsageError
from packer.corpus.formats.folder import transcript_beside
from packer.corpus.records import path_id
from packer.corpus.rows import is_recording, walk
from packer.pipeline.settings import CONFIG_FILE

_MANIFEST = Path("clips.csv")
_COLUMNS = ("audio", "language", "voice", "scenario", "caption", "transcript")

_SETTINGS = """\
# Settings for `packer build`. Flags win over this file, and paths start from its folder.
# The lines behind a # show the default, or an example where there is none.

input = "clips.csv"
# out = "release"

# For rows that leave these columns empty.
# language = "en"
# voice = "narrator"

# "moss-v2", "mimi", or the folder of a checkpoint.
# codec = "moss-v2"

# Clips of one scenario (a text, a scene, a session) stay in one split.
# With under 100 scenarios, larger shares keep validation and test from being empty.
# ratios = [96, 2, 2]
# seed = 20261011

# Publish without the clips that are rejected, and list them in the release.
# skip_bad = false

# For the dataset card. packer never assumes a licence for your data.
# title = "Speech training set"
# license = "cc-by-4.0"
"""


def write_starter_files(audio_folder: Path | None) -> dict[Path, bool]:
    """Whether each was written: one that exists is kept."""
    if audio_folder and not audio_folder.is_dir():
        raise UsageError(f"{audio_folder} is not a folder.")
    contents = {CONFIG_FILE: _SETTINGS.encode(), _MANIFEST: _manifest(audio_folder)}
    written = {path: not os.path.lexists(path) for path in contents}
    for path in filter(written.get, contents):
        with path.open("xb") as file:
            file.write(contents[path])
    return written


def _manifest(audio_folder: Path | None) -> bytes:
    text = io.StringIO()
    # An id is made from the path, and that of a folder elsewhere would tell where the user keeps things.
    elsewhere = audio_folder is not None and os.path.relpath(audio_folder).startswith("..")
    writer = csv.DictWriter(text, ("id",) * elsewhere + _COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for file in filter(is_recording, walk(audio_folder)) if audio_folder else ():
        path = os.path.relpath(file)
        known = {"id": path_id(os.path.relpath(file, audio_folder)), "transcript": transcript_beside(file)}
        # A spreadsheet takes a cell that starts with = + - or @ for a formula. Reading drops these prefixes.
        cells = {name: f" {cell}" if cell[0] in "=+-@" else cell for name, cell in known.items() if cell}
        writer.writerow(cells | {"audio": path if path[0].isalnum() or path[0] == "." else f"./{path}"})
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel garbles umlauts
