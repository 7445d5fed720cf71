"""Compile a config for a TPU slice, with no TPU or corpus: does it fit, and what will it cost?

bert-jax compile --config=pretrain:base --tpu=v5e-16
"""

from typing import Any

from absl import flags

from bert_jax.cli.config_flags import define_config, read_config


def define(values: flags.FlagValues) -> None:
    define_config(values)
    flags.DEFINE_string(
        "tpu",
        None,
        "gcloud's name for a slice of v3, v4, v5e (v5litepod), v5p or v6e.",
        flag_values=values,
        required=True,
    )


def before_jax() -> None:
    from bert_jax.experiments.tpu_slices import keep_jax_local

    keep_jax_local()


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    config = read_config(values)

    from bert_jax.experiments.compile import compile_for_slice

    return compile_for_slice(config, values.tpu)
