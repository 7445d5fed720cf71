import json

import pytest

from tests.support.runs import CHECKOUT, run


def test_from_text_to_filled_masks(text_file, tmp_path):
    short = [
        "--config.train.steps=10",
        "--config.model.num_layers=1",
        "--config.eval.standard_tokens=0",
        "--config.eval.batches=1",
    ]
    ended = run(
        [CHECKOUT / "launch/local_pretrain.sh", text_file, f"--output={tmp_path}/a b", *short]
    )
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["step"] == 10
    assert "60 documents" in ended.stderr and ended.stderr.count("[MASK]: ") == 3


@pytest.mark.parametrize(
    ("stored", "flags", "recipe"),
    [
        (None, [], "speedrun"),
        ({"qk_norm": True}, [], "speedrun"),
        ({"num_layers": 2}, [], "demo"),
        (None, ["--config.curriculum.fractions=1,0,0"], "demo"),
    ],
)
def test_what_was_written_for_the_demo_recipe_keeps_it(tmp_path, stored, flags, recipe):
    (tmp_path / "run").mkdir()
    if stored:
        (tmp_path / "run/config.json").write_text(json.dumps({"model": stored}, indent=2))
    python = tmp_path / "python"  # It only notes its arguments.
    python.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\necho 2\n')
    python.chmod(0o755)
    command = [CHECKOUT / "launch/local_pretrain.sh", "text", f"--output={tmp_path}", *flags]
    assert run(command, BERT_JAX_PYTHON=str(python)).returncode == 0
    assert f"pretrain --config=pretrain:{recipe} " in (tmp_path / "calls").read_text()
