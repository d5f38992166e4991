"""Parakeet TDT v3 on short chunks of audio: samples in, words with the model's own times out.

A chunk's result must not depend on its neighbours or on the thread count. So every operator runs on one
thread, and the threads take a batch each; and the shape of a batch follows from the chunk's length alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import ParakeetForTDT, ParakeetProcessor
from transformers.utils import logging

from packer.core.hardware import Placement
from packer.core.processes import batched
from packer.core.records import Word
from packer.core.timebase import SPEECH_RATE, frame_count, to_samples, to_seconds
from packer.models import pinned
from packer.models.asr.chunks import MAX_CHUNK_S, Chunk, HeardWord
from packer.models.asr.conformer import ConformerLayer, Linear
from packer.models.scheduling import scheduler


class Token(NamedTuple):
    id: int
    frame: int
    frames: int
    per_mille: int  # the model's probability for it


class Decoder:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self._prediction = model.decoder
        self._lstm = [
            (Linear(torch.cat([from_input, from_hidden], 1), dtype), input_bias + hidden_bias)
            for from_input, from_hidden, input_bias, hidden_bias in model.decoder.lstm.all_weights
        ]
        self._head = model.joint.head  # FP32: in BF16 the best logits would often tie
        self._blank: int = model.config.blank_token_id
        self._vocabulary: int = model.config.vocab_size
        self._max_steps_a_frame: int = model.config.max_symbols_per_step

    def __call__(self, encoded: Tensor, lengths: Tensor) -> list[list[Token]]:
        """Tokens for each row of `encoded`, `[batch, frames, width]`. Every step has the same shape."""
        batch, frames, width = encoded.shape
        rows = torch.arange(batch, device=encoded.device)
        frame, stalled = torch.zeros_like(rows), torch.zeros_like(rows)
        state = encoded.new_zeros(len(self._lstm), 2, batch, width)
        predicted, state = self._predict(torch.full_like(rows, self._blank), state)
        tokens: list[list[Token]] = [[] for _ in range(batch)]
        ends = lengths.tolist()
        while True:
            logits = self._head(F.relu(encoded[rows, frame.clamp(max=frames - 1)] + predicted))
            scores, duration = logits[:, : self._vocabulary], logits[:, self._vocabulary :].argmax(1)
            token, per_mille = scores.argmax(1), (1000 * scores.softmax(1).amax(1)).long()
            spoke = token != self._blank
            stalled = (stalled + 1) * (duration == 0)
            duration = torch.maximum(duration, ~spoke | (stalled >= self._max_steps_a_frame))
            steps = [Token(*step) for step in torch.stack([token, frame, duration, per_mille], 1).tolist()]
            emitted = [
                row for row, step in enumerate(steps) if step.id != self._blank and step.frame < ends[row]
            ]
            for row in emitted:
                tokens[row].append(steps[row])
            if all(step.frame + step.frames >= end for step, end in zip(steps, ends, strict=True)):
                return tokens
            frame += duration
            if emitted:
                new_predicted, new_state = self._predict(token, state)
                predicted = torch.where(spoke[:, None], new_predicted, predicted)
                state = torch.where(spoke[:, None], new_state, state)

    def _predict(self, token: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of the LSTM, written out: `nn.LSTM` on a CPU lays its weights out again at every call."""
        x = self._prediction.embedding(token)
        new_state = []
        for (gates, bias), (hidden, cell) in zip(self._lstm, state, strict=True):
            admit, keep, update, show = (gates(torch.cat([x, hidden], 1)) + bias).chunk(4, 1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * update.tanh()
            x = show.sigmoid() * cell.tanh()
            new_state.append(torch.stack([x, cell]))
        return self._prediction.decoder_projector(x), torch.stack(new_state)


_FRAME_SAMPLES = 1280  # 80 ms
_FEATURES_A_FRAME = 8
_HOST = torch.device("cpu")  # features are made there, whichever device the model is on
_WORD_OPENER = "▁"


class Batching(NamedTuple):
    rows: int  # chunks in every batch; a short batch is filled up
    frame_step: int  # chunks are padded to a multiple of this, which keeps the shapes few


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
        folder = pinned.fetch("parakeet")
        with _quiet_transformers():
            processor = ParakeetProcessor.from_pretrained(folder)
            model: Any = ParakeetForTDT.from_pretrained(folder).requires_grad_(False).to(self._device)
        self._extract = processor.feature_extractor
        self._tokenizer = processor.tokenizer
        self._subsample = model.encoder.subsampling.to(self._dtype, memory_format=torch.channels_last)
        self._project = model.encoder_projector
        self._decode = Decoder(model, self._dtype)
        longest = self._padded_frames(to_samples(MAX_CHUNK_S, SPEECH_RATE))
        with scheduler(_HOST, self._threads) as schedule:
            [positions] = model.encoder.encode_positions(torch.empty(1, longest, device=self._device))
            jobs = (partial(ConformerLayer, layer, positions, self._dtype) for layer in model.encoder.layers)
            self._layers = list(schedule(jobs))

    def transcribe(self, chunks: Sequence[Chunk], done: Callable[[Chunk], None]) -> list[list[Word]]:
        """The words of each chunk, timed from the start of its clip. A word may have no length."""
        by_length = defaultdict(list)
        for index, chunk in enumerate(chunks):
            if chunk.samples > _FRAME_SAMPLES:  # less holds no word, and has no variance to normalise by
                by_length[self._padded_frames(chunk.samples)].append(index)
        longest_first = sorted(by_length, reverse=True)  # so that the threads finish together
        batches = [batch for key in longest_first for batch in batched(by_length[key], self._batching.rows)]
        words: list[list[Word]] = [[] for _ in chunks]
        with scheduler(_HOST, self._threads) as schedule:
            jobs = (partial(self._tokens, [chunks[index] for index in batch]) for batch in batches)
            for batch, results in zip(batches, schedule(jobs), strict=True):
                for index, tokens in zip(batch, results, strict=True):
                    words[index] = list(self._words(tokens, chunks[index]))
                    done(chunks[index])
        return words

    def _padded_frames(self, samples: int) -> int:
        step = self._batching.frame_step
        return frame_count(samples, _FRAME_SAMPLES * step) * step

    @torch.inference_mode()
    def _tokens(self, chunks: Sequence[Chunk]) -> list[list[Token]]:
        width = self._padded_frames(chunks[0].samples) * _FEATURES_A_FRAME
        features = torch.zeros(self._batching.rows, width, self._extract.feature_size)
        lengths = torch.ones(self._batching.rows, dtype=torch.long)
        for row, chunk in enumerate(chunks):
            extracted = self._extract(chunk.read(), sampling_rate=SPEECH_RATE, return_tensors="pt")
            lengths[row] = length = int(extracted.attention_mask.sum())
            features[row, :length] = extracted.input_features[0, :length]
        return self._decode(*self._encode(features.to(self._device), lengths.to(self._device)))[: len(chunks)]

    def _encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """`[batch, features, mels]` to `[batch, frames, width]`, each with the lengths of its rows."""
        valid = torch.arange(features.shape[1], device=self._device) < lengths[:, None]
        x = self._subsample(features.to(self._dtype), valid).float()
        padding = ~valid[:, ::_FEATURES_A_FRAME]
        for layer in self._layers:
            x = layer(x, padding)
        return self._project(x), (~padding).sum(1)

    def _words(self, tokens: Sequence[Token], chunk: Chunk) -> Iterator[Word]:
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
                start, end = (min(chunk.start + frame * _FRAME_SAMPLES, chunk.end) for frame in frames)
                times = to_seconds(start, SPEECH_RATE), to_seconds(end, SPEECH_RATE)
                confidence = min(token.per_mille for token in spoken or group) / 1000
                yield HeardWord(text, *times, confidence=confidence)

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
