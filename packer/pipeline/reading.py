"""The first step of a build: reading its input, and saying what was read."""

from packer.core.cache import Cache
from packer.core.errors import UsageError
from packer.core.processes import Mapper
from packer.core.progress import note
from packer.corpus import Corpus, Input, read_corpus
from packer.corpus.account import account_of
from packer.corpus.overlooked import check_nothing_overlooked
from packer.instruction.faults import text_fault
from packer.pipeline.settings import CONFIG_FILE, Settings


def input_of(settings: Settings) -> Input:
    paths = settings.input or ((settings.audio,) if settings.audio else ())
    if not paths:
        raise UsageError(
            "Say what to build from: `packer build INPUT`, where INPUT is a manifest or a folder of "
            "recordings or TARs. `packer init` writes a manifest and settings to fill in."
        )
    return Input(
        paths[0],
        settings.audio,
        settings.annotations,
        settings.language,
        settings.voice,
        settings.limit,
        paths[1:],
        settings.column,
        settings.path_fields,
        settings.shared_voices,
    )


def read_input(settings: Settings, cache: Cache, mapper: Mapper) -> Corpus:
    source = input_of(settings)
    corpus = read_corpus(source, cache, mapper, carries_releases=True, screen=text_fault)
    note("\n".join(account_of(corpus).lines(in_full=settings.dry_run)))
    named = (settings.annotations, settings.exclude, settings.holdout, settings.ranks, CONFIG_FILE)
    ignored = [*settings.ignore, *(str(path.absolute()) for path in named if path)]
    check_nothing_overlooked(corpus, source, ignored, reads_subtitles=settings.cut)
    return corpus
