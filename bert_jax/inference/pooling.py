"""From the vectors of a text's tokens to one for the text."""

import numpy as np
from jaxtyping import Float

POOLINGS = {
    "mean": lambda vectors: vectors.mean(axis=0),
    "cls": lambda vectors: vectors[0],
    "max": lambda vectors: vectors.max(axis=0),
    "last": lambda vectors: vectors[-1],
}


def pool(
    vectors: Float[np.ndarray, "s ... h"], pooling: str, normalize: bool
) -> Float[np.ndarray, "... h"]:
    pooled = POOLINGS[pooling](vectors.astype(np.float32))
    norm = np.linalg.norm(pooled, axis=-1, keepdims=True)
    return pooled / np.maximum(norm, 1e-12) if normalize else pooled
