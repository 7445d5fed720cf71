"""The task `embed`, which trains vectors on texts that belong together."""

import collections
import dataclasses
import logging
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST, WITHOUT_LANES
from bert_jax.config.kinds import NAME
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.rows import Row
from bert_jax.data.labelled.splits import Source
from bert_jax.data.retrieval.beir import is_beir
from bert_jax.data.retrieval.queries import Query
from bert_jax.errors import InputError
from bert_jax.tasks.retrieval import pair_tables
from bert_jax.tasks.retrieval.lists import ListBatches, ListLoss, WholeListBatches
from bert_jax.tasks.retrieval.ranking import LAYOUT, Ranker, ScoringKeys, TrainingKeys
from bert_jax.tasks.retrieval.sides import SideKeys, symmetric_side
from bert_jax.tasks.retrieval.teacher_scores import check_teachers
from bert_jax.tasks.retrieval.vector_loss import CONTRASTIVE, VectorLoss
from bert_jax.tasks.scores import Scores, label_scores
from bert_jax.tasks.scores.similarities import similarities
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised, find_task
from bert_jax.tasks.supervised.label_files import PREDICTION, LabelFiles
from bert_jax.tasks.supervised.text_tables import Text, TextTables

log = logging.getLogger(__name__)


class Notes(NamedTuple):
    """The label of a training pair, if the run reads either of these."""

    teachers: tuple[float, ...]  # the scores of the positive and of each negative
    source: str | None


@register("embed")
class Contrast(
    VectorLoss, SideKeys, TrainingKeys, ScoringKeys, TextTables, LabelFiles, Supervised[Any, float]
):
    """A record's texts are the pair, and then its hard negatives. A scored pair has a number.

    Dev data without such numbers is a search, which the task `retrieval` reads and scores.
    """

    head = "embed"
    collection = "embed"
    layout = LAYOUT
    best_by = "spearman"
    streams, has_dev_loss = True, False
    keys_of_the_data = Ranker.keys_of_the_data
    objective_class = ListLoss
    source_column: str | None = key(
        None, NAME, "Draw each batch from the rows that have one value in this column."
    )

    def check_config(self, config: ConfigDict) -> None:
        super().check_config(config)
        if config.train.batch_size < 2 and CONTRASTIVE in self.losses:
            raise InputError("train.batch_size must be at least 2: the other pairs are negatives.")
        if self.temperature != VectorLoss.temperature and "kl" not in self.losses:
            raise InputError(
                "data.embed.temperature has no effect without kl in data.embed.losses."
            )

    def batches_class(self, config: ConfigDict) -> type[ListBatches]:
        return WholeListBatches if _is_older(config) else ListBatches

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Any]:
        if source.use == "dev" and (is_beir(source) or not self._columns(source, config).score):
            return self._retriever(config).read_records(source, config, labelled)
        return super().read_records(source, config, labelled)

    def as_dev(self, records: list[Text], source: Source, config: ConfigDict) -> list[Any]:
        """The pairs' queries are searched for in all the passages that the training data has."""
        if isinstance(records[0].label, float):
            return records
        texts = {record.texts[0] for record in records}
        queries = self._retriever(config).read_records(source, config, labelled=True)
        return [query for query in queries if query.text in texts]

    def dev_task(self, records: Sequence[Any], config: ConfigDict) -> Supervised[Any, Any]:
        return self._retriever(config) if isinstance(records[0], Query) else self

    def _records(self, source: Source, config: ConfigDict, labelled: bool) -> Iterator[Text]:
        """Yields a record for each positive of each query."""
        is_training = source.use == "train"
        for query, label in self._queries(source, config, labelled):
            positives = [passage for passage in query.positives if passage.text is not None]
            if not (positives or self.lenient):
                raise InputError(f"{query.where}: the query {query.id!r} has no positive.")
            negatives = [x for x in query.passages if x.grade <= 0 and x.text][: self.negatives]
            if is_training and self.needs_teacher:
                check_teachers(query, "data.embed.losses")
            for n, positive in enumerate(positives):
                passages: list[Any] = [positive, *negatives]
                teachers = tuple(x.teacher for x in passages if self.needs_teacher)
                notes = Notes(teachers, query.source) if teachers or query.source else None
                name = f"{query.id}/{n}" if positives[1:] else query.id
                texts = (query.text, *(passage.text for passage in passages))
                yield Text(query.where, name, texts, notes if label is None else label)

    def _queries(
        self, source: Source, config: ConfigDict, labelled: bool
    ) -> Iterator[tuple[Query, float | None]]:
        if not is_beir(source):
            return pair_tables.read_pairs(self._columns(source, config), labelled)
        if source.use != "train":
            raise InputError(f"{source} holds the judgements of a search. Use --task=retrieval.")
        if self.source_column:
            raise InputError(f"data.embed.source_column: {source} has no such column.")
        return (
            (query, None) for query in self._retriever(config).read_records(source, config, True)
        )

    def _retriever(self, config: ConfigDict) -> Supervised[Any, Any]:
        retriever: Any = find_task("retrieval", config)
        retriever.has_teacher = self.needs_teacher
        return retriever

    def _columns(self, source: Source, config: ConfigDict) -> pair_tables.PairColumns:
        column = self.source_column if source.use == "train" else None
        return pair_tables.open_pairs(source, config, self.needs_teacher, column)

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        if stated := config.data.text_columns:
            pair = () if is_beir(source) else self._columns(source, config).pair
            if [name.lower() for name in stated] != list(pair):
                raise InputError(f"data.text_columns is {stated}, and {source} has no such pair.")
        length = config.curriculum.seq_lengths[0]
        if config.model.embed_length not in (None, length):
            log.warning(
                f"model.embed_length was {config.model.embed_length}. The new model cuts texts to "
                f"{length} tokens, as its training does: see curriculum.seq_lengths."
            )
        if (similarity := config.model.embed_similarity) not in (None, "cosine"):
            log.warning(f"model.embed_similarity was {similarity}. The new model learns cosines.")
        return self.model_keys(config) | {
            "model.embed_pooling": config.model.embed_pooling or "mean",
            "model.embed_similarity": similarity and "cosine",
        }

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        return ()

    def check_labels(self, records: Sequence[Any], labels: Sequence[str]) -> None:
        if isinstance(records[0], Text) and not isinstance(records[0].label, float):
            raise InputError(
                f"{records[0].where} has no score: a number in a column named "
                f"{', '.join(pair_tables.SCORES)}, or in data.label_column. To score queries and "
                "their passages as a search, use --task=retrieval."
            )

    def label_counts(self, records: Sequence[Any]) -> collections.Counter[str]:
        pairs = (record for record in records if isinstance(record, Text))
        return collections.Counter(f"{len(pair.texts) - 2} negative(s)" for pair in pairs)

    def stratum(self, record: Text) -> Hashable:
        return getattr(record.label, "source", None)

    def copy_keys(self, records: Sequence[Any]) -> list[tuple[Hashable, ...]]:
        """All the pairs of a query stay on one side of a dev split, unless they are scored."""
        if records and isinstance(records[0], Query):
            return [(text_key(record.text),) for record in records]
        return [
            keys if isinstance(record.label, float) else (*keys, text_key(record.texts[0]))
            for record, keys in zip(records, super().copy_keys(records), strict=True)
        ]

    def examples(self, records: Sequence[Text], setup: Setup, training: bool) -> list[Example]:
        if min(len(record.texts) for record in records) < 2:
            raise InputError("This model compares two texts. For vectors, use `bert.embed`.")
        if training:
            return self._training_examples(records, setup)
        side = symmetric_side(setup)
        pairs = zip(*(side.inputs([r.texts[n] for r in records]) for n in (0, 1)), strict=True)
        return [Example(pair, record=index) for index, pair in enumerate(pairs)]

    def _training_examples(self, records: Sequence[Text], setup: Setup) -> list[Example]:
        """`VectorLoss` explains the labels."""
        is_older, lists = _is_older(setup.config), [record.texts for record in records]
        asked, found = [symmetric_side(setup)] * 2 if is_older else self.sides(setup)
        log.info(f"The prompts are {asked.prompt.text!r} and {found.prompt.text!r}.")
        if is_older:  # Its lists were padded with empty texts.
            size = max(map(len, lists))
            lists = [(*texts, *[""] * size)[:size] for texts in lists]
        distinct = list({text: None for texts in lists for text in texts[1:]})
        passages = dict(zip(distinct, found.inputs(distinct), strict=True))
        queries = asked.inputs([texts[0] for texts in lists])

        numbers: dict[object, int] = {}
        sources: dict[str | None, int] = {}
        positives = collections.defaultdict(set)
        examples = []
        for index, (record, query, texts) in enumerate(zip(records, queries, lists, strict=True)):
            inputs = (query, *(passages[text] for text in texts[1:]))
            identities: list[object] = [x.ids.tobytes() for x in inputs[: len(record.texts)]]
            if setup.config.behavior_version == OLDEST:  # It took no text for another's copy.
                identities = [(index, n) for n in range(len(identities))]
            own = [numbers.setdefault(identity, len(numbers) + 1) for identity in identities]
            positives[own[0]].add(own[1])
            notes = record.label if isinstance(record.label, Notes) else Notes((), None)
            label = {"texts": np.array(own, np.int32)}
            label |= {"teachers": np.array(notes.teachers, np.float32)} if notes.teachers else {}
            group = sources.setdefault(notes.source, len(sources))
            examples.append(Example(inputs, label, record=index, group=group))
        if is_older:
            return examples
        known = {query: np.array(sorted(own), np.int32) for query, own in positives.items()}
        return [
            dataclasses.replace(x, label=x.label | {"positives": known[x.label["texts"][0]]})
            for x in examples
        ]

    def decode(
        self,
        records: Sequence[Text],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[float]:
        vectors = np.stack(logits)
        return similarities(vectors[0::2], vectors[1::2], setup.config.model.embed_similarity)

    def scores(self, records: Sequence[Text], predictions: Sequence[Any]) -> Scores:
        self.check_labels(records, ())
        return label_scores.regression_scores([record.label for record in records], predictions)

    def _predictions_in(self, rows: Sequence[Row], records: Sequence[Text]) -> list[float]:
        return [row.number(PREDICTION) for row in rows]


def _is_older(config: ConfigDict) -> bool:
    return config.behavior_version in (OLDEST, WITHOUT_LANES)
