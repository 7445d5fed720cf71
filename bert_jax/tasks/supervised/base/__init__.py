"""The base class of the labelled tasks, which fine-tuning, `evaluate` and `predict` all use.

file --read--> records --examples--> inputs --model--> logits --decode--> predictions --> scores

A task inherits its methods from three files, reading.py, loss.py and writing.py, and adds the
decoding and the scores that are here. A subclass may override any of them.
"""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from bert_jax.config.registry import Slot, read
from bert_jax.config.schema import Config
from bert_jax.errors import InputError
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.scores.analysis import Tables
from bert_jax.tasks.supervised.base.loss import Loss
from bert_jax.tasks.supervised.base.reading import Reading, Record
from bert_jax.tasks.supervised.base.setup import Example, Setup
from bert_jax.tasks.supervised.base.weighting import Weighting
from bert_jax.tasks.supervised.base.writing import Prediction, Writing

Logits = Float[np.ndarray, "*s outputs"]  # of one input: for each token, or for the whole


class Supervised(Reading[Record], Loss, Writing[Record, Prediction]):
    """A labelled task, which `config.task` names."""

    slot: ClassVar = Slot("task", "data")
    best_by: str  # the score that chooses the best checkpoint, unless `eval.metric` does

    @abc.abstractmethod
    def decode(
        self,
        records: Sequence[Record],
        examples: Sequence[Example],
        logits: Sequence[Logits],  # of the examples' inputs, in order
        setup: Setup,
    ) -> list[Prediction]:
        """Returns one prediction for each record."""

    @abc.abstractmethod
    def scores(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> Scores:
        """Returns the scores by name, on a scale of 100."""

    def dev_scores(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> Scores:
        """Returns the scores during training, with any threshold that is tuned on dev."""
        return self.scores(records, predictions)

    def dev_task(self, records: Sequence[Any], config: ConfigDict) -> "Supervised[Any, Any]":
        """Returns the task that scores these dev records, which is usually this one."""
        return self

    def analyse(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> Tables:
        """Returns tables about the model's mistakes, for the run's report."""
        return {}

    def variant_for(self, config: Config) -> "Supervised[Any, Any]":
        """Returns the task to run under this config, which is usually this one."""
        return self

    def check_config(self, config: ConfigDict) -> None:
        """Refuses the keys that would have no effect on this task."""
        if config.data.multi_label and not self.takes_multi_label:
            raise InputError("data.multi_label is only for finetune:classify.")
        if config.data.label_columns and not config.data.multi_label:
            raise InputError("data.label_columns has no effect without data.multi_label=True.")
        has_classes = self.declares("takes_weighting", "loss") and not config.data.regression
        if read(Weighting, config) != Weighting() and not has_classes:
            raise InputError(
                "data.class_weights and train.label_smoothing are for classifiers and taggers "
                f"with the usual loss, which {config.task} here is not."
            )
        if config.data.regression and not self.takes_regression:
            raise InputError(
                f"data.regression is True, but the labels of {config.task} are not numbers to "
                "predict. For a table of your own, use finetune:classify."
            )

    def declares(self, attribute: str, *methods: str) -> bool:
        """Returns whether the attribute is true, and was set for this task's own `methods`.

        A flag such as `takes_teacher` describes one `loss`. It says nothing about another `loss`
        that a subclass defines, unless the subclass sets the flag again.
        """
        owner = next(cls for cls in type(self).__mro__ if vars(cls).keys() & {attribute, *methods})
        return attribute in vars(owner) and bool(getattr(self, attribute))


def find_task(name: str, config: Config | None = None) -> Supervised[Any, Any]:
    """Returns the task of that name, with its own keys from the config."""
    return Supervised.slot.find(name, config)().variant_for(config or {})
