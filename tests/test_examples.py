"""The files in examples/, copied elsewhere and shrunk to the micro model."""

import json
import pathlib
import re
import shutil
import sys

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit

import bert_jax
from bert_jax.config import checked, flatten
from bert_jax.config.checks import changed_values
from bert_jax.config.curriculum import phases_of
from bert_jax.config.files import load_config
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.tasks.supervised.base import find_task
from bert_jax.training.setup import build_mesh
from bert_jax.training.sharded_steps import Steps
from tests.support.models import architecture, objective_of, random_params
from tests.support.runs import (
    CHECKOUT,
    column,
    in_process,
    micro_config,
    rows,
    run,
    weights,
)
from tests.support.tasks import classify_file, task_config, write_table

NAMES = ("new_layer", "new_objective", "new_optimizer", "new_task")
SHORT = {"curriculum.seq_lengths": (32,), "curriculum.fractions": (1,), "train.steps": 8}
MIXED = {"mesh.fsdp": 2, "mesh.tensor": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return shutil.copytree(CHECKOUT / "examples", tmp_path_factory.mktemp("own") / "ideas")


def own_keys(folder, name):
    """What an example changes in the recipe that it starts from."""
    recipe = flatten(load_config("pretrain:demo"))
    config = changed_values(load_config(f"{folder}/{name}.py"))
    return {key: value for key, value in config.items() if value != recipe.get(key)}


@pytest.fixture(scope="module")
def all_three(folder, corpus, tmp_path_factory):
    """One run with the new layer, objective, optimizer and schedule together."""
    changes = {k: v for name in NAMES[:3] for k, v in own_keys(folder, name).items()}
    changes |= {"train.learning_rate": 3e-3, "objective.retromae.weight": 0.5}
    config = micro_config(corpus, changes | SHORT | {"model.gated_attention.elementwise": False})
    workdir = tmp_path_factory.mktemp("all_three")
    bert_jax.train(config, workdir)
    return config, workdir


@pytest.mark.parametrize("name", sorted(path.stem for path in CHECKOUT.glob("examples/*.py")))
def test_each_is_short_and_uses_public_names_alone(name):
    lines = (CHECKOUT / f"examples/{name}.py").read_text().splitlines()
    modules = {line.split()[1] for line in lines if line.startswith("from bert_jax")}
    public = {"", ".config", ".configs", ".model", ".model.layers", ".parts"}
    assert len(lines) <= 80 and {module.removeprefix("bert_jax") for module in modules} <= public
    assert not any(re.search(r"\._(?!replace)", line) for line in lines)


def test_they_learn_and_resume_bit_for_bit(all_three, tmp_path):
    config, workdir = all_three
    first, *_, last = rows(workdir)
    assert last["heldout_decoder_loss"] < first["decoder_loss"] - 0.1
    assert last["loss"] == pytest.approx(last["mlm_loss"] + 0.5 * last["decoder_loss"])
    copy = shutil.copytree(workdir, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints/8")
    assert set(bert_jax.train(config, copy).params) == {"embeddings", "encoder", "mlm"}
    np.testing.assert_array_equal(weights(copy), weights(workdir))
    assert column(copy, "decoder_loss") == column(workdir, "decoder_loss")


def test_a_mixed_mesh_splits_the_new_weights_and_gives_the_same_losses(
    all_three, tmp_path, eight_devices
):
    config = checked(all_three[0], MIXED | {"train.remat": True, "eval.batches": 0})
    with eight_devices():
        bert_jax.train(config, tmp_path)
        mesh = build_mesh(config, phases_of(config), jax.devices())
    np.testing.assert_allclose(column(tmp_path, "loss"), column(all_three[1], "loss"), atol=1e-4)
    state = Steps(objective_of(config, 120), config, mesh).state_shapes
    gates = [
        x
        for path, x in jax.tree.leaves_with_path(state)
        if "gate']['kernel" in jax.tree_util.keystr(path)
    ]
    # In the encoder and the decoder, and again in Lion's momentum.
    assert [gate.sharding.shard_shape(gate.shape) for gate in gates] == [(16, 4, 1)] * 4


def test_an_open_gate_is_plain_attention_and_a_half_open_one_halves_each_head(folder):
    load_config(f"{folder}/new_layer.py")
    gated, plain = Bert(architecture(attention="gated_attention")), Bert(architecture())
    params, ids = random_params(gated), np.arange(5, 15)[None]
    for bias, factor in ((50, 1.0), (0, 0.5)):
        for layer in params["encoder"].values():
            gate = layer["attention"]["gate"]
            gate["kernel"][:], gate["bias"][:] = 0, bias
        expected = plain.apply({"params": params}, ids, head_mask=np.full((2, 4), factor))
        found = gated.apply({"params": params}, ids)
        np.testing.assert_allclose(found.sequence, expected.sequence, atol=1e-5)


def test_the_rates_are_those_of_optaxs_warm_restarts(all_three):
    cycle = {"init_value": 3e-3, "peak_value": 3e-3, "warmup_steps": 0, "decay_steps": 2}
    restarts = optax.sgdr_schedule([cycle] * 3)
    expected = [0, 1.5e-3, *(float(restarts(step)) for step in range(6))]
    assert column(all_three[1], "learning_rate") == pytest.approx(expected)


@pytest.fixture(scope="module")
def ranked(folder, all_three, tmp_path_factory):
    data = tmp_path_factory.mktemp("ranks")
    stars = [(" ".join(["owl"] * n + ["old"] * (4 - n)), 3 * n + 1) for n in range(5)] * 8
    file = write_table(data / "train.csv", ("text", "label"), stars)
    task = load_config(f"{folder}/new_task.py").task
    config = task_config(
        "classify", all_three[1], file, {"task": task, "train.learning_rate": 0.01}
    )
    return bert_jax.train(config, data / "run"), data / "run", file


def test_the_new_task_inherits_the_layer_and_works_with_every_verb(ranked, tmp_path, capsys):
    bert, workdir, file = ranked
    assert bert.config.model.gated_attention.elementwise is False
    assert bert.labels == ["1", "4", "7", "10", "13"]
    scores = bert.evaluate("ordinal", file)
    assert scores["spearman"] > 95 and bert.predict("owl owl owl owl").label == "13"
    flags = ["--task=ordinal", f"--data={file}"]
    assert in_process(capsys, "evaluate", *flags, f"--model={workdir},{workdir}")[1] == scores
    with pytest.raises(InputError, match="another output layer"):
        bert.evaluate("classify", file)
    in_process(capsys, "predict", *flags, f"--model={workdir}", f"--output={tmp_path}/out.tsv")
    assert in_process(capsys, "evaluate", *flags, f"--predictions={tmp_path}/out.tsv")[1] == scores
    _, message = in_process(capsys, "export", f"--model={workdir}", f"--output={tmp_path}/out")
    assert "Cannot export: model.attention is gated_attention" in message


def test_the_ordinal_loss_is_corals(ranked):
    logits, ranks = np.random.default_rng(0).random((1, 3, 4), np.float32), np.array([[0, 2, 4]])
    above = np.array([[0, 0, 0, 0], [1, 1, 0, 0]])  # The third example has no weight.
    expected = -np.log(np.where(above, expit(logits[0, :2]), expit(-logits[0, :2]))).sum()
    found = find_task("ordinal").loss(logits, {"labels": ranks, "weights": np.array([[1, 1, 0]])})
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_new_task_refuses_labels_that_are_no_ranks(ranked, unbroken, tmp_path):
    config = task_config(
        "classify", unbroken, classify_file(tmp_path / "a.csv"), {"task": "ordinal"}
    )
    with pytest.raises(InputError, match=r"a\.csv:2: 'RIVER' is not a whole number"):
        bert_jax.train(config, tmp_path / "run")


WITHOUT_THE_FILES = """
import sys
from bert_jax.cli import main
folder, pretrained, tuned = sys.argv[1:]
layer, task = (f"--import={folder}/new_{name}.py" for name in ("layer", "task"))
assert main.run(["report", f"--workdir={pretrained}"])[0] == 0
assert main.run(["fill-mask", f"--model={pretrained}", "[MASK]"])[0] == 2
assert main.run(["fill-mask", layer, f"--model={pretrained}", "[MASK]"])[0] == 0
assert main.run(["export", f"--model={tuned}", "--output=unused"])[0] == 2
assert main.run(["export", task, f"--model={tuned}", "--output=unused"])[0] == 2
"""


def test_a_fresh_process_is_told_what_to_import_and_needs_no_more(folder, all_three, ranked):
    ended = run([sys.executable, "-c", WITHOUT_THE_FILES, folder, all_three[1], ranked[1]])
    assert ended.returncode == 0, ended.stderr
    assert "`import new_layer`, or pass --import=new_layer.py" in ended.stderr
    assert "task is 'ordinal'" in ended.stderr and "Cannot export" in ended.stderr
    stored = json.loads(pathlib.Path(all_three[1], "config.json").read_text())
    assert stored["optimizer"]["lion"] == {
        "beta1": 0.9,
        "beta2": 0.99,
        "defined_in": "new_optimizer",
    }


SWEEP = """
import new_layer, new_task
from bert_jax.experiments.experiment import Column, Experiment, Variant
from tests.support import micro_config


def get_config():
    gated = {"model.attention": "gated_attention"}
    variants = [Variant("Plain"), Variant("Gated", gated)]
    variants.append(Variant("By head", gated | {"model.gated_attention.elementwise": False}))
    column = Column("Stars", "classify", "spearman", {"task": "ordinal"})
    short = {"curriculum.seq_lengths": (32,)}
    return Experiment("Gates", [column], variants, micro_config.get_config(), finetune=short)
"""


def test_a_sweep_imports_the_files_beside_it_and_tells_their_settings_apart(folder, capsys):
    (folder / "gates.py").write_text(SWEEP)
    _, listed = in_process(capsys, "sweep", f"--config={folder}/gates.py", "--list")
    assert [run["name"].split("-")[0] for run in listed["runs"]] == ["pretrain", "ordinal"] * 3
