"""Pre-training on token ids from the user's own code."""

import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config import COUNT
from bert_jax.parts import TokenSource, key, register
from tests.support.runs import column, micro_config, pretraining_of, rows

PLAIN = {"objective.nsp": False, "curriculum.seq_lengths": (16,), "curriculum.fractions": (1,)}


@register("repeats")
class Repeats(TokenSource):
    """Example n is the id n + 5, a few times over."""

    vocab_size = 40
    first_id: int = key(5, COUNT, "")

    def size(self, split):
        return 24 if split == "train" else 8

    def token_ids(self, split, number, length):
        return np.full(min(length, 3 + number), self.first_id + number)


@register("from_file")
class FromFile(TokenSource):
    def token_ids(self, split, number, length):
        return np.load(self.config.data.path)[number % 4, :length]


def test_an_epoch_has_each_example_once_between_special_tokens():
    changes = PLAIN | {"data.source": "repeats", "masking.mask": 0, "masking.random": 0}
    stage = pretraining_of(micro_config(None, changes))
    epochs = [stage.train_batch(stage.phases[0], step).take(np.arange(24)) for step in (0, 3)]
    cls, sep = stage.tokenizer.cls_id, stage.tokenizer.sep_id
    expected = [[cls, *[5 + n] * min(14, 3 + n), sep] for n in range(24)]
    for batch in epochs:
        assert sorted(ids[ids > 0].tolist() for ids in batch["token_ids"]) == expected
        counts = [max(1, round(0.15 * length)) for length in batch["mask"].sum(1)]
        assert batch["mlm_weights"].sum(1).tolist() == counts
    assert (epochs[0]["token_ids"] != epochs[1]["token_ids"]).any()


def test_a_run_without_a_corpus_learns_and_resumes(tmp_path):
    changes = {"data.source": "repeats", "train.steps": 60, "train.learning_rate": 0.02}
    config = micro_config(None, PLAIN | changes | {"train.checkpoint_every": 50})
    assert bert_jax.train(config, tmp_path).tokenizer.vocab_size == 40
    losses = column(tmp_path, "loss")
    assert rows(tmp_path)[-1]["heldout_mlm_loss"] < np.log(40) - 0.7
    shutil.rmtree(tmp_path / "checkpoints/60")
    bert_jax.train(config, tmp_path)
    assert column(tmp_path, "loss") == losses


def test_other_contents_are_a_change(tmp_path):
    np.save(file := tmp_path / "ids.npy", np.arange(5, 45).reshape(4, 10))
    config = micro_config(file, PLAIN | {"data.source": "from_file", "train.steps": 1})
    bert_jax.train(config, tmp_path / "run")
    np.save(file, np.arange(6, 46).reshape(4, 10))
    with pytest.raises(InputError, match=r"fingerprint of data\.path"):
        bert_jax.train(config, tmp_path / "run")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective.nsp": True}, "objective.nsp=False"),
        ({"data.repeats.first_id": 40}, "from 0 to 39"),
    ],
)
def test_what_it_cannot_give_is_refused_before_the_run(tmp_path, changes, message):
    config = micro_config(None, PLAIN | {"data.source": "repeats"} | changes)
    with pytest.raises(InputError, match=message):
        bert_jax.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
