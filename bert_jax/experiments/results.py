"""A workdir's results so far, as tables and curves."""

import collections
import dataclasses
import functools
import json
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bert_jax.config.checks import changed_values
from bert_jax.errors import InputError
from bert_jax.experiments.differences import Difference, difference
from bert_jax.experiments.manifest import read_manifests
from bert_jax.experiments.plan import RUNS
from bert_jax.experiments.stale_runs import Parents, alterations, stale_runs
from bert_jax.storage import files
from bert_jax.training.workdir import Workdir
from bert_jax.training.workdir.metrics import read_metrics

MEAN = "Mean"


@dataclasses.dataclass
class Cell:
    values: list[float]  # one for each finished seed, at the chosen setting
    runs: list[str] = dataclasses.field(default_factory=list)
    setting: dict[str, Any] = dataclasses.field(default_factory=dict)
    unfinished: int = 0  # the number of unfinished runs, at any setting
    paper: float | None = None
    difference: Difference | None = None  # from the first variant

    @property
    def within_noise(self) -> bool:
        return self.difference is not None and self.difference.within_noise

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None


class Row(NamedTuple):
    name: str
    cells: dict[str, Cell]  # by column
    keys: dict[str, Any]


class Figure(NamedTuple):
    title: str
    x_label: str
    lines: dict[str, list[tuple[float, float]]]


class Results(NamedTuple):
    title: str
    notes: list[str]
    rows: list[Row]
    figures: list[Figure]
    tables: Mapping[str, list[list[str]]] = {}  # further tables, by title


def read_results(workdir: files.Path) -> list[Results]:
    """Returns the results of each experiment in a sweep's workdir, or of a single run."""
    if manifests := read_manifests(workdir):
        return [_Sweep(manifest, workdir / RUNS).results() for manifest in manifests]
    return [_single_run(Workdir(workdir))]


def _single_run(workdir: Workdir) -> Results:
    if (config := workdir.stored_config()) is None:
        raise InputError(f"--workdir: {workdir.path} holds neither a run nor a sweep.")
    rows = read_metrics(workdir.path)
    names = dict.fromkeys(k for row in rows for k in row if k.startswith(("heldout_", "dev_")))
    if workdir.is_finished():
        scores, notes = workdir.outcome(), []
    else:
        latest = next((row for row in reversed(rows) if set(row) & set(names)), {"step": 0})
        scores = {"step": latest["step"]} | {k.partition("_")[2]: latest.get(k) for k in names}
        notes = [f"The run has not reached its last step, {config.train.steps:,}."]
    notes.append(f"The scores are those of step {(step := scores.pop('step')):,}.")
    cells = {name: Cell([value]) for name, value in scores.items() if value is not None}
    plotted = ["loss", "learning_rate", *(name for name in names if "examples" not in name)]
    figures = [Figure(name, "step", {workdir.path.name: _curve(rows, name)}) for name in plotted]
    row = Row(workdir.path.name, cells, changed_values(config))
    return Results(workdir.path.name, notes, [row], figures, workdir.read_analysis(step))


class _Sweep:
    def __init__(self, manifest: dict[str, Any], runs: files.Path) -> None:
        self._manifest, self._runs = manifest, runs
        self._missing_score_notes: dict[str, str] = {}  # for columns that a run has no score for
        names = {trial[role] for trial in manifest["trials"] for role in ("run", "pretraining")}
        settings = manifest.get("settings", {})
        self._altered = {
            name: altered
            for name in sorted(names - {None})
            if (altered := alterations(Workdir(runs / name), settings.get(name)))
        }
        self._stale = stale_runs(runs, sorted(names - {None, *self._altered}))
        self._left_out = {*self._altered}
        parents, steps = Parents(runs), {v["name"]: v["step"] for v in manifest["variants"]}
        for trial in (t for t in manifest["trials"] if t["pretraining"] not in (None, t["run"])):
            parent, child = trial["pretraining"], trial["run"]
            step = steps[trial["variant"]]
            if parent in self._altered:
                self._left_out.add(child)
            elif parent in self._stale or parents.has_changed(parent, step, child):
                self._stale[child] = "init_from"
        self._left_out |= {*self._stale}
        self._outcome = functools.cache(self._read_outcome)

    def results(self) -> Results:
        rows = [self._row(variant) for variant in self._manifest["variants"]]
        for row in rows[1:]:
            for column, cell in row.cells.items():
                cell.difference = difference(cell.values, rows[0].cells[column].values)
        notes = [*self._manifest["notes"], *self._missing_score_notes.values()]
        notes += [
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
        return Results(self._manifest["title"], notes, rows, self._figures(rows))

    def _row(self, variant: dict[str, Any]) -> Row:
        cells = {
            c["name"]: self._cell(variant, c["name"], c["score"]) for c in self._manifest["columns"]
        }
        if self._manifest["mean"]:
            cells[MEAN] = _mean_of(list(cells.values()))
        step = {} if variant["step"] is None else {"pre-training step": variant["step"]}
        return Row(variant["name"], cells, variant["keys"] | step)

    def _cell(self, variant: dict[str, Any], column: str, score: str) -> Cell:
        """Returns the scores of the best setting on dev, of those with the most finished seeds."""
        by_setting: dict[str, Cell] = {}
        unfinished = 0
        for trial in self._manifest["trials"]:
            if (trial["variant"], trial["column"]) != (variant["name"], column):
                continue
            cell = by_setting.setdefault(
                json.dumps(trial["setting"]), Cell([], [], trial["setting"])
            )
            step = variant["step"] if trial["run"] == trial["pretraining"] else None
            is_left_out = trial["run"] in self._left_out
            if is_left_out or (outcome := self._outcome(trial["run"], step)) is None:
                unfinished += 1
            elif outcome.get(score) is None:
                self._missing_score_notes[column] = (
                    f"{trial['run']} has no {score}, only {', '.join(outcome)}."
                )
            else:
                cell.values.append(outcome[score])
                cell.runs.append(trial["run"])
        best = max(by_setting.values(), key=lambda cell: (len(cell.values), cell.mean or 0))
        return dataclasses.replace(best, unfinished=unfinished, paper=variant["paper"].get(column))

    def _read_outcome(self, run: str, step: int | None) -> dict[str, Any] | None:
        workdir = Workdir(self._runs / run)
        if not workdir.is_finished() or workdir.has_blown_up():
            return None
        return {name: score for name, score in workdir.outcome(step).items() if score is not None}

    def _figures(self, rows: Sequence[Row]) -> list[Figure]:
        parents = {t["variant"]: t["pretraining"] for t in reversed(self._manifest["trials"])}
        labels: dict[str, str] = {}  # A shared run is labelled with its first variant.
        for row in rows:
            if parents[row.name] and parents[row.name] not in self._left_out:
                labels.setdefault(parents[row.name], row.name)
        metrics = {label: read_metrics(self._runs / run) for run, label in labels.items()}
        figures = [
            Figure(title, "step", {label: _curve(m, key) for label, m in metrics.items()})
            for title, key in (("Pre-training loss", "loss"), ("Held-out loss", "heldout_mlm_loss"))
        ]
        for column in self._manifest["columns"]:
            for x, x_label in (("tokens", "tokens"), ("flops", "FLOPs")):
                score = f"heldout_{column['score']}"  # Only pre-training logs such a curve.
                curves = {label: _curve(m, score, x) for label, m in metrics.items()}
                figures.append(Figure(f"{column['name']}, held out", x_label, curves))
        for column in (column["name"] for column in self._manifest["columns"]):
            by_step = collections.defaultdict(list)
            losses = {}
            for row, variant in zip(rows, self._manifest["variants"], strict=True):
                cell, parent = row.cells[column], parents[row.name]
                if variant["step"] is not None and cell.mean is not None:
                    by_step[labels.get(parent, row.name).partition(",")[0]].append(
                        (variant["step"], cell.mean)
                    )
                if cell.runs and cell.runs[0] != parent:
                    losses[row.name] = _curve(read_metrics(self._runs / cell.runs[0]), "loss")
            figures.append(Figure(f"{column} on dev", "pre-training step", dict(by_step)))
            figures.append(Figure(f"{column}: fine-tuning loss, first seed", "step", losses))
        return figures


def _curve(rows: Sequence[dict[str, Any]], key: str, x: str = "step") -> list[tuple[float, float]]:
    return [(row[x], row[key]) for row in rows if row.get(key) is not None and x in row]


def _mean_of(cells: Sequence[Cell]) -> Cell:
    """Returns each seed's mean over the columns. It is empty while their seed counts differ."""
    has_equal_seeds = len({len(cell.values) for cell in cells}) == 1
    papers = [cell.paper for cell in cells if cell.paper is not None]
    return Cell(
        values=[*map(statistics.fmean, zip(*(c.values for c in cells), strict=True))]
        if has_equal_seeds
        else [],
        unfinished=sum(cell.unfinished for cell in cells),
        paper=round(statistics.fmean(papers), 1) if len(papers) == len(cells) else None,
    )
