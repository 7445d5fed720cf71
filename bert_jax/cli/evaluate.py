"""Score a fine-tuned model, or a file of predictions, on labelled data.

bert-jax evaluate --data=dev-v1.1.json --model=runs/squad
"""

from typing import Any

from absl import flags

from bert_jax.cli.task_flags import define_task, read_task
from bert_jax.errors import InputError
from bert_jax.storage.files import comma_separated


def define(values: flags.FlagValues) -> None:
    define_task(values, split="dev", needs_model=False)
    flags.DEFINE_string(
        "predictions", None, "A file as `predict` writes it, in place of a model.", values
    )


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    if (values.model is None) == (values.predictions is None):
        raise InputError("Give either --model or --predictions.")
    if values.model is None and (values.task is None or values["dtype"].present):
        raise InputError("--predictions needs --task, and takes no --dtype.")

    from bert_jax.inference.task_files import evaluate_models, evaluate_predictions

    if values.model is None:
        return evaluate_predictions(read_task(values), values.predictions)
    return evaluate_models(read_task(values), comma_separated(values.model), values.dtype)
