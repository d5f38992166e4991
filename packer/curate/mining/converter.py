"""The user's voice converter: a program that is run once for each clip, and whose results are cached."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Self

from msgspec import Struct

from packer.core.errors import ClipError, UsageError
from packer.models.pinned import weight_hashes

_FIELDS = ("source", "target", "out")
_FIELD = re.compile(r"\{(source|target|out)\}")
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_EXAMPLE = '"python convert.py {source} {target} {out}"'
_QUOTED = 300  # characters from the end of what a failing converter printed


class Converter(Struct, frozen=True):
    words: list[str]
    file_hashes: list[str]  # of the program and of the files that it is given, so an edit converts afresh

    @classmethod
    def of(cls, command: str) -> Self:
        """The command is divided into words as a shell would divide it, and no shell ever sees it."""
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise UsageError(f"--convert cannot be divided into words: {error}.") from error
        named = {field for word in words[1:] for field in _FIELD.findall(word)}
        if lacking := [field for field in _FIELDS if field not in named]:
            raise UsageError(f"--convert needs a program and {{{lacking[0]}}}, as in {_EXAMPLE}.")
        if shell_word := next(filter(_SHELL_WORDS.__contains__, words), None):
            raise UsageError(f"--convert runs without a shell, so {shell_word} cannot work. Use a script.")
        words = [_expanded(word) for word in words]
        if not (program := shutil.which(words[0])):
            raise UsageError(f"--convert cannot run {words[0]!r}: there is no such program.")
        named_files = (word.rpartition("=")[2] for word in words[1:])
        return cls(words, weight_hashes(map(Path, [program, *filter(_is_input, named_files)])))

    def convert(self, source: Path, target: Path, out: Path) -> None:
        """Writes `source` in the voice of `target`. Raises ClipError if the program fails."""
        files = dict(zip(_FIELDS, (source, target, out), strict=True))
        words = [_FIELD.sub(lambda field: str(files[field[1]].absolute()), word) for word in self.words]
        try:
            done = subprocess.run(
                words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        except OSError as error:
            raise UsageError(f"--convert cannot run {words[0]!r}: {error.strerror}.") from error
        printed = " ".join(done.stdout.decode(errors="replace").split())[-_QUOTED:]
        if done.returncode or not out.is_file():
            fault = f"ended with status {done.returncode}" if done.returncode else "wrote nothing to {out}"
            raise ClipError(f"the converter {fault}{f': {printed}' if printed else ''}")


def _expanded(word: str) -> str:
    """The user's shell leaves `~` alone inside the quotes."""
    return f"{Path.home()}{word[1:]}" if word.startswith("~/") else word


def _is_input(word: str) -> bool:
    try:
        return Path(word).is_file() and not word.endswith(".log")
    except OSError:  # such as a script given inline, which is too long for a name
        return False
