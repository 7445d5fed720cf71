"""Linear probes: ridge regression from the frozen last layer to a task's labels or tags."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import checked
from bert_jax.config.kinds import PATH
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.errors import InputError
from bert_jax.evaluation.forward import Wanted, run_model
from bert_jax.evaluation.probe import Loaded, Probe, required_path
from bert_jax.evaluation.ridge import Ridge
from bert_jax.model import Bert, OutputLayer
from bert_jax.tasks.scores import Scores, plain_scores
from bert_jax.tasks.supervised.base import Example, Setup, find_task
from bert_jax.tasks.supervised.labelled_data import LabelledData

_LONGEST_INPUT = 128
_EXAMPLES_AT_ONCE = 256


class LinearProbe:
    """A task's training and dev records, and the dev scores of a linear layer on any model."""

    def __init__(self, keys: Mapping[str, Any]) -> None:
        """`keys` are those of a fine-tuning run: the task, its data, and how that is read."""
        config = checked(keys)
        self._task, self._has_length = (
            find_task(config.task, config),
            "curriculum.seq_lengths" in keys,
        )
        if (
            self._task.head not in ("tagger", "classifier")
            or self._task.output_layer() is not OutputLayer
        ):
            raise InputError(
                f"A linear probe is for classifying and tagging, not for {config.task}."
            )
        self._task.check_config(config)
        self.data = LabelledData.read(config)
        if not self.data.devs:
            raise InputError(f"{config.data.path} has no dev data. See data.dev_fraction.")

    def scores(self, model: SavedModel) -> Scores:
        task, setup = self._task, self._setup(model)
        ridge = Ridge(model.module.arch.hidden_size, len(setup.labels))
        examples = task.checked_examples(self.data.train, setup, training=True)
        rows = (_row(examples[n], x, setup) for n, x in self._features(model, examples))
        while group := list(itertools.islice(rows, _EXAMPLES_AT_ONCE)):
            ridge.add(*map(np.concatenate, zip(*group, strict=True)))
        linear, scores = ridge.solve(), Scores()
        for split, records in self.data.devs.items():
            examples = task.checked_examples(records, setup)
            logits = {n: linear(x) for n, x in self._features(model, examples)}
            predictions = task.decode(records, examples, [logits[n] for n in sorted(logits)], setup)
            own = {"examples": len(records), **task.scores(records, predictions)}
            scores |= {name + split.removeprefix("dev"): value for name, value in own.items()}
        return plain_scores(scores)

    def _setup(self, model: SavedModel) -> Setup:
        config, usual = self.data.config, min(_LONGEST_INPUT, model.trained_length)
        length = config.curriculum.seq_lengths[0] if self._has_length else usual
        if length > model.max_length:
            raise InputError(
                f"curriculum.seq_lengths is {length}, but the model takes {model.max_length}."
            )
        config = checked(
            config, {"curriculum.seq_lengths": (length,), "curriculum.fractions": (1.0,)}
        )
        return Setup(config, model.tokenizer, self.data.labels)

    def _features(
        self, model: SavedModel, examples: Sequence[Example]
    ) -> Iterator[tuple[int, Float[np.ndarray, "*s h"]]]:
        """Yields each example's number, with its tokens' vectors or for a classifier their mean."""
        encoder, inputs = (
            Bert(model.module.arch, model.module.dtype, ()),
            [e.inputs[0] for e in examples],
        )
        for number, result in run_model(encoder, model.params, inputs, Wanted(layers=(-1,))):
            vectors = np.asarray(result.layers[-1], np.float32)
            yield number, vectors if self._task.head == "tagger" else vectors.mean(axis=0)


def _row(
    example: Example, features: Float[np.ndarray, "*s h"], setup: Setup
) -> tuple[Float[np.ndarray, "n h"], Float[np.ndarray, "n outputs"]]:
    """Returns an example's features and targets: a number, or for each class 1 or -1."""
    numbers = np.arange(len(setup.labels)) + 1
    if example.targets is not None:
        is_word = example.targets > 0
        return features[is_word], np.where(example.targets[is_word, None] == numbers, 1.0, -1.0)
    if len(numbers) == 1 and isinstance(example.label, float):
        return features[None], np.array([[example.label]])
    classes = example.label if setup.inputs.multi_label else example.label + 1
    return features[None], np.where(np.isin(numbers, classes), 1.0, -1.0)[None]


class TagProbe(Probe):
    """A linear probe on one column of a folder's tag files."""

    name: ClassVar[str]
    column: ClassVar[str | None]
    path: str | None = None

    def read(self) -> None:
        data = {"data.path": required_path(self.path, self.name), "data.label_column": self.column}
        limits = {"data.train_limit": 2_500, "data.dev_limit": 1_500}
        self._probe = LinearProbe({"task": "ner", **data, **limits})

    def fingerprint(self) -> str:
        return ",".join(self._probe.data.fingerprints().values())

    def scores(self, bert: Loaded) -> Scores:
        scores = self._probe.scores(bert.as_saved())
        return {name: scores[name] for name in ("accuracy", "f1")}


@register("pos")
class PartsOfSpeech(TagProbe):
    name, column = "pos", "upos"
    path: str | None = key(None, PATH, "A folder of Universal Dependencies.")


@register("dependencies")
class DependencyLabels(TagProbe):
    name, column = "dependencies", "deprel"
    path: str | None = key(None, PATH, "A folder of Universal Dependencies.")


@register("entities")
class Entities(TagProbe):
    name, column = "entities", None
    path: str | None = key(None, PATH, "A folder of CoNLL-2003, or of other entities.")


@register("chunks")
class Chunks(TagProbe):
    name, column = "chunks", "3"
    path: str | None = key(None, PATH, "A folder of CoNLL-2003 or CoNLL-2000.")
