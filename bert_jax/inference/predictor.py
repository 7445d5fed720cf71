"""A fine-tuned model, or an ensemble, as one function from records to predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import checked, flatten
from bert_jax.data.inputs import Input
from bert_jax.errors import InputError
from bert_jax.evaluation.forward import head_logits
from bert_jax.inference.inputs import limit_reason, warn_beyond_training
from bert_jax.model import Bert, OutputLayer
from bert_jax.model.weights import Params
from bert_jax.parallel import sharding
from bert_jax.tasks.supervised.base import Logits, Setup, find_task
from bert_jax.tasks.supervised.probabilities import Probabilities

# What a head is taken to do when the model does not say, as an imported one does not.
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
        # The keys of a task of the user's own do not go with another task.
        others = f"data.{first.config.task}." if task != first.config.task else ()
        stored = {k: v for k, v in flatten(first.config).items() if not k.startswith(others)}
        if first.config.task is None:  # Of pre-training, only the model's keys mean anything here.
            stored = {k: v for k, v in stored.items() if k.startswith("model.")}
        config = checked(stored, {**_settings(first, task, find_task(task).head), **overrides})
        self.kind = find_task(task, config)
        if config.data.multi_label and not self.kind.takes_multi_label:
            raise InputError(f"{first.source} gives several labels, which only classify takes.")
        self._modules: list[Any] = [model.module.for_head(self.kind.head) for model in models]
        for model, module in zip(models, self._modules, strict=True):
            if module is None:
                raise InputError(
                    f"{model.source} has no {self.kind.head} head, which {task} needs. "
                    "Fine-tune it first."
                )
            if _class_of(model.module.output_layer) is not _class_of(self.kind.output_layer()):
                raise InputError(f"{model.source} has another output layer than {task} reads.")
            if model.tokenizer != first.tokenizer:
                raise InputError(
                    f"{model.source} and {first.source} have different vocabularies: "
                    f"{model.tokenizer.difference_from(first.tokenizer)}."
                )
            if (length := max(config.curriculum.seq_lengths)) > model.max_length:
                raise InputError(
                    f"{model.source}: curriculum.seq_lengths is {length}, and "
                    f"{limit_reason(model)}."
                )
        own = [self.kind.own_labels(model.labels, model.source) for model in models]
        for model, labels in zip(models, own, strict=True):
            # Only a linear head's outputs can be put in another order.
            comparable = sorted if self.kind.output_layer() is OutputLayer else list
            if comparable(labels) != comparable(own[0]):
                raise InputError(f"{model.source} and {first.source} have different labels.")
        self._orders = [_order(labels, own[0]) for labels in own]
        threshold = float(np.mean([model.null_threshold for model in models]))
        self.setup = Setup(config, first.tokenizer, own[0], threshold)
        self._params = [*map(self._placed, models, self._modules)]

    def predict(self, records: Sequence[Any]) -> list[Any]:
        if self.kind.head == "classifier":
            for model in self._models:
                _check_pairs(model, records)
        examples = self.kind.checked_examples(records, self.setup)
        longest = max((len(x) for example in examples for x in example.inputs), default=0)
        for model in self._models:
            warn_beyond_training(model, longest)
        return self.kind.predict(records, examples, self.setup, self._logits)

    def _placed(self, model: SavedModel, module: Bert) -> Params:
        params = {part: model.params[part] for part in module.param_specs()}
        if self._mesh is None:
            return params
        return sharding.place(params, sharding.weight_shardings(module.param_specs(), self._mesh))

    def _logits(self, inputs: Sequence[Input], head: str) -> list[Logits]:
        totals: list[Any] = [None] * len(inputs)
        for module, params, order in zip(self._modules, self._params, self._orders, strict=True):
            for n, logits in enumerate(head_logits(module, params, inputs, head, self._mesh)):
                logits /= len(self._models)
                totals[n] = (
                    logits[..., order] if totals[n] is None else totals[n] + logits[..., order]
                )
        return totals


def _order(labels: Sequence[str], wanted: Sequence[str]) -> Int[np.ndarray, " labels"] | slice:
    """Returns the index that puts outputs named `labels` into the `wanted` order."""
    numbers = {label: number for number, label in enumerate(labels)}
    return slice(None) if labels == wanted else np.array([numbers[label] for label in wanted])


def texts_per_record(model: SavedModel) -> int | None:
    """Returns 1 or 2 for a classifier that was trained on single texts or on pairs, else None."""
    task = model.config.task and find_task(model.config.task, model.config)
    return task.texts_per_record(model.config) if task else None


def _check_pairs(model: SavedModel, records: Sequence[Any]) -> None:
    if (count := texts_per_record(model)) is None:
        return
    if wrong := next((record for record in records if len(record.texts) != count), None):
        given, trained = ("one text", "pairs") if count == 2 else ("a pair", "single texts")
        raise InputError(f"{wrong.where} is {given}, but {model.source} was trained on {trained}.")


def _class_of(layer: Any) -> Any:
    return getattr(layer, "func", layer)  # A task may bind its keys with functools.partial.


def task_of(model: SavedModel) -> str:
    """The one that it was fine-tuned on or, for a released model, the usual one for its head."""
    usual = (task for head, task in _USUAL_TASKS.items() if head in model.module.heads)
    if (task := model.config.task or next(usual, None)) is None:
        raise InputError(f"{model.source} has no head for a task. Fine-tune it first.")
    return task


def predict_texts(
    model: SavedModel, texts: Sequence[Any], pairs: Sequence[Any] | None
) -> list[Any]:
    predictor = Predictor(task_of(model), [model])
    if pairs is not None and len(pairs) != len(texts):
        raise InputError(f"There are {len(texts)} texts but {len(pairs)} pairs.")
    records = predictor.kind.records_from(texts, pairs)
    predictions = predictor.predict(records) if records else []
    return (
        predictions if len(model.labels) > _MOST_LABELS_IN_A_DICT else [*map(_plain, predictions)]
    )


def _plain(prediction: Any) -> Any:
    """Returns the prediction with its probabilities in a real dict, which JSON can write."""
    if isinstance(getattr(prediction, "probabilities", None), Probabilities):
        return prediction._replace(probabilities=prediction.probabilities.as_dict())
    return prediction


def _settings(model: SavedModel, task: str, head: str) -> dict[str, Any]:
    """Those of its fine-tuning, or else as much text as the model can take."""
    settings: dict[str, Any] = {"task": task, "data.encoding": "utf-8"}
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
