import json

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
