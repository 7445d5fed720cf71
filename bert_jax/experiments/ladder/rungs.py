"""The runs of a ladder: each variant at each size and each budget of FLOPs."""

import dataclasses
import functools
import itertools
import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bert_jax.config import checked
from bert_jax.config.checks import named_models
from bert_jax.config.curriculum import phases_of
from bert_jax.data.pretraining.source import data_source
from bert_jax.errors import InputError
from bert_jax.experiments.experiment import Column, Experiment, Variant, split_grid
from bert_jax.experiments.ladder.fit import Line
from bert_jax.experiments.plan import run_flops
from bert_jax.model import Architecture
from bert_jax.tasks.objectives.pretraining_objective import build_objective
from bert_jax.tasks.objectives.standard_mlm import standard_mlm_for
from bert_jax.tasks.pretraining import Pretraining
from bert_jax.tokenization import placeholder_tokenizer

LOSS = Column("MLM loss", None, "standard_mlm_loss")
MIN_BUDGETS = 4  # A power law has three parameters.
MIN_SIZES = 3  # So has a parabola.
_SET_BY_THE_LADDER = ("model.hidden_size", "train.steps", "seed")


class Size(NamedTuple):
    width: int
    layers: int | None = None  # None: the variant's own

    def __str__(self) -> str:
        return f"{self.layers}x{self.width}" if self.layers else str(self.width)


class Rung(NamedTuple):
    variant: str
    budget: float
    size: Size

    @property
    def name(self) -> str:
        return f"{self.variant}, size {self.size}, {self.budget:g} FLOPs"


class Ladder:
    """An experiment's variants, resized."""

    def __init__(
        self,
        table: Experiment,
        sizes: Sequence[Size],
        budgets: Sequence[float],
        seeds: int = 1,
        transfers_rates: bool = True,
    ) -> None:
        self.title, self.sizes, self.budgets = table.title, sorted(sizes), sorted(budgets)
        self._table, self._transfers_rates = table, transfers_rates
        self._variants = {variant.name: variant for variant in table.variants}
        self._flops_per_step = functools.cache(self._count_flops_per_step)
        self._check()
        self.rungs = [
            Rung(variant, budget, size)
            for budget, size, variant in itertools.product(self.budgets, self.sizes, self.variants)
        ]
        self._seeds = seeds

    @functools.cached_property
    def experiment(self) -> Experiment:
        """Every rung as a row of one sweep. This reads the corpus's tokenizer."""
        table, rows = self._table, [Variant(rung.name, self._changes(rung)) for rung in self.rungs]
        title = f"{table.title}: every rung"
        return Experiment(
            title, [LOSS], rows, table.pretrain, pretrain_seeds=self._seeds, data=table.data
        )

    @property
    def variants(self) -> list[str]:
        return list(self._variants)

    def config(self, rung: Rung) -> ConfigDict:
        """The config of a run at any size and budget, with its data."""
        return self._with_data(checked(self._table.pretrain, self._changes(rung)))

    def size_near(self, variant: str, width: float) -> Size:
        """The nearest size that has whole heads. Depth grows with width as it does in `sizes`."""
        head = Architecture.from_config(self._recipe(variant).model).head_size
        width = max(1, round(width / head)) * head
        if self.sizes[0].layers is None:
            return Size(width)
        widths, depths = np.log(np.array(self.sizes, float)).T
        return Size(width, max(1, round(math.exp(Line(widths, depths)(math.log(width))))))

    def _recipe(self, variant: str) -> ConfigDict:
        return checked(self._table.pretrain, self._variants[variant].pretrain)

    def _with_data(self, config: ConfigDict) -> ConfigDict:
        if (key := Pretraining.collection(config)) is None or config.data.path is not None:
            return config
        if key not in self._table.data:
            raise InputError(f"A ladder needs --config.data.{key}: its vocabulary sets the FLOPs.")
        return checked(config, {"data.path": self._table.data[key]})

    def _changes(self, rung: Rung) -> dict[str, Any]:
        try:
            steps = round(rung.budget / self._flops_per_step(rung.variant, rung.size))
            recipe = self._recipe(rung.variant)
            if steps < (least := max(2 * recipe.train.warmup, len(recipe.curriculum.seq_lengths))):
                raise InputError(
                    f"the budget pays for {steps} steps, and a run needs {least:.0f} to get past "
                    "its warm-up. Raise --budgets, or lower --sizes."
                )
        except InputError as error:
            raise InputError(f"For {rung.name}: {error}") from None
        # Each budget has its own seeds, which stay the same when other budgets are added.
        seed = recipe.seed + zlib.crc32(f"{rung.budget:g}".encode()) % 1_000_000
        return self._resized(rung.variant, rung.size) | {"train.steps": steps, "seed": seed}

    def _resized(self, variant: str, size: Size) -> dict[str, Any]:
        """The variant's changes, and those that give it a size. Its heads keep their size."""
        recipe = self._recipe(variant)
        arch = Architecture.from_config(recipe.model)
        if size.width % arch.head_size:
            raise InputError(f"--sizes: {size} is no whole number of heads of {arch.head_size}.")
        changes: dict[str, Any] = {
            f"model.{name}": max(1, round(value * size.width / arch.hidden_size))
            for name, value in arch.widths.items()
        }
        changes["model.num_layers"] = size.layers or arch.num_layers
        is_chosen = recipe.model.parametrization != "standard" or any(
            "model.parametrization" in other.pretrain for other in self._table.variants
        )
        if self._transfers_rates and not is_chosen:
            changes["model.parametrization"] = "completep"
            changes["model.completep.base_hidden_size"] = arch.hidden_size
            changes["model.completep.base_num_layers"] = arch.num_layers
        return {**self._variants[variant].pretrain, **changes}

    def _count_flops_per_step(self, variant: str, size: Size) -> float:
        """The mean over the phases."""
        config = self._with_data(checked(self._table.pretrain, self._resized(variant, size)))
        vocab_size = config.model.vocab_size or data_source(config).tokenizer().vocab_size
        steps = 1_000_000  # So many that rounding the phases' lengths does not matter.
        config = checked(config, {"model.vocab_size": vocab_size, "train.steps": steps})
        return run_flops(config) / steps

    def _check(self) -> None:
        table, widths = self._table, {size.width for size in self.sizes}
        if table.pretrain is None or table.init_from is not None:
            raise InputError("A ladder pre-trains, so its experiment needs a `pretrain` recipe.")
        if searched := split_grid(table.grid)[0]:
            raise InputError(
                f"A ladder searches no grid. Give one value: --config.pretrain.{min(searched)}."
            )
        if len(widths) < max(MIN_SIZES, len(self.sizes)):
            raise InputError(f"--sizes needs at least {MIN_SIZES}, each with another width.")
        if len({size.layers is None for size in self.sizes}) > 1:
            raise InputError("--sizes: give the layers for every size, or for none.")
        if len({f"{budget:g}" for budget in self.budgets}) < max(MIN_BUDGETS, len(self.budgets)):
            raise InputError(f"--budgets needs at least {MIN_BUDGETS}, all different.")
        for variant in table.variants:
            if reason := self._why_unfit(variant):
                raise InputError(
                    f"The variant {variant.name!r} cannot go on a ladder: {reason}. Choose the "
                    "others with --variants."
                )

    def _why_unfit(self, variant: Variant) -> str | None:
        taken = [*_SET_BY_THE_LADDER, *(["model.num_layers"] if self.sizes[0].layers else [])]
        if stated := [key for key in taken if key in variant.pretrain]:
            return f"it sets {stated[0]}, as the ladder does"
        if variant.step or variant.twin or named_models(recipe := self._recipe(variant.name)):
            return "it is not one whole run from new weights"
        arch = Architecture.from_config(recipe.model)
        has_loss = standard_mlm_for(
            build_objective(recipe, arch, placeholder_tokenizer()), phases_of(recipe)[-1:]
        )
        if not (has_loss and recipe.eval.standard_tokens and recipe.eval.batches):
            return f"it has no {LOSS.score}"
        return None


def with_variants(table: Experiment, names: Sequence[str]) -> Experiment:
    """The experiment with only these variants, in this order."""
    known = {variant.name: variant for variant in table.variants}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"--variants: there is no {unknown[0]!r}. There are {', '.join(known)}.")
    return dataclasses.replace(table, variants=[known[name] for name in dict.fromkeys(names)])
