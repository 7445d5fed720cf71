"""A sweep's runs as they stand: which of them count, and what each has scored."""

import functools
from typing import Any

from bert_jax.config.checks import model_keys
from bert_jax.experiments.conditions import heldout_conditions
from bert_jax.experiments.plan import RUNS, Trial
from bert_jax.experiments.probe_columns import read_scores, scores_path
from bert_jax.experiments.report.history import History
from bert_jax.experiments.report.results import Cost
from bert_jax.experiments.stale_runs import Parents, alterations, stale_runs
from bert_jax.storage import files
from bert_jax.training.workdir import Workdir


class SweepRuns:
    """Runs with other settings than the sweep's, or from earlier contents, are left out."""

    def __init__(self, manifest: dict[str, Any], workdir: files.Path) -> None:
        self._sweep, self._folder = workdir, workdir / RUNS
        self._digests = manifest.get("probes", {})
        self.trials = [Trial(**trial) for trial in manifest["trials"]]
        self._steps = {variant["name"]: variant["step"] for variant in manifest["variants"]}
        names = sorted({name for t in self.trials for name in (t.run, t.pretraining) if name})
        settings = manifest.get("settings", {})
        self._altered = {
            name: altered
            for name in names
            if (altered := alterations(self._workdir(name), settings.get(name)))
        }
        self._stale = stale_runs(self._folder, [n for n in names if n not in self._altered])
        self.left_out, self._parents = {*self._altered}, Parents(self._folder)
        for trial in self.trials:
            if (parent := trial.pretraining) is None or parent == trial.run:
                continue
            step = self._steps[trial.variant]
            if parent in self._altered:
                self.left_out.add(trial.run)
            elif parent in self._stale or self._parents.has_changed(parent, step, trial.run):
                self._stale[trial.run] = "init_from"
        self.left_out |= {*self._stale}
        self.history = functools.cache(lambda name: History(self._workdir(name)))
        self._outcome = functools.cache(self._read_outcome)
        self._read_scores = functools.cache(read_scores)
        self._cost = functools.cache(self._read_cost)

    def notes(self) -> list[str]:
        notes = [
            f"{name} was trained with other settings than the sweep's ({altered}). It is left out, "
            "with any runs that start from it. Move it out of runs/, or delete it, and sweep again."
            for name, altered in self._altered.items()
        ]
        if self._stale:
            notes.append(
                f"The contents of {' and '.join(sorted({*self._stale.values()}))} changed between "
                f"runs. These earlier ones are left out: "
                f"{', '.join(sorted(self._stale))}. Delete them and sweep again."
            )
        return notes

    def scores(self, trial: Trial) -> dict[str, Any] | None:
        """None if the trial's run is unfinished, has diverged or is left out."""
        if trial.run in self.left_out:
            return None
        if trial.is_probed:
            record = self._probed(trial)
            return record and {name: x for name, x in record["scores"].items() if x is not None}
        return self._outcome(trial.run, self._step_of(trial))

    def why_missing(self, trial: Trial, score: str) -> str:
        """Says why a finished trial lacks a score."""
        if trial.is_probed and (refusal := self._probed(trial).get("refusal")):
            return f"{trial.variant} has no {trial.column}: {refusal}"
        return f"{trial.run} has no {score}, only {', '.join(self.scores(trial) or ())}."

    def model(self, trial: Trial) -> Any:
        """Identifies the weights that a finished trial scores, or fine-tunes."""
        if trial.is_probed:
            return trial.run, self._probed(trial)["model"]
        if not trial.is_finetuned:
            return trial.run, self._outcome(trial.run, self._step_of(trial))["step"]
        fingerprints = self._workdir(trial.run).record()["fingerprints"]
        return tuple(fingerprints.get(key) for key in model_keys())

    def conditions(self, trial: Trial, score: str) -> dict[str, Any]:
        """What a finished trial's score is measured on, unless it is fine-tuned."""
        if trial.is_probed:  # These can depend on the model.
            scores = self._probed(trial)["scores"]
            return {f"the probe's {n}": scores.get(n) for n in ("length", "targets", "pairs")}
        if trial.is_finetuned or not (stored := self._workdir(trial.run).provenance()):
            return {}
        _, step = self.model(trial)
        return heldout_conditions(stored.config, score, step, stored.fingerprints.get("data.path"))

    def cost(self, trial: Trial) -> Cost:
        """That of pre-training, a twin's included. Without pre-training, that of fine-tuning."""
        names = filter(None, (trial.pretraining or trial.run, trial.twin))
        costs = (self._cost(name, self._steps[trial.variant]) for name in names)
        return Cost(*(None if None in own else sum(own) for own in zip(*costs, strict=True)))

    def _workdir(self, name: str) -> Workdir:
        return Workdir(self._folder / name)

    def _step_of(self, trial: Trial) -> int | None:
        return None if trial.is_finetuned else self._steps[trial.variant]

    def _probed(self, trial: Trial) -> Any:
        """The stored record, if it is of the run's present weights. A given model is not read."""
        step, fingerprint = self._step_of(trial), None
        if trial.pretraining:
            if self._outcome(trial.run, None) is None:
                return None
            fingerprint = self._parents.fingerprint(trial.run, step)
        path = scores_path(self._sweep, trial.run, step, self._digests[trial.column])
        return self._read_scores(path, fingerprint)

    def _read_outcome(self, name: str, step: int | None) -> Any:
        workdir = self._workdir(name)
        if not workdir.is_finished() or workdir.has_blown_up():
            return None
        return {key: score for key, score in workdir.outcome(step).items() if score is not None}

    def _read_cost(self, name: str, step: int | None) -> Cost:
        outcome = self._outcome(name, None)
        return self.history(name).cost(step or outcome["step"]) if outcome else Cost()
