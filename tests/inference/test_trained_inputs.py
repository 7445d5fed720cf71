"""A model reads the kind and the length of input that it was trained on."""

import json

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from tests.support.runs import in_process, micro_config
from tests.support.tasks import pairs_file, scored_pairs_file, task_config, write_table

ONE_STEP = {"train.steps": 1, "data.dev": None}


def dots(tokens):
    """A text that has this many tokens with [CLS] and [SEP]."""
    return " ".join(["."] * (tokens - 2))


def exported(capsys, source, folder):
    assert in_process(capsys, "export", f"--model={source}", f"--output={folder}")[0] == 0
    return folder


def features(capsys, model, folder, text, *more):
    (folder / "lines").write_text(text)
    flags = [f"--model={model}", f"--input={folder}/lines", f"--output={folder}/a.npy"]
    code, result = in_process(capsys, "features", *flags, "--overwrite", *more)
    return np.load(folder / "a.npy") if code == 0 else result


def test_an_embedding_model_has_the_length_that_it_was_trained_at(unbroken, tmp_path, capsys):
    changes = ONE_STEP | {"curriculum.seq_lengths": (16,)}
    run = tmp_path / "run"
    bert_jax.train(task_config("embed", unbroken, pairs_file(tmp_path / "a.csv"), changes), run)
    export, text = exported(capsys, run, tmp_path / "export"), dots(16) + " owl river"
    assert json.loads((export / "sentence_bert_config.json").read_text())["max_seq_length"] == 16
    expected = bert_jax.load(run).encode(dots(16)).sequence.mean(axis=1)
    (export / "sentence_bert_config.json").write_text('{"max_seq_length": 64}')  # an older export
    for source in (run, export):
        bert = bert_jax.load(source)
        assert bert.config.model.embed_length == 16
        np.testing.assert_allclose(bert.embed(text), expected, atol=1e-5)
        assert bert.predict(text, dots(16)) == pytest.approx(1, abs=1e-6)
        for more in ((), ("--pooling=mean",)):
            found = features(capsys, source, tmp_path, text, *more)
            np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_model_for_pairs_refuses_one_text_and_the_reverse(unbroken, tmp_path, capsys):
    rows = [("the owl", "a mouse", "x"), ("the river", "a bridge", "y")]
    pairs = write_table(tmp_path / "pairs.csv", ("sentence1", "sentence2", "label"), rows)
    singles = write_table(tmp_path / "singles.csv", ("text", "label"), [r[::2] for r in rows])
    for file, other, columns, right, wrong, message in (
        (pairs, singles, ("text",), ("a", "b"), ("a",), "is one text, .* trained on pairs"),
        (singles, pairs, ("sentence1", "sentence2"), ("a",), ("a", "b"), "on single texts"),
    ):
        run = tmp_path / file.stem
        bert_jax.train(task_config("classify", unbroken, file, ONE_STEP), run)
        for source in (run, exported(capsys, run, run / "export")):
            bert = bert_jax.load(source)
            assert bert.predict(*right).label in "xy"
            with pytest.raises(InputError, match=message):
                bert.predict(*wrong)
            with pytest.raises(InputError, match=f"{other.name}:2 .*{message}"):
                bert.evaluate("classify", other, overrides={"data.text_columns": columns})


def test_a_glue_model_knows_whether_it_takes_pairs(unbroken, tmp_path):
    (file := tmp_path / "a.tsv").write_text("sentence\tlabel\nthe owl\t0\na mouse\t1\n")
    bert = bert_jax.train(task_config("sst2", unbroken, file, ONE_STEP), tmp_path / "run")
    with pytest.raises(InputError, match="trained on single texts"):
        bert.predict("the owl", "a mouse")


def test_untrained_positions_are_never_read(unbroken, tmp_path, capsys):
    """The run has 64 positions, and trains 16 of them until step 12 and then 32."""
    for source in (unbroken, exported(capsys, unbroken, tmp_path / "export")):
        bert = bert_jax.load(source)
        assert bert.encode(dots(32)).sequence.shape[1] == 32
        for call in (bert.encode, bert.embed, bert.score, bert.fill_mask):
            with pytest.raises(InputError, match="takes 32: it was never trained on more"):
                call(dots(33))
        assert bert.encode(dots(60), truncate=True).sequence.shape[1] == 32
        assert "never trained on more" in features(capsys, source, tmp_path, dots(33))
    assert json.loads((source / "tokenizer_config.json").read_text())["model_max_length"] == 32
    with pytest.raises(InputError, match="takes 16"):
        bert_jax.load(unbroken, step=12).encode(dots(17))


def test_evaluate_cannot_be_told_to_read_untrained_positions(unbroken, tmp_path):
    file, longer = scored_pairs_file(tmp_path / "a.csv"), {"curriculum.seq_lengths": (64,)}
    with pytest.raises(InputError, match=r"seq_lengths is 64, .* never trained on more"):
        bert_jax.load(unbroken).evaluate("embed", file, overrides=longer)


@pytest.mark.parametrize(("positions", "warns"), [("rotary", True), ("alibi", False)])
def test_positions_without_weights_go_beyond_training(corpus, tmp_path, caplog, positions, warns):
    changes = {"model.positions": positions, "train.steps": 1, "eval.batches": 0}
    changes |= {"curriculum.seq_lengths": (16,), "curriculum.fractions": (1,)}
    bert = bert_jax.train(micro_config(corpus, changes), tmp_path)
    bert.encode(dots(16))
    assert "trained on at most" not in caplog.text
    assert bert.encode(dots(40)).sequence.shape[1] == 40
    assert ("trained on at most 16" in caplog.text) == warns
