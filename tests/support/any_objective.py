"""What holds for a run under any objective."""

import shutil

import numpy as np

from bert_jax.config import checked
from bert_jax.training.run import run_training
from tests.support.runs import column, weights

SHORT = {"curriculum.seq_lengths": (32,), "curriculum.fractions": (1,), "train.steps": 8}


def assert_resumes_bit_for_bit(config, workdir, tmp_path):
    copy = shutil.copytree(workdir, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints/8")
    run_training(config, copy)
    np.testing.assert_array_equal(weights(copy), weights(workdir))
    assert column(copy, "loss") == column(workdir, "loss")


def assert_same_losses_on_a_mixed_mesh(config, workdir, tmp_path, eight_devices):
    mixed = {"mesh.fsdp": 2, "mesh.tensor": 2, "train.accumulation": 2, "eval.batches": 0}
    with eight_devices():
        run_training(checked(config, mixed), again := tmp_path / "mesh")
    for metric in ("loss", "grad_norm"):
        np.testing.assert_allclose(column(again, metric), column(workdir, metric), rtol=1e-4)
