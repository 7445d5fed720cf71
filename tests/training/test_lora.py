"""LoRA, as a run and against AdamW on its factors."""

import shutil

import jax
import numpy as np
import optax
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.config import checked
from bert_jax.config.registry import read
from bert_jax.data.prepare import prepare
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.storage import files
from bert_jax.tokenization.added_words import with_words_from
from bert_jax.training.optimizers import OptimizerSettings
from bert_jax.training.run import run_training
from tests.support.models import architecture, random_params
from tests.support.runs import flat, micro_config, weights
from tests.support.tasks import task_config, task_file
from tests.support.texts import sentence_lines

LORA = {"optimizer.name": "lora", "curriculum.fractions": (1, 0), "train.steps": 4}


def changed(start, end):
    both = zip(jax.tree.leaves_with_path(start), jax.tree.leaves(end), strict=True)
    return {"/".join(k.key for k in path): b - a for (path, a), b in both if (a != b).any()}


def test_lora_changes_two_kernels_by_a_low_rank_and_resumes(unbroken, tmp_path):
    changes = {"optimizer.name": "lora", "optimizer.lora.rank": 2, "train.freeze": ("pooler",)}
    changes |= {"train.steps": 20, "train.checkpoint_every": 10, "train.keep_last": 2}
    config = task_config("classify", unbroken, task_file("classify", tmp_path), changes)
    run_training(config, run := tmp_path / "run")
    start, end = (open_model(source).params for source in (unbroken, run))
    parts = ("embeddings", "encoder", "pooler")
    moved = changed(*({part: params[part] for part in parts} for params in (start, end)))
    assert [name.split("/")[-2:] for name in moved] == [["query", "kernel"], ["value", "kernel"]]
    assert all(np.linalg.matrix_rank(x.reshape(32, -1), tol=1e-5) == 2 for x in moved.values())
    expected = flat(end)
    shutil.rmtree(run / "checkpoints/20")
    run_training(config, run)
    np.testing.assert_array_equal(weights(run), expected)
    assert export(open_model(run), tmp_path / "export")["architecture"].startswith("Bert")


def test_lora_is_adamw_on_the_factors():
    module = Bert(architecture(num_layers=1), heads=())
    kernel = ("encoder", "layer_0", "attention", "value", "kernel")

    def nested(leaf):
        for name in reversed(kernel):
            leaf = {name: leaf}
        return leaf

    def at(tree):
        return tree["encoder"]["layer_0"]["attention"]["value"]["kernel"]

    def loss(weight):
        return jax.numpy.sin(3 * weight).sum()

    keys = {
        "optimizer.name": "lora",
        "optimizer.lora.kernels": ("*/value",),
        "optimizer.clip_norm": 0,
    }
    ours = read(OptimizerSettings, checked(keys)).build(0.01, nested(at(module.param_specs())), 1)
    params = nested(first := at(random_params(module)))
    state = ours.init(params)
    plain, factors = optax.adamw(0.01, eps=1e-6, weight_decay=0.01), at(state[1][0])
    plain_state = plain.init(factors)

    def merged(factors):
        return first + (16 / 8) * (factors["a"] @ factors["b"]).reshape(first.shape)

    for _ in range(5):
        updates, state = ours.update(nested(jax.grad(loss)(at(params))), state, params)
        params = optax.apply_updates(params, updates)
        updates, plain_state = plain.update(
            jax.grad(lambda f: loss(merged(f)))(factors), plain_state, factors
        )
        factors = optax.apply_updates(factors, updates)
    np.testing.assert_allclose(at(params), merged(factors), atol=1e-5)
    assert abs(at(params) - first).max() > 0.05


def test_kernels_that_match_nothing_are_refused_before_the_run(unbroken, tmp_path):
    changes = {"optimizer.name": "lora", "optimizer.lora.kernels": ("q",)}
    config = task_config("classify", unbroken, task_file("classify", tmp_path), changes)
    with pytest.raises(InputError, match="no kernel"):
        run_training(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_layer_decay_scales_the_rate_of_each_factor(unbroken, corpus, tmp_path):
    """With the heads frozen, a decay of 0.5 in a model of one layer is half the rate."""
    changes = LORA | {"init_from": str(unbroken), "train.freeze": ("mlm", "nsp", "pooler")}

    def change(name, more):
        config = micro_config(corpus, changes | more)
        kernels = (
            bert.params["encoder"]["layer_0"]["attention"]["value"]["kernel"]
            for bert in (bert_jax.train(config, tmp_path / name), bert_jax.load(unbroken))
        )
        return np.subtract(*kernels)

    decayed = change("decayed", {"optimizer.layer_decay": 0.5, "train.learning_rate": 0.1})
    np.testing.assert_allclose(decayed, change("halved", {"train.learning_rate": 0.05}), atol=1e-6)
    assert abs(decayed).max() > 1e-2


def test_the_rows_of_added_words_are_trained_and_no_others(bert, unbroken, tmp_path):
    (tmp_path / "words").write_text("owlriver\n")
    (tmp_path / "text").write_text(sentence_lines(30).replace("owl", "owlriver"))
    tokenizer = with_words_from(bert.tokenizer, files.as_path(tmp_path / "words"))
    prepare([str(tmp_path / "text")], tmp_path / "corpus", tokenizer, workers=1)
    config = micro_config(tmp_path / "corpus", LORA | {"init_from": str(unbroken)})
    table = bert_jax.train(config, tmp_path / "run").params["embeddings"]["tokens"]
    old = bert.params["embeddings"]["tokens"]
    first = old[np.array(bert.tokenizer.encode("owlriver").ids)].mean(axis=0)
    np.testing.assert_array_equal(table[:-1], old)
    assert abs(table[-1] - first).max() > 1e-3
    assert bert_jax.train(config, tmp_path / "run").step == 4
