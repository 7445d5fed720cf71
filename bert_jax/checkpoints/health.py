"""Telling a run that has blown up from a noisy one, so that its last sound checkpoint is kept."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

_STEPS_IN_A_MEDIAN = 9
_ONE_BAD_BATCH = 3  # A single step may be this many times above the limit.
_NO_BATCH_IS_THIS_BAD = 100


@dataclasses.dataclass
class Health:
    """Each checkpoint stores it. It is also a policy for Orbax."""

    untrained: float | None = None  # the loss of a uniform guess, or the first if that is higher
    best: float | None = None  # in this phase, of the medians
    is_healthy: bool = True
    last_healthy: int = 0  # checkpoint
    is_worse_than_untrained: bool = False

    def __post_init__(self) -> None:
        self._recent: collections.deque[float] = collections.deque(maxlen=_STEPS_IN_A_MEDIAN)

    def observe(self, loss: float, opens_phase: bool, uniform: float | None) -> None:
        if self.untrained is None:
            # An older run may be resumed after it blew up, and its first loss is then no guide.
            self.untrained = max(uniform or loss, loss if opens_phase else 0)
        if self.best is None or opens_phase:  # New lengths or data may rightly cost more.
            self.best = self.untrained
            self._recent.clear()
        self._recent.append(loss)
        median = statistics.median_low(self._recent)
        limit = min(self.best + abs(self.best) / 2 + 1, self._far_above_untrained())
        if loss > _ONE_BAD_BATCH * max(limit, self._far_above_untrained()):
            self.is_healthy = False
        elif len(self._recent) == _STEPS_IN_A_MEDIAN:
            self.is_healthy, self.best = median <= limit, min(self.best, median)
        level = max(median, loss / _NO_BATCH_IS_THIS_BAD)
        self.is_worse_than_untrained = not self.is_healthy and level > self._far_above_untrained()

    def way_back(self, kept: list[int]) -> str:
        """For the message of a run whose loss has blown up."""
        if not self.last_healthy:
            return f"The kept steps are {kept}, and none is healthy. Start anew at a lower rate."
        return (
            f"The kept steps are {kept}. To go back to the last healthy one, pass "
            f"--rewind_to={self.last_healthy}, and to change the rate or the seed too, "
            "--accept_changes. The later steps are set aside."
        )

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step == self.last_healthy for checkpoint in checkpoints]

    def _far_above_untrained(self) -> float:
        untrained = self.untrained or 0
        return untrained + max(abs(untrained) / 4, 0.5)
