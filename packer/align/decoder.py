"""Greedy decoding of Parakeet's token-and-duration transducer. It keeps no state, so threads can share it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from packer.align.encoder import Linear


class Token(NamedTuple):
    id: int
    frame: int
    frames: int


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
            token, duration = logits[:, : self._vocabulary].argmax(1), logits[:, self._vocabulary :].argmax(1)
            spoke = token != self._blank
            stalled = (stalled + 1) * (duration == 0)
            duration = torch.maximum(duration, ~spoke | (stalled >= self._max_steps_a_frame))
            steps = [Token(*step) for step in torch.stack([token, frame, duration], 1).tolist()]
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
