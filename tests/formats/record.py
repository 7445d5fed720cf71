"""Stores what today's code writes. Run it when a format's version rises, into a new folder.

python -m tests.formats.record tests/formats/stored/NAME
"""

import contextlib
import json
import pathlib
import shutil
import sys
import tempfile

import bert_jax
from bert_jax.cli import main
from tests.support.tasks import classify_file
from tests.support.texts import sentence_lines

TEXT = "The keeper watches the river."
SWEEP = ["sweep", f"--config={pathlib.Path(__file__).parent}/experiment.py", "--workdir=sweep"]


def pooled_vector(step):
    bert = bert_jax.load(step)  # Not `encode`: TEXT is longer than step 4 was trained on.
    return bert.module.apply({"params": bert.params}, **bert.tokenizer.encode_batch([TEXT])).pooled[
        0
    ]


def record(folder):
    (folder / "text.txt").write_text(sentence_lines(12))
    (folder / "task").mkdir()
    classify_file(folder / "task/train.csv", 24)
    classify_file(folder / "task/dev.csv", 12, seed=1)
    prepare = ["prepare", "--input=text.txt", "--output=corpus", "--train_tokenizer=wordpiece"]
    assert main.run([*prepare, "--vocab_size=120"])[0] == 0 and main.run(SWEEP)[0] == 0
    pooled = {
        str(step.relative_to(folder)): pooled_vector(step).tolist()
        for step in sorted(folder.glob("sweep/runs/*/checkpoints/*"))
    }
    (folder / "pooled.json").write_text(json.dumps(pooled, indent=2) + "\n")


if __name__ == "__main__":
    output = pathlib.Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record(pathlib.Path(scratch))
        shutil.copytree(scratch, output, ignore=shutil.ignore_patterns("tensorboard", ".lock"))
