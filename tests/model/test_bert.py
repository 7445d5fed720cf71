import math

import jax
import numpy as np
import pytest

from bert_jax.config.files import load_config
from bert_jax.model import Architecture, Bert
from tests.support.models import architecture, random_params


def numpy_bert(p, ids, segments):
    """One unpadded example in float64, a head at a time."""

    def norm(w, x):
        return (x - x.mean(-1)[:, None]) / np.sqrt(x.var(-1)[:, None] + 1e-12) * w["scale"] + w[
            "bias"
        ]

    def dense(w, x):
        return x @ w["kernel"] + w["bias"]

    def gelu(x):
        return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2

    e = p["embeddings"]
    x = norm(
        e["norm"],
        e["tokens"][ids].astype(float) + e["positions"][: len(ids)] + e["segments"][segments],
    )
    layers, attentions = [x], []
    for w in p["encoder"].values():
        a, mixed, heads = w["attention"], 0, []
        for n in range(4):
            q, k, v = (
                x @ a[i]["kernel"][:, n] + a[i]["bias"][n] for i in ("query", "key", "value")
            )
            scores = np.exp(q @ k.T / q.shape[1] ** 0.5)
            heads.append(scores / scores.sum(1)[:, None])
            mixed += heads[-1] @ v @ a["output"]["kernel"][n]
        x = norm(w["attention_norm"], x + mixed + a["output"]["bias"])
        f = w["feed_forward"]
        x = norm(w["feed_forward_norm"], x + dense(f["contract"], gelu(dense(f["expand"], x))))
        layers.append(x)
        attentions.append(heads)
    mlm = (
        norm(p["mlm"]["norm"], gelu(dense(p["mlm"]["dense"], x))) @ e["tokens"].T + p["mlm"]["bias"]
    )
    return layers, attentions, mlm, dense(p["nsp"], np.tanh(dense(p["pooler"]["dense"], x[0])))


def test_a_padded_row_matches_numpy():
    module = Bert(architecture())
    params = random_params(module)
    ids, segments = np.array([[2, 9, 31, 3, 44, 3, 7, 7]]), np.array([[0, 0, 0, 0, 1, 1, 0, 0]])
    mask, chosen = np.arange(8)[None] < 6, np.array([[4, 1]])
    out = jax.jit(module.apply)({"params": params}, ids, segments, mask, mlm_positions=chosen)
    layers, attentions, mlm, nsp = numpy_bert(params, ids[0, :6], segments[0, :6])
    np.testing.assert_allclose(np.array(out.layers)[:, 0, :6], layers, atol=2e-5)
    np.testing.assert_allclose(np.array(out.attentions)[:, 0, :, :6, :6], attentions, atol=2e-5)
    np.testing.assert_allclose(out.logits["mlm"][0], mlm[[4, 1]], atol=2e-5)
    np.testing.assert_allclose(out.logits["nsp"][0], nsp, atol=2e-5)


@pytest.mark.parametrize(("size", "count"), [("base", 109_482_240), ("large", 335_141_888)])
def test_parameter_counts(size, count):
    module = Bert(
        Architecture.from_config(load_config(f"pretrain:{size}").model), heads=("pooler",)
    )
    assert sum(weight.size for weight in jax.tree.leaves(module.param_shapes())) == count


def test_weights_start_as_a_normal_cut_at_two_deviations():
    module = Bert(architecture(2000, num_layers=1, hidden_size=64, dense_init_scale=0.06))
    params = jax.jit(module.initial_params)(jax.random.key(0))
    expand = params["encoder"]["layer_0"]["feed_forward"]["expand"]
    for weight, scale in ((params["embeddings"]["tokens"], 0.02), (expand["kernel"], 0.06)):
        assert abs(weight).max() <= 2 * scale
        assert weight.std() == pytest.approx(0.8796 * scale, rel=0.02)
    assert not expand["bias"].any()
