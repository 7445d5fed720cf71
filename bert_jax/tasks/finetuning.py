"""The fine-tuning stage, which gives the training loop a labelled task's batches and scores."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from ml_collections import ConfigDict

from bert_jax.config import checked
from bert_jax.config.curriculum import Phase, check_lengths, phases_of
from bert_jax.config.kinds import POSITIVE
from bert_jax.config.registry import read
from bert_jax.config.schema import FINETUNING, key, settings
from bert_jax.data.batches import GlobalBatch
from bert_jax.data.inputs import Input
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Readout
from bert_jax.tasks.objectives.objective import LAYER_TERM, Adapter
from bert_jax.tasks.objectives.supervised_loss import SupervisedLoss
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.scores.analysis import Tables
from bert_jax.tasks.stage import Evaluator, Stage
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised, find_task
from bert_jax.tasks.supervised.base.setup import Forward
from bert_jax.tasks.supervised.base.summary import log_example
from bert_jax.tasks.supervised.base.weighting import Weighting
from bert_jax.tasks.supervised.dev_loss import DevLoss
from bert_jax.tasks.supervised.labelled_data import LabelledData
from bert_jax.tasks.supervised.packed_batches import PackedBatches, steps_per_epoch
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)


@settings("train", read_in=FINETUNING)
class Epochs:
    epochs: float | None = key(None, POSITIVE, "Passes over a task's data, if the steps are None.")


class _Dev(NamedTuple):
    task: Supervised[Any, Any]
    records: list[Any]
    examples: list[Example]
    loss: DevLoss | None


class Finetuning(Stage):
    verb = "finetune"
    scored_on = "dev"

    @classmethod
    def check_config(cls, config: ConfigDict) -> list[Phase]:
        find_task(config.task, config).check_config(config)
        if len(config.curriculum.seq_lengths) > 1:
            raise InputError(
                "Fine-tuning has one phase, so curriculum.seq_lengths takes one length."
            )
        if config.curriculum.batch_sizes is not None:
            raise InputError("Fine-tuning takes train.batch_size, not curriculum.batch_sizes.")
        return phases_of(checked(config, {"train.steps": 1}))

    @classmethod
    def collection(cls, config: ConfigDict) -> str:
        return find_task(config.task, config).collection

    @classmethod
    def check_data(cls, config: ConfigDict, for_sweep: bool = True) -> dict[str, str]:
        if not (data := LabelledData.read(config)).devs and for_sweep:
            raise InputError("there is no dev data to score on.")
        return data.fingerprints()

    @classmethod
    def choose_tokenizer(cls, config: ConfigDict, inherited: Tokenizer | None) -> Tokenizer:
        if inherited is None:
            raise InputError(
                "Set --config.init_from to the model to fine-tune: a workdir, a folder, or a name "
                "such as google-bert/bert-base-uncased."
            )
        return inherited

    @classmethod
    def open(
        cls,
        config: ConfigDict,
        tokenizer: Tokenizer,
        batch_shards: int,
        adapt: Adapter = lambda x: x,
    ) -> Self:
        [phase] = cls.check_config(config)
        return cls(config, tokenizer, batch_shards * phase.accumulation, adapt)

    def __init__(
        self,
        config: ConfigDict,
        tokenizer: Tokenizer,
        row_multiple: int,
        adapt: Adapter = lambda x: x,
    ) -> None:
        self._task, self.tokenizer = find_task(config.task, config), tokenizer
        data = LabelledData.read(config)
        arch = Architecture.from_config(data.config.model)
        check_lengths(config, arch.max_positions)
        readout = Readout.from_config(config.readout, arch)
        self.labels, self.fingerprints = data.labels, data.fingerprints()
        self._setup = Setup(data.config, tokenizer, self.labels)
        examples = self._task.checked_examples(data.train, self._setup, training=True)
        for example in examples[:1]:
            log_example(example, self._task.show_target(example, self._setup), self._setup)
        self._task.weighting = read(Weighting, config).for_labels(
            self.labels, lambda: self._task.balanced_weights(examples, len(self.labels))
        )
        if weights := self._task.weighting.class_weights:
            shown = dict(zip(self.labels[:20], weights, strict=False))
            log.info("Class weights: %s%s.", shown, " and more" * (len(weights) > len(shown)))
        self._devs = {split: self._dev(records) for split, records in data.devs.items()}
        scorer = next((dev.task for dev in self._devs.values()), self._task)
        usual = "spearman" if config.data.regression else scorer.best_by
        self.best_by = config.eval.metric or usual
        self._overlap = _report_overlap(data)
        self.config = _with_steps(data.config, examples)
        train_keys = self.config.train
        self._batches = (self._task.batches_class(config) or PackedBatches)(
            examples, train_keys.batch_size, train_keys.steps, config.seed, row_multiple
        )
        self.objective = (self._task.objective_class or SupervisedLoss)(
            arch,
            task=self._task,
            batches=self._batches,
            labels=self.labels,
            readout=readout,
            frozen_encoder=config.readout.frozen,
        )
        self.objective = adapt(self.objective)
        self._check_metric()

    def _dev(self, records: list[Any]) -> _Dev:
        task = self._task.dev_task(records, self._setup.config)
        examples = task.checked_examples(records, self._setup)
        return _Dev(task, records, examples, DevLoss.of(task, records, examples, self._setup))

    def _check_metric(self) -> None:
        """Checks that `eval.metric` is a score before anything trains, by scoring random logits."""
        stated = [name for name in ("metric", "patience") if self.config.eval[name] is not None]
        if stated and not self._devs:
            raise InputError(f"eval.{stated[0]} needs dev data. See data.dev_fraction.")
        if "metric" not in stated:
            return
        model, rng = self.objective.model(), np.random.default_rng(0)
        out: Any = jax.eval_shape(
            model.apply, {"params": model.param_shapes()}, np.zeros((1, 1), int)
        )
        *tokens, width = out.logits[self._task.head].shape[1:]

        def random_logits(inputs: Sequence[Input]) -> list[Logits]:
            return [rng.random((len(x), width) if tokens else width, np.float32) for x in inputs]

        self._scores(Forward(random_logits))

    def batch_sizes(self, phase: Phase) -> list[int]:
        sizes, length = self._batches.sizes, self._batches.row_length
        log.info(f"A step packs its examples into {' or '.join(map(str, sizes))} rows of {length}.")
        return sizes

    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        return self._batches.batch(step)

    def evaluate(self, phase: Phase, model: Evaluator) -> Scores:
        scores = self._scores(Forward(lambda x: model.logits(x, self._task.head), model.mesh))
        for split, dev in self._devs.items():
            means = model.layer_means([x for example in dev.examples for x in example.inputs])
            scores |= {f"{LAYER_TERM}_{k}{split.removeprefix('dev')}": x for k, x in means.items()}
        return scores

    def _scores(self, model: Forward) -> Scores:
        scores: Scores = {}
        setup = dataclasses.replace(self._setup, model=model)
        for split, (task, records, examples, loss) in self._devs.items():
            logits = model.logits([x for example in examples for x in example.inputs])
            predictions = task.decode(records, examples, logits, setup)
            own = {"examples": len(records), **task.dev_scores(records, predictions)}
            own |= {"loss": loss(logits)} if loss else {}
            scores |= {name + split.removeprefix("dev"): value for name, value in own.items()}
            if split == "dev":
                self.analysis = self._overlap | task.analyse(records, predictions)
        if scores and self.best_by not in scores:
            key = "eval.metric is" if self.config.eval.metric else f"{self.config.task} is best_by"
            raise InputError(f"{key} {self.best_by}, but its scores are {', '.join(scores)}.")
        return scores

    def attach_features(self, with_features: Callable[[Sequence[Input]], Sequence[Input]]) -> None:
        """Replaces every input with one that carries the frozen encoder's vectors."""
        for examples in (self._batches.examples, *(dev.examples for dev in self._devs.values())):
            inputs = iter(with_features([sequence for e in examples for sequence in e.inputs]))
            for index, example in enumerate(examples):
                own = tuple(next(inputs) for _ in example.inputs)
                examples[index] = dataclasses.replace(example, inputs=own)


def _report_overlap(data: LabelledData) -> Tables:
    """Logs how much of dev is also in the training data, and returns it for the run's report."""
    rows = []
    for split, places in data.overlap().items():
        if places:
            total = len(data.devs[split])
            log.warning(
                f"{len(places):,} of {total:,} {split} examples have text that is also in the "
                f"training data, which flatters the scores. The first is {places[0]}."
            )
            rows.append([split, str(total), str(len(places)), places[0].rpartition("/")[2]])
    header = ["split", "examples", "also in training", "the first"]
    return {"Dev text that was trained on": [header, *rows]} if rows else {}


def _with_steps(config: ConfigDict, examples: Sequence[Example]) -> ConfigDict:
    train, epoch = config.train, steps_per_epoch(examples, config.train.batch_size)
    if not (epochs := read(Epochs, config).epochs or 0) and train.steps is None:
        raise InputError("Set train.epochs or train.steps.")
    steps = train.steps or math.ceil(round(epochs * epoch, 6))
    passes = f"{steps / epoch:.3g} epochs of {len(examples):,}"
    log.info(f"{steps:,} steps of {train.batch_size}: {passes}.")
    return checked(config, {"train.steps": steps, "eval.every": config.eval.every or epoch})
