"""A report's tables and notes, as plain text that any format can use."""

from typing import NamedTuple

from bert_jax.experiments.differences import MIN_SEEDS
from bert_jax.experiments.results import Cell, Results


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # the header first


def tables_of(results: Results) -> list[Table]:
    """Returns the table of scores, then any of differences, chosen settings and config keys."""
    columns, rows = list(results.rows[0].cells), results.rows
    scores = [[row.name, *(_score(cell) for cell in row.cells.values())] for row in rows]
    tables = [Table("Scores", [["", *columns], *scores])]
    if any(cell.difference for row in rows for cell in row.cells.values()):
        gaps = [[row.name, *(_difference(cell) for cell in row.cells.values())] for row in rows[1:]]
        tables.append(Table(f"Differences from {rows[0].name}", [["", *columns], *gaps]))
    tables += [Table(*titled) for titled in results.tables.items()]
    if searched := [name for name in columns if rows[0].cells[name].setting]:
        chosen = [[row.name, *(_setting(row.cells[name]) for name in searched)] for row in rows]
        keys = ", ".join(rows[0].cells[searched[0]].setting)
        tables.append(Table("Settings chosen on dev", [[keys, *searched], *chosen]))
    if names := list(dict.fromkeys(key for row in rows for key in row.keys)):
        values = [[row.name, *(str(row.keys.get(name, "")) for name in names)] for row in rows]
        if len(rows) > 1:
            tables.append(Table("Config keys that differ", [["", *names], *values]))
        else:
            listed = [[name, str(value)] for name, value in rows[0].keys.items()]
            tables.append(
                Table("Config keys that are not the default", [["key", "value"], *listed])
            )
    return tables


def notes_on(results: Results) -> list[str]:
    cells = [cell for row in results.rows for cell in row.cells.values()]
    notes = list(results.notes)
    if most := max((len(cell.values) for cell in cells if cell.deviation is not None), default=0):
        notes.append(f"Scores are the mean ± the standard deviation over up to {most} seeds.")
    if len(results.rows) > 1:
        differences = [cell.difference for cell in cells if cell.difference]
        if any(gap.interval for gap in differences):
            notes.append(
                "A difference has its 95% interval in brackets (Welch's t), and ≈ marks a score "
                "whose interval holds 0. By chance, one interval in twenty misses the truth."
            )
        if not all(gap.has_enough_seeds for gap in differences):
            notes.append(
                f"With fewer than {MIN_SEEDS} seeds there are too few to call scores alike or "
                "different. See --config.seeds and --config.pretrain_seeds."
            )
        if any(len(cell.values) == 1 for cell in cells):
            notes.append("A score without ± is from one run, so its differences may be noise.")
    if any(cell.setting for cell in cells):
        notes.append("Settings are chosen on the same dev data that is scored, which flatters.")
    if any(cell.paper is not None for cell in cells):
        notes.append("Figures marked (paper) are from Devlin et al. 2018, and not measured here.")
    return notes


def _score(cell: Cell) -> str:
    text = "none" if cell.mean is None else f"{cell.mean:.2f}"
    if cell.deviation is None:
        text = text.removesuffix(".00")  # It may be a count.
    else:
        text += f" ± {cell.deviation:.2f}"
    text += " ≈" if cell.within_noise else ""
    text += f", {cell.unfinished} unfinished" if cell.unfinished else ""
    return text + ("" if cell.paper is None else f" (paper: {cell.paper})")


def _difference(cell: Cell) -> str:
    if (gap := cell.difference) is None:
        return "none"
    interval = " [{:+.2f}, {:+.2f}]".format(*gap.interval) if gap.interval else ""
    remark = "" if gap.interval else ", the same for every seed"
    return f"{gap.mean:+.2f}{interval}{remark if gap.has_enough_seeds else ', too few seeds'}"


def _setting(cell: Cell) -> str:
    return ", ".join(map(str, cell.setting.values())) if cell.values else ""
