"""A callback, and the run as a callback sees it."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.curriculum import Phase
from bert_jax.config.registry import Slot
from bert_jax.config.schema import Scope
from bert_jax.inference.loaded import LoadedBert
from bert_jax.model.weights import Params
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.stage import Stage
from bert_jax.training.programs import Programs
from bert_jax.training.step import Metrics, TrainState
from bert_jax.training.workdir.saver import Saver
from bert_jax.training.workdir.start import Start


@dataclasses.dataclass(eq=False)
class Callback:
    """Override any of these methods. All but `on_log` are called on every host."""

    slot: ClassVar = Slot("train.callbacks", "train", Scope.RESUMABLE)

    def on_start(self, run: "Run") -> None:
        """Called before the first step of a new or a resumed run."""

    def on_metrics(self, run: "Run", step: int, metrics: Mapping[str, float]) -> None:
        """Called with every step's metrics, in order, whenever they are fetched."""

    def after_step(self, run: "Run") -> None:
        """Called after a step. A user's callback is called every `every` steps, and at the last."""

    def on_log(self, run: "Run", row: Mapping[str, Any]) -> None:
        """Called on the leader alone with each row of `metrics.jsonl`."""

    def on_save(self, run: "Run") -> Mapping[str, Any]:
        """JSON values for a checkpoint. A user's come back in `run.resumed[CLASS_NAME]`."""
        return {}

    def on_end(self, run: "Run") -> None:
        """Called when the loop ends, for whatever reason."""


class Run:
    """A run in progress.

    Attributes:
      config, workdir: the run's resolved config and its folder.
      step, last_step: the number of finished steps, and the number that are planned.
      metrics: those of the latest step that was fetched, such as `loss`.
      scores: this step's held-out or dev scores, if it was evaluated.
      resumed: the description of the checkpoint that the run went on from, or an empty dict.
    """

    def __init__(
        self,
        stage: Stage,
        start: Start,
        programs: Programs,
        saver: Saver,
        state: TrainState,
        callbacks: Sequence[Callback],
    ) -> None:
        self.stage, self.start, self.programs, self.saver = stage, start, programs, saver
        self.config, self.workdir, self.mesh = stage.config, start.workdir.path, programs.steps.mesh
        self.state, self.callbacks, self.resumed = state, callbacks, start.description
        self.step, self.last_step = start.step, stage.config.train.steps
        self.phase = next(phase for phase in stage.phases if phase.stop >= self.step)
        self.remaining_phases = [phase for phase in stage.phases if phase.stop > self.step]
        self.was_cut_short = "pending" in self.resumed
        self.metrics: dict[str, float] = self.resumed.get("pending", {})
        self.scores: Scores = {}
        self.added: dict[str, float | None] = {}  # to this step's row of metrics
        self.wants_to_stop = False
        self._on_devices: list[Metrics] = []
        self._host_params: Params | None = None

    @property
    def is_over(self) -> bool:
        return self.wants_to_stop or self.step == self.last_step

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Adds numbers to this step's row of the metrics."""
        self.added |= {name: None if x is None else float(x) for name, x in metrics.items()}

    def stop(self) -> None:
        """Ends the run with this step, which is saved."""
        self.wants_to_stop = True

    def model(self) -> LoadedBert:
        """The current weights, as `bert_jax.load` would return them, on this host's devices."""
        saved = SavedModel(
            f"{self.workdir} at step {self.step}",
            self.config,
            self.stage.tokenizer,
            self.fetch_params(),
            self.stage.labels,
            self.scores.get("null_threshold") or 0.0,
            step=self.step,
            phase=self.phase.index,
            trained_length=self.saver.trained_length(self.step),
            fingerprints=self.start.provenance.fingerprints,
        )
        return LoadedBert(saved)

    def advance(self, phase: Phase, metrics: Metrics) -> None:
        """The loop calls it after each step."""
        self.step, self.phase = self.step + 1, phase
        self.scores, self.added, self._host_params = {}, {}, None
        self._on_devices.append(metrics)

    def fetch_metrics(self) -> None:
        """Waits for the steps so far. It raises Diverged if one of them was not finite."""
        fetched, self._on_devices = jax.device_get(self._on_devices), []
        for step, metrics in enumerate(fetched, self.step - len(fetched) + 1):
            self.metrics = {name: float(value) for name, value in metrics.items()}
            for callback in self.callbacks:
                callback.on_metrics(self, step, self.metrics)

    def fetch_params(self) -> Params:
        """A copy of the model's weights in host memory. A step's first call needs every host."""
        if self._host_params is None:
            parts = self.stage.objective.model().param_specs()
            self._host_params = jax.tree.map(_whole, {p: self.state.params[p] for p in parts})
        return self._host_params

    def save(self) -> None:
        """Saves this step, once. Every host must call it."""
        if not self.saver.has_saved(self.step):
            self.fetch_metrics()
            facts = self.facts() | {"pending": self.metrics}
            self.saver.save(self.step, self.phase, self.state, facts)

    def facts(self) -> dict[str, Any]:
        """What the callbacks store with a checkpoint."""
        stored = (callback.on_save(self) for callback in self.callbacks)
        return {"scores": self.scores} | {name: x for facts in stored for name, x in facts.items()}

    @contextlib.contextmanager
    def saving_on_failure(self) -> Iterator[None]:
        """Keeps this step if the block fails. On a pod, one host cannot save without the others."""
        self.fetch_metrics()
        try:
            yield
        except Exception:
            if jax.process_count() == 1 and self.step:
                self.save()
            raise


def _whole(array: jax.Array) -> np.ndarray:
    """A copy, since the next step reuses the array's memory."""
    if array.is_fully_addressable:
        return np.array(array)
    return np.array(multihost_utils.process_allgather(array, tiled=True))
