"""On 8 simulated devices, which take a process of their own."""

import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from bert_jax.training import sharding
from bert_jax.training.pretrain import pretrain
from tests.support.runs import alone, column, micro_config, pretrain_arguments, rows, run, weights

MESHES = {
    "data": [],
    "fsdp": ["--config.mesh.fsdp=8"],
    "tensor": ["--config.mesh.tensor=8"],
    "mixed": ["--config.mesh.fsdp=2", "--config.mesh.tensor=2", "--config.train.accumulation=2"],
}

MEASURE_STATE = """
import jax
from bert_jax.config_files import load_config
from bert_jax.model import Architecture
from bert_jax.tasks.pretraining import PretrainingObjective
from bert_jax.training.sharding import build_mesh
from bert_jax.training.step import Steps
config = load_config("pretrain:tiny", {"mesh.fsdp": "8", "model.vocab_size": "2000"})
objective = PretrainingObjective(config, Architecture.from_config(config.model))
state = jax.tree.leaves(Steps(objective, config, build_mesh(config, jax.devices())).initial_state())
print(sum(x.addressable_shards[3].data.nbytes for x in state) / sum(x.nbytes for x in state))
"""


@pytest.mark.parametrize("mesh", MESHES)
def test_every_mesh_gives_the_losses_of_one_device(corpus, unbroken, tmp_path, mesh):
    ended = alone(pretrain_arguments(corpus, tmp_path, *MESHES[mesh]), JAX_NUM_CPU_DEVICES="8")
    assert ended.returncode == 0 and "rematerialization" not in ended.stderr, ended.stderr
    np.testing.assert_allclose(column(tmp_path, "loss"), column(unbroken, "loss"), atol=1e-4)
    assert json.loads(ended.stdout)["mlm_loss"] == pytest.approx(
        rows(unbroken)[-1]["heldout_mlm_loss"], abs=1e-4
    )
    shutil.rmtree(tmp_path / "checkpoints/20")
    pretrain(micro_config(corpus), tmp_path)  # on one device
    np.testing.assert_allclose(weights(tmp_path), weights(unbroken), atol=1e-4)


def test_with_fsdp_8_a_device_holds_an_eighth_of_the_state():
    ended = run([sys.executable, "-c", MEASURE_STATE], JAX_NUM_CPU_DEVICES="8")
    assert 1 / 8 <= float(ended.stdout) < 1.1 / 8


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
    monkeypatch.setattr(sharding, "Mesh", lambda grid, *_, **__: grid)
    assert sharding.build_mesh(micro_config(changes=changes), chips).shape == shape


def test_only_the_data_axis_crosses_slices(monkeypatch):
    devices = v5e_chips(8, slices=2)
    monkeypatch.setattr(sharding, "Mesh", lambda grid, *_, **__: grid)
    grid = sharding.build_mesh(micro_config(changes={"mesh.fsdp": 2, "mesh.tensor": 2}), devices)
    assert [{device.slice_index for device in replica.flat} for replica in grid] == [
        {0},
        {0},
        {1},
        {1},
    ]
