"""Running one candidate's step for one phase: does it work, what does it compute, and how fast?"""

import collections
import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bert_jax.config.curriculum import Phase, phases_of
from bert_jax.errors import BertJaxError
from bert_jax.model.dropout import drop
from bert_jax.model.weights import Params
from bert_jax.parallel import hosts
from bert_jax.tasks.stage import Stage
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.step_inputs import step_input

T = TypeVar("T")
_SKETCH_KEYS = np.random.default_rng(0).integers(2**32, size=(8, 1, 2), dtype=np.uint32)
_TIMED_SECONDS, _TIMED_ROUNDS = 0.3, 5
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}  # of an array's norm. The loss gets a tenth.


class Unusable(BertJaxError):
    """A candidate failed on some host."""


def on_all_hosts(work: Callable[[], T]) -> T:
    """Returns the result, or raises `Unusable` on every host if the work failed on any."""
    reason = None
    try:
        result = work()
    except Exception as error:  # A compiler may raise anything.
        is_memory = "RESOURCE_EXHAUSTED" in str(error) or isinstance(error, MemoryError)
        reason = (
            "does not fit" if is_memory else f"fails: {str(error).strip()[:120]}".splitlines()[0]
        )
    if reason := next(filter(None, hosts.exchange(reason)), None):
        raise Unusable(reason)
    return result


@dataclasses.dataclass(frozen=True)
class Result:
    """What the first step computes.

    After it, the optimizer's moments are the gradient and its square, each times a constant. A
    sketch of an array is a few sums of it with random signs, so it is small enough to keep.
    """

    metrics: dict[str, float]
    sketches: dict[tuple[str, str], Float[np.ndarray, " 8"]]  # by the moment and the array's path

    def mismatch(self, plain: "Result", dtype: np.dtype) -> str | None:
        """Says how this result differs from the plain step's by more than rounding."""
        tolerance, norms = _TOLERANCES[dtype.name], collections.defaultdict(list)
        for name, share in (("loss", 0.1), ("grad_norm", 1)):
            if not (error := abs(self.metrics[name] / plain.metrics[name] - 1)) < share * tolerance:
                return f"wrong: its {name} is off by {error:.1%}"
        for (moment, _), sketch in plain.sketches.items():
            norms[moment].append(np.linalg.norm(sketch))
        for (moment, path), expected in plain.sketches.items():
            # Some gradients are 0 but for rounding, such as that of the keys' bias.
            scale = max(np.linalg.norm(expected), 0.01 * np.median(norms[moment]), 1e-30)
            error = float(np.linalg.norm(self.sketches[moment, path] - expected) / scale)
            if not error < tolerance:
                return f"wrong: {path} is off by {error:.1%}"
        return None


class Trial:
    """Making it compiles the step. It holds no arrays on the devices between calls."""

    def __init__(self, stage: Stage, steps: Steps, phase: Phase, given: Params) -> None:
        self._stage, self._steps, self._phase, self._given = stage, steps, phase, given
        own = next(other for other in phases_of(steps.config) if other.index == phase.index)
        self._program = on_all_hosts(lambda: steps.lower_train(own).compile())

    def result(self) -> Result:
        def first_step() -> Result:
            state, metrics = self._program(*self._arguments())
            sketches = {
                _place(path): np.asarray(_sketch(x))
                for path, x in jax.tree.leaves_with_path(state.optimizer)
                if jnp.issubdtype(x.dtype, jnp.floating)
            }
            return Result({name: float(x) for name, x in metrics.items()}, sketches)

        return on_all_hosts(first_step)

    def seconds(self) -> float:
        """The median time of a step, on the slowest host."""
        state, inputs = self._arguments()

        def timed(count: int) -> float:
            nonlocal state
            started = time.perf_counter()
            for _ in range(count):
                state, _ = self._program(state, inputs)
            jax.block_until_ready(state)
            return max(hosts.exchange((time.perf_counter() - started) / count))

        timed(1)
        count = min(1 + int(_TIMED_SECONDS / timed(1)), 50)
        return statistics.median(timed(count) for _ in range(_TIMED_ROUNDS))

    def _arguments(self) -> tuple[Any, Any]:
        state = self._steps.initial_state(self._stage.config.seed, self._given)
        return state, step_input(self._stage, self._steps.mesh, self._phase, self._phase.start)


def _place(path: tuple[Any, ...]) -> tuple[str, str]:
    """The optimizer's field that holds an array, such as `mu`, and the array's whole path."""
    fields = (step.name for step in path if isinstance(step, jax.tree_util.GetAttrKey))
    return "/".join(fields), jax.tree_util.keystr(path, simple=True, separator="/")


@jax.jit
def _sketch(x: Array) -> Float[Array, " 8"]:
    x = x.astype(jnp.float32)[None]
    # Dropout at one half gives 2x or 0.
    return jnp.stack([(drop(x, 0.5, keys) - x).sum() for keys in _SKETCH_KEYS])
