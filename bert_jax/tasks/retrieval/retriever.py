"""The task `retrieval`, which scores a model's vectors by searching a corpus with them."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from bert_jax.config.kinds import COUNT
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.labelled.splits import Source
from bert_jax.data.retrieval.queries import Corpus, Query, Ranking, merged, with_own_corpus
from bert_jax.errors import InputError
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.retrieval import pair_tables
from bert_jax.tasks.retrieval.ranking import Ranker
from bert_jax.tasks.retrieval.search import PASSAGES_AT_ONCE, Block, search
from bert_jax.tasks.retrieval.sides import SideKeys
from bert_jax.tasks.supervised.base import Example, Logits, Setup
from bert_jax.tasks.supervised.base.loss import BatchLogits

log = logging.getLogger(__name__)

_DEPTH = 100  # what recall@100 needs
_NOT_TRAINED = "The task retrieval only scores a model. To train one, use finetune:embed."


@register("retrieval")
class Retriever(SideKeys, Ranker):
    """Its examples are the queries. Decoding their vectors searches the corpus."""

    head = "embed"
    collection = "embed"
    has_teacher = False  # whether a table may also hold a teacher's scores
    size: int | None = key(None, COUNT, "Search with only the first numbers of each vector.")

    def check_config(self, config: ConfigDict) -> None:
        raise InputError(_NOT_TRAINED)

    def loss(self, logits: BatchLogits, batch: DeviceBatch) -> Scalar:
        raise InputError(_NOT_TRAINED)

    def read_table(self, source: Source, config: ConfigDict, labelled: bool) -> list[Query]:
        rows = pair_tables.read_graded(source, config, labelled, self.has_teacher)
        return with_own_corpus(merged(rows))

    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Query]:
        raise InputError("A search needs a corpus. For vectors, use `bert.embed`.")

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        return ()

    def examples(self, records: Sequence[Query], setup: Setup, training: bool) -> list[Example]:
        inputs = self.sides(setup)[0].inputs([record.text for record in records])
        return [Example((sequence,), record=n) for n, sequence in enumerate(inputs)]

    def decode(
        self,
        records: Sequence[Query],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[Ranking]:
        """As in BEIR, a query does not find the document that has its id, unless that is judged
        relevant. Some corpora hold the queries themselves, under their own ids.
        """
        assert records[0].corpus is not None
        rankings = self.search(self.stacked(logits), records[0].corpus, _DEPTH + 1, setup)
        for record, ranking in zip(records, rankings, strict=True):
            is_dropped = record.id in ranking and record.grades.get(record.id, 0) <= 0
            if is_dropped or len(ranking) > _DEPTH:
                del ranking[record.id if is_dropped else next(reversed(ranking))]
        return rankings

    def search(
        self,
        queries: Float[np.ndarray, "q h"],
        corpus: Corpus,
        depth: int,
        setup: Setup,
        ceilings: Float[np.ndarray, " q"] | None = None,
    ) -> list[Ranking]:
        asked, found = self.sides(setup)
        log.info(
            f"Searching {corpus.size:,} passages of up to {found.length} tokens. The prompts are "
            f"{asked.prompt.text!r} for queries and {found.prompt.text!r} for passages."
        )

        def blocks() -> Iterator[Block]:
            passages = iter(corpus)
            while block := list(itertools.islice(passages, PASSAGES_AT_ONCE)):
                ids, texts = zip(*block, strict=True)
                yield ids, self.stacked(setup.model.logits(found.inputs(texts)))

        similarity = setup.config.model.embed_similarity
        return search(queries, blocks(), depth, similarity, setup.model.mesh, ceilings)

    def stacked(self, vectors: Sequence[Logits]) -> Float[np.ndarray, "n h"]:
        if (self.size or 0) > len(vectors[0]):
            raise InputError(
                f"data.retrieval.size is {self.size}, but a vector has {len(vectors[0])} numbers."
            )
        return np.stack([vector[: self.size] for vector in vectors])
