"""A TREC run: a line `QUERY Q0 DOCUMENT RANK SCORE NAME` for each document that was found."""

import math
from collections.abc import Mapping

import numpy as np

from bert_jax.data.labelled.rows import as_number
from bert_jax.data.labelled.splits import Source
from bert_jax.data.retrieval.queries import Ranking
from bert_jax.errors import InputError
from bert_jax.storage.text import read_lines


def in_order(ranking: Ranking) -> list[str]:
    """Returns the ids as trec_eval ranks them: by score in float32, and ties by the later id."""
    return sorted(ranking, key=lambda name: (np.float32(ranking[name]), name), reverse=True)


def run_text(run: Mapping[str, Ranking]) -> str:
    """Tabs separate the fields, and nine digits keep a float32 exact."""
    return "".join(
        f"{query}\tQ0\t{name}\t{rank}\t{ranking[name]:.9g}\tbert_jax\n"
        for query, ranking in run.items()
        for rank, name in enumerate(in_order(ranking), 1)
    )


def read_run(source: Source) -> dict[str, Ranking]:
    """Returns each query's ranking. As in trec_eval, the scores decide and the ranks do not."""
    run: dict[str, Ranking] = {}
    for number, line in read_lines(source.path, source.encoding):
        if not line.strip():
            continue
        fields = line.split("\t") if line.count("\t") == 5 else line.split()
        if len(fields) != 6 or not math.isfinite(score := as_number(fields[4])):
            raise InputError(
                f"{source}:{number}: expected QUERY Q0 DOCUMENT RANK SCORE NAME, not {line[:80]!r}."
            )
        query, name = fields[0].strip(), fields[2].strip()
        if name in (ranking := run.setdefault(query, {})):
            raise InputError(f"{source}:{number}: {name!r} is repeated for the query {query!r}.")
        ranking[name] = score
    return run
