"""Runs that read one file in two ways are no sign that the file has changed."""

from types import SimpleNamespace

import pytest

from bert_jax.config import checked
from bert_jax.experiments import stale_runs
from bert_jax.storage import files
from bert_jax.training.workdir.folder import RECORD


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"0": "data.train"}),
        ({"data.train_rows": "lang=en"}, {}),
        ({"data.dev_rows": "lang=en"}, {}),
        ({"data.unused_columns": "answer"}, {}),
        ({"data.label_separator": "#"}, {}),
        ({"data.label_ticks": False}, {}),
    ],
)
def test_another_choice_of_rows_or_labels_is_not_stale(tmp_path, monkeypatch, changes, expected):
    base = checked({"task": "classify", "data.train": "a.csv"})

    def workdir(path):
        config = checked(base, changes) if path.name == "1" else base
        stored = SimpleNamespace(config=config, fingerprints={"data.train": path.name})
        return SimpleNamespace(provenance=lambda: stored, path=path)

    for name in "01":
        (tmp_path / name).mkdir()
        (tmp_path / name / RECORD).write_text("{}")
    monkeypatch.setattr(stale_runs, "Workdir", workdir)
    assert stale_runs.stale_runs(files.as_path(tmp_path), ["0", "1"]) == expected
