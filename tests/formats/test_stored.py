"""What earlier releases wrote opens whole and trains on. Never record a stored folder again."""

import json
import pathlib
import shutil

import numpy as np
import pytest

from bert_jax.config.checks import checked_stored
from bert_jax.data.corpus import Corpus
from bert_jax.training.run import run_training
from tests.formats import released_program
from tests.formats.record import SWEEP, pooled_vector
from tests.support.runs import column, in_process, snapshot, weights

STORED = pathlib.Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(copy := shutil.copytree(STORED / request.param, tmp_path / "copy"))
    return copy


def test_the_corpus_holds_its_text(folder):
    corpus = Corpus.open("corpus")
    found = [
        corpus.tokenizer.decode(sentence)
        for split in (corpus.train, corpus.heldout)
        for sentence in np.split(split.tokens, split.sentence_starts[1:-1])
    ]
    given = (folder / "text.txt").read_text().lower().splitlines()
    assert sorted(found) == sorted(filter(None, given))


def test_each_checkpoint_computes_what_it_did(folder):
    stored = json.loads((folder / "pooled.json").read_text())
    assert len(stored) == 4
    for step, pooled in stored.items():
        np.testing.assert_allclose(pooled_vector(step), pooled, atol=1e-6)


@pytest.mark.parametrize("name", ["pretrain", "classify"])
def test_a_run_resumes_to_the_end_that_it_had(folder, name):
    [workdir] = folder.glob(f"sweep/runs/{name}-*")
    losses, last = column(workdir, "loss"), weights(workdir, 8)
    shutil.rmtree(workdir / "checkpoints/8")
    run_training(checked_stored(json.loads((workdir / "config.json").read_text())), workdir)
    np.testing.assert_allclose(column(workdir, "loss"), losses, atol=1e-4)
    np.testing.assert_allclose(weights(workdir, 8), last, atol=1e-3)
    assert abs(weights(workdir, 4) - last).max() > 1e-2


def test_the_sweep_is_reported_and_not_run_again(folder, capsys):
    assert in_process(capsys, "report", "--workdir=sweep")[0] == 0
    assert "| Plain | " in (folder / "sweep/report/report.md").read_text()
    before = snapshot(folder / "sweep/runs")
    code, result = in_process(capsys, *SWEEP)
    assert code == 0 and [run["state"] for run in result["runs"]] == ["finished"] * 2
    assert snapshot(folder / "sweep/runs") == before


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("corpus/corpus.json", SWEEP),
        ("sweep/runs/pretrain-*/run.json", SWEEP),
        ("sweep/runs/classify-*/checkpoints/8/run/metadata", ["report", "--workdir=sweep"]),
        ("sweep/experiments/*.json", ["report", "--workdir=sweep"]),
        ("sweep/experiments/*.json", SWEEP),
    ],
)
def test_a_newer_version_is_refused_by_name_and_left_as_it_is(folder, capsys, pattern, command):
    [path] = folder.glob(pattern)
    path.write_text(newer := json.dumps({"format_version": 99}))
    code, message = in_process(capsys, *command)
    assert code == 2 and "has format version 99" in message and path.read_text() == newer


def test_a_record_without_its_fields_is_called_damaged(folder, capsys):
    (folder / "corpus/corpus.json").write_text(json.dumps({"format_version": 1}))
    code, message = in_process(capsys, *SWEEP)
    assert code == 2 and "corpus.json is damaged" in message


@pytest.mark.parametrize("part", released_program.PARTS)
def test_a_program_for_the_first_release_still_runs(part, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "version_1", tmp_path / "copy"))
    part()
