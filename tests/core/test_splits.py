from collections import Counter

import pytest

from packer.core.splits import DEFAULT_SEED, SplitRule, bucket_of


@pytest.mark.parametrize(
    ("group", "bucket", "split"),
    [
        ("existing_challenge_inspired:245", 7460, "train"),
        ("demo:38", 9763, "validation"),
        ("demo:65", 9872, "test"),
    ],
)
def test_known_groups(group, bucket, split):
    assert (bucket_of(group, DEFAULT_SEED), SplitRule().split_of(group)) == (bucket, split)


def test_a_held_out_group_is_test():
    assert SplitRule(holdout=frozenset({"demo:38"})).split_of("demo:38") == "test"


def test_ratios_are_shares_of_any_total():
    groups = [str(number) for number in range(4000)]
    splits = [SplitRule(ratios=(3, 0, 1)).split_of(group) for group in groups]
    assert splits == [SplitRule(ratios=(0.75, 0, 0.25)).split_of(group) for group in groups]
    assert Counter(splits) == {"train": pytest.approx(3000, abs=90), "test": pytest.approx(1000, abs=90)}
