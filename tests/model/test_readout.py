import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.special import expit, softmax

from bert_jax.model import Bert, Readout
from bert_jax.model.readout.bilstm import BiLSTM
from tests.support.models import architecture, random_params

IDS = np.random.default_rng(0).integers(5, 50, (1, 10))


def test_the_bilstm_is_a_plain_lstm_each_way_that_restarts_with_each_example():
    rng, module = np.random.default_rng(0), BiLSTM(architecture(), size=3)
    x, mask = rng.normal(size=(1, 7, 5)), np.array([[1, 1, 1, 2, 2, 2, 0]])
    shapes = {"kernel": (2, 5, 12), "recurrent": (2, 3, 12), "bias": (2, 12)}
    w = {name: rng.normal(size=shape) for name, shape in shapes.items()}

    def lstm(vectors, way):
        cell = hidden = np.zeros(3)
        for vector in vectors:
            i, f, g, o = np.split(
                vector @ w["kernel"][way] + hidden @ w["recurrent"][way] + w["bias"][way], 4
            )
            cell = expit(f + 1) * cell + expit(i) * np.tanh(g)
            yield (hidden := expit(o) * np.tanh(cell))

    out = module.apply({"params": w}, x, mask)[0]
    for own in (slice(0, 3), slice(3, 6)):
        expected = np.hstack([list(lstm(x[0, own], 0)), list(lstm(x[0, own][::-1], 1))[::-1]])
        np.testing.assert_allclose(out[own], expected, atol=1e-5)


def test_the_bilstms_own_gradient_is_that_of_finite_differences():
    rng, module = np.random.default_rng(0), BiLSTM(architecture(), size=3)
    mask = np.array([[1, 1, 1, 2, 2, 2, 0], [1] * 7])
    shapes = {"x": (2, 7, 5), "kernel": (2, 5, 12), "recurrent": (2, 3, 12), "bias": (2, 12)}
    values = {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}

    @jax.jit
    def run(name_values):
        weights = values | name_values
        return module.apply({"params": weights}, weights.pop("x"), mask)

    for name, value in values.items():
        check_grads(run, ({name: value},), order=1, modes=["rev"], eps=1e-2, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("weighted_sum", [False, True])
def test_the_head_reads_the_chosen_layers(weighted_sum):
    module = Bert(architecture(), heads=("span",), readout=Readout((-3, -1), weighted_sum))
    params = random_params(module)
    out = jax.jit(module.apply)({"params": params}, IDS)
    chosen = [out.layers[0], out.layers[2]]
    top = np.concatenate(chosen, axis=-1)
    if weighted_sum:
        top = (
            np.tensordot(softmax(params["readout"]["bias"]), chosen, 1) * params["readout"]["scale"]
        )
    expected = top @ params["span"]["kernel"] + params["span"]["bias"]
    np.testing.assert_allclose(out.logits["span"], expected, atol=1e-4)
