"""Write a model as a folder that transformers opens.

bert-jax export --model=runs/base --output=exported/base
"""

from typing import Any

from absl import flags

from bert_jax.cli.model_flags import define_model


def define(values: flags.FlagValues) -> None:
    define_model(values)
    flags.DEFINE_string(
        "output", None, "A new folder, local or gs://.", flag_values=values, required=True
    )


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    from bert_jax.checkpoints.export import export
    from bert_jax.checkpoints.sources import open_model

    return export(open_model(values.model), values.output)
