"""A report as CSV, with a line for each cell."""

import csv
import io
from collections.abc import Sequence

from bert_jax.experiments.report.results import Cost, Results
from bert_jax.storage import spreadsheet

_COLUMNS = (
    *("experiment", "variant", "column", "mean", "deviation", "seeds", "unfinished_runs"),
    *("within_noise", "papers_figure", "setting", "scores", "runs"),
    *("difference", "difference_from", "difference_to", "decided", "more_seeds"),
    *("pretraining_seeds", "noise", *Cost._fields),
)


def csv_file(experiments: Sequence[Results]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for results in experiments:
        for row in results.rows:
            for column, cell in row.cells.items():
                gap, trials = cell.difference, cell.trials.values()
                cells = (
                    *(results.title, row.name, column, cell.mean, cell.deviation, len(cell.scores)),
                    *(cell.unfinished, cell.within_noise, cell.paper),
                    " ".join(f"{key}={value}" for key, value in cell.setting.items()),
                    " ".join(f"{score:g}" for score in cell.scores.values()),
                    " ".join(trial.run for trial in trials),
                    gap and gap.mean,
                    *((gap and gap.interval) or (None, None)),
                    *(gap and gap.is_decided, gap and gap.more_seeds),
                    len({trial.pretraining for trial in trials} - {None}) or None,
                    results.noise.get(column),
                    *cell.cost,
                )
                writer.writerow(map(spreadsheet.as_text, cells))
    return text.getvalue()
