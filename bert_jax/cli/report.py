"""Turn a sweep or any runs, finished or not, into a Markdown table, a CSV and an HTML page.

bert-jax report --workdir=runs/table5
bert-jax report --workdir=runs/baseline,runs/mine
"""

from typing import Any

from absl import flags


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "workdir",
        None,
        "The folder of a sweep or a run, or of several runs with commas between.",
        values,
        required=True,
    )
    flags.DEFINE_string(
        "output",
        None,
        "A folder. If not given: report/ in the workdir, or comparison/ in the first.",
        values,
    )
    flags.DEFINE_bool("overwrite", False, "Replace a report that is in --output.", values)


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    from bert_jax.experiments.report import report

    return report(values.workdir, values.output, values.overwrite)
