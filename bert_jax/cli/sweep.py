"""Do all the runs of an ablation. The same command again skips what is finished.

bert-jax sweep --config=ablations/objectives:mini --workdir=runs/table5 \\
  --config.data.corpus=corpora/wiki --config.data.glue=glue --config.data.squad=squad
"""

import logging
import pathlib
import re
from typing import Any

from absl import flags

from bert_jax.cli.config_flags import define_check, define_overrides, read_overrides
from bert_jax.errors import InputError

log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "config",
        None,
        "A file and its scale, as configs/ablations/sizes.py:mini, or a shipped name: sizes:mini.",
        values,
        required=True,
    )
    define_overrides(values, "--config.data.glue=FOLDER or --config.seeds=3", "ablations")
    flags.DEFINE_string("workdir", None, "The folder for all runs, local or gs://.", values)
    flags.DEFINE_bool("list", False, "Only show the runs. This needs no data.", values)
    define_check(values)


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    if not values.list and values.workdir is None:
        raise InputError("Give --workdir to do the runs, or --list to see them.")

    from bert_jax.experiments.experiment import load_experiment
    from bert_jax.experiments.plan import Plan
    from bert_jax.experiments.sweep import check_sweep, list_runs, sweep

    workdir = values.workdir if values.check in (None, "all") else None
    plan = Plan(load_experiment(values.config, read_overrides(values)), workdir)
    if values.list:
        for entry in (runs := list_runs(plan)):
            log.info("%-20s for %s", entry["name"], "; ".join(entry["variants"]))
        return {"runs": runs}
    if values.check:
        return check_sweep(plan, values.workdir, values.check)
    file, _, scale = values.config.partition(":")
    name = re.sub(r"\W", "_", f"{pathlib.PurePath(file).stem}_{scale or 'paper'}")
    return sweep(plan, values.workdir, name)
