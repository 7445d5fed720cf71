"""Branches and extensions go on from a step's weights, optimizer state and place in the data."""

import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config import checked
from bert_jax.data.prepare import prepare
from bert_jax.parts import MaskedLM, register
from tests.support.runs import (
    column,
    in_process,
    micro_config,
    pretrain_arguments,
    snapshot,
    weights,
)
from tests.support.texts import sentence_lines

STABLE = {"train.decay": "constant", "train.steps": 40, "curriculum.fractions": (0.3, 0.7)}
SEEN = []


@register("watched")
class Watched(MaskedLM):
    def prepare(self, batch, keys):
        SEEN.extend(row.tobytes() for row in batch["token_ids"] if row.any())
        return batch


@pytest.fixture(scope="module")
def stable(corpus, tmp_path_factory):
    """A run at a constant rate, stopped at step 16. Like `unbroken`, it changes length at 12."""
    config, workdir = micro_config(corpus, STABLE), tmp_path_factory.mktemp("stable")
    bert_jax.train(config, workdir)
    for step in range(20, 41, 4):
        shutil.rmtree(workdir / f"checkpoints/{step}")
    return workdir


@pytest.fixture(scope="module")
def other_corpus(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    (folder / "text").write_text(sentence_lines(60, seed=1))
    return prepare([str(folder / "text")], folder / "corpus", bert.tokenizer, workers=1)["output"]


def rows_trained_on(config, workdir, **flags):
    SEEN.clear()
    bert_jax.train(
        checked(config, {"objective.name": "watched", "eval.batches": 0}), workdir, **flags
    )
    return set(SEEN)


@pytest.mark.parametrize("step", [8, 16])
def test_a_branch_with_a_decay_equals_the_straight_run(stable, corpus, tmp_path, step):
    config, before = micro_config(corpus, {"train.decay": "wsd"}), snapshot(stable)
    bert_jax.train(config, straight := tmp_path / "straight")
    for _ in range(2):  # The second time it is finished.
        bert_jax.train(
            config, branch := tmp_path / "branch", branch_from=stable / f"checkpoints/{step}"
        )
    np.testing.assert_array_equal(weights(branch), weights(straight))
    assert column(branch, "loss") == column(straight, "loss")
    assert column(branch, "learning_rate")[-1] < 3e-3 and snapshot(stable) == before


def test_a_branch_resumes_without_its_parent_and_from_no_other(stable, corpus, tmp_path, capsys):
    parent = shutil.copytree(stable / "checkpoints/8", tmp_path / "parent")
    command = pretrain_arguments(corpus, branch := tmp_path / "branch", f"--branch_from={parent}")
    assert in_process(capsys, *command)[0] == 0
    expected = weights(branch)
    for folder in (parent, branch / "checkpoints/20"):
        shutil.rmtree(folder)
    assert in_process(capsys, *command)[0] == 0
    np.testing.assert_array_equal(weights(branch), expected)
    shutil.copytree(stable / "checkpoints/12", parent)
    assert "did not branch from" in in_process(capsys, *command)[1]


@pytest.mark.parametrize(
    ("source", "changes", "message"),
    [
        ("", {}, r"not a checkpoint. Its steps are \[8, 12, 16\]"),
        ("saved", {}, "no optimizer state"),
        ("checkpoints/16", {"train.steps": 16}, "Nothing is left to train"),
        ("checkpoints/16", {"optimizer.name": "lamb"}, "another model or optimizer"),
        ("checkpoints/16", {"masking.rate": 0.3}, r"(?s)masking\.rate.*--accept_changes"),
    ],
)
def test_what_cannot_branch_is_refused(stable, corpus, bert, tmp_path, source, changes, message):
    bert.save(tmp_path / "saved")
    parent = tmp_path / source if source == "saved" else stable / source
    with pytest.raises(InputError, match=message):
        bert_jax.train(micro_config(corpus, changes), tmp_path / "branch", branch_from=parent)
    assert not (tmp_path / "branch").exists()


def test_an_extension_goes_on_from_where_it_was(corpus, other_corpus, tmp_path):
    config = micro_config(f"{corpus},{other_corpus}", {"curriculum.weights": ((3, 1), (1, 3))})
    first = rows_trained_on(config, tmp_path)
    second = rows_trained_on(checked(config, {"train.steps": 40}), tmp_path, accept_changes=True)
    assert column(tmp_path, "seq_length") == [16] * 12 + [32] * 28
    assert len(second) == 20 * 8 and not first & second


@pytest.mark.parametrize("change", ["weights", "order", "batch", "one phase"])
def test_a_branch_reads_no_row_again(corpus, other_corpus, tmp_path, change):
    """With fixed masks, a row that is read again in the same epoch is the same row."""
    config = micro_config(f"{corpus},{other_corpus}", {"data.weights": (1, 3), "masking.copies": 1})
    first = rows_trained_on(config, tmp_path / "parent")
    changes = {
        "weights": {"data.weights": (3, 1)},
        "order": {"data.path": f"{other_corpus},{corpus}"},
        "batch": {"curriculum.batch_sizes": (None, 2)},
        "one phase": {"curriculum.seq_lengths": (32,), "curriculum.fractions": (1,)},
    }[change]
    config, parent = (
        checked(config, changes | {"train.steps": 28}),
        tmp_path / "parent/checkpoints/20",
    )
    second = rows_trained_on(config, tmp_path / "branch", branch_from=parent)
    assert len(second) == (16 if change == "batch" else 64) and not first & second
    assert column(tmp_path / "branch", "tokens")[-1] == 8 * (12 * 16 + 8 * 32) + len(second) * 32
