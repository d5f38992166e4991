"""Half of a codec, loaded on a device: it feeds clips to the network and collects what comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from packer.codec import mimi, moss
from packer.codec.checkpoint import Checkpoint
from packer.codec.config import MossConfig
from packer.codec.ops.plain import Ops
from packer.codec.streams import Step, Stream, on_cores
from packer.codec.weights import Weights
from packer.errors import DataError
from packer.hardware import Placement
from packer.records import CODEBOOKS, CodecSpec, Codes, Samples, Waveform
from packer.timebase import frame_count

_CHUNK_FRAMES = 256  # of audio, read and sent to the device at a time


@dataclass(frozen=True)
class Engine:
    spec: CodecSpec
    steps: list[Step]
    ops: Ops
    threads: int

    @classmethod
    def load(cls, checkpoint: Checkpoint, placement: Placement) -> Self:
        config, encodes = checkpoint.config, checkpoint.half == "encoder"
        device = torch.device(placement.device)
        bf16 = placement.precision == "bf16" and isinstance(config, MossConfig)
        ops = Ops(device, torch.bfloat16 if bf16 else torch.float32)
        weights = Weights(checkpoint, device)
        with on_cores(placement.threads) as schedule:
            if isinstance(config, MossConfig):
                steps = (moss.encoder if encodes else moss.decoder)(config, weights, ops, schedule)
            else:
                steps = (mimi.encoder if encodes else mimi.decoder)(config, weights, ops, schedule)
        return cls(checkpoint.spec, steps, ops, placement.threads)

    def encode(self, clips: Sequence[Waveform]) -> list[Codes]:
        frames = [frame_count(clip.shape[0], self.spec.frame_samples) for clip in clips]
        # Clips of one length attend in one call when they are neighbours.
        order = sorted(range(len(clips)), key=lambda index: (clips[index].shape[1], frames[index]))
        audio = self._read([clips[index] for index in order])
        codes = self.run(audio, [frames[index] for index in order], (1, CODEBOOKS), torch.int16)
        return [codes[place] for place in np.argsort(order)]

    def decode(self, clips: Sequence[Codes]) -> list[Samples]:
        size = self.spec.codebook_size
        for codes in clips:
            if codes.shape[1:] != (CODEBOOKS,) or np.any((codes < 0) | (codes >= size)):
                raise DataError(f"Codes must be [frames, {CODEBOOKS}] and lie in 0 to {size - 1}.")
        stream = (self.ops.upload(torch.from_numpy(codes.astype(np.int64))) for codes in clips)
        frame = (self.spec.frame_samples, self.spec.channels)
        return self.run(stream, [len(codes) for codes in clips], frame, torch.float32)

    def run(
        self, stream: Stream, frames: Sequence[int], frame: tuple[int, int], dtype: torch.dtype
    ) -> list[NDArray[Any]]:
        rows, features = frame
        out = torch.empty(sum(frames) * rows, features, dtype=dtype)
        with on_cores(self.threads) as schedule:
            for step in self.steps:
                stream = step(stream, frames, schedule)
            done = 0
            for chunk in stream:
                out[done : done + len(chunk)].copy_(chunk)
                done += len(chunk)
        return np.split(out.numpy(), np.cumsum(frames, dtype=np.int64) * rows)[:-1]

    def _read(self, clips: Sequence[Waveform]) -> Stream:
        """The clips end to end, each padded with zeros to whole frames: chunks of [samples, channels]."""
        for pieces in self._chunks(clips):
            yield self.ops.upload(torch.from_numpy(np.concatenate(pieces))).expand(-1, self.spec.channels)

    def _chunks(self, clips: Sequence[Waveform]) -> Iterator[list[Samples]]:
        frame = self.spec.frame_samples
        limit = _CHUNK_FRAMES * frame
        pieces: list[Samples] = []
        held = 0
        for clip in clips:
            samples, channels = clip.shape
            for start in range(0, samples, limit):
                if held >= limit or (pieces and pieces[0].shape[1] != channels):
                    yield pieces
                    pieces, held = [], 0
                piece = clip[start : min(start + limit, samples)]
                pieces += [piece, np.zeros((-len(piece) % frame, channels), np.float32)]
                held += len(piece) + len(pieces[-1])
        if pieces:
            yield pieces
