"""The task `embed`, which trains sentence vectors on pairs of texts that belong together.

Each text must pick its partner among all the partners and hard negatives of the global batch.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST
from bert_jax.config.checks import checked
from bert_jax.config.curriculum import key_of, phases_of
from bert_jax.config.kinds import POSITIVE
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.inputs import build_input
from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import Row, Table, read_table
from bert_jax.errors import InputError
from bert_jax.model.pooling import unit_length
from bert_jax.tasks.objectives.masked_lm import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, label_scores
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.label_files import PREDICTION, LabelFiles
from bert_jax.tasks.supervised.text_tables import USUAL_TEXTS, Text, TextTables

log = logging.getLogger(__name__)

_PAIRS = (
    *(("anchor", "positive"), ("query", "positive"), ("query", "passage"), ("sent0", "sent1")),
    *(("question", "answer"), ("query", "answer"), ("query", "document"), ("text", "positive")),
    *(names for names in USUAL_TEXTS if len(names) == 2),
)
_NEGATIVE = re.compile(r"(hard_)?neg(ative)?_?\d*")
_SCORES = ("score", "similarity", "similarity_score", "label")


@register("embed")
class Contrast(TextTables, LabelFiles, Supervised[Text, float]):
    """A record's texts are the pair, and then its hard negatives. Its label is the pair's score."""

    head = "embed"
    collection = "embed"
    best_by = "spearman"
    streams, has_dev_loss = True, False
    scale: float = key(20.0, POSITIVE, "Multiplies the cosine similarities before the softmax.")

    def check_config(self, config: ConfigDict) -> None:
        super().check_config(config)
        [phase, *_] = phases_of(checked(config, {"train.steps": 1}))
        if phase.accumulation > 1:
            raise InputError(
                f"{key_of(config, 'accumulation', phase)} must be 1 for embed: a text is compared "
                "with the whole batch, and micro-batches would hide most of it. To save memory, "
                "set train.remat=True."
            )
        if phase.batch_size < 2:
            raise InputError("train.batch_size must be at least 2: the other pairs are negatives.")

    def _records(self, source: Source, config: ConfigDict, labelled: bool) -> Iterator[Text]:
        table, pair, score = self._open(source, config)
        negatives = list(filter(_NEGATIVE.fullmatch, table.columns))
        index_column = table.first_of(*self._id_columns)
        for number, row in enumerate(table.rows):
            hard = [row.text(name) for name in negatives if row.label(name) is not None]
            label = self._label(row, score, regression=True) if labelled and score else None
            texts = tuple(text.strip() for text in (*map(row.text, pair), *hard))
            yield Text(row.where, row.label(index_column) or str(number), texts, label)

    def _open(self, source: Source, config: ConfigDict) -> tuple[Table, Sequence[str], str | None]:
        """Training and dev tables often differ, so the usual names are tried after the stated."""
        stated, score = config.data.text_columns, config.data.label_column
        pairs = [tuple(name.lower() for name in stated or ()), *_PAIRS]
        table = read_table(source, [name for names in pairs for name in names])
        for names in pairs:
            if len(names) == 2 and set(names) <= set(table.columns):
                return table, names, table.first_of(*([score.lower()] if score else _SCORES))
        raise InputError(
            f"{source} has the columns {', '.join(table.columns)}. Say which two hold a pair in "
            "data.text_columns."
        )

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        stated, (_, pair, _) = config.data.text_columns, self._open(source, config)
        if stated and [name.lower() for name in stated] != list(pair):
            raise InputError(f"data.text_columns is {stated}, and {source} has no such pair.")
        length = config.curriculum.seq_lengths[0]
        if config.model.embed_length not in (None, length):
            log.warning(
                f"model.embed_length was {config.model.embed_length}. The new model cuts texts to "
                f"{length} tokens, as its training does: see curriculum.seq_lengths."
            )
        return {"model.embed_pooling": config.model.embed_pooling or "mean"}

    def labels_in(self, records: Sequence[Text], config: ConfigDict) -> tuple[str, ...]:
        if other := next((r for r in records if r.label != records[0].label), None):
            raise InputError(
                f"{other.where} and {records[0].where} have different scores, but embed takes "
                "every training row for a match. Keep only the rows that are, without the column."
            )
        return ()

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        return ()

    def check_labels(self, records: Sequence[Text], labels: Sequence[str]) -> None:
        if records[0].label is None:
            raise InputError(
                f"{records[0].where} has no score. Vectors are scored on pairs with a number in a "
                f"column named {', '.join(_SCORES)}, or in data.label_column."
            )

    def examples(self, records: Sequence[Text], setup: Setup, training: bool) -> list[Example]:
        """An example's label numbers its texts, with one number for copies and 0 for padding."""
        size = max(len(record.texts) for record in records) if training else 2
        if min(len(record.texts) for record in records) < 2:
            raise InputError("This model compares two texts. For vectors, use `bert.embed`.")
        padded = ((*map(str.strip, record.texts), *[""] * size)[:size] for record in records)
        columns = zip(*padded, strict=True)
        sides = [
            [build_input(setup.tokenizer, ids, None, setup.length) for ids in encoded]
            for encoded in map(setup.tokenizer.encode_ids, columns)
        ]
        numbers: dict[object, int] = {}
        masks_copies = setup.config.behavior_version != OLDEST  # A stored run keeps its losses.
        examples = []
        for index, (record, *inputs) in enumerate(zip(records, *sides, strict=True)):
            label = np.zeros(size, np.int32)
            for slot, sequence in enumerate(inputs[: len(record.texts)]):
                identity = sequence.ids.tobytes() if masks_copies else (index, slot)
                label[slot] = numbers.setdefault(identity, len(numbers) + 1)
            examples.append(Example(tuple(inputs), label, record=index))
        return examples

    def loss(self, logits: Float[Array, "b inputs h"], batch: DeviceBatch) -> Scalar:
        # An example's inputs have adjacent slots.
        weights = batch["weights"].ravel()
        texts = batch["labels"].reshape(len(weights), -1)
        vectors = unit_length(logits).reshape(*texts.shape, -1)
        cosines = jnp.einsum("ih,jkh->ijk", vectors[:, 0], vectors[:, 1:], precision="highest")
        partners = (texts.shape[1] - 1) * jnp.arange(len(texts))
        is_partner = partners[:, None] == jnp.arange(cosines[0].size)
        is_scored = is_partner.reshape(cosines.shape) | _is_negative(texts)
        scores = jnp.where(is_scored, self.scale * cosines, -1e9)
        return cross_entropy_sums(scores, partners[:, None], weights[:, None])["loss"]

    def decode(
        self,
        records: Sequence[Text],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[float]:
        vectors = np.stack(logits)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
        return (vectors[0::2] * vectors[1::2]).sum(axis=-1).tolist()

    def scores(self, records: Sequence[Text], predictions: Sequence[Any]) -> Scores:
        self.check_labels(records, ())
        return label_scores.regression_scores([record.label for record in records], predictions)

    def _predictions_in(self, rows: Sequence[Row], records: Sequence[Text]) -> list[float]:
        return [row.number(PREDICTION) for row in rows]


def _is_negative(texts: Float[Array, "n inputs"]) -> Bool[Array, "n n others"]:
    """Returns whether a candidate is a negative for an anchor, given the numbers of the texts.

    Padding is not, nor is a copy of the anchor, or of any partner that it has in the batch.
    """
    anchors, partners, candidates = texts[:, 0], texts[:, 1], texts[:, 1:]
    same_anchor = (anchors[:, None] == anchors).astype(jnp.float32)
    is_partner_of = (partners[:, None, None] == candidates).astype(jnp.float32)
    is_a_partner = jnp.einsum("im,mjk->ijk", same_anchor, is_partner_of) > 0
    return (candidates > 0) & (candidates != anchors[:, None, None]) & ~is_a_partner
