"""Predicting a task's records with a fine-tuned model, or with an ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int
from ml_collections import ConfigDict

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.task_settings import keys_of_task
from bert_jax.config import checked, flatten
from bert_jax.data.inputs import Input
from bert_jax.errors import InputError
from bert_jax.evaluation.forward import head_logits
from bert_jax.inference.inputs import limit_reason, warn_beyond_training
from bert_jax.model import Bert, OutputLayer
from bert_jax.model.weights import Params
from bert_jax.parallel import sharding
from bert_jax.tasks.scores.probabilities import Probabilities
from bert_jax.tasks.supervised.base import Logits, Setup, find_task
from bert_jax.tasks.supervised.base.setup import Forward

# The task of a released model, by its head.
_USUAL_TASKS = {"classifier": "classify", "choice": "swag", "tagger": "ner", "span": "squad2"}
_USUAL_WINDOW_FOR_SPANS = 384
_MOST_LABELS_IN_A_DICT = 1_000


class Predictor:
    """An ensemble averages its models' logits, and reads text as its first model does."""

    def __init__(
        self,
        task: str,
        models: Sequence[SavedModel],
        overrides: Mapping[str, Any] = {},
        mesh: Mesh | None = None,
    ) -> None:
        self._models, self._mesh, first = models, mesh, models[0]
        config = checked(_config_for(first, task), overrides)
        self.task = find_task(task, config)
        if config.data.multi_label and not self.task.takes_multi_label:
            raise InputError(f"{first.source} gives several labels, which only classify takes.")
        self._modules = [self._checked_module(model, config) for model in models]
        own = [self.task.own_labels(model.labels, model.source) for model in models]
        for model, labels in zip(models, own, strict=True):
            # Only a linear head's outputs can be put in another order.
            comparable = sorted if self.task.output_layer() is OutputLayer else list
            if comparable(labels) != comparable(own[0]):
                raise InputError(f"{model.source} and {first.source} have different labels.")
        self._orders = [_order(labels, own[0]) for labels in own]
        threshold = float(np.mean([model.null_threshold for model in models]))
        self.setup = Setup(config, first.tokenizer, own[0], threshold, Forward(self._logits, mesh))
        self._params = [*map(self._placed, models, self._modules)]

    def predict(self, records: Sequence[Any]) -> list[Any]:
        if self.task.head == "classifier" and hasattr(records[0], "texts"):
            for model in self._models:
                _check_pairs(model, records)
        examples = self.task.checked_examples(records, self.setup)
        inputs = [sequence for example in examples for sequence in example.inputs]
        for model in self._models:
            warn_beyond_training(model, max(map(len, inputs), default=0))
        return self.task.decode(records, examples, self._logits(inputs), self.setup)

    def _checked_module(self, model: SavedModel, config: ConfigDict) -> Bert:
        """Returns the model's module with only the task's head, if the model fits the task."""
        first, name, head = self._models[0], model.source, self.task.head
        if (module := model.module.for_head(head)) is None:
            raise InputError(f"{name} has no {head} head for {config.task}. Fine-tune it first.")
        if _class_of(model.module.output_layer) is not _class_of(self.task.output_layer()):
            raise InputError(f"{name} has another output layer than {config.task} reads.")
        if model.tokenizer != first.tokenizer:
            how = model.tokenizer.difference_from(first.tokenizer)
            raise InputError(f"{name} and {first.source} have different vocabularies: {how}.")
        if (length := max(config.curriculum.seq_lengths)) > model.max_length:
            reason = limit_reason(model)
            raise InputError(f"{name}: curriculum.seq_lengths is {length}, and {reason}.")
        return module

    def _placed(self, model: SavedModel, module: Bert) -> Params:
        params = {part: model.params[part] for part in module.param_specs()}
        if self._mesh is None:
            return params
        return sharding.place(params, sharding.weight_shardings(module.param_specs(), self._mesh))

    def _logits(self, inputs: Sequence[Input]) -> list[Logits]:
        totals: list[Any] = [None] * len(inputs)
        head = self.task.head
        for module, params, order in zip(self._modules, self._params, self._orders, strict=True):
            for n, logits in enumerate(head_logits(module, params, inputs, head, self._mesh)):
                share = np.divide(logits, len(self._models), out=logits)[..., order]
                totals[n] = share if totals[n] is None else totals[n] + share
        return totals


def _order(labels: Sequence[str], wanted: Sequence[str]) -> Int[np.ndarray, " labels"] | slice:
    """Returns the index that puts outputs named `labels` into the `wanted` order."""
    numbers = {label: number for number, label in enumerate(labels)}
    return slice(None) if labels == wanted else np.array([numbers[label] for label in wanted])


def texts_per_record(model: SavedModel) -> int | None:
    """Returns 1 or 2 for a classifier that was trained on single texts or on pairs, else None."""
    task = model.config.task and find_task(model.config.task, model.config)
    if task and task.head == "classifier" and task.declares("texts_per_record", "read_records"):
        return task.texts_per_record(model.config)
    return None


def _check_pairs(model: SavedModel, records: Sequence[Any]) -> None:
    if (count := texts_per_record(model)) is None:
        return
    if wrong := next((record for record in records if len(record.texts) != count), None):
        given, trained = ("one text", "pairs") if count == 2 else ("a pair", "single texts")
        raise InputError(f"{wrong.where} is {given}, but {model.source} was trained on {trained}.")


def _class_of(layer: Any) -> Any:
    return getattr(layer, "func", layer)  # A task may bind its keys with functools.partial.


def task_of(model: SavedModel) -> str:
    """Returns the task that the model was fine-tuned on, or else the usual one for its head."""
    usual = (task for head, task in _USUAL_TASKS.items() if head in model.module.heads)
    if (task := model.config.task or next(usual, None)) is None:
        raise InputError(f"{model.source} has no head for a task. Fine-tune it first.")
    return task


def predict_texts(
    model: SavedModel, texts: Sequence[Any], pairs: Sequence[Any] | None
) -> list[Any]:
    task, has_lists = task_of(model), any(isinstance(x, list | tuple) for x in pairs or ())
    is_cross_encoder = find_task(task).head == "classifier" and len(model.labels) == 1
    predictor = Predictor("rerank" if has_lists and is_cross_encoder else task, [model])
    if pairs is not None and len(pairs) != len(texts):
        raise InputError(f"There are {len(texts)} texts but {len(pairs)} pairs.")
    records = predictor.task.records_from(texts, pairs)
    predictions = predictor.predict(records) if records else []
    return [*map(_with_dict, predictions)]


def _with_dict(prediction: Any) -> Any:
    """Returns the prediction with its probabilities in a real dict, unless they are too many."""
    probabilities = getattr(prediction, "probabilities", None)
    if isinstance(probabilities, Probabilities) and len(probabilities) <= _MOST_LABELS_IN_A_DICT:
        return prediction._replace(probabilities=probabilities.as_dict())
    return prediction


def _config_for(model: SavedModel, task: str) -> dict[str, Any]:
    """Returns the keys of the model's fine-tuning, or else those that read all the text it can."""
    settings, head = flatten(model.config), find_task(task).head
    if model.config.task is None:  # Of pre-training, only the model's keys mean anything here.
        settings = {k: v for k, v in settings.items() if k.startswith("model.")}
    elif model.config.task != task:  # A task's own keys do not go with another task.
        prefix, own = f"data.{model.config.task}.", keys_of_task(model.config.task)
        settings = {k: v for k, v in settings.items() if not (k.startswith(prefix) or k in own)}
    settings = {k: v for k, v in settings.items() if k not in find_task(task).keys_of_the_data}
    settings["task"] = task
    if task == "classify" and not model.config.data.multi_label:
        settings["data.regression"] = len(model.labels) == 1 or model.config.data.regression
    length = model.max_length
    if head == "embed":
        length = min(length, model.module.arch.embed_length or length)
    elif model.config.task is not None:
        return settings
    elif head == "span":
        length = min(length, _USUAL_WINDOW_FOR_SPANS)
    return settings | {"curriculum.seq_lengths": (length,), "curriculum.fractions": (1.0,)}
