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
    flags.DEFINE_multi_string(
        CONFIG_OVERRIDE,
        None,
        "Sets one key, as in --config.train.steps=1000. docs/configs.md lists the keys.",
        flag_values=values,
    )


def read_config(values: flags.FlagValues) -> "ConfigDict":
    from bert_jax.config_files import load_config

    overrides = [text.partition("=") for text in values[CONFIG_OVERRIDE].value or []]
    return load_config(values.config, {key: value for key, _, value in overrides})
