"""The results of ordinary runs, finished or not: of one, or of several side by side."""

import collections
import os
from collections.abc import Sequence
from typing import Any

from bert_jax.config.checks import changed_values
from bert_jax.config.schema import flatten
from bert_jax.errors import InputError
from bert_jax.experiments.conditions import differing, heldout_conditions
from bert_jax.experiments.report.differences import Seed
from bert_jax.experiments.report.history import AXES, History
from bert_jax.experiments.report.results import Cell, Figure, Results, Row
from bert_jax.experiments.run_keys import distinguishing
from bert_jax.storage import files
from bert_jax.training.workdir import Workdir

_NOT_PLOTTED = ("perplexity", "unigram_loss", "entities")  # They repeat a loss, or are flat.


class _Run:
    """A run with its scores: those of its model, or the latest while it is unfinished."""

    def __init__(self, path: files.Path) -> None:
        self.workdir = Workdir(path)
        if (provenance := self.workdir.provenance()) is None:
            raise InputError(f"--workdir: {path} holds neither a run nor a sweep.")
        self.config, self.fingerprints = provenance.config, provenance.fingerprints
        self.history = History(self.workdir)
        logged = (name for row in self.history.rows for name in row)
        names = dict.fromkeys(name for name in logged if name.startswith(("heldout_", "dev_")))
        self.curves = [name for name in names if "examples" not in name]
        self.is_finished = self.workdir.is_finished()
        if self.is_finished:
            scores = self.workdir.outcome()
        else:
            scored = (row for row in reversed(self.history.rows) if row.keys() & names)
            latest = next(scored, {"step": 0})
            scores = {"step": latest["step"]} | {n.partition("_")[2]: latest.get(n) for n in names}
        self.step = scores.pop("step")
        self.scores = {name: score for name, score in scores.items() if score is not None}

    def row(self, name: str, columns: Sequence[str], keys: dict[str, Any]) -> Row:
        cost = self.history.cost(self.step)
        cells = {column: Cell(cost=cost) for column in columns}
        for column, score in self.scores.items():
            cells[column].scores[Seed(0, 0)] = score
        return Row(name, cells, keys)

    def notes(self, subject: str) -> list[str]:
        notes = [f"{subject} is scored at step {self.step:,}."]
        if not self.is_finished:
            notes.append(f"{subject} has not reached its last step, {self.config.train.steps:,}.")
        elif self.workdir.has_blown_up():
            notes.append(f"{subject} has diverged: its loss is worse than an untrained model's.")
        return notes

    def conditions(self, score: str) -> dict[str, Any]:
        if self.config.task:
            return {"the task": self.config.task, "the dev data": self.fingerprints.get("data.dev")}
        return heldout_conditions(self.config, score, self.step, self.fingerprints.get("data.path"))


def results_of_run(path: files.Path) -> Results:
    run, name = _Run(path), path.name
    plotted = ["loss", "learning_rate", *run.curves]
    figures = [Figure(curve, "step", {name: run.history.curve(curve)}) for curve in plotted]
    row = run.row(name, list(run.scores), changed_values(run.config))
    return Results(name, run.notes("The run"), [row], figures, run.workdir.read_analysis(run.step))


def results_of_runs(paths: Sequence[files.Path]) -> Results:
    runs = dict(zip(_short_names(paths), map(_Run, paths), strict=True))
    columns = list(dict.fromkeys(score for run in runs.values() for score in run.scores))
    keys = _differing_keys(list(runs.values()))
    rows = [
        run.row(name, columns, own) for (name, run), own in zip(runs.items(), keys, strict=True)
    ]
    notes = _notes_on_conditions(runs, columns)
    notes += [note for name, run in runs.items() for note in run.notes(name)]
    notes += [
        f"{name} has logged no tokens or FLOPs, so it is not plotted."
        for name, run in runs.items()
        if not run.history.curve("flops")
    ]
    notes.append(
        "Each row is one run, so a difference may be noise. A sweep with several seeds can tell."
    )
    curves = (c for run in runs.values() for c in run.curves if not c.endswith(_NOT_PLOTTED))
    figures = [
        Figure(curve, label, {name: run.history.curve(curve, x) for name, run in runs.items()})
        for curve in dict.fromkeys([*curves, "loss"])
        for x, label in AXES.items()
    ]
    return Results(", ".join(runs), notes, rows, figures)


def _short_names(paths: Sequence[files.Path]) -> list[str]:
    """Returns as many of the last parts of each path as tell them all apart."""
    parts = [(str(p) if files.is_remote(p) else os.path.abspath(p)).split("/") for p in paths]
    for count in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(own[-count:]) for own in parts])) == len(paths):
            return names
    raise InputError(f"--workdir names {max(names, key=names.count)} twice.")


def _differing_keys(runs: Sequence[_Run]) -> list[dict[str, Any]]:
    """Returns each run's values of the keys, and of the contents, in which the runs differ."""
    stated = dict.fromkeys(name for run in runs for name in distinguishing(run.config))
    records = []
    for run in runs:
        values = flatten(run.config)
        contents = {f"fingerprint of {name}": x for name, x in run.fingerprints.items()}
        records.append({name: values.get(name) for name in stated} | contents)
    return [{name: record.get(name) for name in differing(records)} for record in records]


def _notes_on_conditions(runs: dict[str, _Run], columns: Sequence[str]) -> list[str]:
    """Names each pair of runs whose scores measure different things."""
    affected = collections.defaultdict(list)
    for column in columns:
        scored = {
            name: run.conditions(column) for name, run in runs.items() if column in run.scores
        }
        first, *others = scored
        for other in others:
            if causes := differing([scored[first], scored[other]]):
                affected[first, other, ", ".join(causes)].append(column)
    return [
        f"{first} and {other} cannot be compared on {', '.join(scores)}: they differ in {causes}."
        for (first, other, causes), scores in affected.items()
    ]
