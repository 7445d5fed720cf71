"""The base class of the objectives that `objective.name` chooses."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
from flax import linen as nn
from jaxtyping import Bool, Int

from bert_jax.config.curriculum import Phase, check_lengths, phases_of
from bert_jax.config.kinds import PART
from bert_jax.config.registry import Part, Slot, read
from bert_jax.config.schema import PRETRAINING, Config, Scope, key, settings
from bert_jax.data.batches import Batch
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.pretraining.row_format import RowFormat, RowShape
from bert_jax.data.pretraining.source import RowRecipe
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert
from bert_jax.tasks.objectives.objective import Adapter, Objective, in_percent
from bert_jax.tasks.scores import Scores
from bert_jax.tokenization import Tokenizer


@settings("objective", Scope.STATE, read_in=PRETRAINING)
class ObjectiveChoice:
    name: Part = key("mlm", PART, "What pre-training [minimizes](objectives.md).")


class PretrainingObjective(Objective):
    """An objective on rows of text. docs/extending.md lists the arrays of a batch."""

    slot: ClassVar = Slot("objective.name", "objective")
    tokenizer: Tokenizer = None  # type: ignore[assignment]
    rows: RowFormat = None  # type: ignore[assignment]

    @nn.nowrap
    def check(self) -> None:
        """Raises InputError for a config that it cannot train with, before anything compiles."""

    @nn.nowrap
    def heads(self) -> tuple[str, ...]:
        """The heads of the delivered model. The loss must train them all."""
        return ()

    @nn.nowrap
    def mask(
        self, examples: Pairs, keys: Keys
    ) -> tuple[Int[np.ndarray, "n s"], Bool[np.ndarray, "n s"]]:
        """On the host: the ids that the model sees, and the MLM targets. Each example has a key."""
        return self.rows.masking.apply(examples, self.tokenizer, keys)

    @nn.nowrap
    def prepare(self, batch: Batch, keys: Keys) -> Batch:
        """On the host: changes or adds arrays. Each row has a key, its one source of randomness."""
        return batch

    @nn.nowrap
    def prepare_rows(
        self, batch: Batch, keys: Keys, ranks: Int[np.ndarray, " b"], size: int
    ) -> Batch:
        """`prepare`, with a different rank below `size` for each row of the global batch."""
        return self.prepare(batch, keys)

    @nn.nowrap
    def scores(self, means: Mapping[str, float]) -> Scores:
        """The held-out scores, from each `TERM_METRIC`'s mean. Accuracies become percentages."""
        return {name: in_percent(name, x) for name, x in means.items()}

    @nn.nowrap
    def model(self) -> Bert:
        return Bert(self.arch, heads=self.heads(), parent=None)

    @nn.nowrap
    def in_phase(self, phase: Phase) -> Self:
        arch, rows = self.arch, self.rows
        if phase.rotary_base is not None:
            arch = dataclasses.replace(arch, rotary_base=phase.rotary_base)
        if phase.direction is not None:
            arch = dataclasses.replace(arch, direction=phase.direction)
            rows = dataclasses.replace(rows, direction=phase.direction)
        if phase.masking_rate is not None:
            if arch.direction != "both":
                raise InputError(
                    f"curriculum.masking_rates has no effect in a {arch.direction} phase."
                )
            masking = dataclasses.replace(rows.masking, rate=phase.masking_rate)
            rows = dataclasses.replace(rows, masking=masking)
        return self.clone(arch=arch, rows=rows)

    @nn.nowrap
    def row_recipe(self, phase: Phase) -> RowRecipe:
        objective = self.in_phase(phase)
        return RowRecipe(self.tokenizer, objective.rows, phase.seq_length, objective.mask)

    @nn.nowrap
    def row_shape(self, phase: Phase) -> RowShape:
        return self.in_phase(phase).rows.shape(phase.seq_length, self.tokenizer.template)

    @nn.nowrap
    def example_row(self, phase: Phase) -> Batch:
        batch, keys = self.row_shape(phase).empty_batch(1), Keys.from_seed(0).spread(1)
        return self.prepare_rows(batch, keys, np.arange(1), 1)


def build_objective(
    config: Config, arch: Architecture, tokenizer: Tokenizer, adapt: Adapter = lambda x: x
) -> PretrainingObjective:
    check_lengths(config, arch.max_positions)
    rows = RowFormat.from_config(config)
    if tokenizer.vocab_size > arch.vocab_size:
        raise InputError(
            f"The corpus has a vocabulary of {tokenizer.vocab_size}, "
            f"but model.vocab_size is {arch.vocab_size}."
        )
    objective = adapt(read(ObjectiveChoice, config).name(arch, tokenizer=tokenizer, rows=rows))
    for phase in phases_of(config):
        (own := objective.in_phase(phase)).check()
        if own.arch.direction == "both" and "mask_token" not in tokenizer.roles:
            raise InputError(
                f"The corpus's tokenizer, {tokenizer}, has no mask token. Give `prepare` a spare "
                "token in --mask_token."
            )
    return objective
