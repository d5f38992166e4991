"""Train a tiny model on a release, through `datasets` and packer's collator.

    python examples/train_tiny.py [RELEASE] [--tokenizer DIR] [--steps N]

It shows the plumbing. A model this small, on a few clips, only learns them by heart.
"""

import argparse
from itertools import chain, islice, repeat
from pathlib import Path

import torch
from datasets import load_dataset
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

import packer
from packer.training import IGNORE

STAND_IN_TOKENIZER = Path(__file__).parent.parent / "tests/data/packing/tokenizer"
TEXT_EMBEDDINGS = 4096  # token ids share them by remainder, which keeps the model tiny


class TinyModel(nn.Module):
    """Sums a row's embeddings, and predicts the next row: whether to stop, and a frame's codes."""

    def __init__(self, pad_code: int, codebooks: int, width: int = 48) -> None:
        super().__init__()
        self.text = nn.Embedding(TEXT_EMBEDDINGS, width)
        self.audio = nn.Embedding(codebooks * (pad_code + 1), width)  # the pad code follows the last code
        self.register_buffer("offsets", torch.arange(codebooks) * (pad_code + 1))
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True)
        self.stop_head = nn.Linear(width, 2)
        self.code_heads = nn.Linear(width, codebooks * pad_code)

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor, stop_id: int) -> torch.Tensor:
        """The loss. Padding is on the right, where causal attention never sees it."""
        rows = self.text(input_ids[..., 0] % TEXT_EMBEDDINGS)
        rows = rows + self.audio(input_ids[..., 1:] + self.offsets).sum(-2)
        causal = nn.Transformer.generate_square_subsequent_mask(rows.shape[1])
        steps = labels[..., 0] != IGNORE  # already shifted: row i is labelled with row i + 1
        hidden, labels = self.layer(rows, causal, is_causal=True)[steps], labels[steps]
        stop_loss = F.cross_entropy(self.stop_head(hidden), (labels[:, 0] == stop_id).long())
        logits = self.code_heads(hidden).view(labels[:, 1:].numel(), -1)
        return stop_loss + F.cross_entropy(logits, labels[:, 1:].flatten(), ignore_index=IGNORE)


def train(release: str, tokenizer: Path, steps: int) -> list[float]:
    torch.manual_seed(0)
    rows = load_dataset(release, split="train")
    collator = packer.Collator(tokenizer, release=release, reference_share=0.5, padding_side="right")
    loader = DataLoader(rows, batch_size=3, shuffle=True, collate_fn=collator)
    model = TinyModel(collator.ids.audio_pad, collator.codebooks)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)
    losses = []
    for step, batch in enumerate(islice(chain.from_iterable(repeat(loader)), steps), 1):
        loss = model(batch["input_ids"], batch["labels"], collator.ids.audio_end)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step == 1 or step % 10 == 0:
            print(f"step {step:3}  loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a tiny model on a release.")
    parser.add_argument("release", nargs="?", default="release")
    parser.add_argument("--tokenizer", type=Path, default=STAND_IN_TOKENIZER)
    parser.add_argument("--steps", type=int, default=60)
    train(**vars(parser.parse_args()))
