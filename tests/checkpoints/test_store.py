import asyncio
import json
import shutil

import numpy as np
import orbax.checkpoint as ocp
import pytest

import bert_jax
from bert_jax.checkpoints import store
from bert_jax.errors import BertJaxError, InputError
from bert_jax.training.run import run_training
from tests.support.runs import flat, micro_config, pretrain_arguments, run, snapshot, weights


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "runs/x")


def test_loading_by_any_spelling_writes_nothing(copy, tmp_path, monkeypatch, unbroken):
    (copy / "checkpoints/24").mkdir()  # a save in progress
    shutil.rmtree(copy / "checkpoints/20/optimizer")  # never read
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    before = snapshot(tmp_path)

    async def in_event_loop():
        return bert_jax.load("~/runs/x")

    for bert in (
        bert_jax.load("runs/x"),
        bert_jax.load("runs/x/checkpoints/20/"),
        asyncio.run(in_event_loop()),
    ):
        assert (bert.step, bert.steps) == (20, [4, 8, 12, 16, 20])
        np.testing.assert_array_equal(flat(bert.params), weights(unbroken))
    assert "L=1, H=32, A=8" in repr(bert) and "step 20 of [4, 8" in repr(bert)
    assert snapshot(tmp_path) == before


def test_one_step_can_be_chosen_or_copied_alone(unbroken, tmp_path):
    alone = bert_jax.load(shutil.copytree(unbroken / "checkpoints/8", tmp_path / "eight"))
    np.testing.assert_array_equal(flat(alone.params), weights(unbroken, step=8))
    assert (weights(unbroken, step=8) != weights(unbroken)).any()
    assert (alone.config.train.steps, alone.tokenizer.vocab_size) == (20, 120)
    with pytest.raises(InputError, match=r"no step 9, only \[4, 8"):
        bert_jax.load(unbroken, step=9)


def test_orbax_alone_reads_the_weights(unbroken):
    params = ocp.StandardCheckpointer().restore(unbroken / "checkpoints/20/params")
    np.testing.assert_array_equal(flat(params), weights(unbroken))


def test_a_truncated_checkpoint_names_the_last_good_one(copy, corpus):
    shutil.rmtree(copy / "checkpoints/20")
    largest = max(
        copy.glob("checkpoints/16/params/ocdbt*/d/*"), key=lambda path: path.stat().st_size
    )
    largest.write_bytes(largest.read_bytes()[:100])
    for attempt in (lambda: bert_jax.load(copy), lambda: run_training(micro_config(corpus), copy)):
        with pytest.raises(InputError, match=r"(?s)16 is damaged.*last good checkpoint is step 12"):
            attempt()
    assert largest.exists() and len((copy / "metrics.jsonl").read_text().splitlines()) == 20


def test_an_outage_is_not_taken_for_damage(unbroken, monkeypatch):
    def unreachable(path):
        raise ConnectionResetError

    monkeypatch.setattr(store.files, "is_remote", lambda path: True)
    monkeypatch.setattr(store.files, "read_json", unreachable)
    with pytest.raises(BertJaxError, match="could not be reached") as raised:
        store.read_model(store.files.Path(unbroken / "checkpoints/20"))
    assert raised.value.exit_code == 1


def test_a_newer_format_is_refused_by_name(copy):
    path = copy / "checkpoints/20/run/metadata"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        bert_jax.load(copy)


def test_a_failed_last_save_fails_the_run_and_spares_older_steps(copy, corpus, unbroken):
    shutil.rmtree(copy / "checkpoints/20")
    arguments = pretrain_arguments(corpus, copy, "--config.train.keep_last=1")
    no_room = 'ulimit -f 30 && exec "$BERT_JAX_PYTHON" -m bert_jax "$@"'  # Writes fail past 30 kB.
    ended = run(
        ["bash", "-c", no_room, "-", *arguments], JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="999"
    )
    assert ended.returncode == 1 and "could not be saved" in ended.stderr, ended.stderr
    np.testing.assert_array_equal(weights(copy), weights(unbroken, step=16))
