import json
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.config.curriculum import phases_of
from bert_jax.config.schedules import Schedule
from bert_jax.data.prepare import prepare
from bert_jax.data.prepare.vocabulary import NewVocabulary
from bert_jax.errors import Diverged, InputError
from bert_jax.storage import files
from bert_jax.storage.lock import FolderLock
from bert_jax.tasks.heldout_scores import Heldout
from bert_jax.training.compilation_cache import compilation_cache_for
from bert_jax.training.run import run_training
from bert_jax.training.sharded_steps import Steps
from tests.support.runs import (
    column,
    in_process,
    micro_config,
    pretrain_arguments,
    pretraining_of,
    rows,
    snapshot,
    weights,
)
from tests.support.texts import sentence_lines

ONE_PHASE = {"curriculum.fractions": (1, 0), "train.steps": 4}


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


@pytest.fixture
def no_compiling(monkeypatch):
    def fail(*_):
        pytest.fail("It got as far as compiling.")

    monkeypatch.setattr(jax.stages.Lowered, "compile", fail)
    monkeypatch.setattr(Steps, "initial_state", fail)


def prepared(tmp_path, text, tokenizer):
    (tmp_path / "text").write_text(text)
    return prepare([str(tmp_path / "text")], tmp_path / "corpus", tokenizer, workers=1)["output"]


def test_a_run_learns_and_records_itself(unbroken):
    assert column(unbroken, "step") == list(range(1, 21))
    assert column(unbroken, "seq_length") == [16] * 12 + [32] * 8
    assert column(unbroken, "learning_rate")[:4] == pytest.approx([0, 1.5e-3, 3e-3, 3e-3 * 17 / 18])
    first, *_, last = rows(unbroken)
    assert first["loss"] == pytest.approx(np.log(120) + np.log(2), abs=0.15)
    assert last["heldout_mlm_loss"] < first["mlm_loss"] - 0.3
    assert last["heldout_mlm_perplexity"] == pytest.approx(np.exp(last["heldout_mlm_loss"]))
    assert json.loads((unbroken / "config.json").read_text())["model"]["intermediate_size"] == 128


def test_a_finished_run_says_so_and_repeats_its_result(copy, corpus, capsys, caplog):
    _, result = in_process(capsys, *pretrain_arguments(corpus, copy))
    assert "is finished" in caplog.text
    assert (result["step"], result["nsp_accuracy"]) == (20, rows(copy)[-1]["heldout_nsp_accuracy"])


def test_held_out_scores_count_each_example_once_whatever_the_batch(unbroken, corpus, tmp_path):
    """A first step has a rate of 0, so this run scores the weights that it starts from."""
    changes = {
        "init_from": str(unbroken),
        "train.steps": 1,
        "curriculum.fractions": (0, 1),
        "seed": 5,
    }
    changes |= {"train.batch_size": 6, "train.accumulation": 2}
    result = run_training(micro_config(corpus, changes), tmp_path)
    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))
    for name in ("mlm_loss", "mlm_accuracy", "nsp_loss", "unigram_loss"):
        assert result[name] == pytest.approx(rows(unbroken)[-1][f"heldout_{name}"], rel=1e-5)


def test_resuming_exactly_at_the_switch_of_length(copy, corpus, unbroken):
    shutil.rmtree(copy / "checkpoints/20")
    (copy / "checkpoints/16/commit_success.txt").unlink()  # half-written
    run_training(
        micro_config(
            corpus, {"train.keep_last": 1, "train.keep_every": 8, "train.checkpoint_every": 2}
        ),
        copy,
    )
    np.testing.assert_array_equal(weights(copy), weights(unbroken))
    assert column(copy, "loss") == column(unbroken, "loss") and rows(copy)[12]["learning_rate"] > 0
    assert bert_jax.load(copy).steps == [4, 8, 12, 16, 20]


def test_a_change_that_affects_the_results_is_refused_unless_accepted(copy, corpus):
    before = weights(copy)
    with pytest.raises(InputError, match=r"train\.steps: 20 -> 21"):
        run_training(micro_config(corpus, {"train.steps": 21}), copy)
    with pytest.raises(InputError, match=r"model\.num_layers: 1 -> 2"):
        run_training(micro_config(corpus, {"model.num_layers": 2}), copy, accept_changes=True)
    np.testing.assert_array_equal(weights(copy), before)
    assert (
        run_training(micro_config(corpus, {"train.steps": 21}), copy, accept_changes=True)["step"]
        == 21
    )
    accepted = json.loads((copy / "run.json").read_text())["accepted_changes"]
    assert accepted == [{"step": 20, "changes": {"train.steps": [20, 21]}}]


def test_a_corpus_is_known_by_its_content(copy, corpus, bert, tmp_path):
    moved = shutil.copytree(corpus, tmp_path / "moved")
    assert (
        run_training(micro_config(moved, {"train.remat": True, "train.log_every": 5}), copy)["step"]
        == 20
    )
    with pytest.raises(InputError, match=r"fingerprint of data\.path"):
        run_training(micro_config(prepared(tmp_path, sentence_lines(9), bert.tokenizer)), copy)


def test_other_initial_weights_make_another_run(unbroken, corpus, tmp_path):
    def start_from(source):
        return run_training(
            micro_config(corpus, {**ONE_PHASE, "init_from": str(source)}), tmp_path / "run"
        )

    source = shutil.copytree(unbroken / "checkpoints/20", tmp_path / "source")
    result = start_from(source)
    shutil.rmtree(source)
    assert start_from(source) == start_from(unbroken) == result
    with pytest.raises(InputError, match="fingerprint of init_from"):
        start_from(unbroken / "checkpoints/4")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.path": None}, "data.path"),
        ({"model.vocab_size": 100}, "model.vocab_size is 100"),
        ({"curriculum.seq_lengths": (16, 128)}, "model.max_positions is 64"),
        ({"model.num_heads": 5}, "model.num_heads"),
        ({"train.accumulation": 3}, "train.batch_size is 8.*6 or 9 would do"),
        ({"mesh.fsdp": 2}, "mesh.fsdp"),
    ],
)
def test_bad_configs_are_refused_before_anything_is_made(
    corpus, tmp_path, no_compiling, changes, message
):
    with pytest.raises(InputError, match=message):
        run_training(micro_config(corpus, changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_init_from_must_match_in_shape_and_vocabulary(unbroken, corpus, tmp_path, no_compiling):
    with pytest.raises(InputError, match="num_layers is 3 in the config and 1 in the weights"):
        run_training(
            micro_config(corpus, {"init_from": str(unbroken), "model.num_layers": 3}),
            tmp_path / "run",
        )
    other = prepared(tmp_path, sentence_lines(9), NewVocabulary("wordpiece", 120))
    with pytest.raises(InputError, match="another vocabulary"):
        run_training(micro_config(other, {"init_from": str(unbroken)}), tmp_path / "run")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Owls hunt.\n\nThey fly.\n\nMice hide.\n", "documents of one sentence"),
        (sentence_lines(1), "one document"),
    ],
    ids=["lone sentences", "one document"],
)
def test_text_that_cannot_give_nsp_labels_names_the_way_out(bert, tmp_path, text, cause):
    corpus = prepared(tmp_path, text, bert.tokenizer)
    with pytest.raises(InputError, match=f"{cause}.*objective.nsp=False"):
        run_training(micro_config(corpus), tmp_path / "run")
    result = run_training(
        micro_config(corpus, {**ONE_PHASE, "objective.nsp": False}), tmp_path / "run"
    )
    assert (result["step"], result["nsp_accuracy"]) == (4, None)


def test_sentencepiece_packing_whole_words_lamb_and_the_profiler_in_one_run(tmp_path):
    corpus = prepared(tmp_path, sentence_lines(30), NewVocabulary("sentencepiece", 60))
    changes = {"data.pack": True, "masking.whole_word": True, "optimizer.name": "lamb"}
    changes |= {"train.profile_at": 2, "train.learning_rate": 0.03, "curriculum.fractions": (0, 1)}
    result = run_training(micro_config(corpus, changes), tmp_path / "run")
    assert result["mlm_loss"] < rows(tmp_path / "run")[0]["mlm_loss"] - 0.3
    assert list(tmp_path.glob("run/tensorboard/plugins/profile/*/*.xplane.pb"))


def test_divergence_names_its_step_and_replaces_no_checkpoint(corpus, tmp_path, monkeypatch):
    rate = Schedule.learning_rate
    monkeypatch.setattr(
        Schedule, "learning_rate", lambda self, step: np.inf if step == 4 else rate(self, step)
    )
    with pytest.raises(Diverged, match="step 6"):
        run_training(micro_config(corpus, {"train.log_every": 100, "train.keep_last": 1}), tmp_path)
    assert bert_jax.load(tmp_path).steps == [4] and np.isfinite(weights(tmp_path)).all()


def test_a_workdir_in_use_or_not_ours_is_left_alone(corpus, tmp_path, no_compiling):
    with FolderLock(files.Path(tmp_path)), pytest.raises(InputError, match="in use"):
        run_training(micro_config(corpus), tmp_path)
    (tmp_path / "config.json").write_text("{}")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="not from a bert_jax run"):
        run_training(micro_config(corpus), tmp_path)
    assert snapshot(tmp_path) == before


@pytest.mark.full
def test_tensorboard_shows_each_step_once_after_a_resume(copy, corpus):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    shutil.rmtree(copy / "checkpoints/20")
    run_training(micro_config(corpus), copy)
    events = EventAccumulator(str(copy / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in events] == column(copy, "step")
    assert [event.value for event in events] == pytest.approx(column(copy, "loss"))


def test_the_optimizer_cannot_change_even_if_changes_are_accepted(copy, corpus):
    with pytest.raises(InputError, match=r"(?s)another model or optimizer.*adamw -> lamb"):
        run_training(micro_config(corpus, {"optimizer.name": "lamb"}), copy, accept_changes=True)


def test_full_sentences_need_only_one_segment(corpus, tmp_path):
    changes = {"objective.nsp": False, "objective.full_sentences": True, "model.num_segments": 1}
    changes |= {"eval.batches": 0}
    bert = bert_jax.train(micro_config(corpus, ONE_PHASE | changes), tmp_path)
    assert bert.params["embeddings"]["segments"].shape == (1, 32) and bert.step == 4


def test_the_unigram_loss_is_worked_out_once_for_each_phase(corpus, monkeypatch):
    config, calls = micro_config(corpus), []
    monkeypatch.setattr(Heldout, "_compute_unigram_loss", lambda _, phase: calls.append(phase))
    task = pretraining_of(config)
    for phase in phases_of(config) * 3:
        task.evaluate(phase, SimpleNamespace(means=lambda *_: {"mlm_loss": 1.0}))
    assert calls == phases_of(config)


@pytest.mark.parametrize(("setting", "used"), [("off", None), (None, "from_jax"), ("own", "own")])
def test_the_configs_compilation_cache_wins_over_the_environments(
    tmp_path, monkeypatch, setting, used
):
    monkeypatch.chdir(tmp_path)
    with compilation_cache_for(
        {"train": {"compilation_cache": "from_jax"}}, files.Path(tmp_path)
    ):  # as its variable sets it
        with compilation_cache_for({"train": {"compilation_cache": setting}}, files.Path(tmp_path)):
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            jax.jit(lambda x: x + 1)(np.ones(3))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        assert [path.name for path in tmp_path.iterdir()] == ([used] if used else [])
