"""Pre-train on a prepared corpus. The same command again resumes.

bert-jax pretrain --config=pretrain:base --config.data.path=corpora/wiki --workdir=runs/base
"""

from typing import Any

from absl import flags

from bert_jax.cli.config_flags import define_config, read_config


def define(values: flags.FlagValues) -> None:
    define_config(values)
    flags.DEFINE_string(
        "workdir", None, "The run's folder, local or gs://.", flag_values=values, required=True
    )
    flags.DEFINE_bool(
        "accept_changes",
        False,
        "Resume although the config or the corpus has changed, and record the change in run.json.",
        flag_values=values,
    )


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    config = read_config(values)

    from bert_jax.training.pretrain import pretrain

    return pretrain(config, values.workdir, values.accept_changes)
