"""Score a model, or a file of predictions, on labelled data, a corpus or minimal pairs.

bert-jax evaluate --data=dev-v1.1.json --model=runs/squad
bert-jax evaluate --task=retrieval --data=scifact --model=runs/embed --output=run.trec
bert-jax evaluate --task=mlm --data=CORPUS --model=runs/base
bert-jax evaluate --task=minimal_pairs --data=blimp --model=runs/base
"""

from typing import Any

from absl import flags

from bert_jax import load
from bert_jax.cli.task_flags import define_task, read_task
from bert_jax.errors import InputError
from bert_jax.storage.files import comma_separated


def define(values: flags.FlagValues) -> None:
    define_task(values, split=None, needs_model=False)
    flags.DEFINE_string(
        "predictions", None, "A file as `predict` writes it, in place of a model.", values
    )
    flags.DEFINE_string("output", None, "Also write the predictions, as `predict` does.", values)
    flags.DEFINE_bool("overwrite", False, "Replace the output if it exists.", values)


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    if (values.model is None) == (values.predictions is None):
        raise InputError("Give either --model or --predictions.")
    if values.model is None and (values.task is None or values["dtype"].present):
        raise InputError("--predictions needs --task, and takes no --dtype.")

    from bert_jax.inference import probing
    from bert_jax.inference.task_files import evaluate_models, evaluate_predictions

    if values.output and (values.model is None or probing.is_probe(values.task)):
        raise InputError("--output is for a model's predictions on a task's labelled data.")
    if probing.is_probe(values.task):
        if values.model is None or len(comma_separated(values.model)) > 1:
            raise InputError(f"{values.task} scores one model. Give it in --model.")
        probe = probing.read_probe(read_task(values))
        return probing.probe_scores(probe, load(values.model, dtype=values.dtype))
    if values.model is None:
        return evaluate_predictions(read_task(values), values.predictions)
    models = comma_separated(values.model)
    return evaluate_models(read_task(values), models, values.dtype, values.output, values.overwrite)
