"""examples/value_residual.py and mixture_of_experts.py, copied elsewhere and shrunk."""

import shutil

import jax
import numpy as np
import pytest
from scipy.special import erf, softmax

import bert_jax
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.config.files import load_config
from bert_jax.model import Bert
from bert_jax.model.layer_losses import COLLECTION, layer_sums
from bert_jax.training.setup import build_mesh
from bert_jax.training.sharded_steps import Steps
from tests.support.models import architecture, objective_of, random_params
from tests.support.runs import CHECKOUT, column, micro_config, rows, weights
from tests.support.tasks import task_config, task_file

EXAMPLES = {
    "value_residual": {"model.attention": "value_residual", "model.encoder": "mirrored_skips"},
    "mixture_of_experts": {"model.mlp": "experts"},
}
SHORT = {"curriculum.seq_lengths": (32,), "curriculum.fractions": (1,), "train.steps": 8}
SHORT |= {"model.num_layers": 2, "data.pack": True, "train.batch_size": 8}
IDS, MASK = np.arange(5, 17)[None], np.array([[1] * 6 + [2] * 5 + [0]])
POSITIONS = np.array([[*range(6), *range(5), 0]])


@pytest.fixture(scope="module", autouse=True)
def registered(tmp_path_factory):
    folder = shutil.copytree(CHECKOUT / "examples", tmp_path_factory.mktemp("own") / "ideas")
    for name, keys in EXAMPLES.items():
        config = load_config(f"{folder}/{name}.py")
        assert {key: config[key] for key in keys} == keys


@pytest.fixture(scope="module", params=EXAMPLES)
def trained(request, corpus, tmp_path_factory):
    config = micro_config(corpus, SHORT | EXAMPLES[request.param])
    bert_jax.train(config, workdir := tmp_path_factory.mktemp(request.param))
    return config, workdir


def test_it_learns_and_resumes_bit_for_bit(trained, tmp_path):
    config, workdir = trained
    first, *_, last = rows(workdir)
    assert last["heldout_mlm_loss"] < first["mlm_loss"] - 0.1
    copy = shutil.copytree(workdir, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints/8")
    bert_jax.train(config, copy)
    np.testing.assert_array_equal(weights(copy), weights(workdir))


def test_remat_scan_accumulation_and_a_mixed_mesh_give_the_same_rows(
    trained, tmp_path, eight_devices
):
    changes = {"mesh.fsdp": 2, "mesh.tensor": 2, "train.accumulation": 2}
    changes |= {"train.remat": True, "train.scan": True}
    with eight_devices():
        bert_jax.train(checked(trained[0], changes), tmp_path)
    np.testing.assert_allclose(column(tmp_path, "loss"), column(trained[1], "loss"), atol=1e-4)
    found, expected = (
        {k: x for k, x in rows(run)[-1].items() if k.endswith(("loss", "share", "flops"))}
        for run in (tmp_path, trained[1])
    )
    assert found == pytest.approx(expected, abs=1e-4)


def test_it_fine_tunes_and_loads(trained, tmp_path):
    file = task_file("classify", tmp_path)
    bert_jax.train(task_config("classify", trained[1], file, {"train.steps": 60}), tmp_path / "run")
    bert = bert_jax.load(tmp_path / "run")
    assert bert.module.arch == bert_jax.load(trained[1]).module.arch
    assert bert.evaluate("classify", file)["accuracy"] > 60  # There are three labels.


def test_each_device_holds_whole_experts(eight_devices):
    config = micro_config(changes={"model.mlp": "experts", "mesh.fsdp": 2, "mesh.tensor": 2})
    with eight_devices():
        mesh = build_mesh(config, phases_of(config), jax.devices())
    params = Steps(objective_of(config, 120), config, mesh).state_shapes.params
    kernel = params["encoder"]["layer_0"]["feed_forward"]["expand"]["kernel"]
    assert (kernel.shape, kernel.sharding.shard_shape(kernel.shape)) == ((32, 4, 128), (16, 2, 128))


def dense(w, x, axes=1):
    return np.tensordot(x, w["kernel"], axes) + w["bias"]


def norm(w, x):
    return (x - x.mean(-1)[:, None]) / x.std(-1)[:, None] * w["scale"] + w["bias"]


def gelu(x):
    return x * (1 + erf(x / 2**0.5)) / 2


def numpy_layer(w, x, mlp, change_values=lambda values: values):
    a = w["attention"]
    q, k, v = (dense(a[name], x) for name in ("query", "key", "value"))
    attention = softmax(np.einsum("snd,tnd->nst", q, k) / q.shape[-1] ** 0.5, axis=-1)
    heads = np.einsum("nst,tnd->snd", attention, change_values(v))
    x = norm(w["attention_norm"], x + dense(a["output"], heads, 2))
    return norm(w["feed_forward_norm"], x + mlp(w["feed_forward"], x))


def run_packed(**keys):
    module = Bert(architecture(**keys), heads=())
    params = random_params(module)
    out, sown = jax.jit(module.apply, static_argnames="mutable")(
        {"params": params}, IDS, mask=MASK, position_ids=POSITIONS, mutable=COLLECTION
    )
    return params["encoder"], np.array(out.layers, float)[:, 0], layer_sums(sown)


def test_the_value_residual_and_the_skips_match_numpy():
    p, layers, _ = run_packed(attention="value_residual", encoder="mirrored_skips", num_layers=4)

    def mlp(w, x):
        return dense(w["contract"], gelu(dense(w["expand"], x)))

    for example in (MASK[0] == 1, MASK[0] == 2):
        found = layers[:, example]
        first = dense(p["layer_0"]["attention"]["value"], found[0])
        skips = [0, 0, p["skip_2"] * found[1], p["skip_3"] * found[0]]
        for n, skip in enumerate(skips):
            share = p[f"layer_{n}"]["attention"].get("share", 0)
            expected = numpy_layer(
                p[f"layer_{n}"], found[n] + skip, mlp, lambda v, s=share, f=first: v + s * (f - v)
            )
            np.testing.assert_allclose(found[n + 1], expected, atol=3e-5)


def test_the_experts_and_their_balance_loss_match_numpy():
    p, layers, sums = run_packed(mlp="experts")
    balance = []

    def experts(w, x):
        """A token at a time, through the chosen experts alone."""
        probabilities, counts = softmax(dense(w["router"], x), axis=-1), np.zeros(4)
        out = np.tile(w["contract"]["bias"], (len(x), 1)).astype(float)
        for token, row in enumerate(probabilities):
            for e in np.argsort(row)[-2:]:
                units = gelu(x[token] @ w["expand"]["kernel"][:, e] + w["expand"]["bias"][e])
                out[token] += row[e] * units @ w["contract"]["kernel"][e]
                counts[e] += 1
        balance.extend([4 * counts / counts.sum() @ probabilities.mean(axis=0)] * len(x))
        return out

    for example in (MASK[0] == 1, MASK[0] == 2):
        for n in range(2):
            expected = numpy_layer(p[f"layer_{n}"], layers[n, example], experts)
            np.testing.assert_allclose(layers[n + 1, example], expected, atol=3e-5)
    assert sums["balance_loss"] / 11 == pytest.approx(np.mean(balance), rel=1e-5)
    assert sums["loss"] == pytest.approx(0.01 * sums["balance_loss"])
