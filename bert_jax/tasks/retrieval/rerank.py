"""The task `rerank`: a cross-encoder reads a query with a passage, and gives the pair one logit."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from bert_jax.config.kinds import COUNT, PATH, one_of
from bert_jax.config.registry import register
from bert_jax.config.schema import Scope, key
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.inputs import Input, build_input
from bert_jax.data.labelled.splits import Source
from bert_jax.data.retrieval.beir import is_beir
from bert_jax.data.retrieval.queries import Passage, Query, Ranking, merged
from bert_jax.data.retrieval.trec_runs import in_order
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.retrieval import pair_tables
from bert_jax.tasks.retrieval.list_losses import margin_losses, softmax_losses
from bert_jax.tasks.retrieval.lists import ListBatches, ListLoss
from bert_jax.tasks.retrieval.ranking import Ranker, TrainingKeys
from bert_jax.tasks.retrieval.teacher_scores import check_teachers
from bert_jax.tasks.supervised.base import Example, Logits, Setup
from bert_jax.tasks.supervised.base.reading import checked_strings
from bert_jax.tasks.supervised.classification import REGRESSION

log = logging.getLogger(__name__)


class _OnePair(Query):
    """A query with one passage that is not in a list. Its prediction is a number."""


@register("rerank")
class Rerank(TrainingKeys, Ranker):
    """A prediction lists the logits of a query's candidates, in their order."""

    head = "classifier"
    collection = "rerank"
    keys_of_the_data = (*Ranker.keys_of_the_data, "data.rerank.candidates", "data.rerank.depth")
    objective_class = ListLoss
    objective: str = key(
        "binary",
        one_of("binary", "softmax", "margin_mse"),
        "The [loss](retrieval.md#rerankers). The last needs a teacher's scores.",
    )
    candidates: str | None = key(
        None, PATH, "A retriever's TREC run, for a folder in BEIR's layout.", scope=Scope.RESUMABLE
    )
    depth: int = key(100, COUNT, "How many of each query's best in that run are reranked.")

    def batches_class(self, config: ConfigDict) -> type[ListBatches]:
        return ListBatches

    def read_table(self, source: Source, config: ConfigDict, labelled: bool) -> list[Query]:
        if self.candidates and source.use is None:
            raise InputError(f"data.rerank.candidates has no effect: {source} lists its passages.")
        rows = pair_tables.read_graded(source, config, labelled, self._learns_margins)
        # A margin compares the passages of one row, so such rows must stay apart.
        return _listed(rows if self._learns_margins and source.use == "train" else merged(rows))

    def as_dev(self, records: list[Query], source: Source, config: ConfigDict) -> list[Query]:
        return records if is_beir(source) else _listed(merged(records))

    def check_labels(self, records: Sequence[Query], labels: Sequence[str]) -> None:
        grades = ({passage.grade for passage in query.candidates} for query in records)
        if records[0].corpus is None and all(len(own) < 2 for own in grades):
            raise InputError(
                f"{records[0].where}: no query has passages of different grades, so any order "
                "would score the same. Add negatives, as `bert-jax mine` does."
            )

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Query]:
        queries = super().read_records(source, config, labelled)
        return self._with_candidates(queries, source) if queries and is_beir(source) else queries

    def _with_candidates(self, queries: list[Query], source: Source) -> list[Query]:
        """Only the candidates within the depth get their texts."""
        if not self.candidates:
            raise InputError(
                f"{source} has no passages to rerank. Give a retriever's run in "
                "data.rerank.candidates. `evaluate --task=retrieval --output` writes one."
            )
        rankings = self.read_predictions(Source(files.as_input(self.candidates)), queries)
        lists, corpus = [*map(in_order, rankings)], queries[0].corpus
        assert corpus is not None
        texts = corpus.texts_of({name for names in lists for name in names[: self.depth]})
        listed = []
        for query, names in zip(queries, lists, strict=True):
            if absent := [name for name in names[: self.depth] if name not in texts]:
                raise InputError(
                    f"{self.candidates} has the document {absent[0]!r} for the query "
                    f"{query.id!r}, and {corpus} does not."
                )
            best = [Passage(x, texts[x], query.grades.get(x, 0)) for x in names[: self.depth]]
            rest = [Passage(name, None) for name in names[self.depth :]]
            listed.append(query._replace(candidates=(*best, *rest)))
        return listed

    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Query]:
        if pairs is None:
            raise InputError("This model reranks: give each query a passage or a list in `pairs`.")
        queries = []
        for n, (text, given) in enumerate(zip(checked_strings(texts, "texts"), pairs, strict=True)):
            kind, passages = (_OnePair, [given]) if np.ndim(given) == 0 else (Query, given)
            own = (Passage("", passage) for passage in checked_strings(passages, f"pairs[{n}]"))
            queries.append(kind(f"Text {n}", str(n), text, (), candidates=tuple(own)))
        return queries

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        """A cross-encoder keeps its head, and `CrossEncoder` gives an export's own logits."""
        return {
            "train.keep_head": config.train.keep_head is not False,
            "model.score_activation": config.model.score_activation or "none",
        }

    def labels_in(self, records: Sequence[Query], config: ConfigDict) -> tuple[str, ...]:
        return REGRESSION

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        if len(labels) != 1:
            raise InputError(f"{model} gives {len(labels)} logits, and a reranker gives one.")
        return REGRESSION

    def examples(self, records: Sequence[Query], setup: Setup, training: bool) -> list[Example]:
        examples = []
        for index, record in enumerate(records):
            lists = self._training_lists(record) if training else [_readable(record.candidates)]
            for passages in filter(None, lists):
                targets = [x.teacher if self._learns_margins else min(x.grade, 1) for x in passages]
                label = {"targets": np.array(targets, np.float32)} if training else 0.0
                examples.append(Example(_inputs(record, passages, setup), label, record=index))
        if training and (unused := len(records) - len({example.record for example in examples})):
            message = f"{unused:,} of {len(records):,} queries lack a positive or a negative"
            if not examples:
                raise InputError(f"{message}, so there is nothing to compare. See `bert-jax mine`.")
            log.warning(f"{message}, and are left out.")
        if training and len({x for example in examples for x in example.label["targets"]}) < 2:
            raise InputError(
                f"{records[0].where}: all training pairs have the same grade, so there is nothing "
                "to learn. Add negatives, as `bert-jax mine` does."
            )
        return examples

    @property
    def _learns_margins(self) -> bool:
        return self.objective == "margin_mse"

    def _training_lists(self, query: Query) -> list[list[Passage]]:
        """The binary loss takes each pair alone. The others take a positive with the negatives."""
        positives, own = _readable(query.positives), {x.text for x in query.positives}
        others = {x.text: x for x in _readable((*query.candidates, *query.passages))}
        negatives = [x._replace(grade=0) for x in others.values() if x.text not in own]
        negatives = negatives[: self.negatives]
        if self.objective == "binary":
            return [[passage] for passage in (*positives, *negatives)]
        if self._learns_margins:
            check_teachers(query, "data.rerank.objective")
        return [[positive, *negatives] for positive in positives if negatives]

    def loss(self, logits: Float[Array, "n k 1"], batch: DeviceBatch) -> Scalar:
        scores, targets = logits[..., 0], batch["targets"]
        if self.objective == "binary":
            losses = optax.sigmoid_binary_cross_entropy(scores[:, 0], targets[:, 0])
        elif self.objective == "softmax":
            losses = softmax_losses(scores, batch["is_present"])
        else:
            losses = margin_losses(scores, targets, batch["is_present"])
        return (losses * batch["weights"]).sum()

    def decode(
        self,
        records: Sequence[Query],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[Any]:
        remaining = (float(logit) for [logit] in logits)
        lists = (list(itertools.islice(remaining, len(_readable(r.candidates)))) for r in records)
        return [x[0] if isinstance(r, _OnePair) else x for r, x in zip(records, lists, strict=True)]

    def ranking(self, record: Query, prediction: list[float] | Ranking) -> Ranking:
        """The candidates beyond the depth follow the others, in the retriever's order."""
        if isinstance(prediction, dict):  # from a file
            return prediction
        scores = itertools.chain(prediction, itertools.count(min(prediction, default=0) - 1, -1))
        return dict(zip((passage.id for passage in record.candidates), scores, strict=False))


def _listed(queries: Sequence[Query]) -> list[Query]:
    """A table's query is reranked within its own passages."""
    return [query._replace(candidates=query.passages) for query in queries]


def _readable(passages: Sequence[Passage]) -> list[Passage]:
    return [passage for passage in passages if passage.text is not None]


def _inputs(query: Query, passages: Sequence[Passage], setup: Setup) -> tuple[Input, ...]:
    a, *others = setup.tokenizer.encode_ids([query.text, *(x.text or "" for x in passages)])
    return tuple(build_input(setup.tokenizer, a, b, setup.length) for b in others)
