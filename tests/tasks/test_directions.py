"""Which tokens each output may depend on, and what the one-directional objectives predict."""

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.config import checked
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.training.run import run_training
from tests.support.models import architecture, random_params
from tests.support.runs import micro_config
from tests.support.tasks import task_config, task_file
from tests.support.texts import numbered_split

SPLIT, TOKENIZER = numbered_split(40, sentences=(1, 5), tokens=(2, 9))
PACKED = np.array([1, 1, 1, 1, 2, 2, 2, 0])
ALLOWED = {"both": np.ones((8, 8), bool), "left_to_right": np.tri(8, dtype=bool)}
ALLOWED["right_to_left"] = ALLOWED["left_to_right"].T


def dependence(module, params, mask, output):
    """[i, j]: whether output i moves when token j is replaced."""
    ids = np.tile(np.arange(10, 18), (9, 1))
    ids[1:][np.eye(8, dtype=bool)] = 30
    packing = {"cls_positions": np.tile([0, 4], (9, 1)), "mask": np.tile(mask, (9, 1))}
    out = output(jax.jit(module.apply)({"params": params}, ids, **packing))
    return (np.abs(out[1:] - out[0]).max(axis=-1) > 1e-6).T


@pytest.mark.parametrize("direction", ALLOWED)
def test_an_output_depends_on_exactly_the_tokens_that_it_may_see(direction):
    module = Bert(architecture(direction=direction))
    params = random_params(module)
    for mask in (np.ones(8, int), PACKED):
        expected = ALLOWED[direction] & (mask[:, None] == mask)
        found = dependence(module, params, mask, lambda out: out.logits["mlm"])
        np.testing.assert_array_equal(found, expected)
    whole_example = np.array([[1], [2]]) == PACKED
    found = dependence(module, params, PACKED, lambda out: out.pooled)
    np.testing.assert_array_equal(found, whole_example)


@pytest.mark.parametrize(("direction", "step"), [("left_to_right", 1), ("right_to_left", -1)])
@pytest.mark.parametrize("pack", [False, True])
def test_every_token_is_predicted_from_the_one_before_it(direction, step, pack):
    config = checked(
        {"model": {"direction": direction}, "objective": {"nsp": False}, "data": {"pack": pack}}
    )
    batch = Examples(SPLIT, TOKENIZER, RowFormat.from_config(config), 48, Keys.from_seed(0)).batch(
        np.arange(12)
    )
    row, slot = np.nonzero(batch["mlm_weights"])
    reader, ids = batch["mlm_positions"][row, slot], batch["token_ids"]
    np.testing.assert_array_equal(batch["mlm_labels"][row, slot], ids[row, reader + step])
    np.testing.assert_array_equal(batch["mask"][row, reader], batch["mask"][row, reader + step])
    assert len(row) == (ids >= 5).sum() and TOKENIZER.mask_id not in ids


@pytest.mark.parametrize("length", [8, 24, 64])
def test_full_sentences_cover_the_corpus_with_a_separator_between_documents(length):
    config = checked(
        {"objective": {"nsp": False, "full_sentences": True}, "masking": {"mask": 0, "random": 0}}
    )
    examples = Examples(SPLIT, TOKENIZER, RowFormat.from_config(config), length, Keys.from_seed(0))
    batch = examples.batch(np.arange(examples.rows_per_epoch))
    found = sorted(
        ids[mask > 0].tolist() for ids, mask in zip(batch["token_ids"], batch["mask"], strict=True)
    )
    expected, sep = [[]], TOKENIZER.sep_id
    for number in range(SPLIT.num_sentences):
        sentence = SPLIT.tokens[slice(*SPLIT.sentence_starts[number : number + 2])].tolist()
        joined = [sep] * (number in SPLIT.document_starts and number > 0) + sentence
        if expected[-1] and len(expected[-1] + joined) > length - 2:
            expected.append(sentence)
        else:
            expected[-1] += joined
    assert not batch["segment_ids"].any()
    for row, wanted in zip(found, expected, strict=True):
        start = wanted.index(row[1])  # A sentence that is longer than a row is cut at either end.
        assert row == [TOKENIZER.cls_id, *wanted[start : start + length - 2], sep]
        assert len(row) - 2 == min(len(wanted), length - 2)


def test_one_way_models_stay_so_when_fine_tuned(corpus, tmp_path):
    short = {
        "curriculum.seq_lengths": (16,),
        "curriculum.fractions": (1,),
        "train.steps": 2,
        "eval.batches": 0,
    }
    changes = {"objective.nsp": False, "model.direction": "left_to_right", **short}
    run_training(micro_config(corpus, changes), tmp_path / "left_to_right")
    file, forward = task_file("ner", tmp_path), tmp_path / "left_to_right"
    run_training(task_config("ner", forward, file, {"train.steps": 3}), tmp_path / "tagger")
    tagger = bert_jax.load(tmp_path / "tagger")
    found = dependence(tagger.module, tagger.params, PACKED, lambda out: out.logits["tagger"])
    np.testing.assert_array_equal(found, ALLOWED["left_to_right"] & (PACKED[:, None] == PACKED))
    with pytest.raises(InputError, match="left_to_right"):
        export(open_model(forward), tmp_path / "exported")
