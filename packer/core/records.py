"""The records that every layer speaks in. Times are seconds from the start of the recording."""

from collections.abc import Iterable
from typing import Annotated, Literal, Protocol, get_args

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

CodecFamily = Literal["moss", "mimi"]
Delivery = Literal["free", "contained"]
WordsSource = Literal["given", "transcript", "recognised"]
TurnDoubt = Literal["overlap", "doubtful_speaker"]
Scores = dict[str, float]  # raw scores by canonical name
Codes = NDArray[np.int16]  # [frames, codebooks]
Samples = NDArray[np.float32]  # [samples, channels], or [samples] where a signature says mono

DEFAULT_CODEBOOKS = 12


class Waveform(Protocol):
    """`Samples` that may live on disk: slice along time, and only the slice is read."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, span: slice, /) -> Samples: ...


class Word(Struct, frozen=True, omit_defaults=True, gc=False):
    text: str
    start: float
    end: float
    # The recogniser's or the input's own times, where start and end were fitted to the signal.
    raw_start: float | None = None
    raw_end: float | None = None
    joined: bool = False  # no space comes before it, as in Chinese


class Sentence(Struct, frozen=True, omit_defaults=True):
    start: float
    end: float
    cue: str | None = None
    scores: Scores | None = None


class Event(Struct, frozen=True, gc=False):
    """A vocal burst: a laugh, a sigh, a breath."""

    start: float
    end: float
    text: str


class SourceClip(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One of the clips that a chain was joined from: its audio, and all that can decide its split."""

    id: str
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    scenario: str
    subset: str | None = None
    voice: str | None = None
    start: Annotated[float, Meta(ge=0)] | None = None
    end: Annotated[float, Meta(gt=0)] | None = None


class Turn(Struct, frozen=True, omit_defaults=True, gc=False):
    """A stretch with one speaker, or with the reason why it has none."""

    start: float
    end: float
    speaker: str | None
    doubt: TurnDoubt | None = None


def count_speakers(turns: Iterable[Turn]) -> int:
    return len({turn.speaker for turn in turns} - {None})


class Notes(Struct, frozen=True, omit_defaults=True):
    """What the input says about the content of a clip. None means "not given"."""

    caption: str | None = None
    words: tuple[Word, ...] | None = None  # empty: nothing was recognised
    transcript: str | None = None
    script: str | None = None  # the intended text, never used as a transcript
    sentences: tuple[Sentence, ...] | None = None
    events: tuple[Event, ...] | None = None
    scores: Scores | None = None
    embedding: tuple[float, ...] | None = None
    delivery: Delivery | None = None
    made_from: tuple[SourceClip, ...] | None = None
    turns: tuple[Turn, ...] | None = None  # they may overlap
    words_source: WordsSource | None = None  # of `words`, where `cut` recognised or timed them

    @property
    def is_timeline(self) -> bool:
        """Whether the author accounts for all of the clip, which is then printed as it is given."""
        return self.words is not None and (self.events is not None or not self.words)


class Recognition(Struct, frozen=True):
    """What the recogniser heard in a clip."""

    words: tuple[Word, ...]
    confidences: tuple[float, ...] = ()  # for each word, from 0 to 1
    # Probabilities by language code. The audio is asked only where the text leaves a doubt.
    text_languages: dict[str, float] = {}
    audio_languages: dict[str, float] = {}
    is_forced: bool = False  # its times come from forcing, and so will those of a transcript
    transcript: tuple[Word, ...] = ()  # the clip's own words, once they have been forced

    @property
    def confidence(self) -> float:
        return sum(self.confidences) / len(self.confidences) if self.confidences else 1.0


class Doubt(Struct, frozen=True):
    """Why a sound clip would teach something false."""

    check: str
    reason: str


class Rejection(Struct, frozen=True, order=True):
    """A clip that was left out, and why."""

    id: str
    reason: str
    check: str = "input"  # what left it out: "input" for a broken clip, "exclude", "max-wer", "where", ...


class CodecSpec(Struct, frozen=True):
    """Which codec made a set of codes, and what the codes mean."""

    name: str  # that of a pinned codec, such as "moss-v2", or else "custom"
    family: CodecFamily
    sha256: str  # over the checkpoint's files
    sample_rate: int
    channels: int
    frame_samples: int
    codebook_size: int
    codebooks: int = DEFAULT_CODEBOOKS  # how many of the checkpoint's are used, from the first
    repository: str | None = None
    revision: str | None = None
