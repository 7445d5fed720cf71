"""Training for a search: its data, batches, prompts and rerankers."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from scipy import special

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.tasks.finetuning import Finetuning
from bert_jax.training.inheritance import keeps_head
from bert_jax.training.run import run_training
from tests.support.runs import column, in_process, weights
from tests.support.searches import beir_folder, lists_file, texts_of, write_lines
from tests.support.tasks import task_config, write_table

PROMPTS = {"data.query_prompt": "keeper ", "data.passage_prompt": "winter "}
SAVING = {
    "train.steps": 40,
    "train.log_every": 1,
    "train.checkpoint_every": 20,
    "train.keep_last": 2,
}


@pytest.fixture(scope="module")
def run(unbroken, tmp_path_factory):
    folder = beir_folder(tmp_path_factory.mktemp("search") / "beir")
    changes = {"data.path": str(folder), "data.train": None, "data.dev": None, **PROMPTS, **SAVING}
    changes |= {"data.dev_fraction": 0.25, "data.query_length": 8, "train.accumulation": 2}
    config = task_config("embed", unbroken, "", changes)
    return config, folder.parent / "run", run_training(config, folder.parent / "run")


def stage_for(bert, task, file, changes=()):
    model = {f"model.{k}": x for k, x in bert.config.model.items()}
    config = task_config(task, None, file, {**model, "data.dev": None, **dict(changes)})
    return Finetuning.open(config, bert.tokenizer, 1)


def whole_batch(stage, step=0):
    batch = stage.train_batch(stage.phases[0], step)
    return batch.take(np.arange(batch.size))


def test_it_learns_from_the_train_split_and_keeps_its_prompts(run, bert):
    config, workdir, outcome = run
    tuned, folder = bert_jax.load(workdir), config.data.path
    assert outcome["queries"] == 5 and outcome["ndcg_at_10"] > 80
    scores = tuned.evaluate("retrieval", folder)
    assert scores["ndcg_at_10"] > bert.evaluate("retrieval", folder)["ndcg_at_10"] + 5
    assert tuned.evaluate("retrieval", folder, overrides={"data.query_prompt": "owl "}) != scores
    long = "old old old old old owl"
    np.testing.assert_allclose(
        tuned.embed(long, prompt_name="query"), tuned.embed("keeper old old old old old"), atol=1e-5
    )


def test_with_accumulation_it_resumes_bit_for_bit(run, tmp_path):
    config, workdir, _ = run
    copy = shutil.copytree(workdir, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints/40")
    run_training(config, copy)
    np.testing.assert_array_equal(weights(copy), weights(workdir))


def test_one_large_batch_on_a_mixed_mesh_has_the_same_losses(run, tmp_path, eight_devices):
    config, workdir, outcome = run
    with eight_devices():
        changes = {"mesh.fsdp": 2, "mesh.tensor": 2, "train.accumulation": 3}
        assert run_training(checked(config, changes), tmp_path) == pytest.approx(outcome, abs=1e-3)
    np.testing.assert_allclose(column(tmp_path, "loss"), column(workdir, "loss"), atol=1e-3)
    run_training(checked(config, {"train.accumulation": 1}), tmp_path / "whole")
    np.testing.assert_allclose(
        column(tmp_path / "whole", "loss"), column(workdir, "loss"), atol=1e-3
    )


@pytest.mark.full
def test_the_export_gives_the_same_vectors_in_sentence_transformers(run, tmp_path):
    from sentence_transformers import SentenceTransformer

    export(open_model(run[1]), tmp_path)
    peer, texts = SentenceTransformer(str(tmp_path), device="cpu"), ["owl", "old " * 9 + "river"]
    for model in map(bert_jax.load, (run[1], tmp_path)):
        for name, encode in (("query", peer.encode_query), ("document", peer.encode_document)):
            np.testing.assert_allclose(model.embed(texts, None, name), encode(texts), atol=1e-4)


def test_no_known_positive_or_copy_is_a_negative(bert, tmp_path):
    pairs = [("owl", "river"), ("mouse", "forest"), ("village", "river"), ("old", "mouse")]
    pairs += [("owl", "forest")]  # This one is in another batch.
    stage = stage_for(bert, "embed", write_table(tmp_path / "a.csv", ("query", "passage"), pairs))
    loss, lists = stage.objective.task.loss, stage.objective.batches
    lists.indices = lambda step: np.arange(4)
    batch = whole_batch(stage)
    logits = np.random.default_rng(0).normal(size=(*batch["places"].shape, 4)).astype("f4")
    vectors, labels = lists.gathered(logits, batch)
    units = np.asarray(vectors[:4]) / np.linalg.norm(vectors[:4], axis=-1, keepdims=True)
    scores = 20 * units[:, 0] @ units[:, 1].T
    scores[[0, 0, 1, 2], [1, 2, 3, 0]] = -np.inf
    expected = -special.log_softmax(scores, axis=1).trace()
    assert float(loss(vectors, labels)) == pytest.approx(expected, rel=1e-5)


def test_a_batch_comes_from_one_source_and_an_epoch_shows_every_pair(bert, tmp_path):
    rows = [("owl " * (1 + n), "river", "ab"[n % 3 > 0]) for n in range(15)]
    file = write_table(tmp_path / "a.csv", ("query", "passage", "Set"), rows)
    changes = {"data.embed.source_column": "Set", "train.batch_size": 4, "train.steps": None}
    stage = stage_for(bert, "embed", file, changes)
    assert stage.config.train.steps == 2 + 3
    epochs = [[stage.objective.batches.indices(5 * e + n) for n in range(5)] for e in range(4)]
    for batches in epochs:
        assert sorted(np.concatenate(batches)) == list(range(15))
        assert all(len({rows[n][2] for n in batch}) == 1 for batch in batches)
    assert len({tuple(rows[batch[0]][2] for batch in batches) for batches in epochs}) > 1


def test_a_teachers_scores_in_every_usual_form_give_the_same_margins(bert, tmp_path):
    pair = {"query": "owl", "positive": "river"}
    forms = [
        {"negatives": ["old", "mouse"], "pos_scores": [3], "neg_scores": [1, -1]},
        {"negative_1": "old", "negative_2": "mouse", "scores": [3, 1, -1]},
        {"negative_1": "old", "negative_2": "mouse", "label": "[2, 4]"},
        {"negatives": ["old", "", "mouse"], "scores": [3, 1, 9, -1]},
    ]
    for form in forms:
        file = write_lines(tmp_path / "a.jsonl", [pair | form])
        stage = stage_for(bert, "embed", file, {"data.embed.losses": "kl"})
        teachers = stage.objective.batches.examples[0].label["teachers"]
        assert (teachers[0] - teachers[1:]).tolist() == [2, 4]
    for row, message in (
        (pair | forms[0] | {"neg_scores": [1]}, r"a.jsonl:1: .* 2 negative"),
        (pair | forms[2] | {"negative_2": ""}, "a.jsonl:1 has an empty negative"),
        (pair | {"negative": "old"}, "a.jsonl:1 has no teacher's scores"),
        (pair | forms[0] | {"positive": []}, "a.jsonl:1 has no positive"),
    ):
        with pytest.raises(InputError, match=message):
            file = write_lines(tmp_path / "a.jsonl", [row])
            stage_for(bert, "embed", file, {"data.embed.losses": "kl"})


@pytest.mark.parametrize(
    ("task", "loss"), [("embed", "data.embed.losses"), ("rerank", "data.rerank.objective")]
)
def test_rows_of_one_query_keep_their_own_margins_and_serve_as_dev_data(bert, tmp_path, task, loss):
    margins = [("river", "old", 8), ("mouse", "old", 1), ("river", "winter", 3)]
    rows = [("owl", *row) for row in margins]
    file = write_table(tmp_path / "a.csv", ("query", "positive", "negative", "label"), rows)
    stage = stage_for(bert, task, file, {loss: "margin_mse", "data.dev": str(file)})
    labels = [
        x.label.get("teachers", x.label.get("targets")) for x in stage.objective.batches.examples
    ]
    assert [(x[0] - x[1:]).tolist() for x in labels] == [[8], [1], [3]]


def test_a_table_of_matches_alone_neither_trains_nor_scores_a_reranker(bert, reranker, tmp_path):
    rows = [("owl", "river"), ("owl", "old"), ("mouse", "winter")]
    file = write_table(tmp_path / "a.csv", ("query", "positive"), rows)
    with pytest.raises(InputError, match="Add negatives"):
        stage_for(bert, "rerank", file)
    with pytest.raises(InputError, match="any order would score the same"):
        bert_jax.load(reranker[1]).evaluate("rerank", file)


@pytest.fixture(scope="module")
def reranker(unbroken, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rerank")
    file, changes = lists_file(folder / "a.jsonl")[0], {"data.rerank.objective": "softmax"}
    config = task_config("rerank", unbroken, file, changes | {"train.steps": 100})
    return config, folder / "run", run_training(config, folder / "run")


def test_a_reranker_learns_and_reorders_a_retrievers_best(reranker, run, tmp_path, capsys):
    assert reranker[2]["mrr_at_10"] > 90
    folder, first, second = run[1].parent / "beir", tmp_path / "first", tmp_path / "second"
    retrieve = ["--task=retrieval", f"--data={folder}", f"--model={run[1]}", f"--output={first}"]
    in_process(capsys, "predict", *retrieve)
    keys = [f"--config.data.rerank.candidates={first}", "--config.data.rerank.depth=5"]
    flags = [f"--data={folder}", f"--model={reranker[1]}", f"--output={second}"]
    assert in_process(capsys, "evaluate", *flags, *keys)[1]["recall_at_100"] == 100
    before, after = (
        [line.split()[2] for line in path.read_text().splitlines()[:20]] for path in (first, second)
    )
    documents, model = texts_of(folder, "corpus"), bert_jax.load(reranker[1])
    query = texts_of(folder, "queries")["q0"]
    logits = model.predict(query, [documents[name] for name in before[:5]])
    assert after == [before[n] for n in np.argsort(logits)[::-1]] + before[5:]
    assert model.predict(query, documents[before[0]]) == pytest.approx(logits[0], abs=1e-5)
    with pytest.raises(InputError, match="has no passages to rerank"):
        model.evaluate("rerank", folder)


def test_mining_writes_a_teachers_scores(reranker, run, tmp_path, capsys):
    flags = [f"--model={run[1]}", f"--data={run[0].data.path}", f"--teacher={reranker[1]}"]
    in_process(capsys, "mine", *flags, f"--output={tmp_path}/a.jsonl")
    row = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[-1])
    expected = bert_jax.load(reranker[1]).predict(row["query"], row["pos"] + row["neg"])
    assert row["neg"] and row["pos_scores"] + row["neg_scores"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("task", ["rerank", "classify"])
def test_a_released_cross_encoder_keeps_its_head(reranker, tmp_path, task):
    export(open_model(reranker[1]), source := tmp_path / "released")
    config = json.loads((source / "config.json").read_text())
    del config["bert_jax"], config["label2id"]
    (source / "config.json").write_text(json.dumps(config | {"id2label": {"0": "LABEL_0"}}))
    rows = [("owl", "river", 1), ("owl", "old", 0), ("mouse", "old", 0.5)]
    file = write_table(tmp_path / "a.csv", ("text1", "text2", "label"), rows)
    changes = {"train.steps": 1, "train.learning_rate": 1e-9}
    changes |= {"data.regression": True, "train.keep_head": True} if task == "classify" else {}
    tuned = bert_jax.train(task_config(task, source, file, changes), tmp_path / "run")
    expected = bert_jax.load(source).predict("owl", ["river", "old"])
    assert tuned.predict("owl", ["river", "old"]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("stated", "is_kept"), [(None, False), (True, True)])
def test_a_single_output_of_another_name_is_kept_only_on_request(reranker, stated, is_kept):
    source = dataclasses.replace(open_model(reranker[1]), labels=("toxic",))
    config = checked(reranker[0], {"train.keep_head": stated})
    assert keeps_head(source, config, ("score",), {}) == is_kept


@pytest.mark.full
def test_a_reranker_exports_as_a_cross_encoder(reranker, tmp_path):
    from sentence_transformers import CrossEncoder

    export(open_model(reranker[1]), tmp_path)
    passages = ["the river", "old owl " * 30]
    theirs = CrossEncoder(str(tmp_path), device="cpu").predict([("owl", x) for x in passages])
    for source in (reranker[1], tmp_path):
        np.testing.assert_allclose(
            bert_jax.load(source).predict("owl", passages), theirs, atol=1e-4
        )


def test_graded_rows_and_lists_are_the_same_queries(reranker, tmp_path):
    model, grades = bert_jax.load(reranker[1]), {"river": 0, "old": 2, "mouse": 1}
    rows = [("owl", *item) for item in grades.items()]
    table = write_table(tmp_path / "a.csv", ("query", "passage", "label"), rows)
    row = {"query": "owl", "passages": list(grades), "labels": list(grades.values())}
    lists = write_lines(tmp_path / "a.jsonl", [row])
    gains = np.array([0, 2, 1])[np.argsort(model.predict("owl", list(grades)))[::-1]]
    expected = 100 * (gains / np.log2([2, 3, 4])).sum() / (2 + 1 / np.log2(3))
    for file in (table, lists):
        assert model.evaluate("rerank", file)["ndcg_at_10"] == pytest.approx(expected)
    with pytest.raises(InputError, match="must hold a grade"):
        model.evaluate("rerank", write_lines(lists, [row | {"labels": [-3.2, 1, 0]}]))
