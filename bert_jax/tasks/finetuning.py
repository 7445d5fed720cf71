"""Any labelled task, as the training loop takes it."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from bert_jax.config import checked
from bert_jax.curriculum import Phase
from bert_jax.data.examples import Batch
from bert_jax.data.inputs import Input
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert, Readout
from bert_jax.model.bert import ENCODER_PARTS, READ_THE_POOLER, Params
from bert_jax.model.dropout import RowKeys
from bert_jax.tasks.catalog import find_task
from bert_jax.tasks.labelled_data import LabelledData
from bert_jax.tasks.packed_batches import PackedBatches, steps_per_epoch
from bert_jax.tasks.supervised import Example, Setup, Supervised
from bert_jax.tasks.task import DeviceBatch, Evaluator, GlobalBatch, Objective, Scalar, Scores, Sums
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_MODEL_INPUTS = ("token_ids", "segment_ids", "mask", "position_ids", "cls_positions", "features")


class FinetuningObjective:
    def __init__(self, kind: Supervised[Any, Any], setup: Setup, batches: PackedBatches) -> None:
        self._kind, self._batches, config = kind, batches, setup.config
        arch = Architecture.from_config(config.model)
        self.module = Bert(
            arch,
            heads=("pooler", kind.head) if kind.head in READ_THE_POOLER else (kind.head,),
            num_labels=len(setup.labels),
            readout=Readout.from_config(config.readout, arch),
        )
        self.frozen: tuple[str, ...] = ENCODER_PARTS if config.readout.frozen else ()

    def example_row(self, phase: Phase) -> Batch:
        return self._batches.example_row()

    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        return {self._kind.head: self._kind.count(batch)}

    def sums(self, module: Bert, params: Params, batch: DeviceBatch, keys: RowKeys | None) -> Sums:
        inputs: Any = {name: batch[name] for name in _MODEL_INPUTS if name in batch}
        out: Any = module.apply({"params": params}, **inputs, dropout_keys=keys)
        return {self._kind.head: {"loss": self._kind.loss(out.logits[self._kind.head], batch)}}

    def flops_per_step(self, phase: Phase) -> float:
        """Of an average step's real tokens, in the encoders and the BiLSTM that are trained."""
        module, tokens = self.module, float(self._batches.lengths.mean())
        encoders = 0 if self.frozen else 1 + module.readout.twin
        readout = sum(w.size for w in jax.tree.leaves(module.param_shapes().get("readout")))
        forward = encoders * module.arch.encoder_flops(round(tokens)) + 2 * tokens * readout
        return 3.0 * phase.batch_size * max(forward, 2 * tokens * module.arch.hidden_size)


class _Dev(NamedTuple):
    records: list[Any]
    examples: list[Example]


class Finetuning:
    """Reads the data and completes the config from it: see `self.config`."""

    scored_on = "dev"
    asks_for_means = False

    def __init__(self, config: ConfigDict, tokenizer: Tokenizer, row_multiple: int) -> None:
        self._kind, self.tokenizer = find_task(config.task), tokenizer
        data = LabelledData.read(config)
        self.labels, self.fingerprints = data.labels, data.fingerprints()
        self.best_by: str | None = "spearman" if config.data.regression else self._kind.best_by
        self._setup = Setup(data.config, tokenizer, self.labels)
        examples = self._kind.checked_examples(data.train, self._setup, training=True)
        self._devs = {
            split: _Dev(records, self._kind.checked_examples(records, self._setup))
            for split, records in data.devs.items()
        }
        self.config = _with_steps(data.config, len(examples))
        train_keys = self.config.train
        self._batches = PackedBatches(
            examples, train_keys.batch_size, train_keys.steps, config.seed, row_multiple
        )
        self.objective: Objective = FinetuningObjective(self._kind, self._setup, self._batches)

    def batch_sizes(self, phase: Phase) -> list[int]:
        sizes, length = self._batches.sizes, self._batches.row_length
        log.info(f"A step packs its examples into {' or '.join(map(str, sizes))} rows of {length}.")
        return sizes

    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        return self._batches.batch(step)

    def evaluate(self, phase: Phase, model: Evaluator) -> Scores:
        scores: Scores = {}
        for split, (records, examples) in self._devs.items():
            predictions = self._kind.predict(records, examples, self._setup, model.logits)
            own = {"examples": len(records), **self._kind.dev_scores(records, predictions)}
            scores |= {name + split.removeprefix("dev"): value for name, value in own.items()}
        return scores

    def attach_features(self, with_features: Callable[[Sequence[Input]], Sequence[Input]]) -> None:
        """Gives every input what the frozen encoder makes of it."""
        for examples in (self._batches.examples, *(dev.examples for dev in self._devs.values())):
            inputs = iter(with_features([given for e in examples for given in e.inputs]))
            for index, example in enumerate(examples):
                own = tuple(next(inputs) for _ in example.inputs)
                examples[index] = dataclasses.replace(example, inputs=own)


def _with_steps(config: ConfigDict, examples: int) -> ConfigDict:
    train, epoch = config.train, steps_per_epoch(examples, config.train.batch_size)
    if train.steps is None and train.epochs is None:
        raise InputError("Set train.epochs or train.steps.")
    steps = train.steps or math.ceil(round(train.epochs * epoch, 6))
    log.info(f"{steps:,} steps of {train.batch_size}: {steps / epoch:.3g} epochs of {examples:,}.")
    return checked(config, {"train.steps": steps, "eval.every": config.eval.every or epoch})
