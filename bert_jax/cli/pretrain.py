"""Pre-train on a prepared corpus. The same command again resumes.

bert-jax pretrain --config=pretrain:base --config.data.path=corpora/wiki --workdir=runs/base
"""

from typing import Any

from absl import flags

from bert_jax.cli.config_flags import define_run, run_or_check


def define(values: flags.FlagValues) -> None:
    define_run(values)


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    return run_or_check(values, "pretrain")
