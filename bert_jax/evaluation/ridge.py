"""Ridge regression in closed form, with the penalty that generalized cross-validation prefers."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

PENALTIES = 10.0 ** np.arange(-6, 2.1, 0.5)  # for each example, on features of variance 1


class Linear(NamedTuple):
    kernel: Float[np.ndarray, "h outputs"]
    bias: Float[np.ndarray, " outputs"]

    def __call__(self, x: Float[np.ndarray, "... h"]) -> Float[np.ndarray, "... outputs"]:
        return x @ self.kernel + self.bias


class Ridge:
    """It keeps only sums over the examples, so its memory does not grow with them."""

    def __init__(self, features: int, outputs: int) -> None:
        self._count, self._y_squared = 0, 0.0
        self._x, self._y = np.zeros(features), np.zeros(outputs)
        self._xx, self._xy = np.zeros((features, features)), np.zeros((features, outputs))

    def add(self, x: Float[np.ndarray, "n h"], y: Float[np.ndarray, "n outputs"]) -> None:
        x, y = x.astype(np.float64), y.astype(np.float64)
        self._count += len(x)
        self._x += x.sum(axis=0)
        self._y += y.sum(axis=0)
        self._xx += x.T @ x
        self._xy += x.T @ y
        self._y_squared += (y**2).sum()

    def solve(self) -> Linear:
        n, x_mean, y_mean = self._count, self._x / self._count, self._y / self._count
        covariance = self._xx / n - np.outer(x_mean, x_mean)
        scale = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
        values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        values = np.maximum(values, 0)
        rotated = vectors.T @ ((self._xy / n - np.outer(x_mean, y_mean)) / scale[:, None])
        y_variance, strengths = self._y_squared / n - (y_mean**2).sum(), (rotated**2).sum(axis=1)

        def estimated_error(penalty: float) -> float:
            explained = strengths @ ((values + 2 * penalty) / (values + penalty) ** 2)
            freedom = 1 + (values / (values + penalty)).sum()
            return max(y_variance - explained, 0) / max(1 - freedom / n, 1e-12) ** 2

        penalty = min(PENALTIES, key=estimated_error)
        kernel = vectors @ (rotated / (values + penalty)[:, None]) / scale[:, None]
        return Linear(kernel.astype(np.float32), (y_mean - x_mean @ kernel).astype(np.float32))
