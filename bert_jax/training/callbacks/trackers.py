"""Sending the rows of metrics to Weights & Biases or MLflow. Only the leader talks to them."""

import concurrent.futures
import importlib.util
import logging
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from bert_jax.checkpoints import digests
from bert_jax.config.kinds import NAME
from bert_jax.config.registry import register
from bert_jax.config.schema import flatten, key
from bert_jax.errors import InputError
from bert_jax.parallel import hosts
from bert_jax.storage import files
from bert_jax.training.callbacks.base import Callback, Run

log = logging.getLogger(__name__)


class Tracker(Callback):
    """A workdir has one tracked run, which every start of it goes on with."""

    package: ClassVar[str]

    def __post_init__(self) -> None:
        if importlib.util.find_spec(self.package) is None:
            raise InputError(
                f"train.callbacks has {self.package}, which is an extra: "
                f"pip install '.[{self.package}]'"
            )

    def on_start(self, run: Run) -> None:
        if hosts.is_leader():
            # A workdir from before runs had ids is known by its path.
            self.open(
                run, run.start.workdir.record().get("id") or digests.of_json(str(run.workdir))
            )

    def on_end(self, run: Run) -> None:
        if hosts.is_leader():
            self.close(run)

    def open(self, run: Run, run_id: str) -> None:
        raise NotImplementedError

    def close(self, run: Run) -> None:
        raise NotImplementedError


@register("wandb")
class WeightsAndBiases(Tracker):
    package: ClassVar = "wandb"
    project: str | None = key(None, NAME, "None: `WANDB_PROJECT`, or the library's default.")

    def open(self, run: Run, run_id: str) -> None:
        import wandb

        self._run = wandb.init(
            id=run_id,
            resume="allow",
            name=run.workdir.name,
            project=self.project,
            dir=str(files.cache_dir() if files.is_remote(run.workdir) else run.workdir),
            config=flatten(run.config),
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(console="off"),
        )
        # Its own count of steps would drop the rows that a run repeats after going back.
        self._run.define_metric("*", step_metric="step")

    def on_log(self, run: Run, row: Mapping[str, Any]) -> None:
        self._run.log({name: value for name, value in row.items() if value is not None})

    def close(self, run: Run) -> None:
        self._run.finish(exit_code=0 if run.is_over else 1)


@register("mlflow")
class Mlflow(Tracker):
    package: ClassVar = "mlflow"
    experiment: str = key("bert_jax", NAME, "On the server in `MLFLOW_TRACKING_URI`.")

    def open(self, run: Run, run_id: str) -> None:
        import mlflow

        client = self._client = mlflow.MlflowClient()
        self._sender = concurrent.futures.ThreadPoolExecutor(1)  # The run never waits for a row.
        known = client.get_experiment_by_name(self.experiment)
        experiment = known.experiment_id if known else client.create_experiment(self.experiment)
        if found := client.search_runs([experiment], f"tags.bert_jax_id = '{run_id}'"):
            self._id = found[0].info.run_id
            client.update_run(self._id, status="RUNNING")
            return
        tags = {"bert_jax_id": run_id}
        self._id = client.create_run(experiment, tags=tags, run_name=run.workdir.name).info.run_id
        params = [mlflow.entities.Param(name, str(x)) for name, x in flatten(run.config).items()]
        client.log_batch(self._id, params=params)

    def on_log(self, run: Run, row: Mapping[str, Any]) -> None:
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        metrics = [
            Metric(re.sub(r"[^\w./-]", "_", name), value, now, row["step"])
            for name, value in row.items()
            if value is not None and name != "step"
        ]
        self._sender.submit(self._send, self._client.log_batch, metrics)

    def close(self, run: Run) -> None:
        status = "FINISHED" if run.is_over else "KILLED"
        self._sender.submit(self._send, self._client.set_terminated, status)
        self._sender.shutdown()

    def _send(self, call: Callable[..., object], argument: object) -> None:
        try:
            call(self._id, argument)
        except Exception as error:  # metrics.jsonl has every row, so this is not worth the run.
            log.warning("MLflow could not be reached: %s", error)
