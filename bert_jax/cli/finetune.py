"""Fine-tune a model on a task, and score it on dev. The same command again resumes.

bert-jax finetune --config=finetune:mrpc --config.init_from=google-bert/bert-base-uncased \\
  --config.data.path=glue/MRPC --workdir=runs/mrpc
"""

from typing import Any

from absl import flags

from bert_jax.cli.config_flags import define_run, run_or_check


def define(values: flags.FlagValues) -> None:
    define_run(values)


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    return run_or_check(values, "finetune")
