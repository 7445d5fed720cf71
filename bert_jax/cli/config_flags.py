"""The flags of every verb that takes a config."""

from typing import TYPE_CHECKING

from absl import flags

if TYPE_CHECKING:
    from ml_collections import ConfigDict

CONFIG_OVERRIDE = "config.KEY"


def define_config(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "config",
        None,
        "A file and its variant, as configs/pretrain.py:base, or a shipped name: pretrain:base.",
        flag_values=values,
        required=True,
    )
    define_overrides(values, "--config.train.steps=1000")


def define_overrides(values: flags.FlagValues, example: str, page: str = "configs") -> None:
    meaning = f"Sets one key, as in {example}. docs/{page}.md lists the keys."
    flags.DEFINE_multi_string(CONFIG_OVERRIDE, None, meaning, flag_values=values)


def define_run(values: flags.FlagValues) -> None:
    define_config(values)
    flags.DEFINE_string(
        "workdir", None, "The run's folder, local or gs://.", flag_values=values, required=True
    )
    flags.DEFINE_bool(
        "accept_changes",
        False,
        "Resume although the config or the data has changed, and record the change in run.json.",
        flag_values=values,
    )


def read_overrides(values: flags.FlagValues) -> dict[str, str]:
    overrides = [text.partition("=") for text in values[CONFIG_OVERRIDE].value or []]
    return {key: value for key, _, value in overrides}


def read_config(values: flags.FlagValues) -> "ConfigDict":
    from bert_jax.config.files import load_config

    return load_config(values.config, read_overrides(values))
