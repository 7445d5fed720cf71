import dataclasses

import jax
import numpy as np
import pytest

from bert_jax.config.curriculum import phases_of
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.row_format import RowFormat, RowShape
from bert_jax.data.randomness import Keys
from bert_jax.model.dropout import row_keys
from bert_jax.parallel.mesh import local_mesh
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.step import StepInput
from tests.support.models import gradients_of, objective_of, random_params
from tests.support.runs import flat, micro_config
from tests.support.texts import numbered_split

SPLIT, TOKENIZER = numbered_split(30, sentences=(2, 5), tokens=(2, 9))


def setup(changes=()):
    config = micro_config(
        changes={"curriculum.seq_lengths": (48, 48), "model.num_layers": 2, **dict(changes)}
    )
    steps = Steps(objective_of(config, TOKENIZER.vocab_size), config, local_mesh())
    return (
        steps,
        phases_of(config)[0],
        Examples(SPLIT, TOKENIZER, RowFormat.from_config(config), 48, Keys.from_seed(0)),
    )


def gradient(steps, phase, batch, keys=None):
    params = random_params(steps.objective.model())
    grads, terms = gradients_of(steps, phase, params, batch, keys)
    return np.concatenate([flat(terms), flat(grads)])


def test_a_packed_batch_gives_the_plain_batchs_loss_and_gradient():
    steps, phase, examples = setup({"data.pack": True})
    packed = examples.batch(np.arange(4))
    places = np.argwhere(packed["nsp_weights"])
    assert len(places) > 6
    plain = RowShape(48, 1, examples.shape.targets).empty_batch(len(places))
    for index, (row, slot) in enumerate(places):
        own = packed["mask"][row] == slot + 1
        for name in ("token_ids", "segment_ids"):
            plain[name][index, : own.sum()] = packed[name][row, own]
        plain["mask"][index, : own.sum()] = 1
        plain["mlm_weights"][index] = packed["mlm_weights"][row] * own[packed["mlm_positions"][row]]
        plain["mlm_positions"][index] = (packed["mlm_positions"][row] - own.argmax()).clip(0)
        plain["mlm_labels"][index] = packed["mlm_labels"][row]
        plain["nsp_labels"][index], plain["nsp_weights"][index] = packed["nsp_labels"][row, slot], 1
    np.testing.assert_allclose(
        gradient(steps, phase, packed), gradient(steps, phase, plain), atol=2e-5
    )


@pytest.mark.parametrize("change", [{"accumulation": 3}, {"remat": True}])
def test_accumulation_and_remat_change_nothing_even_with_dropout(change):
    steps, phase, examples = setup()
    batch, keys = examples.batch(np.arange(6)), row_keys(jax.random.key(0), np.arange(6))
    batch["mlm_weights"][:] = 0  # The micro-batches get 1, 7 and 0 targets.
    batch["mlm_weights"][0, :1] = batch["mlm_weights"][1, :4] = batch["mlm_weights"][4, :3] = 1
    changed = gradient(steps, dataclasses.replace(phase, **change), batch, keys)
    np.testing.assert_allclose(changed, gradient(steps, phase, batch, keys), atol=2e-5)


def test_an_all_padding_row_is_finite_in_bfloat16():
    steps, phase, examples = setup({"train.dtype": "bfloat16"})
    batch = examples.batch(np.arange(2))
    for array in batch.values():
        array[1] = 0
    result = gradient(steps, phase, batch)
    assert np.isfinite(result).all() and result.any()


def test_dropout_follows_seed_and_step_and_the_state_is_donated():
    steps, phase, examples = setup()
    step, batch = steps.lower_train(phase).compile(), examples.batch(np.arange(8))
    state, losses = steps.initial_state(0, random_params(steps.objective.model())), []
    for seed, number in ((0, 0), (0, 0), (0, 1), (1, 0)):
        old, inputs = state, StepInput(batch, np.int32(seed), np.int32(number), np.float32(0))
        state, metrics = step(old, inputs)
        losses.append(float(metrics["loss"]))
        assert all(leaf.is_deleted() for leaf in jax.tree.leaves(old))
    assert losses[0] == losses[1] and len(set(losses)) == 3
