"""A workdir's results as Markdown, CSV and one HTML page."""

import csv
import io
import os
import re
from collections.abc import Sequence
from typing import Any

from bert_jax.errors import InputError
from bert_jax.experiments.report_page import page
from bert_jax.experiments.report_tables import Table, notes_on, tables_of
from bert_jax.experiments.results import Results, read_results
from bert_jax.storage import files, spreadsheet

_CSV_COLUMNS = (
    *("experiment", "variant", "column", "mean", "deviation", "seeds", "unfinished_runs"),
    *("within_noise", "papers_figure", "setting", "scores", "runs"),
    *("difference", "difference_from", "difference_to"),
)


def report(
    workdir: files.PathLike, output: files.PathLike | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Writes the report. Only one in `output` needs `overwrite`: the workdir's is replaced."""
    source = files.as_path(workdir)
    folder = source / "report" if output is None else files.as_path(output)
    results = read_results(source)
    texts = {"html": page(results), "md": _markdown(results), "csv": _csv(results)}
    paths = [folder / f"report.{suffix}" for suffix in texts]
    if output is not None and not overwrite and (taken := [p for p in paths if p.exists()]):
        raise InputError(
            f"--output: {taken[0]} exists. Choose another folder, or pass --overwrite."
        )
    files.make_dir(folder)
    for path, text in zip(paths, texts.values(), strict=True):
        files.write_bytes(path, text.encode(errors="replace"))
    return {"output": os.fspath(paths[0]), "files": [os.fspath(path) for path in paths]}


def _markdown(experiments: Sequence[Results]) -> str:
    blocks = []
    for results in experiments:
        scores, *others = tables_of(results)
        notes = "\n".join(f"- {_escaped(note)}" for note in notes_on(results))
        blocks += [f"# {_escaped(results.title)}", _markdown_table(scores), notes]
        for table in others:
            blocks += [f"## {_escaped(table.title)}", _markdown_table(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown_table(table: Table) -> str:
    header, *rows = ([_escaped(cell) for cell in row] for row in table.rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _escaped(text: str) -> str:
    text = re.sub(r"([\\`*\[\]|~$#]|\b_|_\b)", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;")


def _csv(experiments: Sequence[Results]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for results in experiments:
        for row in results.rows:
            for column, cell in row.cells.items():
                gap = cell.difference
                cells = (
                    *(results.title, row.name, column, cell.mean, cell.deviation, len(cell.values)),
                    *(cell.unfinished, cell.within_noise, cell.paper),
                    " ".join(f"{key}={value}" for key, value in cell.setting.items()),
                    *(" ".join(f"{value:g}" for value in cell.values), " ".join(cell.runs)),
                    gap and gap.mean,
                    *((gap and gap.interval) or (None, None)),
                )
                writer.writerow(map(spreadsheet.as_text, cells))
    return text.getvalue()
