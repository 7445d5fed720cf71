"""What a released folder states about its tokenizer and its head is followed, or refused."""

import json

import numpy as np
import pytest
from scipy.special import expit

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.errors import InputError
from tests.support.models import saved_model
from tests.support.texts import WORDS, wordpiece

TOKENIZER = wordpiece(*WORDS, "[", "]", "e", "##1", "[E1]")
MARKER = TOKENIZER.vocab.index("[E1]")


def released(folder, file, stated, **model):
    export(saved_model(TOKENIZER, **model), folder)
    stored = json.loads((folder / file).read_text()) if (folder / file).exists() else {}
    (folder / file).write_text(json.dumps(stored | stated))
    return folder


@pytest.mark.parametrize(
    ("file", "stated"),
    [
        ("added_tokens.json", {"[E1]": MARKER}),
        (
            "tokenizer_config.json",
            {"added_tokens_decoder": {MARKER: {"content": "[E1]", "special": True}}},
        ),
        ("special_tokens_map.json", {"additional_special_tokens": ["[E1]"]}),
    ],
)
def test_a_marker_in_the_vocabulary_is_one_token_through_export_too(tmp_path, file, stated):
    export(open_model(released(tmp_path / "a", file, stated)), tmp_path / "b")
    for name in "ab":
        tokens = bert_jax.load(tmp_path / name).tokenizer.encode("the [E1] owl [SEP]").tokens
        assert tokens[:4] == ["the", "[E1]", "owl", "["]


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
def test_a_tokenizer_that_needs_a_dictionary_is_refused_by_name(tmp_path, file):
    released(tmp_path, file, {"tokenizer_class": "BertJapaneseTokenizer"})
    if file == "config.json":
        (tmp_path / "tokenizer_config.json").unlink()
    with pytest.raises(InputError, match="BertJapaneseTokenizer"):
        bert_jax.load(tmp_path)


@pytest.mark.parametrize("kind", ["regression", "multi_label_classification"])
def test_a_head_that_is_no_softmax_is_not_read_as_one(tmp_path, kind):
    model = {"heads": ("pooler", "classifier"), "labels": ("a", "b", "c")}
    bert = bert_jax.load(released(tmp_path / "a", "config.json", {"problem_type": kind}, **model))
    inputs = bert.tokenizer.encode_batch("the owl")
    [logits] = bert.module.apply({"params": bert.params}, **inputs).logits["classifier"]
    found = bert.predict("the owl")
    if kind != "regression":
        assert found.labels == tuple(np.array(bert.labels)[logits > 0])
        found, logits = list(found.probabilities.values()), expit(logits)
    np.testing.assert_allclose(found, logits, atol=1e-5)
    export(open_model(tmp_path / "a"), tmp_path / "b")
    assert json.loads((tmp_path / "b/config.json").read_text())["problem_type"] == kind


def test_a_single_number_stays_one_through_export(tmp_path):
    model = {"heads": ("pooler", "classifier"), "labels": ("score",)}
    plain = bert_jax.load(released(tmp_path / "plain", "config.json", {}, **model))
    stated = released(tmp_path / "a", "config.json", {"problem_type": "regression"}, **model)
    export(open_model(stated), tmp_path / "b")
    assert json.loads((tmp_path / "b/config.json").read_text())["problem_type"] == "regression"
    assert bert_jax.load(tmp_path / "b").predict("the", "owl") == plain.predict("the", "owl")


def test_a_stated_cls_pooling_is_used(tmp_path):
    export(saved_model(TOKENIZER, embed_pooling="cls"), tmp_path)
    bert = bert_jax.load(tmp_path)
    np.testing.assert_allclose(
        bert.embed("the owl"), bert.encode("the owl").sequence[:, 0], atol=1e-5
    )
