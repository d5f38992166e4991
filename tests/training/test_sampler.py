import subprocess
import sys
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from packer import Collator, TokenBudgetSampler, UsageError
from tests.training.releases import TOKENIZER

LENGTHS = np.random.default_rng(0).lognormal(7, 0.5, 20_000).astype(int).clip(80, 8000)


def sampler(lengths, max_tokens=16_000, **options):
    return TokenBudgetSampler(lengths, max_tokens, **options)


def padded_rows(batches, lengths):
    return np.array([len(batch) * lengths[batch].max() for batch in batches])


@given(st.lists(st.integers(1, 400), min_size=1, max_size=200), st.integers(400, 3000), st.integers(1, 9))
def test_any_lengths(lengths, max_tokens, world_size):
    lengths = np.array(lengths)
    ranks = [sampler(lengths, max_tokens, rank=rank, world_size=world_size) for rank in range(world_size)]
    assert {len(list(rank)) for rank in ranks} == {len(rank) for rank in ranks} == {len(ranks[0])}
    batches = list(chain(*ranks))
    clips = list(chain(*batches))
    assert set(clips) == set(range(len(lengths)))
    assert len(clips) == len(lengths) or len(lengths) < len(batches) < len(lengths) + world_size
    assert padded_rows(batches, lengths).max() <= max_tokens
    assert lengths[clips].sum() > 0.95 * padded_rows(batches, lengths).sum()


def test_batches_fill_the_budget():
    batches = list(sampler(LENGTHS))
    assert LENGTHS.sum() / len(batches) > 0.92 * 16_000


def test_seed_and_epoch_decide_the_batches_but_not_their_number():
    def batches(seed, epoch):
        made = sampler(LENGTHS, seed=seed)
        made.set_epoch(epoch)
        return list(made)

    first = batches(1, 0)
    assert first == batches(1, 0)
    for other in (batches(2, 0), batches(1, 1)):
        assert len(other) == len(first)
        assert len(set(map(frozenset, first)) & set(map(frozenset, other))) < 0.1 * len(first)
    assert abs(np.corrcoef(range(len(first)), [LENGTHS[batch[0]] for batch in first])[0, 1]) < 0.1


def test_resuming_gives_the_rest_and_then_whole_epochs():
    whole, resumed = (sampler(LENGTHS, rank=2, world_size=3) for _ in range(2))
    whole.set_epoch(4)
    resumed.set_epoch(4, step=100)
    assert list(resumed) == list(whole)[100:] and len(resumed) == len(whole) - 100
    resumed.set_epoch(5)
    assert len(list(resumed)) == len(whole)


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([10, 20_000], {}, "1 clips do not fit"),
        ([], {}, "empty"),
        ([0], {}, "positive"),
        ([10], {"rank": 2, "world_size": 2}, "count from 0"),
    ],
)
def test_mistakes(lengths, options, message):
    with pytest.raises(UsageError, match=message):
        sampler(lengths, **options)


def test_in_a_data_loader_with_workers(release):
    train, collator = release.split("train"), Collator(TOKENIZER, release=release)
    batches = TokenBudgetSampler(collator.lengths(train), 2500)
    loader = DataLoader(train, batch_sampler=batches, collate_fn=collator, num_workers=2, timeout=120)
    for batch, clips in zip(loader, batches, strict=True):
        assert batch["attention_mask"].numel() <= 2500
        assert batch["labels"].equal(collator([train[clip] for clip in clips])["labels"])


def test_reading_and_sampling_need_no_torch(release):
    script = f"""
import pickle, sys, packer
train = packer.open_release({str(release.path)!r}).split("train")
collator = packer.Collator({str(TOKENIZER)!r}, release=train.release)
train, collator = pickle.loads(pickle.dumps((train, collator)))
batches = packer.TokenBudgetSampler(collator.lengths(train), 4000)
print(len([collator.rows(train[n]) for batch in batches for n in batch]))
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["9", "False"]
