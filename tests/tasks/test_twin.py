"""Two one-directional models that a head reads together, as in ELMo."""

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.model import Bert, Readout
from tests.support.models import architecture, random_params
from tests.support.runs import micro_config
from tests.support.tasks import task_config, task_file

IDS = np.random.default_rng(0).integers(5, 50, (1, 10))


def test_the_head_reads_the_chosen_layers_of_both():
    readout = Readout(layers=(-3, -1), twin=True)
    module = Bert(architecture(direction="left_to_right"), heads=("span",), readout=readout)
    params = random_params(module)
    out = jax.jit(module.apply)({"params": params}, IDS)
    twin = Bert(architecture(direction="right_to_left"), heads=())
    theirs = jax.jit(twin.apply)({"params": params["twin"]}, IDS).layers
    top = np.concatenate([layers[n] for n in (0, 2) for layers in (out.layers, theirs)], axis=-1)
    expected = top @ params["span"]["kernel"] + params["span"]["bias"]
    np.testing.assert_allclose(out.logits["span"], expected, atol=1e-4)
    with pytest.raises(InputError, match="twin needs token_ids"):
        module.apply({"params": params}, input_embeddings=out.layers[0])


def test_frozen_twins_tag_words_and_must_be_opposite(corpus, tmp_path):
    short = {"curriculum.seq_lengths": (16,), "curriculum.fractions": (1,), "train.steps": 2}
    for direction in ("left_to_right", "right_to_left"):
        changes = {"objective.nsp": False, "model.direction": direction, "eval.batches": 0}
        bert_jax.train(micro_config(corpus, short | changes), tmp_path / direction)
    file, forward = task_file("ner", tmp_path), tmp_path / "left_to_right"
    elmo = {"readout.twin": str(tmp_path / "right_to_left"), "readout.frozen": True}
    both = bert_jax.train(config := task_config("ner", forward, file, elmo), tmp_path / "elmo")
    assert both.evaluate("ner", file)["f1"] > 50
    assert both.predict([["the", "Owl"]])[0].tags == ("O", "B-WHO")
    with pytest.raises(InputError, match="must be right_to_left"):
        bert_jax.train(checked(config, {"readout.twin": str(forward)}), tmp_path / "alike")
