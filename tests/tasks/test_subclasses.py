"""Tasks of a user's own, and the flags that they do not inherit once they override a method."""

from typing import NamedTuple

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config import checked
from bert_jax.parts import (
    Classification,
    Example,
    Layout,
    Supervised,
    build_input,
    register,
)
from tests.support.runs import in_process, rows
from tests.support.tasks import classify_file, task_config


class Doubled:
    def loss(self, logits, batch):
        return 2 * super().loss(logits, batch)


@register("doubled")
class FromAMixin(Doubled, Classification):
    pass


@register("doubled_again")
class Declared(FromAMixin):
    takes_weighting = True


@register("first_rows_twice")
class OwnReader(Classification):
    def read_records(self, source, config, labelled):
        records = super().read_records(source, config, labelled)[:5]
        return [record._replace(texts=record.texts * 2) for record in records]


class Line(NamedTuple):
    where: str
    text: str
    label: float | None = None


@register("word_count")
class WordCount(Supervised):
    """It defines only what has no default."""

    head, collection, best_by, layout = "classifier", "lines", "error", Layout((r"{}\.txt",))

    def read_records(self, source, config, labelled):
        lines = enumerate(source.path.read_text().splitlines(), 1)
        return [Line(f"{source}:{n}", text, float(len(text.split()))) for n, text in lines]

    def records_from(self, texts, pairs):
        return [Line("Text", text) for text in texts]

    def labels_in(self, records, config):
        return ("count",)

    def examples(self, records, setup, training):
        encoded = setup.tokenizer.encode_ids([record.text for record in records])
        inputs = (build_input(setup.tokenizer, ids, None, setup.length) for ids in encoded)
        return [Example((x,), r.label or 0.0) for x, r in zip(inputs, records, strict=True)]

    def loss(self, logits, batch):
        return (abs(logits[..., 0] - batch["labels"]) * batch["weights"]).sum()

    def decode(self, records, examples, logits, setup):
        return [float(row[0]) for row in logits]

    def scores(self, records, predictions):
        errors = [abs(r.label - p) for r, p in zip(records, predictions, strict=True)]
        return {"error": sum(errors) / len(errors)}

    def output_texts(self, records, predictions, first):
        return ["".join(f"{prediction}\n" for prediction in predictions)]

    def read_predictions(self, source, records):
        return [*map(float, source.path.read_text().split())]


def test_a_task_from_scratch_trains_predicts_and_keeps_copies_together(
    unbroken, tmp_path, capsys, caplog
):
    (file := tmp_path / "a.txt").write_text("".join(". " * n + "\n" for n in range(1, 11)) * 3)
    changes = {"task": "word_count", "train.steps": 2, "data.dev": None, "data.dev_fraction": 0.2}
    bert = bert_jax.train(task_config("classify", unbroken, file, changes), tmp_path / "run")
    assert rows(tmp_path / "run")[-1]["dev_examples"] == 6
    assert "also in the training data" not in caplog.text
    flags = [f"--model={tmp_path}/run", f"--data={file}", f"--output={tmp_path}/out/"]
    written = np.loadtxt(in_process(capsys, "predict", *flags)[1]["output"])
    assert len(written) == 30 and written[1] == pytest.approx(bert.predict(". ."), abs=1e-5)


def test_another_loss_takes_no_weights_until_it_says_so(unbroken, tmp_path):
    changes = {"train.steps": 1, "data.class_weights": "balanced"}
    config = task_config("classify", unbroken, classify_file(tmp_path / "a.csv"), changes)
    with pytest.raises(InputError, match=r"data\.class_weights"):
        bert_jax.train(checked(config, {"task": "doubled"}), tmp_path / "run")
    assert bert_jax.train(checked(config, {"task": "doubled_again"}), tmp_path / "run").step == 1


def test_predict_reads_a_file_as_the_subclass_does(unbroken, tmp_path, capsys):
    file = classify_file(tmp_path / "a.csv")
    config = task_config("classify", unbroken, file, {"task": "first_rows_twice", "train.steps": 1})
    assert bert_jax.train(config, tmp_path / "run").predict("owl", "owl").label
    flags = [f"--model={tmp_path}/run", f"--data={file}", f"--output={tmp_path}/out.tsv"]
    assert in_process(capsys, "predict", *flags)[1]["examples"] == 5
