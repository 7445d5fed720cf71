"""Scoring the probes of `eval.probes` whenever a run is evaluated."""

import logging

from bert_jax.errors import InputError
from bert_jax.evaluation.probe import probes_of
from bert_jax.tasks.scores import plain_scores
from bert_jax.tasks.stage import Stage
from bert_jax.training.callbacks.base import Callback, Run

log = logging.getLogger(__name__)


class Probing(Callback):
    """Adds each probe's scores to the held-out ones, as NAME_SCORE."""

    def __init__(self, stage: Stage) -> None:
        self._probes = probes_of(stage.config)
        delivered = stage.objective.in_phase(stage.phases[-1]).model()
        for probe in self._probes.values():
            probe.read()
            probe.check(delivered, stage.tokenizer)

    def on_start(self, run: Run) -> None:
        self.after_step(run)

    def after_step(self, run: Run) -> None:
        if not (self._probes and run.scores):
            return
        with run.saving_on_failure():
            bert = run.model()
            for name, probe in self._probes.items():
                scores = {f"{name}_{k}": x for k, x in plain_scores(probe.scores(bert)).items()}
                if taken := scores.keys() & run.scores.keys():
                    raise InputError(f"The probe {name} gives {min(taken)}, and so does the run.")
                run.scores |= scores
                run.log({f"{run.stage.scored_on}_{k}": x for k, x in scores.items()})
                shown = ", ".join(f"{k} {round(x, 2)}" for k, x in scores.items() if x is not None)
                log.info(f"Probed at step {run.step:,}: {shown}")
