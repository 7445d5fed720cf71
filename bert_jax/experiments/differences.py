"""How far one variant's scores are from another's, and how sure that is."""

import statistics
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from scipy import stats

LEAST_SEEDS = 3  # With two, the spread is itself mostly chance.


class Difference(NamedTuple):
    mean: float
    interval: tuple[float, float] | None  # of 95%, by Welch's t. None if the seeds do not vary.
    has_enough_seeds: bool

    @property
    def within_noise(self) -> bool:
        low, high = self.interval or (self.mean, self.mean)
        return self.has_enough_seeds and low <= 0 <= high


def difference(ours: Sequence[float], baseline: Sequence[float]) -> Difference | None:
    if not (seeds := min(len(ours), len(baseline))):
        return None
    interval = None
    if seeds > 1 and max(len(set(ours)), len(set(baseline))) > 1:
        with warnings.catch_warnings(action="ignore"):  # of a side whose scores are all alike
            low, high = stats.ttest_ind(ours, baseline, equal_var=False).confidence_interval()
        interval = float(low), float(high)
    mean = statistics.fmean(ours) - statistics.fmean(baseline)
    return Difference(mean, interval, seeds >= LEAST_SEEDS)
