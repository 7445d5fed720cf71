"""`heldout_standard_mlm_loss`, and the masking rate of each phase."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import bert_jax
from bert_jax.config.curriculum import phases_of
from tests.support.runs import micro_config, pretraining_of, rows

ON = {"eval.standard_tokens": 640, "curriculum.fractions": (0, 1)}


def standard_rows(config):
    """All that the yardstick is scored on, less the rows that fill a batch."""
    task, seen = pretraining_of(config), []

    def means(objective, phase, batches):
        seen.append([batch.take(np.arange(batch.size)) for batch in batches])
        return {}

    task.evaluate(phases_of(config)[0], SimpleNamespace(means=means))
    whole = jax.tree.map(lambda *parts: np.concatenate(parts), *seen[1])
    return {name: array[whole["mask"].any(axis=1)] for name, array in whole.items()}


@pytest.mark.parametrize(
    "changes",
    [
        {"masking.rate": 0.4, "masking.mask": 1, "masking.random": 0, "masking.whole_word": True},
        {"objective.nsp": False, "data.pack": True, "data.short_rate": 0.5},
        {"seed": 3, "train.batch_size": 6, "eval.batches": 1, "curriculum.masking_rates": (1, 1)},
    ],
)
def test_every_run_is_scored_on_the_same_text_and_targets(corpus, changes):
    plain, other = (standard_rows(micro_config(corpus, ON | own)) for own in ({}, changes))
    jax.tree.map(np.testing.assert_array_equal, plain, other)
    lengths = (plain["mask"] > 0).sum(axis=1)
    assert len(lengths) == 20
    np.testing.assert_array_equal(plain["mlm_weights"].sum(axis=1), np.round(0.15 * lengths))


def test_the_logged_loss_is_the_models_on_those_targets(corpus, tmp_path):
    config = micro_config(corpus, ON | {"masking.rate": 0.5, "train.steps": 4})
    bert, batch = bert_jax.train(config, tmp_path), standard_rows(config)
    logits = jax.jit(bert.module.apply)(
        {"params": bert.params}, batch["token_ids"], mask=batch["mask"]
    )
    row, slot = np.nonzero(batch["mlm_weights"])
    chosen = log_softmax(np.asarray(logits.logits["mlm"]), axis=-1)[
        row, batch["mlm_positions"][row, slot]
    ]
    expected = -chosen[np.arange(len(row)), batch["mlm_labels"][row, slot]].mean()
    last = rows(tmp_path)[-1]
    assert last["heldout_standard_mlm_loss"] == pytest.approx(expected, abs=1e-5)
    assert last["tokens"] == 4 * 8 * 32


def test_each_phase_masks_at_its_own_rate(corpus):
    config = micro_config(corpus, {"curriculum.masking_rates": (0.5, None), "masking.rate": 0.1})
    task = pretraining_of(config)
    for phase, rate in zip(phases_of(config), (0.5, 0.1), strict=True):
        batch = task.train_batch(phase, phase.start).take(np.arange(8))
        expected = np.round(rate * (batch["mask"] > 0).sum(axis=1)).clip(1)
        np.testing.assert_array_equal(batch["mlm_weights"].sum(axis=1), expected)
