"""Where pre-training rows come from: the part that `data.source` names."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Int

from bert_jax.config.kinds import PART
from bert_jax.config.registry import Part, Slot, read
from bert_jax.config.schema import PRETRAINING, Config, key, settings
from bert_jax.data.batches import Batch
from bert_jax.data.pretraining.row_format import RowFormat, RowShape
from bert_jax.data.pretraining.row_layout import Masker
from bert_jax.data.randomness import Keys
from bert_jax.tokenization import Tokenizer


@settings("data", read_in=PRETRAINING)
class SourceChoice:
    source: Part = key("corpus", PART, "Where the [rows come from](extending.md#data-sources).")


class Rows(Protocol):
    """An endless, seekable stream of rows of one length."""

    shape: RowShape
    rows_per_epoch: int

    def batch(self, rows: Int[np.ndarray, " b"]) -> Batch: ...


class RowRecipe(NamedTuple):
    """How one phase makes rows of text."""

    tokenizer: Tokenizer
    rows: RowFormat
    seq_length: int
    mask: Masker


class Dataset(Protocol):
    """One body of text in a run's mixture, such as a corpus."""

    name: str  # in the metrics
    fingerprint: str
    num_tokens: int  # It weighs the held-out scores of a mixture.
    token_counts: Int[np.ndarray, " v"] | None  # for the unigram loss
    has_heldout: bool

    def training_rows(self, recipe: RowRecipe, keys: Keys) -> Rows: ...

    def heldout_rows(self, recipe: RowRecipe, keys: Keys) -> Rows: ...


@dataclasses.dataclass(eq=False)
class DataSource:
    """The base class of sources. To give sequences of token ids, extend `TokenSource`."""

    slot: ClassVar = Slot("data.source", "data")
    config: Config = dataclasses.field(default_factory=dict, repr=False)  # the run's

    def tokenizer(self) -> Tokenizer:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """A digest of the contents, which a resumed run must find unchanged."""
        raise NotImplementedError

    def open(self, rows: RowFormat) -> Sequence[Dataset]:
        """Raises InputError if it cannot give such rows."""
        raise NotImplementedError


def data_source(config: Config) -> DataSource:
    return read(SourceChoice, config).source(config=config)
