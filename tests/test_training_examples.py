"""The examples of state without a gradient and of a callback, on the micro model."""

import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import bert_jax
from bert_jax.config import checked
from bert_jax.config.files import load_config
from bert_jax.training.setup import build_mesh
from bert_jax.training.sharded_steps import Steps
from tests.support.models import objective_of
from tests.support.runs import CHECKOUT, column, flat, micro_config, pretraining_of, rows, weights

BOTH = {"objective.name": "data2vec", "objective.nsp": False, "model.num_layers": 2}
BOTH |= {"curriculum.seq_lengths": (32,), "curriculum.fractions": (1,), "train.steps": 6}
BOTH |= {"train.checkpoint_every": 1, "model.dropout": 0, "model.attention_dropout": 0}
DECAYS = {"first_decay": 0.5, "last_decay": 0.9, "ramp": 4}
MESH = {"mesh.fsdp": 2, "mesh.tensor": 2, "train.remat": True, "train.accumulation": 2}


@pytest.fixture(scope="module")
def ema_run(corpus, tmp_path_factory):
    load_config(f"{CHECKOUT}/examples/ema_teacher.py")
    decays = {f"objective.data2vec.{name}": value for name, value in DECAYS.items()}
    config = micro_config(corpus, BOTH | decays | {"train.batch_size": 16})
    bert_jax.train(config, workdir := tmp_path_factory.mktemp("ema"))
    return config, workdir


@pytest.fixture(scope="module")
def grammar_run(corpus, tmp_path_factory):
    load_config(f"{CHECKOUT}/examples/new_callback.py")
    changes = {"train.callbacks": ("grammar",), "train.grammar.every": 4, "train.steps": 6}
    config = micro_config(
        corpus, changes | {"curriculum.fractions": (0, 1), "train.batch_size": 16}
    )
    bert_jax.train(config, workdir := tmp_path_factory.mktemp("grammar"))
    return config, workdir


def item(workdir, step, name):
    return ocp.StandardCheckpointer().restore(workdir / f"checkpoints/{step}/{name}")


def test_the_teacher_is_the_moving_average_of_the_weights(ema_run):
    _, workdir = ema_run
    average = weights(workdir, 1)  # The first step's rate is 0, so these are the first weights.
    for step, decay in zip(range(2, 7), [0.6, 0.7, 0.8, 0.9, 0.9], strict=True):
        average = decay * average + (1 - decay) * weights(workdir, step)
    np.testing.assert_allclose(flat(item(workdir, 6, "objective_state")), average, atol=1e-6)
    assert abs(average - weights(workdir)).max() > 1e-3


def test_the_loss_and_the_metric_against_numpy(ema_run):
    config, workdir = ema_run
    stage, bert = pretraining_of(config), bert_jax.load(workdir, 5)
    batch = stage.train_batch(stage.phases[0], 5).take(np.arange(16))
    row, slot = np.nonzero(batch["mlm_weights"])

    def at_the_targets(params, ids):
        out = bert.module.apply({"params": params}, ids, batch["segment_ids"], batch["mask"])
        return np.stack(out.layers[1:])[:, row, batch["mlm_positions"][row, slot]]

    text = batch["token_ids"].copy()
    text[row, batch["mlm_positions"][row, slot]] = batch["mlm_labels"][row, slot]
    theirs = at_the_targets(item(workdir, 5, "objective_state"), text)
    targets = ((theirs - theirs.mean(-1, keepdims=True)) / theirs.std(-1, keepdims=True)).mean(0)
    dense = item(workdir, 5, "objective")["regression"]
    guesses = at_the_targets(bert.params, batch["token_ids"])[-1] @ dense["kernel"] + dense["bias"]
    errors = abs(np.asarray(guesses) - targets)
    logged = rows(workdir)[5]
    huber = np.where(errors < 1, errors**2 / 2, errors - 0.5).mean()
    assert logged["latent_loss"] == pytest.approx(huber, rel=1e-4)
    assert logged["latent_size"] == pytest.approx(np.sqrt((targets**2).mean(-1)).mean(), rel=1e-4)


def test_the_teacher_resumes_bit_for_bit(ema_run, tmp_path):
    config, workdir = ema_run
    copy = shutil.copytree(workdir, tmp_path / "copy")
    for step in (4, 5, 6):
        shutil.rmtree(copy / f"checkpoints/{step}")
    assert set(bert_jax.train(config, copy).params) == {"embeddings", "encoder"}
    states = (flat(item(run, 6, "objective_state")) for run in (copy, workdir))
    np.testing.assert_array_equal(*states)
    assert column(copy, "loss") == column(workdir, "loss")


def test_the_teacher_is_sharded_like_the_weights(ema_run, eight_devices):
    config = checked(ema_run[0], MESH)
    with eight_devices():
        mesh = build_mesh(config, [], jax.devices())
    shardings = Steps(objective_of(config, 120), config, mesh).shardings
    assert shardings.objective_state["encoder"] == shardings.params["encoder"]
    assert not shardings.objective_state["embeddings"]["tokens"].is_fully_replicated


@pytest.mark.parametrize(
    ("run", "name"), [("ema_run", "latent_size"), ("grammar_run", "grammar_margin")]
)
@pytest.mark.long
def test_remat_accumulation_and_a_mesh_change_nothing(request, run, name, tmp_path, eight_devices):
    config, workdir = request.getfixturevalue(run)
    with eight_devices():
        bert_jax.train(checked(config, MESH | {"eval.batches": 0}), tmp_path)
    np.testing.assert_allclose(column(tmp_path, "loss"), column(workdir, "loss"), atol=1e-4)
    assert rows(tmp_path)[-1][name] == pytest.approx(rows(workdir)[-1][name], abs=1e-3)


@pytest.mark.long
def test_the_callback_scores_the_weights_of_its_step(grammar_run):
    _, workdir = grammar_run
    logged = {
        row["step"]: row["grammar_margin"] for row in rows(workdir) if "grammar_margin" in row
    }
    bert, source = bert_jax.load(workdir, 4), {}
    exec((CHECKOUT / "examples/new_callback.py").read_text().split("@register")[0], source)

    def log_likelihood(text):
        ids = bert.tokenizer.encode_batch([text])["token_ids"][0]
        masked = np.where(np.eye(len(ids)), bert.tokenizer.mask_id, ids)
        logits = np.einsum(
            "ssv->sv", bert.module.apply({"params": bert.params}, masked).logits["mlm"]
        )
        return (logits[np.arange(len(ids)), ids] - np.log(np.exp(logits).sum(-1)))[1:-1].sum()

    margin = np.mean([log_likelihood(good) - log_likelihood(bad) for good, bad in source["PAIRS"]])
    assert list(logged) == [4, 6] and logged[4] == pytest.approx(margin, abs=1e-3)
