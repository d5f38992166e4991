"""Greedy decoding of a batch of chunks. Every step has the same shape, so no chunk affects another."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from packer.core.records import Samples
from packer.core.timebase import SPEECH_RATE, to_seconds
from packer.models.asr.whisper import guards
from packer.models.asr.whisper.language import language_odds
from packer.models.asr.whisper.model import Whisper
from packer.models.asr.whisper.network import Linear

# On a CPU a step takes as long as reading the weights does, and eight rows cost little more than one.
_CPU_ROWS, _GPU_ROWS = 8, 32
_CANDIDATES = 8


class Decoded(NamedTuple):
    text: str  # empty if the model did not come to an end
    confidence: float  # the geometric mean of its tokens' probabilities
    languages: dict[str, float]  # what the model would take the chunk for, were it not told


class TextDecoder:
    def __init__(self, model: Whisper) -> None:
        self.model = model
        self.rows = _CPU_ROWS if model.device.type == "cpu" else _GPU_ROWS
        self._end = model.tokens.eos_token_id  # the tokens before it are text
        self._head = Linear(model.decoder.ops, model.decoder.embedding[: self._end + 1])
        self._pieces: list[str] = model.tokenizer.decode_batch([[token] for token in range(self._end)])
        self._penalties: dict[str, Tensor] = {}

    def decode(self, chunks: Sequence[Samples], language: str) -> list[Decoded]:
        """At most `rows` chunks of one language."""
        model, penalty = self.model, self._penalty(language)
        opening = model.tokens.opening(language)
        if primer := guards.PRIMERS.get(language):
            opening = [model.tokens.earlier_text, *model.encode_text(primer), *opening]
        memories = dict(enumerate(map(model.listen, chunks)))  # of the rows that have not ended
        limits = [guards.most_characters(to_seconds(len(chunk), SPEECH_RATE)) for chunk in chunks]
        texts: list[list[int]] = [[] for _ in chunks]
        results = [Decoded("", 0.0, language_odds(model, memory)) for memory in memories.values()]
        room = model.config.max_target_positions
        past = model.decoder.begin(self.rows, room)
        tokens = torch.tensor([opening] * self.rows, device=model.device)
        log_odds = torch.zeros(self.rows, device=model.device)
        while memories and past.tokens < room:
            tokens, step_odds = self._likeliest(model.decoder(tokens, memories, past)[0][:, -1], penalty)
            log_odds += step_odds
            for row, [token] in enumerate(tokens.tolist()):
                if row not in memories:
                    continue
                text = model.tokenizer.decode(texts[row])
                if token == self._end:
                    confidence = float((log_odds[row] / (len(texts[row]) + 1)).exp())
                    results[row] = Decoded(text.strip(), confidence, results[row].languages)
                if token == self._end or len(text) > limits[row]:
                    del memories[row]
                texts[row].append(token)
        return results

    def _likeliest(self, hidden: Tensor, penalty: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens `[rows, 1]` and their log probabilities. BF16 logits often tie, so the best are redone."""
        candidates = (self._head(hidden) + penalty).topk(_CANDIDATES).indices
        logits = (self.model.decoder.embedding[candidates] * hidden[:, None]).sum(2)
        log_odds, best = logits.log_softmax(1).max(1, keepdim=True)
        return candidates.gather(1, best), log_odds[:, 0]

    def _penalty(self, language: str) -> Tensor:
        """Minus infinity for the tokens of other scripts, and of notes such as "[music]"."""
        if language not in self._penalties:
            foreign = guards.foreign_letter(language).search
            penalty = torch.zeros(self._end + 1)
            penalty[[token for token, piece in enumerate(self._pieces) if foreign(piece)]] = -torch.inf
            penalty[[token for token in self.model.tokens.suppress_tokens if token < self._end]] = -torch.inf
            self._penalties[language] = penalty.to(self.model.device)
        return self._penalties[language]
