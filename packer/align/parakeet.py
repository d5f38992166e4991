"""Parakeet TDT v3 on short pieces of audio: samples in, words with the model's own times out.

A piece's result must not depend on its neighbours or on the thread count. So every operator runs on one
thread, and the threads take a batch each; and the shape of a batch follows from the piece's length alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import ParakeetForTDT, ParakeetProcessor
from transformers.utils import logging

from packer import models
from packer.align.decoder import Decoder, Token
from packer.align.encoder import ConformerLayer
from packer.align.pieces import MAX_PIECE_S, Piece
from packer.hardware import Placement
from packer.processes import batched
from packer.records import Word
from packer.scheduling import scheduler
from packer.timebase import SPEECH_RATE, frame_count, to_samples, to_seconds

_FRAME_SAMPLES = 1280  # 80 ms
_FEATURES_A_FRAME = 8
_HOST = torch.device("cpu")  # features are made there, whichever device the model is on
_WORD_OPENER = "▁"


class Batching(NamedTuple):
    rows: int  # pieces in every batch; a short batch is filled up
    frame_step: int  # pieces are padded to a multiple of this, which keeps the shapes few


CPU_BATCHING = Batching(rows=1, frame_step=4)
GPU_BATCHING = Batching(rows=32, frame_step=32)
_GPU_THREADS = 2  # one prepares a batch while the other has one on the device; more would only take memory


class Parakeet:
    def __init__(self, placement: Placement, batching: Batching | None = None) -> None:
        self._device = torch.device(placement.device)
        self._threads = (
            placement.threads if self._device.type == "cpu" else min(placement.threads, _GPU_THREADS)
        )
        self._dtype = torch.bfloat16 if placement.precision == "bf16" else torch.float32
        self._batching = batching or (CPU_BATCHING if self._device.type == "cpu" else GPU_BATCHING)
        folder = models.fetch("parakeet")
        with _quiet_transformers():
            processor = ParakeetProcessor.from_pretrained(folder)
            model: Any = ParakeetForTDT.from_pretrained(folder).requires_grad_(False).to(self._device)
        self._extract = processor.feature_extractor
        self._tokenizer = processor.tokenizer
        self._subsample = model.encoder.subsampling.to(self._dtype, memory_format=torch.channels_last)
        self._project = model.encoder_projector
        self._decode = Decoder(model, self._dtype)
        longest = self._padded_frames(to_samples(MAX_PIECE_S, SPEECH_RATE))
        with scheduler(_HOST, self._threads) as schedule:
            [positions] = model.encoder.encode_positions(torch.empty(1, longest, device=self._device))
            jobs = (partial(ConformerLayer, layer, positions, self._dtype) for layer in model.encoder.layers)
            self._layers = list(schedule(jobs))

    def transcribe(self, pieces: Sequence[Piece], done: Callable[[Piece], None]) -> list[list[Word]]:
        """The words of each piece, timed from the start of its clip. A word may have no length."""
        by_length = defaultdict(list)
        for index, piece in enumerate(pieces):
            if piece.samples > _FRAME_SAMPLES:  # less holds no word, and has no variance to normalise by
                by_length[self._padded_frames(piece.samples)].append(index)
        longest_first = sorted(by_length, reverse=True)  # so that the threads finish together
        batches = [batch for key in longest_first for batch in batched(by_length[key], self._batching.rows)]
        words: list[list[Word]] = [[] for _ in pieces]
        with scheduler(_HOST, self._threads) as schedule:
            jobs = (partial(self._tokens, [pieces[index] for index in batch]) for batch in batches)
            for batch, results in zip(batches, schedule(jobs), strict=True):
                for index, tokens in zip(batch, results, strict=True):
                    words[index] = list(self._words(tokens, pieces[index]))
                    done(pieces[index])
        return words

    def _padded_frames(self, samples: int) -> int:
        step = self._batching.frame_step
        return frame_count(samples, _FRAME_SAMPLES * step) * step

    @torch.inference_mode()
    def _tokens(self, pieces: Sequence[Piece]) -> list[list[Token]]:
        width = self._padded_frames(pieces[0].samples) * _FEATURES_A_FRAME
        features = torch.zeros(self._batching.rows, width, self._extract.feature_size)
        lengths = torch.ones(self._batching.rows, dtype=torch.long)
        for row, piece in enumerate(pieces):
            extracted = self._extract(piece.read(), sampling_rate=SPEECH_RATE, return_tensors="pt")
            lengths[row] = length = int(extracted.attention_mask.sum())
            features[row, :length] = extracted.input_features[0, :length]
        return self._decode(*self._encode(features.to(self._device), lengths.to(self._device)))[: len(pieces)]

    def _encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """`[batch, features, mels]` to `[batch, frames, width]`, each with the lengths of its rows."""
        valid = torch.arange(features.shape[1], device=self._device) < lengths[:, None]
        x = self._subsample(features.to(self._dtype), valid).float()
        padding = ~valid[:, ::_FEATURES_A_FRAME]
        for layer in self._layers:
            x = layer(x, padding)
        return self._project(x), (~padding).sum(1)

    def _words(self, tokens: Sequence[Token], piece: Piece) -> Iterator[Word]:
        groups: list[list[Token]] = []
        for token in tokens:
            if not groups or self._tokenizer.convert_ids_to_tokens(token.id).startswith(_WORD_OPENER):
                groups.append([])
            groups[-1].append(token)
        for group in groups:
            text = self._text(group)
            # Punctuation is emitted some time after its word, and takes no time itself.
            spoken = [token for token in group if any(map(str.isalnum, self._text([token])))]
            last = (spoken or group)[-1]
            if text:
                frames = group[0].frame, last.frame + last.frames
                start, end = (min(piece.start + frame * _FRAME_SAMPLES, piece.end) for frame in frames)
                yield Word(text, to_seconds(start, SPEECH_RATE), to_seconds(end, SPEECH_RATE))

    def _text(self, tokens: Sequence[Token]) -> str:
        ids = [token.id for token in tokens]
        return str(self._tokenizer.decode(ids, skip_special_tokens=True, group_tokens=False)).strip()


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
