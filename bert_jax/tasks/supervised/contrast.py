"""The task `embed`, which trains sentence vectors on pairs of texts that belong together.

Each text must pick its partner among all the partners and hard negatives of the global batch.
"""

import logging
from collections import Counter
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
from bert_jax.data.labelled.rows import Row
from bert_jax.data.labelled.splits import Source
from bert_jax.data.prompts import Prompt
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.pooling import unit_length
from bert_jax.tasks.objectives.masked_lm import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, label_scores
from bert_jax.tasks.scores.similarities import similarities
from bert_jax.tasks.supervised import pair_tables
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.label_files import PREDICTION, LabelFiles
from bert_jax.tasks.supervised.text_tables import Columns, Text, TextTables

log = logging.getLogger(__name__)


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
        return pair_tables.read_pairs(
            self._open(source, config), config.data.label_column, labelled
        )

    def _open(self, source: Source, config: ConfigDict) -> Columns:
        return pair_tables.open_pairs(source, config.data.text_columns, config.data.label_column)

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
        if (similarity := config.model.embed_similarity) not in (None, "cosine"):
            log.warning(f"model.embed_similarity was {similarity}. The new model learns cosines.")
        if prompts := [name for name, text in config.model.embed_prompts or () if text]:
            default = config.model.embed_prompt_name or "none: see model.embed_prompt_name"
            log.warning(
                f"The model keeps its prompts {', '.join(prompts)}. Training uses {default}."
            )
        return {
            "model.embed_pooling": config.model.embed_pooling or "mean",
            "model.embed_similarity": similarity and "cosine",
        }

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        return ()

    def check_labels(self, records: Sequence[Text], labels: Sequence[str]) -> None:
        if records[0].label is None:
            raise InputError(
                f"{records[0].where} has no score. Vectors are scored on pairs with a number in a "
                f"column named {', '.join(pair_tables.SCORES)}, or in data.label_column. The "
                "training file holds only matches, so give such pairs in data.dev."
            )

    def label_counts(self, records: Sequence[Text]) -> Counter[str]:
        return Counter(f"{len(record.texts) - 2} negative(s)" for record in records)

    def examples(self, records: Sequence[Text], setup: Setup, training: bool) -> list[Example]:
        """An example's label numbers its texts, with one number for copies and 0 for padding."""
        size = max(len(record.texts) for record in records) if training else 2
        if min(len(record.texts) for record in records) < 2:
            raise InputError("This model compares two texts. For vectors, use `bert.embed`.")
        prompt = Prompt.of(Architecture.from_config(setup.config.model), setup.tokenizer)
        padded = ((*record.texts, *[""] * size)[:size] for record in records)
        columns = ([prompt.text + text for text in texts] for texts in zip(*padded, strict=True))
        sides = [
            [prompt.mark(build_input(setup.tokenizer, ids, None, setup.length)) for ids in encoded]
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
        return similarities(vectors[0::2], vectors[1::2], setup.config.model.embed_similarity)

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
