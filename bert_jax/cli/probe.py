"""Score a model's frozen features with a linear probe, which has no seed and nothing to tune.

bert-jax probe --model=runs/base --task=ner --data=conll2003
"""

import dataclasses
from typing import Any

from absl import flags

from bert_jax.cli.config_flags import define_overrides, read_overrides
from bert_jax.cli.model_flags import define_dtype, define_model


def define(values: flags.FlagValues) -> None:
    define_model(values)
    flags.DEFINE_string("task", None, "ner, classify or a GLUE task.", values, required=True)
    flags.DEFINE_string(
        "data", None, "The task's folder, with train and dev, or tfds:NAME.", values, required=True
    )
    define_dtype(values)
    define_overrides(values, "--config.data.train_limit=2500, for how the data is read")


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    from bert_jax.checkpoints.sources import open_model
    from bert_jax.config.files import parse_overrides
    from bert_jax.inference.probing import read_linear_probe

    probe = read_linear_probe(values.task, values.data, parse_overrides(read_overrides(values)))
    return probe.scores(dataclasses.replace(open_model(values.model), dtype=values.dtype))
