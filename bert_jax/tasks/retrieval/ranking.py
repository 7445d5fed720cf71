"""The base class of the tasks whose records are queries, and whose predictions are rankings."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bert_jax.config.kinds import COUNT, PATH, SWITCH
from bert_jax.config.schema import Scope, key
from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.splits import Source
from bert_jax.data.retrieval.beir import LENIENT_HINT, BeirLayout, is_beir, read_beir
from bert_jax.data.retrieval.queries import Query, Ranking
from bert_jax.data.retrieval.trec_runs import read_run, run_text
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.scores.rankings import paired_gain, query_scores
from bert_jax.tasks.supervised.base import Supervised
from bert_jax.tasks.supervised.text_tables import TextTables

log = logging.getLogger(__name__)

LAYOUT = BeirLayout(TextTables.layout.patterns)


@dataclasses.dataclass(eq=False, kw_only=True)
class ScoringKeys:
    lenient: bool = key(
        False,
        SWITCH,
        "Allow absent documents, and queries without a positive or a result. They score 0.",
        section="data",
    )
    baseline: str | None = key(
        None, PATH, "A TREC run to give the gain over.", scope=Scope.RESUMABLE, section="data"
    )


@dataclasses.dataclass(eq=False, kw_only=True)
class TrainingKeys:
    negatives: int | None = key(
        None, COUNT, "Train on only the first few of a query's hard negatives.", section="data"
    )


class Ranker(ScoringKeys, Supervised[Query, Any]):
    layout = LAYOUT
    best_by, scored_split = "ndcg_at_10", "test"
    output_name = "run.trec"
    has_dev_loss = False
    keys_of_the_data = (*Supervised.keys_of_the_data, "data.lenient", "data.baseline")

    def read_table(self, source: Source, config: ConfigDict, labelled: bool) -> list[Query]:
        """Returns the queries of a table that lists their passages."""
        raise NotImplementedError

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Query]:
        if is_beir(source):
            queries = read_beir(source, self.lenient)
        else:
            queries = self.read_table(source, config, labelled)
        if labelled and source.use != "train":
            self.refuse([q for q in queries if not q.positives], "has no positive")
            self._baseline(queries)
        return queries

    def refuse(self, queries: Sequence[Query], problem: str) -> None:
        """Raises InputError if there are any such queries, or with `data.lenient` logs them."""
        if not queries:
            return
        first, total = queries[0], f"That goes for {len(queries):,} in all."
        message = f"{first.where}: the query {first.id!r} {problem}. {total}"
        if not self.lenient:
            raise InputError(f"{message} {LENIENT_HINT}")
        log.warning(f"{message} They score 0.")

    def label_counts(self, records: Sequence[Query]) -> Counter[str]:
        return Counter(f"{len(record.positives)} positive(s)" for record in records)

    def copy_keys(self, records: Sequence[Query]) -> list[tuple[Hashable, ...]]:
        return [(text_key(record.text),) for record in records]

    def ranking(self, record: Query, prediction: Any) -> Ranking:
        return prediction

    def scores(self, records: Sequence[Query], predictions: Sequence[Any]) -> Scores:
        rankings = map(self.ranking, records, predictions)
        each = [query_scores(q.grades, found) for q, found in zip(records, rankings, strict=True)]
        scores: Scores = {name: float(np.mean([x[name] for x in each])) for name in each[0]}
        if baseline := self._baseline(records):
            before = map(query_scores, (record.grades for record in records), baseline)
            gains = [a[self.best_by] - b[self.best_by] for a, b in zip(each, before, strict=True)]
            scores |= paired_gain(self.best_by, np.array(gains))
        return scores | {"queries": len(records)}

    def output_texts(
        self, records: Sequence[Query], predictions: Sequence[Any], first: files.Path
    ) -> list[str]:
        rankings = map(self.ranking, records, predictions)
        return [run_text({q.id: ranking for q, ranking in zip(records, rankings, strict=True)})]

    def read_predictions(self, source: Source, records: Sequence[Query]) -> list[Ranking]:
        run = read_run(source)
        self.refuse([q for q in records if q.id not in run], f"is judged, but is not in {source}")
        return [run.get(record.id, {}) for record in records]

    def _baseline(self, records: Sequence[Query]) -> list[Ranking]:
        path = self.baseline
        return self.read_predictions(Source(files.as_input(path)), records) if path else []
