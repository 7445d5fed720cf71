"""A prediction's probability for each label, kept as logits so that many labels cost little."""

import functools
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logsumexp


class Probabilities(Mapping[Any, float]):
    """A read-only dict from label to probability. The probabilities are a softmax."""

    def __init__(self, numbers: Mapping[Any, int], logits: Float[np.ndarray, " labels"]) -> None:
        """`numbers` gives each label's place in the logits. All predictions share it."""
        self._numbers, self.logits = numbers, logits

    def __getitem__(self, label: Any) -> float:
        return float(self._from_logits(np.float64(self.logits[self._numbers[label]])))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        return f"Probabilities({len(self):,} labels)"

    def items(self) -> ItemsView[Any, float]:
        return self.as_dict().items()

    def values(self) -> ValuesView[float]:
        return self.as_dict().values()

    def as_dict(self) -> dict[Any, float]:
        values = self._from_logits(self.logits.astype(float)).tolist()
        return dict(zip(self._numbers, values, strict=True))

    def _from_logits(self, logits: Any) -> Any:
        return np.exp(logits - self._log_total)

    @functools.cached_property
    def _log_total(self) -> float:
        return logsumexp(self.logits.astype(float))


class IndependentProbabilities(Probabilities):
    """Each label's probability is the sigmoid of its own logit."""

    def _from_logits(self, logits: Any) -> Any:
        return expit(logits)
