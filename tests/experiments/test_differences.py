"""The intervals of a report, against SciPy and against simulated sweeps."""

import numpy as np
import pytest
from scipy import stats

from bert_jax.experiments.report.differences import MAX_MORE_SEEDS, Seed, difference, noise

TRUTH, SWEEPS = 0.7, 600


def by_seed(table):
    """A table has a row for each pre-training seed, and NaN for an unfinished run."""
    cells = np.ndenumerate(np.array(table, float))
    return {Seed(*place): float(score) for place, score in cells if not np.isnan(score)}


def simulated(rng, seeds=(3, 3), pretraining=(1, 1), finetuning=0.5, shared=0, unfinished=0):
    """Two variants' tables. `shared` is the noise that the same seed gives to both."""
    common = shared * (rng.normal(size=(seeds[0], 1)) + rng.normal(size=seeds))
    for mean, spread in zip((TRUTH, 0), pretraining, strict=True):
        own = rng.normal(mean, spread, (seeds[0], 1)) + rng.normal(0, finetuning, seeds)
        yield np.where(rng.random(seeds) < unfinished, np.nan, own + common)


def share_covered(intervals):
    return np.mean([low <= TRUTH <= high for low, high in intervals])


@pytest.mark.parametrize(
    "setup",
    [
        {},
        {"shared": 3},
        {"seeds": (2, 5)},
        {"pretraining": (3, 0.2), "seeds": (4, 1)},
        {"seeds": (5, 3), "shared": 3, "unfinished": 0.3},
        {"seeds": (1, 5), "pretraining": (0, 0), "shared": 1},
    ],
)
def test_an_interval_holds_the_truth_19_times_in_20(setup):
    rng, same_models = np.random.default_rng(0), setup.get("pretraining") == (0, 0)
    gaps = [difference(*map(by_seed, simulated(rng, **setup)), same_models) for _ in range(SWEEPS)]
    assert 0.925 < share_covered(gap.interval for gap in gaps if gap and gap.interval) < 0.975


def test_the_simulation_shows_up_a_test_that_takes_each_run_for_a_sample():
    rng = np.random.default_rng(0)
    ours, baseline = np.array([[*simulated(rng)] for _ in range(SWEEPS)]).swapaxes(0, 1)
    welch = stats.ttest_ind(ours.reshape(-1, 9), baseline.reshape(-1, 9), axis=1, equal_var=False)
    assert share_covered(zip(*welch.confidence_interval(), strict=True)) < 0.8


def test_the_interval_is_scipys_for_the_means_of_each_pretraining_run():
    ours, baseline = simulated(np.random.default_rng(0), seeds=(4, 2), shared=5)
    ours[1, 0] = baseline[3] = np.nan
    both = ~np.isnan(ours + baseline)
    means = [table[:3].mean(axis=1, where=both[:3]) for table in (ours, baseline)]
    gap = difference(by_seed(ours), by_seed(baseline), same_models=False)
    assert gap.interval == pytest.approx(stats.ttest_rel(*means).confidence_interval())
    assert gap.seeds == 3


def test_what_cannot_be_decided():
    ours, baseline = by_seed([[9, 9.1, 9.2, 9.1]]), by_seed([[1, 1.2, 1.1, 1]])
    assert difference(ours, baseline, same_models=True).is_decided
    one = difference(ours, baseline, same_models=False)
    assert (one.interval, one.is_decided, one.within_noise) == (None, False, False)
    two = difference(by_seed([[9], [9.1]]), by_seed([[1], [1]]), same_models=False)
    assert two.interval[0] > 0 and not two.is_decided and two.more_seeds == 1
    # One more right answer of twelve, each time: the gaps differ only by rounding.
    counts = np.array([[4], [7], [9]])
    assert difference(by_seed((counts + 1) / 0.12), by_seed(counts / 0.12), False).within_noise
    stuck = difference(by_seed([[5]] * 3), by_seed([[0]] * 3), same_models=False)
    assert (stuck.interval, stuck.is_decided, stuck.more_seeds) == (None, False, None)
    assert difference(by_seed([[1], [np.nan]]), by_seed([[np.nan], [1]]), False) is None


def test_the_seeds_that_it_asks_for_decide_four_times_in_five():
    zeros = by_seed([[0]] * 3)
    gap = difference(by_seed([[-0.3], [0.7], [1.7]]), zeros, same_models=False)
    gaps = np.random.default_rng(0).normal(0.7, 1, (gap.seeds + gap.more_seeds, 4_000))
    assert 0.78 < (stats.ttest_1samp(gaps, 0).pvalue < 0.05).mean() < 0.86
    assert difference(by_seed([[-1], [0], [1]]), zeros, False).more_seeds == MAX_MORE_SEEDS


def test_noise_is_that_of_one_pretraining_seed():
    tables = [*simulated(np.random.default_rng(0), seeds=(2_000, 4), finetuning=2)]
    assert noise([*map(by_seed, tables)], False) == pytest.approx((1 + 2**2 / 4) ** 0.5, rel=0.03)
    one_model = [by_seed([[1, 2, 3]]), by_seed([[5, 6, 7]])]
    assert noise(one_model, same_models=False) is None and noise(one_model, same_models=True) == 1
