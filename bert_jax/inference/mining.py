"""The work of `mine`: finding hard negatives for each query with a model."""

import json
import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_jax.data.labelled.splits import Source
from bert_jax.data.retrieval.beir import CorpusFile
from bert_jax.data.retrieval.queries import Corpus, Passage, Query
from bert_jax.errors import InputError
from bert_jax.inference.predictor import Predictor
from bert_jax.inference.task_files import TaskData, open_task, output_paths
from bert_jax.parallel import hosts
from bert_jax.storage import files
from bert_jax.tasks.retrieval.retriever import Retriever
from bert_jax.tasks.scores.similarities import similarities
from bert_jax.tasks.supervised.labelled_data import configured

log = logging.getLogger(__name__)

_SPARE = 10  # further results, in place of those that turn out to be copies


class MiningOptions(NamedTuple):
    negatives: int = 4  # for each query
    margin: float = 0.05  # A negative scores this share below the lowest positive. -1: any score.
    corpus: str | None = None  # None: the data's own
    teacher: str | None = None  # a reranker, whose scores are written too
    dtype: str = "float32"
    overwrite: bool = False


def mine(
    data: TaskData, model: str, output: files.PathLike, options: MiningOptions
) -> dict[str, Any]:
    """Writes a line of JSON for each query, with its positives and its hardest negatives."""
    hosts.join()
    with hosts.together():
        data, source, predictor = open_task(data, [model], options.dtype)
        if os.fspath(output).endswith("/") or files.as_path(output).suffix != ".jsonl":
            raise InputError(f"--output must be a .jsonl file, not {output}.")
        [path] = output_paths(data, source, output, options.overwrite)
        config = predictor.setup.config
        queries = predictor.task.read(configured(source, config), config)
        queries = [query for query in queries if any(x.text for x in query.positives)]
        if not queries:
            raise InputError(f"No query of {source} has a positive that is in the corpus.")
        corpus = queries[0].corpus
        if options.corpus:
            corpus = CorpusFile(Source(files.as_input(options.corpus), source.encoding))
        teacher = None
        if options.teacher:
            teacher = open_task(TaskData("rerank", *data[1:3]), [options.teacher], options.dtype)[2]
    assert corpus is not None
    mined = _with_negatives(queries, corpus, predictor, options)
    rows = [_row(query) for query in mined]
    for row, scores in zip(rows, teacher.predict(mined), strict=True) if teacher else ():
        row |= {"pos_scores": scores[: len(row["pos"])], "neg_scores": scores[len(row["pos"]) :]}
    if hosts.is_leader():
        files.write_bytes(path, "".join(json.dumps(row) + "\n" for row in rows).encode())
    if short := sum(len(row["neg"]) < options.negatives for row in rows):
        log.warning(f"{short:,} queries have fewer than {options.negatives} negatives.")
    negatives = sum(len(row["neg"]) for row in rows)
    return {"queries": len(rows), "negatives": negatives, "output": os.fspath(path)}


def _with_negatives(
    queries: Sequence[Query], corpus: Corpus, predictor: Predictor, options: MiningOptions
) -> list[Query]:
    """Returns the queries, whose candidates are their positives and then their negatives."""
    task, setup = predictor.task, predictor.setup
    assert isinstance(task, Retriever)
    asked, found = task.sides(setup)
    vectors = task.stacked(setup.model.logits(asked.inputs([query.text for query in queries])))
    positives = [[x for x in query.positives if x.text] for query in queries]
    counts, ceilings = [*map(len, positives)], None
    if options.margin > -1:
        texts = [passage.text or "" for own in positives for passage in own]
        partners = task.stacked(setup.model.logits(found.inputs(texts)))
        kind = setup.config.model.embed_similarity
        scores = np.array(similarities(vectors.repeat(counts, axis=0), partners, kind), np.float32)
        lowest = np.minimum.reduceat(scores, np.cumsum([0, *counts[:-1]]))
        ceilings = lowest - options.margin * np.abs(lowest)
    depth = options.negatives + _SPARE + (0 if options.margin > 0 else max(counts))
    rankings = task.search(vectors, corpus, depth, setup, ceilings)
    texts_by_id = corpus.texts_of({name for ranking in rankings for name in ranking})
    mined = []
    for query, own, ranking in zip(queries, positives, rankings, strict=True):
        known = {"", query.text, *(passage.text for passage in own)}
        others = [x for x in dict.fromkeys(map(texts_by_id.get, ranking)) if x not in known]
        negatives = [Passage("", text) for text in others[: options.negatives]]
        mined.append(query._replace(candidates=(*own, *negatives)))
    return mined


def _row(query: Query) -> dict[str, Any]:
    return {
        "id": query.id,
        "query": query.text,
        "pos": [passage.text for passage in query.candidates if passage.grade > 0],
        "neg": [passage.text for passage in query.candidates if passage.grade <= 0],
    }
