"""The traced count of FLOPs, against closed forms."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl

from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.config.files import load_config
from bert_jax.training.flops import count_flops, flops_per_step
from tests.support.models import objective_of

X, W = jnp.ones((4, 8)), jnp.ones((8, 8))
MATMUL = 2 * 4 * 8 * 8


def flops_per_row(changes=()):
    config = checked(load_config("pretrain:base"), {"model.num_layers": 2, **dict(changes)})
    [phase, _] = phases_of(config)
    return flops_per_step(objective_of(config), config, phase) / phase.batch_size


def layer_flops(length, keys, h=768):
    """Of one layer's forward pass: twelve squares of kernels, the scores and the values."""
    return 2 * length * (12 * h * h + 2 * keys * h)


def test_bert_takes_three_times_its_forward_pass():
    s, h, targets = 128, 768, 19
    heads = 2 * targets * h * (h + 30_522) + 2 * h * (h + 2)
    # Picking the targets and the segments are matmuls with a constant, which needs no gradient.
    picking = 2 * targets * s * h + 2 * s * 2 * h
    assert flops_per_row() == 3 * (2 * layer_flops(s, s) + heads) + 2 * picking


def test_a_frozen_layer_has_no_backward_pass():
    frozen = flops_per_row({"train.freeze": ("embeddings", "encoder/layer_0")})
    token_table = 2 * 19 * 768 * 30_522
    saved = flops_per_row() - frozen - token_table
    # Nor does the gradient go on into it from the next layer's three projections.
    assert saved == pytest.approx(2 * layer_flops(128, 128) + 3 * 2 * 128 * 768**2, rel=1e-3)


def test_blocks_count_neither_their_recomputation_nor_the_unread_probabilities():
    long = {"curriculum.seq_lengths": (2048, 2048), "model.max_positions": 2048}
    one_more = flops_per_row(long | {"model.num_layers": 3}) - flops_per_row(long)
    assert one_more == 3 * layer_flops(2048, 2048)


def in_pallas(x, w):
    def kernel(x, w, out):
        out[...] = x[...] @ w[...]

    rows, whole = pl.BlockSpec((2, 8), lambda i: (i, 0)), pl.BlockSpec((8, 8), lambda i: (0, 0))
    return pl.pallas_call(kernel, x, grid=(2,), in_specs=[rows, whole], out_specs=rows)(x, w)


def twice(x, w):
    return jnp.tanh(jnp.tanh(x @ w) @ w).sum()


@pytest.mark.parametrize(
    ("function", "matmuls"),
    [
        (lambda x, w: jax.lax.fori_loop(0, 5, lambda _, x: jax.jit(jnp.dot)(x, w), x), 5),
        (lambda x, w: jax.lax.cond(x[0, 0] > 0, lambda: x @ w @ w, lambda: x @ w), 2),
        (lambda x, w: (x @ w, x @ w @ w)[0], 1),
        (lambda x, w: jax.lax.conv(x.T[None], jnp.stack([w] * 3, -1), (1,), "SAME"), 3),
        (lambda x, w: jax.lax.ragged_dot(x, jnp.stack([w] * 3), jnp.array([1, 1, 2])), 1),
        (in_pallas, 1),
        (jax.value_and_grad(twice, (0, 1)), 6),
        (jax.value_and_grad(jax.checkpoint(twice), (0, 1)), 6),
    ],
)
def test_each_way_to_run_a_matmul_counts(function, matmuls):
    assert count_flops(function, X, W) == matmuls * MATMUL


def test_a_loop_without_a_length_counts_once_and_says_so(caplog):
    def grow(x, w):
        return jax.lax.while_loop(lambda x: x.sum() < 1e6, lambda x: x @ w, x)

    assert count_flops(grow, X, W) == MATMUL and "one turn" in caplog.text
