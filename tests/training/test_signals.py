"""One real process, ended at chosen moments."""

import signal

import numpy as np

import bert_jax
from tests.support.processes import alone
from tests.support.runs import column, pretrain_arguments, weights


def test_a_run_that_keeps_being_ended_matches_the_unbroken_one(corpus, unbroken, tmp_path):
    arguments = pretrain_arguments(corpus, tmp_path)
    for fault, code, saved in (
        ("SIGINT step 2", 130, [2]),
        ("SIGTERM step 5", 75, [5]),
        ("SIGKILL step 14", -signal.SIGKILL, [12]),
        ("SIGKILL save 16", -signal.SIGKILL, [12, 16]),
    ):
        ended = alone(arguments, FAULT=fault)
        assert ended.returncode == code and "Traceback" not in ended.stderr, ended.stderr
        assert bert_jax.load(tmp_path).step in saved
    assert alone(arguments).returncode == 0
    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))
    assert column(tmp_path, "loss") == column(unbroken, "loss")
