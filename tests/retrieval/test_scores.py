"""Reading a search's data, searching, and scoring the result."""

import gzip
import json
import re

import numpy as np
import pytest
from scipy import spatial, stats

import bert_jax
from bert_jax.config import checked
from bert_jax.errors import BertJaxError, InputError
from bert_jax.evaluation.probe import probes_of
from bert_jax.inference.task_files import TaskData, evaluate_predictions
from bert_jax.tasks.retrieval.search import search
from tests.support.runs import in_process
from tests.support.searches import beir_folder, texts_of, write_lines

SCORES = ("ndcg_at_10", "recall_at_100", "mrr_at_10")


@pytest.fixture
def folder(tmp_path):
    return beir_folder(tmp_path / "beir")


def write_run(path, run):
    lines = (f"{q} Q0 {d} 0 {score} x\n" for q, own in run.items() for d, score in own.items())
    path.write_text("".join(lines))
    return path


def scores_of(folder, run, **keys):
    overrides = {f"data.{name}": value for name, value in keys.items()}
    return evaluate_predictions(TaskData("retrieval", str(folder), None, overrides), run)


@pytest.mark.full
def test_random_runs_with_ties_and_grades_score_as_in_pytrec_eval(tmp_path):
    import pytrec_eval

    rng, folder = np.random.default_rng(0), beir_folder(tmp_path / "beir", 300, 200)

    def drawn(most, values):
        chosen = rng.choice(300, rng.integers(1, most), replace=False)
        return {f"d{n}": rng.choice(values).item() for n in chosen}

    qrels = {f"q{n}": drawn(60, [-1, 0, 0, 1, 2, 3]) for n in range(200)}
    lines = (f"{q}\t{d}\t{grade}\n" for q, own in qrels.items() for d, grade in own.items())
    (folder / "qrels/test.tsv").write_text("".join(lines))
    runs = [{q: drawn(250, np.linspace(-1, 1, 9)) for q in qrels} for _ in range(2)]
    paths = [write_run(tmp_path / f"{n}.trec", run) for n, run in enumerate(runs)]
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "recall.100", "recip_rank"})
    theirs = [
        100
        * np.array([[x["ndcg_cut_10"], x["recall_100"], x["recip_rank"]] for x in each.values()])
        for each in map(evaluator.evaluate, runs)
    ]
    theirs[0][theirs[0][:, 2] < 10 - 1e-9, 2] = 0  # trec_eval's reciprocal rank has no cut.

    ours = scores_of(folder, paths[0], lenient=True, baseline=str(paths[1]))
    np.testing.assert_allclose([ours[name] for name in SCORES], theirs[0].mean(0), atol=1e-9)
    interval = stats.ttest_rel(theirs[0][:, 0], theirs[1][:, 0]).confidence_interval()
    np.testing.assert_allclose([ours[f"ndcg_at_10_gain_{x}"] for x in ("low", "high")], interval)
    assert ours["queries"] == 200


@pytest.mark.parametrize("kind", ["cosine", "dot", "euclidean", "manhattan"])
def test_search_in_blocks_over_devices_equals_one_sort(kind, eight_devices):
    rng = np.random.default_rng(0)
    passages, queries = (rng.normal(size=(n, 6)).astype("f4") for n in (1_500, 7))
    passages[1_000:] = passages[:500] if kind == "manhattan" else passages[1_000:]  # exact ties
    scores = {
        "cosine": 1 - spatial.distance.cdist(queries, passages, "cosine"),
        "dot": queries @ passages.T,
        "euclidean": -spatial.distance.cdist(queries, passages),
        "manhattan": -spatial.distance.cdist(queries, passages, "cityblock"),
    }[kind]
    ceilings = np.sort(scores)[:, -12:-8].mean(axis=1).astype("f4")
    names = [str(n) for n in range(1_500)]
    blocks = [(names[a:b], passages[a:b]) for a, b in ((0, 1_024), (1_024, 1_497), (1_497, 1_500))]
    with eight_devices():
        found = search(queries, blocks, 5, kind, ceilings=ceilings)
    for ranking, row, ceiling in zip(found, scores, ceilings, strict=True):
        best = [n for n in np.argsort(-row, kind="stable") if row[n] < ceiling][:5]
        assert list(ranking) == [*map(str, best)]
        np.testing.assert_allclose(list(ranking.values()), row[best], atol=1e-4)


def test_vectors_that_are_not_finite_get_no_score():
    with pytest.raises(BertJaxError, match="not finite"):
        search(np.ones((1, 2), "f4"), [(["a"], np.full((1, 2), np.nan, "f4"))], 1)


def test_evaluate_ranks_by_the_vectors_of_embed(bert, unbroken, folder, tmp_path, capsys):
    flags = ["--task=retrieval", f"--data={folder}"]
    keys = ["--config.data.query_prompt=the owl ", "--config.data.retrieval.size=8"]
    run = tmp_path / "run.trec"
    _, scores = in_process(
        capsys, "evaluate", *flags, *keys, f"--model={unbroken}", f"--output={run}"
    )
    documents, query = texts_of(folder, "corpus"), texts_of(folder, "queries")["q3"]
    vectors = bert.embed(["the owl " + query, *documents.values()])[:, :8]
    cosines = 1 - spatial.distance.cdist(vectors[:1], vectors[1:], "cosine")[0]
    lines = [line.split() for line in run.read_text().splitlines() if line.startswith("q3\t")]
    assert [line[2] for line in lines] == [f"d{n}" for n in np.argsort(-cosines)]
    np.testing.assert_allclose(
        [float(line[4]) for line in lines], np.sort(cosines)[::-1], atol=1e-5
    )
    assert in_process(capsys, "evaluate", *flags, f"--predictions={run}")[1] == scores
    assert scores["queries"] == 10


def test_the_probe_gives_the_same_scores_and_knows_its_data(bert, folder):
    def probe():
        config = checked({"eval.probes": "retrieval", "eval.retrieval.path": str(folder)})
        (own := probes_of(config)["retrieval"]).read()
        return own

    first, expected = probe(), bert.evaluate("retrieval", folder)
    assert first.scores(bert) == {name: expected[name] for name in (*SCORES, "queries")}
    with (folder / "corpus.jsonl").open("a") as file:
        file.write('{"_id": "unjudged", "text": "owl"}\n')
    assert probe().fingerprint() != first.fingerprint()


def test_a_query_does_not_find_itself_unless_that_is_judged_relevant(bert, tmp_path):
    (tmp_path / "qrels").mkdir()
    texts = {"7": "old owl", "007": "old old owl", "7.0": "the river"}
    for name in ("corpus", "queries"):
        write_lines(tmp_path / f"{name}.jsonl", ({"_id": k, "text": x} for k, x in texts.items()))
    (tmp_path / "qrels/test.tsv").write_text("7\t007\t1\n7.0\t7.0\t1\n")
    assert bert.evaluate("retrieval", tmp_path)["mrr_at_10"] == 100


def test_other_forms_of_the_files_score_the_same(bert, folder):
    import pyarrow.json
    import pyarrow.parquet

    expected = bert.evaluate("retrieval", folder)
    corpus, queries, qrels = (
        folder / x for x in ("corpus.jsonl", "queries.jsonl", "qrels/test.tsv")
    )
    pyarrow.parquet.write_table(pyarrow.json.read_json(corpus), folder / "corpus.parquet")
    (folder / "queries.jsonl.gz").write_bytes(gzip.compress(queries.read_bytes()))
    corpus.unlink()
    queries.unlink()
    qrels.write_text(qrels.read_text().replace("\n", "\r\n"), "utf-16")
    assert bert.evaluate("retrieval", folder) == bert.evaluate("retrieval", qrels) == expected


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("qrels/test.tsv", "q99\td0\t1", "test.tsv:42: the query 'q99' is not in"),
        ("qrels/test.tsv", "q0\td99\t1", "test.tsv:42: the document 'd99' is not in"),
        ("qrels/test.tsv", "q1\td0\t0", "test.tsv:42: the query 'q1' has no positive"),
        ("qrels/test.tsv", "q0\td0\t0", "test.tsv:42: 'd0' has another grade"),
        ("qrels/test.tsv", "q0\td1\thigh", "test.tsv:42: 'high' is not a number"),
        ("corpus.jsonl", '{"_id": "d3", "text": "a"}', "jsonl:21: the id 'd3' is repeated"),
        ("corpus.jsonl", '{"_id": "d33"}', "jsonl:21: text is missing"),
        ("queries.jsonl", '{"_id": "q3", "text": "a"}', "jsonl:31: the id 'q3' is repeated"),
    ],
)
def test_bad_data_is_refused_with_its_place(bert, folder, file, line, message):
    with (folder / file).open("a") as opened:
        opened.write(line + "\n")
    with pytest.raises(InputError, match=re.escape(message)):
        bert.evaluate("retrieval", folder)


def test_an_absent_split_names_those_that_are_there(bert, folder):
    with pytest.raises(InputError, match=r"no dev split. It has test.tsv, train.tsv"):
        bert.evaluate("retrieval", folder, "dev")


def test_a_judged_query_that_a_run_lacks_is_refused_or_scores_zero(folder, tmp_path):
    run = write_run(tmp_path / "run", {"q0": {"d0": 1}})
    with pytest.raises(InputError, match=r"'q3' is judged, but is not in .* 9 in all"):
        scores_of(folder, run)
    assert scores_of(folder, run, lenient=True)["mrr_at_10"] == 10


def test_a_table_of_pairs_is_searched_in_its_own_passages(bert, tmp_path):
    rows = [("owl", "owl"), ("river", "river"), ("owl", "mouse")]
    file = write_lines(tmp_path / "a.jsonl", ({"query": q, "passage": p} for q, p in rows))
    scores = bert.evaluate("retrieval", file)
    assert (scores["queries"], scores["mrr_at_10"], scores["recall_at_100"]) == (2, 100, 100)


def test_mining_keeps_the_best_passages_under_the_margin(bert, unbroken, folder, tmp_path, capsys):
    flags = [f"--model={unbroken}", f"--data={folder}", f"--output={tmp_path}/a.jsonl"]
    _, summary = in_process(capsys, "mine", *flags, "--negatives=3", "--margin=0.01")
    rows = [*map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())]
    documents = list(texts_of(folder, "corpus").values())
    vectors = bert.embed([*(row["query"] for row in rows), *documents])
    cosines = 1 - spatial.distance.cdist(vectors[:20], vectors[20:], "cosine")
    for row, scores in zip(rows, cosines, strict=True):
        assert row["pos"] == documents[int(row["id"][1:]) % 5 :: 5]
        ceiling = 0.99 * min(scores[documents.index(text)] for text in row["pos"])
        assert row["neg"] == [documents[n] for n in np.argsort(-scores) if scores[n] < ceiling][:3]
    assert summary["queries"] == 20 and summary["negatives"] > 20


@pytest.mark.full
@pytest.mark.long
def test_mteb_gives_the_same_scores(bert, folder):
    from tests.support.local_mteb import mteb_scores

    ours = bert.evaluate("retrieval", folder, overrides={"data.query_prompt": "the owl "})
    theirs = mteb_scores(bert.for_mteb(query_prompt="the owl "), folder)
    assert 100 * theirs["ndcg_at_10"] == pytest.approx(ours["ndcg_at_10"], abs=1e-2)
    revisions = {bert.for_mteb(prompt).mteb_model_meta.revision for prompt in ("a", "b")}
    assert len(revisions) == 2


@pytest.mark.full
@pytest.mark.long
def test_minilm_gets_its_published_score_on_scifact(data):
    bert = bert_jax.load("sentence-transformers/all-MiniLM-L6-v2")
    scores = bert.evaluate("retrieval", data / "scifact")
    assert (scores["ndcg_at_10"], scores["recall_at_100"]) == pytest.approx((64.51, 92.5), abs=0.1)
