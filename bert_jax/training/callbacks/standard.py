"""The callbacks of every run, in the order in which they are called after a step."""

from collections.abc import Sequence

from bert_jax.tasks.stage import Stage
from bert_jax.training.callbacks.base import Callback
from bert_jax.training.callbacks.best_step import BestStep
from bert_jax.training.callbacks.evaluation import Evaluation, ScoreIfStopped
from bert_jax.training.callbacks.health import HealthCheck
from bert_jax.training.callbacks.logging import Logging
from bert_jax.training.callbacks.probes import Probing
from bert_jax.training.callbacks.profiling import Profiling
from bert_jax.training.callbacks.saving import CompleteCheckpoint, SaveWhenDue
from bert_jax.training.callbacks.signals import StopOnSignal
from bert_jax.training.callbacks.users import Guarded


def with_standard_callbacks(stage: Stage, users: Sequence[Callback]) -> list[Callback]:
    """Making them reads and checks any data that they need, and changes nothing."""
    logging, signals = Logging(), StopOnSignal()
    scoring = Evaluation(), Probing(stage), BestStep()
    return [
        HealthCheck(),
        signals,
        SaveWhenDue(),
        *scoring,
        *map(Guarded, users),
        ScoreIfStopped(*scoring),
        logging,
        Profiling(logging),
        CompleteCheckpoint(logging, signals),
    ]
