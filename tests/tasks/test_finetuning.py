"""Packed batches, and each kind's loss on them."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from bert_jax.config import checked, flatten
from bert_jax.data.inputs import Input
from bert_jax.tasks.finetuning import Finetuning
from bert_jax.tasks.supervised.base import Example
from bert_jax.tasks.supervised.packed_batches import PackedBatches
from bert_jax.tasks.supervised.span_windows import CANDIDATE, END, START
from tests.support.models import architecture, random_params
from tests.support.tasks import task_config, task_file


def whole(batch):
    return batch.take(np.arange(batch.size))


def numbered(multiple=1, seed=0):
    lengths = np.random.default_rng(0).integers(5, 60, 1000)
    examples = [
        Example((Input(np.ones(n, np.int32), n),), label) for label, n in enumerate(lengths)
    ]
    return PackedBatches(examples, 32, 640, seed, multiple)


def test_an_epoch_shows_each_example_once_in_few_shapes_with_little_padding():
    batches = [whole(batch) for batch in map(numbered().batch, range(64))]
    shown = [batch["labels"][batch["weights"] > 0] for batch in batches]
    assert [len(labels) for labels in shown[:32]] == [32] * 31 + [8]
    first, second = np.concatenate(shown[:32]), np.concatenate(shown[32:])
    assert sorted(first) == sorted(second) == list(range(1000)) and (first != second).any()
    assert len({batch["mask"].shape for batch in batches}) <= 3
    assert np.concatenate([batch["mask"] > 0 for batch in batches]).mean() > 0.8
    assert set(numbered(seed=1).indices(0)) != set(shown[0])


def test_the_mesh_only_adds_rows_of_no_weight():
    alone, spread = whole(numbered().batch(5)), whole(numbered(multiple=64).batch(5))
    assert len(spread["mask"]) == 64
    for name, array in alone.items():
        np.testing.assert_array_equal(spread[name][: len(array)], array)
        assert not spread[name][len(array) :].any()


def test_a_batch_larger_than_any_that_was_sampled_loses_nothing():
    batches = numbered()
    batches.sizes = [4]
    assert whole(batches.batch(0))["weights"].sum() == 32


def plain_loss(task, example, logits):
    """Of one example alone, and how many targets it has."""
    if task == "swag":
        return -log_softmax(np.ravel(logits))[example.label], 1
    [logits], targets = logits, example.targets
    if task == "classify":
        return -log_softmax(logits)[example.label], 1
    if task == "ner":
        return -log_softmax(logits, 1)[targets > 0, targets[targets > 0] - 1].sum(), (
            targets > 0
        ).sum()
    logits, targets = log_softmax(logits[targets & CANDIDATE > 0], 0), targets[targets > 0]
    return -(logits[targets & START > 0, 0] + logits[targets & END > 0, 1]).item() / 2, 1


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("swag", {}),
        ("squad2", {}),
        ("classify", {"model.direction": "left_to_right"}),
        ("ner", {"readout.bilstm": True, "readout.bilstm_size": 4, "data.document_context": False}),
    ],
)
def test_a_packed_batch_has_the_loss_of_its_examples_one_by_one(bert, tmp_path, task, changes):
    model = flatten({"model": dataclasses.asdict(architecture(120, num_layers=1))})
    config = task_config(task, None, task_file(task, tmp_path), {"curriculum.seq_lengths": (64,)})
    finetuning = Finetuning(checked(config, model | changes), bert.tokenizer, row_multiple=4)
    objective, batches = finetuning.objective, finetuning._batches
    batches.row_length, batches._slots = 160, 4
    params, batch = random_params(objective.model()), whole(batches.batch(0))
    assert batch["weights"].sum(axis=1).max() > 1
    [(head, sums)] = jax.jit(objective.sums)(params, batch, None).items()

    @jax.jit
    def alone(ids, segments, mask):
        return objective.model().apply({"params": params}, ids, segments, mask).logits[head][0]

    def logits(given):
        arrays = (given.ids, given.segments, np.ones(len(given), np.int32))
        out = np.asarray(alone(*(np.pad(x, (0, 64 - len(x)))[None] for x in arrays)))
        return out[: len(given)] if out.ndim == 2 else out

    examples = [batches.examples[index] for index in batches.indices(0)]
    expected = np.sum([plain_loss(task, e, [*map(logits, e.inputs)]) for e in examples], axis=0)
    np.testing.assert_allclose([sums["loss"], objective.counts(batch)[head]], expected, rtol=1e-4)
