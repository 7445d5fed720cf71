"""Comparing variants in pairs of runs that share their seeds.

The runs that are fine-tuned from one pre-training run share its luck, so together they count as
one sample.
"""

import collections
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3  # Two seeds give no useful estimate of the variance.
MAX_MORE_SEEDS = 100
_POWER = 0.8


class Seed(NamedTuple):
    """A run's place among the seeds of its variant, counted from 0."""

    pretraining: int
    finetuning: int


BySeed = Mapping[Seed, float]


class Difference(NamedTuple):
    mean: float
    seeds: int  # independent pairs
    over_pretraining: bool  # whether those are pre-training seeds, or one model's fine-tuning seeds
    deviation: float | None  # of one pair. None with one seed, and 0 if no score varies.

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval, by the paired t-test."""
        if not self.deviation:
            return None
        half = float(stats.t.ppf(0.975, self.seeds - 1)) * self.deviation / math.sqrt(self.seeds)
        return self.mean - half, self.mean + half

    @property
    def within_noise(self) -> bool:
        low, high = self.interval or (self.mean, self.mean)
        return self.seeds >= MIN_SEEDS and low <= 0 <= high

    @property
    def is_decided(self) -> bool:
        return self.seeds >= MIN_SEEDS and bool(self.deviation) and not self.within_noise

    @property
    def more_seeds(self) -> int | None:
        """How many more would decide a difference of this size four times in five.

        It is None without an estimate of the noise, and MAX_MORE_SEEDS for that many or more.
        """
        if not self.deviation:
            return None
        if self.is_decided:
            return 0
        totals = self.seeds + np.arange(1, MAX_MORE_SEEDS)
        effect = abs(self.mean) / self.deviation * np.sqrt(totals)
        is_enough = effect >= stats.t.ppf(0.975, totals - 1) + stats.t.ppf(_POWER, totals - 1)
        return int(is_enough.argmax()) + 1 if is_enough.any() else MAX_MORE_SEEDS


def difference(ours: BySeed, baseline: BySeed, same_models: bool) -> Difference | None:
    """Compares the seeds that both have finished. It is None if there are none.

    `same_models` says that both are fine-tuned from the same weights. Only then can fine-tuning
    seeds stand in for pre-training seeds.
    """
    if not (shared := sorted(ours.keys() & baseline.keys())):
        return None
    over_pretraining = _counts_pretraining(shared, same_models)
    a, b = (_samples({s: own[s] for s in shared}, over_pretraining) for own in (ours, baseline))
    gaps = [x - y for x, y in zip(a, b, strict=True)]
    deviation = None
    if len(gaps) > 1:
        # Counts of right answers can give equal gaps by chance. The scores still show the noise.
        deviation = _deviation(gaps) or math.hypot(_deviation(a), _deviation(b))
    return Difference(statistics.fmean(gaps), len(gaps), over_pretraining, deviation)


def noise(variants: Sequence[BySeed], same_models: bool) -> float | None:
    """The standard deviation of one seed's score, pooled over variants. None if none has two."""
    over_pretraining = _counts_pretraining((s for own in variants for s in own), same_models)
    groups = [x for own in variants if len(x := _samples(own, over_pretraining)) > 1]
    if not groups:
        return None
    variances = [_deviation(group) ** 2 for group in groups]
    return math.sqrt(statistics.fmean(variances, [len(group) - 1 for group in groups]))


def _counts_pretraining(seeds: Iterable[Seed], same_models: bool) -> bool:
    return not same_models or len({seed.pretraining for seed in seeds}) > 1


def _samples(scores: BySeed, over_pretraining: bool) -> list[float]:
    """Returns the mean of each pre-training seed's scores, or else each score."""
    groups = collections.defaultdict(list)
    for seed, score in scores.items():
        groups[seed.pretraining if over_pretraining else seed.finetuning].append(score)
    return [statistics.fmean(group) for group in groups.values()]


def _deviation(values: Sequence[float]) -> float:
    """It is 0 if the values differ only by rounding."""
    return (
        0.0 if math.isclose(min(values), max(values), abs_tol=1e-12) else statistics.stdev(values)
    )
