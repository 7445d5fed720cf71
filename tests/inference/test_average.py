import tracemalloc

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.checkpoints.export import export
from tests.support.models import saved_model
from tests.support.runs import flat, in_process, weights
from tests.support.tasks import classify_file, task_config
from tests.support.texts import WORDS, wordpiece


def test_the_mean_is_numpys_and_saves_exports_and_fine_tunes(unbroken, tmp_path, capsys):
    steps = [unbroken / f"checkpoints/{step}" for step in (8, 16, 20)]
    expected = np.mean([*map(weights, steps)], axis=0, dtype=np.float64).astype(np.float32)
    mean = bert_jax.average(steps)
    np.testing.assert_array_equal(flat(mean.params), expected)
    assert mean.max_length == 16  # Step 8 has seen no more.
    flags = [f"--model={','.join(map(str, steps))}", f"--output={tmp_path}/mean"]
    assert in_process(capsys, "average", *flags)[1]["models"] == 3
    in_process(capsys, "export", f"--model={tmp_path}/mean", f"--output={tmp_path}/export")
    for source in ("mean", "export"):
        np.testing.assert_array_equal(weights(tmp_path / source), expected)
    changes = {"train.steps": 2, "train.freeze": ("embeddings",)}
    config = task_config("classify", tmp_path / "mean", classify_file(tmp_path / "a.csv"), changes)
    tuned = bert_jax.train(config, tmp_path / "run")
    np.testing.assert_array_equal(*(flat(m.params["embeddings"]) for m in (tuned, mean)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": 32}, "model.hidden_size: 32 and 16"),
        ({"activation": "relu"}, "model.activation"),
        ({"tokenizer": wordpiece(*WORDS[::-1])}, "their vocabulary"),
        ({"labels": ("b", "a")}, "their labels"),
        ({"heads": ("pooler",), "labels": ()}, "their heads"),
    ],
)
def test_models_that_differ_are_refused_by_name(tmp_path, changes, message):
    usual = {
        "tokenizer": wordpiece(*WORDS),
        "heads": ("pooler", "classifier"),
        "labels": ("a", "b"),
    }
    export(saved_model(**usual | changes), tmp_path / "odd")
    export(saved_model(**usual), tmp_path / "usual")
    with pytest.raises(InputError, match=f"odd and .*usual, which differ in {message}"):
        bert_jax.average([tmp_path / "odd", tmp_path / "usual"])


def test_one_source_is_refused(unbroken):
    for sources in (str(unbroken), [unbroken], []):
        with pytest.raises(InputError, match="two or more"):
            bert_jax.average(sources)


def test_memory_does_not_grow_with_the_number_of_models(tmp_path):
    export(model := saved_model(wordpiece(*WORDS), hidden_size=256), tmp_path)
    peaks = []
    for count in (2, 2, 8):
        tracemalloc.start()
        bert_jax.average([tmp_path] * count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + flat(model.params).nbytes
