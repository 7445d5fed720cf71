"""On 8 simulated devices."""

import re
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.config.curriculum import phases_of
from bert_jax.config.files import load_config
from bert_jax.config.registry import read
from bert_jax.parallel import mesh as mesh_module
from bert_jax.parallel.mesh import MeshShape
from bert_jax.training.sharded_steps import Steps
from tests.support.models import objective_of
from tests.support.runs import column, micro_config, rows, weights

ONE_PHASE = {"curriculum.fractions": (0, 1), "train.checkpoint_every": 16}
MIXED = {"mesh.fsdp": 2, "mesh.tensor": 2}
MESHES = {
    "data": {},
    "fsdp": {"mesh.fsdp": 8},
    "tensor": {"mesh.tensor": 8},
    "mixed": MIXED | {"train.accumulation": 2},
}


def mesh_for(config, devices):
    return read(MeshShape, config).build(devices, config.model.hidden_size, phases_of(config))


@pytest.fixture(scope="module")
def plain(corpus, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("plain")
    bert_jax.train(micro_config(corpus, ONE_PHASE), workdir)
    return workdir


@pytest.mark.parametrize("mesh", MESHES)
def test_every_mesh_gives_the_losses_of_one_device(
    corpus, plain, tmp_path, eight_devices, capfd, mesh
):
    with eight_devices():
        bert_jax.train(micro_config(corpus, ONE_PHASE | MESHES[mesh]), tmp_path)
    assert "rematerialization" not in capfd.readouterr().err
    np.testing.assert_allclose(column(tmp_path, "loss"), column(plain, "loss"), atol=1e-4)
    ours, expected = (rows(run)[-1]["heldout_mlm_loss"] for run in (tmp_path, plain))
    assert ours == pytest.approx(expected, abs=1e-4)
    shutil.rmtree(tmp_path / "checkpoints/20")
    bert_jax.train(micro_config(corpus, ONE_PHASE), tmp_path)  # on one device
    np.testing.assert_allclose(weights(tmp_path), weights(plain), atol=1e-4)


def test_with_fsdp_8_a_device_holds_an_eighth_of_the_state(eight_devices):
    config = load_config("pretrain:tiny", {"mesh.fsdp": "8", "model.vocab_size": "2000"})
    with eight_devices():
        steps = Steps(objective_of(config), config, mesh_for(config, jax.devices()))
    state = jax.tree.leaves(steps.initial_state(0))
    held = sum(x.addressable_shards[3].data.nbytes for x in state) / sum(x.nbytes for x in state)
    assert 1 / 8 <= held < 1.1 / 8


def test_a_step_for_cpus_has_no_collective_inside_a_call(eight_devices):
    """XLA's CPU runtime leaves those unordered, and a mixed mesh then deadlocks now and then."""
    config = micro_config(changes=MIXED)
    with eight_devices():
        steps = Steps(objective_of(config, 120), config, mesh_for(config, jax.devices()))
    called, _, entry = (
        steps.lower_train(phases_of(config)[0]).compile().as_text().partition("ENTRY")
    )
    collective = re.compile(r" (all-reduce|all-gather|all-to-all|collective-permute)\(")
    assert collective.search(entry) and not collective.search(called)


def v5e_chips(count, slices=1):
    return [
        SimpleNamespace(
            id=count * s + i,
            slice_index=s,
            platform="tpu",
            device_kind="TPU v5 lite",
            process_index=s,
            coords=(i % (count // 4), i // (count // 4), 0),
            core_on_chip=0,
        )
        for i in range(count)
        for s in range(slices)
    ]


@pytest.mark.parametrize(
    ("chips", "changes", "shape"),
    [
        (v5e_chips(16), {}, (2, 8, 1)),
        (v5e_chips(8, slices=2), {}, (16, 1, 1)),
        (v5e_chips(16), {"mesh.fsdp": 1}, (16, 1, 1)),
        (v5e_chips(16), {"mesh.tensor": 4}, (4, 1, 4)),
        (v5e_chips(16), {"model.hidden_size": 36}, (4, 4, 1)),
        (v5e_chips(16), {"curriculum.accumulations": (None, 2)}, (16, 1, 1)),
    ],
)
def test_the_weights_are_split_by_default_only_where_it_pays(monkeypatch, chips, changes, shape):
    monkeypatch.setattr(mesh_module, "Mesh", lambda grid, *_, **__: grid)
    assert mesh_for(micro_config(changes=changes), chips).shape == shape


def test_only_the_data_axis_crosses_slices(monkeypatch):
    devices = v5e_chips(8, slices=2)
    monkeypatch.setattr(mesh_module, "Mesh", lambda grid, *_, **__: grid)
    grid = mesh_for(micro_config(changes={"mesh.fsdp": 2, "mesh.tensor": 2}), devices)
    assert [{device.slice_index for device in replica.flat} for replica in grid] == [
        {0},
        {0},
        {1},
        {1},
    ]
