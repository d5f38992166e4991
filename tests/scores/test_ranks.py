import numpy as np
import pytest
from scipy.stats import rankdata

from packer.core.errors import UsageError
from packer.scores.ranks import KNOTS, fit, load_ranks, percentiles, percentiles_in, save_ranks


@pytest.mark.parametrize("seed", range(5))
def test_percentiles_are_scipys_average_ranks(seed):
    rng = np.random.default_rng(seed)
    raw = rng.normal(size=500).clip(min=0).round(seed)
    raw[rng.random(500) < 0.1] = np.nan
    expected = (rankdata(raw, nan_policy="omit") - 0.5) / np.isfinite(raw).sum()
    np.testing.assert_array_equal(percentiles(raw), expected)
    np.testing.assert_array_equal(percentiles_in(fit(raw), raw), expected)


def test_values_that_the_corpus_lacks():
    distribution = fit(np.array([1.0, 2, 2, 4]))
    values = [0, 1, 1.5, 2, 3, 4, 5]
    expected = [0, 0.125, 0.25, 0.5, 0.75, 0.875, 1]
    assert [distribution.percentile(value) for value in values] == expected
    assert percentiles_in(distribution, np.array(values, float)).tolist() == expected


def test_a_large_corpus_is_saved_closely_and_its_big_tie_exactly(tmp_path):
    raw = np.random.default_rng(0).standard_t(2, 100_000).clip(min=0.5)
    save_ranks(tmp_path / "ranks.json", {"Sadness": fit(raw)})
    saved = load_ranks(tmp_path / "ranks.json")["Sadness"]
    found = percentiles_in(saved, raw)
    assert np.abs(found - percentiles(raw)).max() <= 1 / KNOTS
    assert saved.tie_share == (raw == 0.5).mean() == 2 * saved.percentile(0.5)
    assert [saved.percentile(value) for value in raw[:200]] == found[:200].tolist()


def test_nothing_and_a_constant():
    assert fit(np.array([np.nan])) is None
    assert np.isnan(percentiles(np.array([np.nan]))).all()
    np.testing.assert_array_equal(
        percentiles_in(fit(np.ones(3)), np.array([0, 1, 2, np.nan])), [0, 0.5, 1, np.nan]
    )


@pytest.mark.parametrize("damage", [b"", b"\xff", b"{}", (b"[1.0,2.0]", b"[2.0,1.0]"), (b"[1,1]", b"[1,9]")])
def test_a_bad_file_is_wrong_usage(tmp_path, damage):
    save_ranks(path := tmp_path / "ranks.json", {"Anger": fit(np.array([1.0, 2.0]))})
    path.write_bytes(damage if isinstance(damage, bytes) else path.read_bytes().replace(*damage))
    with pytest.raises(UsageError, match="not a table of ranks"):
        load_ranks(path)
