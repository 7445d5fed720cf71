"""The difference between two variants' mean scores, with a confidence interval."""

import statistics
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from scipy import stats

MIN_SEEDS = 3  # Two seeds give no useful estimate of the variance.


class Difference(NamedTuple):
    mean: float
    interval: tuple[float, float] | None  # 95%, by Welch's t. None if the seeds do not vary.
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
        with warnings.catch_warnings(action="ignore"):  # SciPy warns if one side is constant.
            low, high = stats.ttest_ind(ours, baseline, equal_var=False).confidence_interval()
        interval = float(low), float(high)
    mean = statistics.fmean(ours) - statistics.fmean(baseline)
    return Difference(mean, interval, seeds >= MIN_SEEDS)
