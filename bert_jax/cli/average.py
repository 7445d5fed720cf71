"""Write the mean of several models' weights as a new model.

bert-jax average --model=RUN/checkpoints/900,RUN/checkpoints/1000 --output=runs/mean
"""

from typing import Any

from absl import flags

import bert_jax
from bert_jax.storage.files import comma_separated


def define(values: flags.FlagValues) -> None:
    meaning = "Two or more, with commas: workdirs, checkpoints, folders or Hugging Face names."
    flags.DEFINE_string("model", None, meaning, values, required=True)
    flags.DEFINE_string("output", None, "A new folder, local or gs://.", values, required=True)


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    models = comma_separated(values.model)
    bert_jax.average(models).save(values.output)
    return {"output": values.output, "models": len(models)}
