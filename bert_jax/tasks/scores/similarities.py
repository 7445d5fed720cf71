"""How alike the two vectors of each pair are."""

import numpy as np
from jaxtyping import Float

_NORMS = {"euclidean": 2, "manhattan": 1}


def similarities(
    a: Float[np.ndarray, "n h"], b: Float[np.ndarray, "n h"], kind: str | None
) -> list[float]:
    """`kind` is a value of `model.embed_similarity`. A distance is negated, so higher is closer."""
    if kind in _NORMS:
        return (-np.linalg.norm(a - b, _NORMS[kind], axis=-1)).tolist()
    if kind != "dot":
        a, b = (x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12) for x in (a, b))
    return (a * b).sum(axis=-1).tolist()
