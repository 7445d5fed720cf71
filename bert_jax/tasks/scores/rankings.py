"""The scores of a search, as trec_eval defines them."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float
from scipy import stats

from bert_jax.data.retrieval.queries import Ranking
from bert_jax.data.retrieval.trec_runs import in_order
from bert_jax.tasks.scores import Scores


def query_scores(grades: Mapping[str, float], ranking: Ranking) -> dict[str, float]:
    """Returns one query's scores. A grade is its gain, and an unjudged passage has none."""
    gains = [max(grades.get(name, 0), 0) for name in in_order(ranking)]
    best = sorted((grade for grade in grades.values() if grade > 0), reverse=True)
    ranks = [rank for rank, gain in enumerate(gains, 1) if gain > 0]
    return {
        "ndcg_at_10": 100 * _discounted(gains[:10]) / (_discounted(best[:10]) or 1),
        "recall_at_100": 100 * sum(rank <= 100 for rank in ranks) / (len(best) or 1),
        "mrr_at_10": 100 / ranks[0] if ranks and ranks[0] <= 10 else 0.0,
    }


def paired_gain(name: str, gains: Float[np.ndarray, " queries"]) -> Scores:
    """Returns the mean gain over a baseline, and the ends of its 95% interval by Student's t."""
    mean, count = float(gains.mean()), len(gains)
    half = float(stats.t.ppf(0.975, count - 1) * stats.sem(gains)) if count > 1 else None
    return {
        f"{name}_gain": mean,
        f"{name}_gain_low": None if half is None else mean - half,
        f"{name}_gain_high": None if half is None else mean + half,
    }


def _discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
