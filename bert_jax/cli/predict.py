"""Write a fine-tuned model's predictions, in the format of the task's leaderboard or scorer.

bert-jax predict --data=glue/MRPC/test.tsv --model=runs/mrpc --output=MRPC.tsv
"""

from typing import Any

from absl import flags

from bert_jax.cli.task_flags import define_task, read_task
from bert_jax.storage.files import comma_separated


def define(values: flags.FlagValues) -> None:
    define_task(values, split="test", needs_model=True)
    flags.DEFINE_string(
        "output", None, "A file, or a folder/ for the usual file names.", values, required=True
    )
    flags.DEFINE_bool("overwrite", False, "Replace the output if it exists.", values)


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    from bert_jax.inference.task_files import write_predictions

    models = comma_separated(values.model)
    return write_predictions(
        read_task(values), models, values.output, values.overwrite, values.dtype
    )
