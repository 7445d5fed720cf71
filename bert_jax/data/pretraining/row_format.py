"""The settings of a pre-training row, and the shapes of its arrays."""

import dataclasses
import math
from typing import Self

import numpy as np

from bert_jax.config.curriculum import phases_of
from bert_jax.config.kinds import COUNT, FRACTION, SWITCH
from bert_jax.config.registry import read
from bert_jax.config.schema import PRETRAINING, Config, Scope, key, settings, value_at
from bert_jax.data.batches import Batch
from bert_jax.data.pretraining.masking import Masking, target_count
from bert_jax.data.pretraining.spans import SpanMasking
from bert_jax.errors import InputError
from bert_jax.tokenization import Template


@dataclasses.dataclass(frozen=True)
class RowShape:
    seq_length: int
    examples: int
    targets: int

    def empty_batch(self, rows: int) -> Batch:
        """Returns rows of padding, whose loss weights are 0."""
        widths = dict.fromkeys(["token_ids", "segment_ids", "mask"], self.seq_length)
        widths |= dict.fromkeys(["mlm_positions", "mlm_labels", "mlm_weights"], self.targets)
        widths |= dict.fromkeys(["nsp_labels", "nsp_weights"], self.examples)
        if self.examples > 1:
            widths |= {"position_ids": self.seq_length, "cls_positions": self.examples}
        return {name: np.zeros((rows, width), np.int32) for name, width in widths.items()}


@settings("data", read_in=PRETRAINING)
class RowFormat:
    masking: Masking
    direction: str

    short_rate: float = key(
        0.1, FRACTION, "Fraction of the examples that get a shorter, random target length."
    )
    pack: bool = key(False, SWITCH, "Put several short examples in one row.")
    max_examples_per_row: int = key(8, COUNT, "The most examples in a packed row.")
    nsp: bool = key(
        True,
        SWITCH,
        "Next-sentence prediction. If off, B always follows A.",
        scope=Scope.STATE,
        section="objective",
    )
    full_sentences: bool = key(
        False,
        SWITCH,
        "RoBERTa's rows: no pairs, but whole sentences across documents.",
        section="objective",
    )
    sop: bool = key(
        False,
        SWITCH,
        "Sentence-order prediction in place of NSP: half of the pairs are swapped.",
        scope=Scope.STATE,
        section="objective",
    )

    @classmethod
    def from_config(cls, config: Config) -> Self:
        directions = [phase.direction for phase in phases_of(config)]
        usual = value_at(config, "model.direction") or "both"
        direction = directions[-1] or usual
        rows = read(cls, config, masking=read(SpanMasking, config), direction=usual)
        if "both" not in (own or usual for own in directions):
            rows.refuse_masking_keys(f"a {direction} model is not masked")
        return rows

    def __post_init__(self) -> None:
        vars(self)["nsp"] = self.nsp and not self.sop
        if self.full_sentences and (self.has_pair_labels or self.pack):
            raise InputError(
                "objective.full_sentences fills a row with one run of text, so it needs "
                "objective.nsp=False, objective.sop=False and data.pack=False."
            )

    def refuse_masking_keys(self, reason: str) -> None:
        default_masking = SpanMasking(copies=self.masking.copies)
        for name, value in vars(self.masking).items():
            if value != getattr(default_masking, name):
                raise InputError(f"masking.{name} has no effect: {reason}.")

    @property
    def has_pair_labels(self) -> bool:
        """Whether NSP or sentence order is on. Both use the `nsp` head, arrays and scores."""
        return self.nsp or self.sop

    def shape(self, seq_length: int, template: Template) -> RowShape:
        """Returns a shape with room for every target that the masking rate can ask for."""
        rate, examples = self.masking.rate, self.max_examples_per_row if self.pack else 1
        if self.direction != "both":
            return RowShape(seq_length, examples, seq_length)
        if examples == 1:
            return RowShape(seq_length, 1, int(target_count(seq_length, rate)))
        # Rounding an example's number of targets adds at most this much.
        rounding = max(0.5, 1 - template.pair_size * rate)
        targets = math.floor(rate * seq_length + examples * rounding + 1e-9)
        return RowShape(seq_length, examples, min(targets, seq_length))
