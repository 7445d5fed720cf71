"""Importing and exporting, without PyTorch. test_against_transformers.py has the peer."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from flax import serialization, traverse_util

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.errors import InputError
from bert_jax.tokenization import SPECIAL_TOKENS
from bert_jax.training.run import run_training
from tests.support.models import saved_model
from tests.support.runs import flat, in_process, micro_config, snapshot, weights
from tests.support.texts import WORDS, wordpiece

MODEL = saved_model(wordpiece(*WORDS, "Owl", lowercase=False))


@pytest.fixture
def folder(tmp_path):
    export(MODEL, tmp_path / "model")
    return tmp_path / "model"


def take_weights(folder):
    tensors = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    return tensors


def edit_weights(folder, edit):
    safetensors.numpy.save_file(edit(take_weights(folder)), folder / "model.safetensors")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


def replace(folder, old, new, value):
    (folder / old).unlink()
    (folder / new).write_text(json.dumps(value))


def pipeline(vocab):
    return {
        "normalizer": {"type": "BertNormalizer"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "continuing_subword_prefix": "##",
            "vocab": dict.fromkeys(SPECIAL_TOKENS, 0) | vocab,
        },
    }


def without(*prefixes):
    return lambda tensors: {k: v for k, v in tensors.items() if not k.startswith(prefixes)}


def test_a_run_comes_back_bit_for_bit(unbroken, bert, tmp_path, capsys):
    _, result = in_process(capsys, "export", f"--model={unbroken}", f"--output={tmp_path}/out")
    back = bert_jax.load(result["output"])
    np.testing.assert_array_equal(flat(back.params), flat(bert.params))
    assert back.tokenizer == bert.tokenizer and back.module == bert.module


def test_old_spellings_and_extras_load(folder, caplog):
    def respell(tensors):
        tensors = {k.removeprefix("bert."): v for k, v in tensors.items()}
        tensors = {
            k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v
            for k, v in tensors.items()
        }
        tensors["cls.predictions.decoder.weight"] = tensors[
            "embeddings.word_embeddings.weight"
        ].copy()
        return tensors | {"embeddings.position_ids": np.arange(64), "crf.transitions": np.ones(3)}

    edit_weights(folder, respell)
    np.testing.assert_array_equal(weights(folder), flat(MODEL.params))
    assert "dropped" in caplog.text and "crf.transitions" in caplog.text


def test_sharded_bfloat16_safetensors(folder):
    tensors = take_weights(folder)
    shard_of = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        own = {k: v.astype(ml_dtypes.bfloat16) for k, v in tensors.items() if shard_of[k] == shard}
        safetensors.numpy.save_file(own, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    np.testing.assert_array_equal(weights(folder), flat(MODEL.params).astype(ml_dtypes.bfloat16))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": "../x"}}))
    with pytest.raises(InputError, match="not a plain file name"):
        open_model(folder)


def test_flax_msgpack(folder):
    tree = {}
    for name, value in take_weights(folder).items():
        leaf = (
            "scale" if "LayerNorm" in name else "embedding" if "_embeddings" in name else "kernel"
        )
        name = name.replace(".weight", f".{leaf}")
        tree[name] = value.T if name.endswith("kernel") else value
    (folder / "flax_model.msgpack").write_bytes(
        serialization.msgpack_serialize(traverse_util.unflatten_dict(tree, sep="."))
    )
    np.testing.assert_array_equal(weights(folder), flat(MODEL.params))


def test_missing_heads_are_refused_only_when_used(folder):
    edit_weights(folder, without("cls.", "bert.pooler."))
    bert = bert_jax.load(folder)
    assert bert.encode("the owl").pooled is None
    with pytest.raises(InputError, match="no MLM head"):
        bert.fill_mask("the [MASK]")


def test_casing_is_stored_or_else_read_from_the_vocabulary(folder, caplog):
    assert open_model(folder).tokenizer.encode("Owl").tokens == ["Owl"]
    (folder / "tokenizer_config.json").unlink()
    with caplog.at_level("INFO", "bert_jax"):
        assert open_model(folder).tokenizer == MODEL.tokenizer
    assert "looks cased" in caplog.text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda f: edit_weights(f, without("bert.encoder.layer.1.output.dense.bias")),
            "lacks.*layer.1.output.dense.bias",
        ),
        (lambda f: edit_weights(f, without("bert.pooler.")), "lacks.*pooler"),
        (
            lambda f: edit_weights(
                f, lambda t: t | {"cls.predictions.decoder.weight": np.ones((32, 16))}
            ),
            "untied",
        ),
        (lambda f: edit_config(f, num_hidden_layers=1), "Bert of 1 layers.*layer.1"),
        (lambda f: edit_config(f, num_hidden_layers=3), "lacks.*layer.2"),
        (lambda f: edit_config(f, intermediate_size=8), "but its config says"),
        (lambda f: edit_config(f, model_type="t5"), "model_type is 't5'"),
        (lambda f: edit_config(f, position_embedding_type="relative_key"), "relative_key"),
        (lambda f: edit_config(f, hidden_act="mish"), "mish"),
        (
            lambda f: (f / "model.safetensors").write_bytes(b"cut"),
            "model.safetensors cannot be read",
        ),
        (
            lambda f: (f / "vocab.txt").write_text("\n".join([*MODEL.tokenizer.vocab, "x"])),
            "token table has",
        ),
        (lambda f: (f / "vocab.txt").unlink(), "no tokenizer"),
        (lambda f: edit_config(f, num_hidden_layers=10**9), "from 1 to 1,000"),
        (
            lambda f: replace(
                f, "model.safetensors", "model.safetensors.index.json", {"weight_map": ["x"]}
            ),
            "no valid weight_map",
        ),
        (
            lambda f: replace(f, "vocab.txt", "tokenizer.json", pipeline({"owl": 10**12})),
            "do not count up from 0",
        ),
    ],
)
def test_what_differs_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        open_model(folder)


def test_export_finishes_its_own_work_and_overwrites_nothing_else(folder):
    (folder / "config.json").unlink()
    export(MODEL, folder)
    before = snapshot(folder)
    with pytest.raises(InputError, match="already holds"):
        export(saved_model(MODEL.tokenizer, num_layers=1), folder)
    assert snapshot(folder) == before and (folder / "config.json").exists()


def test_what_transformers_cannot_express_is_refused(tmp_path):
    with pytest.raises(
        InputError, match="both BertForTokenClassification and BertForQuestionAnswering"
    ):
        export(saved_model(MODEL.tokenizer, ("tagger", "span"), ("a", "b")), tmp_path)


def test_an_imported_model_starts_a_run_with_new_heads_logged(corpus, bert, tmp_path, caplog):
    source = saved_model(
        bert.tokenizer, ("mlm", "span"), activation="gelu_tanh", hidden_size=32, num_heads=8
    )
    export(source, tmp_path / "source")
    changes = {
        "init_from": str(tmp_path / "source"),
        "model.num_layers": None,
        "train.steps": 1,
        "curriculum.fractions": (1, 0),
    }
    with caplog.at_level("INFO", "bert_jax"):
        run_training(micro_config(corpus, changes), tmp_path / "run")
    assert "new: pooler, nsp" in caplog.text and "dropped: span" in caplog.text
    started = open_model(tmp_path / "run")  # Its one step had a rate of 0.
    np.testing.assert_array_equal(flat(started.params["encoder"]), flat(source.params["encoder"]))
    assert started.config.model.activation == "gelu_tanh"
