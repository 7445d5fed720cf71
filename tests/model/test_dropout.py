import itertools

import jax
import numpy as np
import pytest
from flax import linen as nn

from bert_jax.model import Bert, dropout
from bert_jax.model.dropout import Dropout, row_keys
from tests.support.models import architecture, random_params

SHAPE = (8, 4, 128, 128)


def dropped(name="site", rate=0.1, step=0, first_row=0):
    keys = row_keys(jax.random.fold_in(jax.random.key(0), step), first_row + np.arange(SHAPE[0]))

    class Host(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Dropout(rate, name=name)(x, keys)

    return np.asarray(Host().apply({}, np.ones(SHAPE, np.float32)))


def assert_independent(a, b):
    correlation = np.corrcoef((a == 0).ravel(), (b == 0).ravel())[0, 1]
    assert abs(correlation) < 4.5 / a.size**0.5


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_rate_and_scale(rate):
    out = dropped(rate=rate)
    assert (out == 0).mean() == pytest.approx(rate, abs=4 * (rate * (1 - rate) / out.size) ** 0.5)
    np.testing.assert_allclose(np.unique(out), [0, 1 / (1 - rate)], rtol=1e-6)


def test_elements_are_independent_along_every_axis():
    out = dropped()
    for axis, shift in itertools.product(range(4), (1, 2, 3, 16, 64)):
        if shift < SHAPE[axis]:
            moved = np.moveaxis(out, axis, 0)
            assert_independent(moved[shift:], moved[:-shift])
    # A hash can be pairwise independent and still too even. These counts must be binomial.
    for axis in (2, 3):
        assert (out == 0).sum(axis).var() == pytest.approx(128 * 0.1 * 0.9, rel=0.1)


@pytest.mark.parametrize(
    "other", [{"name": "site2"}, {"step": 1}, {"first_row": 8}, {"first_row": 2**16}]
)
def test_sites_steps_and_micro_batches_are_independent(other):
    assert_independent(dropped(), dropped(**other))


def test_a_rows_mask_does_not_depend_on_its_batch():
    np.testing.assert_array_equal(dropped()[3:], dropped(first_row=3)[:5])


def test_every_site_in_the_model_drops_on_its_own(monkeypatch):
    module, dropped, drop = Bert(architecture(hidden_size=64)), [], dropout.drop
    monkeypatch.setattr(dropout, "drop", lambda *x: dropped.append(drop(*x)) or dropped[-1])

    @jax.jit
    def sites(params, ids, keys):
        module.apply({"params": params}, ids, dropout_keys=keys)
        return dropped

    ids, keys = np.arange(16 * 32).reshape(16, 32) % 50, row_keys(jax.random.key(0), np.arange(16))
    outputs = [
        np.asarray(x).ravel()[: 2**15]
        for x in jax.tree.leaves(sites(random_params(module), ids, keys))
    ]
    assert len(outputs) == 1 + 2 * 3
    assert [(x == 0).mean() for x in outputs] == pytest.approx([0.1] * 7, abs=0.01)
    for a, b in itertools.combinations(outputs, 2):
        assert_independent(a, b)
