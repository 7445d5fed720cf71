"""A report's tables and notes, as plain text that any format can use."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bert_jax.experiments.report.differences import MAX_MORE_SEEDS, MIN_SEEDS, Difference
from bert_jax.experiments.report.results import Cell, Cost, Results, Row


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # the header first


def tables_of(results: Results) -> list[Table]:
    """Returns the table of scores, and then those others that have something to show."""
    rows = results.rows
    digits = {column: _digits(results.noise.get(column)) for column in rows[0].cells}

    def table(title: str, rows: Sequence[Row], show: Callable[[Cell, int], str]) -> Table:
        lines = [[row.name, *(show(row.cells[c], n) for c, n in digits.items())] for row in rows]
        return Table(title, [["", *digits], *lines])

    tables = [table("Scores", rows, _score)]
    if results.noise and len(rows) > 1:
        tables.append(table(f"Differences from {rows[0].name}", rows[1:], _difference))
        tables.append(_signal(results))
    tables += [Table(*titled) for titled in results.tables.items()]
    others = (_settings(rows), _costs(rows), _keys(rows))
    return tables + [other for other in others if len(other.rows) > 1 and len(other.rows[0]) > 1]


def notes_on(results: Results) -> list[str]:
    cells = [cell for row in results.rows for cell in row.cells.values()]
    notes = list(results.notes)
    if most := max((len(cell.scores) for cell in cells if cell.deviation is not None), default=0):
        notes.append(f"Scores are the mean ± the standard deviation over up to {most} seeds.")
    differences = [cell.difference for cell in cells if cell.difference]
    if any(gap.over_pretraining and gap.seeds == 1 for gap in differences):
        notes.append(
            "With one pre-training seed nothing about pre-training can be decided, however many "
            f"fine-tuning seeds there are. It takes {MIN_SEEDS}: see --config.pretrain_seeds."
        )
    if any(not gap.over_pretraining for gap in differences):
        notes.append(
            "A difference over fine-tuning seeds holds for the models that were fine-tuned here. "
            "It leaves out the noise of pre-training."
        )
    if any(gap.interval for gap in differences):
        notes.append(
            "A difference is between runs with the same seeds, and has its 95% interval in "
            f"brackets. It is decided if it has {MIN_SEEDS} seeds and the interval excludes 0, and "
            "≈ marks a score whose interval holds 0. By chance, one interval in twenty misses."
        )
    if any(cell.setting for cell in cells):
        notes.append("Settings are chosen on the same dev data that is scored, which flatters.")
    if any(cell.paper is not None for cell in cells):
        notes.append("Figures marked (paper) are from Devlin et al. 2018, and not measured here.")
    return notes


def _digits(noise: float | None) -> int:
    """Returns enough decimals to show two digits of the noise."""
    return min(max(1 - math.floor(math.log10(noise)), 2), 5) if noise else 2


def _score(cell: Cell, digits: int) -> str:
    text = "none" if cell.mean is None else f"{cell.mean:.{digits}f}"
    if cell.deviation is None:
        text = text.removesuffix(".00")  # It may be a count.
    else:
        text += f" ± {cell.deviation:.{digits}f}"
    text += " ≈" if cell.within_noise else ""
    text += f", {cell.unfinished} unfinished" if cell.unfinished else ""
    return text + ("" if cell.paper is None else f" (paper: {cell.paper})")


def _difference(cell: Cell, digits: int) -> str:
    if not cell.is_comparable:
        return "not comparable"
    if (gap := cell.difference) is None:
        return "the same runs" if cell.has_the_same_runs else "none"
    bounds = ", ".join(f"{bound:+.{digits}f}" for bound in gap.interval or ())
    return f"{gap.mean:+.{digits}f}{bounds and f' [{bounds}]'}, {_verdict(gap)}"


def _verdict(gap: Difference) -> str:
    kind = "pre-training" if gap.over_pretraining else "fine-tuning"
    if gap.is_decided:
        return "decided" if gap.over_pretraining else "decided over fine-tuning seeds"
    if gap.deviation is None:
        return f"undecided: one {kind} seed"
    if (more := gap.more_seeds) is None:
        return "undecided: the same for every seed"
    count = f"at least {more}" if more == MAX_MORE_SEEDS else f"about {more}"
    return f"undecided: needs {count} more {kind} seed{'s' * (more > 1)}"


def _signal(results: Results) -> Table:
    """Returns each column's range over the variants, divided by the noise of one seed."""
    lines = [["", "lowest", "highest", "range", "noise of a seed", "range over noise"]]
    for column, noise in results.noise.items():
        cells = {row.name: row.cells[column] for row in results.rows}
        means = [(c.mean, n) for n, c in cells.items() if c.mean is not None and c.is_comparable]
        if len(means) < 2:
            lines.append([column, *["none"] * 5])
            continue
        (low, lowest), (high, highest), digits = min(means), max(means), _digits(noise)
        shown = "unknown: one seed" if noise is None else f"{noise:.{digits}f}"
        ratio = f"{(high - low) / noise:.1f}" if noise else "unknown"
        lines.append([column, lowest, highest, f"{high - low:.{digits}f}", shown, ratio])
    return Table("How far each column moves", lines)


def _settings(rows: Sequence[Row]) -> Table:
    def chosen(cell: Cell) -> str:
        return ", ".join(map(str, cell.setting.values())) if cell.scores else ""

    searched = {name: cell.setting for name, cell in rows[0].cells.items() if cell.setting}
    keys = ", ".join(dict.fromkeys(key for setting in searched.values() for key in setting))
    lines = [[row.name, *(chosen(row.cells[name]) for name in searched)] for row in rows]
    return Table("Settings chosen on dev", [[keys, *searched], *lines])


def _costs(rows: Sequence[Row]) -> Table:
    """Has the rows whose cells are all from one model."""
    lines = [["", "weights", "tokens", "FLOPs", "seconds of training"]]
    for row in rows:
        costs = [cell.cost for cell in row.cells.values() if cell.cost != Cost()]
        if len({cost[:3] for cost in costs}) == 1:
            formats = zip(costs[0], (",", ",.0f", ".3g", ",.1f"), strict=True)
            lines.append([row.name, *("" if x is None else format(x, f) for x, f in formats)])
    return Table("Size and cost", lines)


def _keys(rows: Sequence[Row]) -> Table:
    if len(rows) == 1:
        listed = [[name, str(value)] for name, value in rows[0].keys.items()]
        return Table("Config keys that are not the default", [["key", "value"], *listed])
    names = list(dict.fromkeys(key for row in rows for key in row.keys))
    values = [[row.name, *(str(row.keys.get(name, "")) for name in names)] for row in rows]
    return Table("Config keys that differ", [["", *names], *values])
