"""What the work on a clip leaves in the cache, and what decides each of those values."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from packer import audio
from packer.core import deflate
from packer.core.cache import Cache, Key, key_of
from packer.core.package import code_digest, versions
from packer.core.records import CodecSpec
from packer.instruction.scored import Wording
from packer.models import asr, codec, pitch
from packer.models.pinned import pinned_models
from packer.release.format import CaptionSource, Stack, WordsSource
from packer.sources import Clip


class Encoded(Struct, array_like=True):
    """A recording's codes, or why it has none."""

    samples: int
    codes: bytes  # little-endian int16, [frames, 12]
    fault: str | None = None


class Outcome(Struct, array_like=True, gc=False):
    """The little that is needed of every clip to lay out the shards."""

    fault: str | None = None
    samples: int = 0
    script_wer: float | None = None


class Text(Struct, array_like=True):
    """All of a clip that is made from its notes, words and measurements."""

    instruction: str
    script: str
    transcript: str
    caption_source: CaptionSource
    flags: list[str]
    words: int
    events: int
    words_source: WordsSource
    measurements: dict[str, float]
    sidecar_opening: deflate.Deflated


def stack_label(stack: Stack) -> bytes:
    return msgspec.json.encode(stack, order="sorted")


class Keys:
    """Model results follow the audio, so that a new name, caption or split costs no model time."""

    def __init__(self, spec: CodecSpec, stack: Stack, wording: Wording, measure: bool) -> None:
        models = (stack_label(stack), audio.AUDIO_VERSION)
        self._measure = measure
        self._codes = key_of("codes", models, spec.sha256, codec.ENGINE_VERSION)
        self._words = key_of("words", models, pinned_models()["parakeet"].revision, asr.RECOGNISER_VERSION)
        writer = (code_digest(), versions("isal"), wording.format_id, wording.identity, measure)
        self._outcome = key_of("outcome", self._codes, self._words, pitch.track_key(""), writer)

    def codes(self, clip: Clip) -> Key:
        return key_of(self._codes, clip.sha256)

    def words(self, clip: Clip) -> Key | None:
        return None if clip.has_words else key_of(self._words, clip.sha256)

    def track(self, clip: Clip) -> Key | None:
        return pitch.track_key(clip.sha256) if self._measure and not clip.is_described else None

    def inferred(self, clips: Sequence[Clip], cache: Cache) -> NDArray[np.bool_]:
        """For each clip, whether the cache holds all that it needs of a model."""
        codes = [self.codes(clip) for clip in clips]
        words = [self.words(clip) or key for clip, key in zip(clips, codes, strict=True)]
        return cache.holds(codes) & cache.holds(words)

    def outcome(self, clip: Clip) -> Key:
        return key_of(self._outcome, clip.id, clip.sha256, clip.language, clip.records)


def text_key(outcome_key: Key) -> Key:
    return key_of("text", outcome_key)
