"""Finding a task's splits, in its own files and in TFDS."""

import numpy as np
import pytest
from tensorflow_datasets import features as f

from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base import find_task
from tests.support.tfds_sets import build_set


def read(task, name, split, labelled=True):
    kind = find_task(task)
    return kind.read(kind.layout.find(str(name), split), checked({"task": task}), labelled)


def test_tfds_gives_what_the_files_give(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    label = f.ClassLabel(names=["entailment", "neutral", "contradiction"])
    rows = [{"idx": n, "premise": f"é{n}", "hypothesis": "b", "label": n} for n in (2, 0, 1)]
    build_set(
        tmp_path,
        "mnli",
        {"idx": np.int32, "premise": f.Text(), "hypothesis": f.Text(), "label": label},
        validation_matched=rows,
        test_mismatched=[row | {"label": -1} for row in rows],
    )
    (tmp_path / "glue/MNLI").mkdir(parents=True)
    (tmp_path / "glue/MNLI/dev_matched.tsv").write_text(
        "index\tsentence1\tsentence2\tlabel1\tgold_label\n"
        "0\té0\tb\tneutral\tentailment\n1\té1\tb\tneutral\tneutral\n2\té2\tb\tx\tcontradiction\n"
    )
    from_files = [record[1:] for record in read("mnli", tmp_path / "glue", "dev")]
    assert [record[1:] for record in read("mnli", "tfds:mnli", "dev")] == from_files
    assert len(read("mnli", tmp_path / "mnli", "test_mismatched", labelled=False)) == 3
    with pytest.raises(InputError, match="has no label"):
        read("mnli", "tfds:mnli", "test_mismatched")
    with pytest.raises(InputError, match="no train split"):
        read("mnli", "tfds:mnli", "train")

    texts = dict.fromkeys(["id", "context", "question"], f.Text())
    answers = f.Sequence({"text": f.Text(), "answer_start": np.int32})
    asked = {"context": "In Lima.", "question": "Where?"}
    questions = [
        {"id": "a", **asked, "answers": {"text": ["Lima"], "answer_start": [3]}},
        {"id": "b", **asked, "answers": {"text": [], "answer_start": []}},
    ]
    build_set(tmp_path, "squad", {**texts, "answers": answers}, validation=questions)
    assert [q.answers for q in read("squad2", "tfds:squad", "dev")] == [(("Lima", 3),), ()]

    tags = f.Sequence(f.ClassLabel(names=["O", "B-LOC"]))
    sentence = {"tokens": ["In", "Lima"], "ner": [0, 1]}
    build_set(tmp_path, "conll", {"tokens": f.Sequence(f.Text()), "ner": tags}, dev=[sentence])
    assert read("ner", "tfds:conll", "dev")[0][1:3] == (("In", "Lima"), ("O", "B-LOC"))


def test_an_ambiguous_folder_is_refused(tmp_path):
    for name in ("train.csv", "train.tsv"):
        (tmp_path / name).write_text("text,label\na,b\n")
    with pytest.raises(InputError, match="several train files"):
        read("classify", tmp_path, "train")


@pytest.mark.full
@pytest.mark.parametrize(
    ("task", "folder", "sizes"),
    [
        ("cola", "glue", {"train": 8_551, "dev": 1_043, "test": 1_063}),
        ("sst2", "glue", {"train": 67_349, "dev": 872, "test": 1_821}),
        ("mrpc", "glue/MRPC", {"train": 3_668, "dev": 408, "test": 1_725}),
        ("stsb", "glue", {"train": 5_749, "dev": 1_500, "test": 1_379}),
        ("rte", "glue", {"train": 2_490, "dev": 277, "test": 3_000}),
        ("wnli", "glue", {"train": 635, "dev": 71, "test": 146}),
        ("qnli", "glue-partial", {"dev": 5_463}),
        ("qqp", "glue-partial", {"dev": 1, "test": 1}),
        ("mnli", "glue-partial", {"dev": 1, "dev_mismatched": 1, "test_mismatched": 1}),
        ("squad1", "squad", {"train": 11_877, "dev": 10_570}),
        ("swag", "swag", {"dev": 91}),
        ("ner", "conll2003", {"train": 14_041, "dev": 3_250, "test": 3_453}),
    ],
)
def test_the_real_files_have_their_published_sizes(data, task, folder, sizes):
    found = {s: len(read(task, data / folder, s, labelled="test" not in s)) for s in sizes}
    assert found == sizes
