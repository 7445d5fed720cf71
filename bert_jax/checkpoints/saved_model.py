"""A model in memory, whichever format it came from."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from bert_jax.config.checks import checked
from bert_jax.config.curriculum import phase_config
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert, OutputLayer, Readout
from bert_jax.model.head import HEADS
from bert_jax.model.weights import Params
from bert_jax.tasks.supervised.base import find_task
from bert_jax.tokenization import Tokenizer


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SavedModel:
    source: str
    config: ConfigDict
    tokenizer: Tokenizer
    params: Params  # of NumPy arrays
    labels: tuple[str, ...] = ()  # of the classifier or the tagger
    null_threshold: float = 0.0  # A span head answers unless the null odds exceed it.
    step: int | None = None
    steps: tuple[int, ...] = ()  # all that its run has
    dtype: str = "float32"  # of the matmuls, when it is used
    phase: int | None = None  # the index of the phase that it was last trained in
    trained_length: int = 0  # The longest input that it was trained on. 0 becomes max_positions.
    fingerprints: Mapping[str, str | None] = dataclasses.field(default_factory=dict)  # of its run
    commits: Mapping[str, str] = dataclasses.field(default_factory=dict)  # on the hub, by name
    has_blown_up: bool = False  # Its run's loss was worse than an untrained model's.

    def __post_init__(self) -> None:
        if self.config.task and find_task(self.config.task, self.config).head == "embed":
            length = self.config.curriculum.seq_lengths[0]  # `embed` reads as much as training did.
            vars(self)["config"] = checked(self.config, {"model.embed_length": length})
        if self.config.model.embed_dense_sizes and "embed" not in self.params:
            # Like any other head, these layers are dropped by a run that does not train them.
            layers = dict.fromkeys(("model.embed_dense_sizes", "model.embed_dense_activations"))
            vars(self)["config"] = checked(self.config, layers)
        vars(self)["trained_length"] = self.trained_length or self.module.arch.max_positions
        if self.dtype not in ("float32", "bfloat16"):
            raise InputError(f"dtype must be float32 or bfloat16, not {self.dtype!r}.")
        if self.tokenizer.vocab_size > self.config.model.vocab_size:
            raise InputError(
                f"{self.source}: the tokenizer has {self.tokenizer.vocab_size} tokens, "
                f"but the token table has {self.config.model.vocab_size} rows."
            )
        found, expected = _shapes(self.params), _shapes(self.module.param_specs())
        if wrong := sorted(n for n in found | expected if found.get(n) != expected.get(n)):
            name = wrong[0]
            raise InputError(
                f"{self.source}: {len(wrong)} weights do not match its config. {name} is "
                f"{found.get(name, 'absent')} and should be {expected.get(name, 'absent')}."
            )

    @functools.cached_property
    def module(self) -> Bert:
        config = self.config if self.phase is None else phase_config(self.config, self.phase)
        arch = Architecture.from_config(config.model)
        heads = tuple(
            h for h, kind in HEADS.items() if h in self.params or kind.is_implied_by(arch)
        )
        readout = Readout.from_config(self.config.readout, arch)
        task = self.config.task and find_task(self.config.task, self.config)
        return Bert(
            arch,
            getattr(jnp, self.dtype),
            heads=heads,
            num_labels=len(self.labels),
            readout=readout,
            output_layer=task.output_layer() if task else OutputLayer,
        )

    @property
    def max_length(self) -> int:
        """The most tokens in an input. Learned positions are usable only as far as trained."""
        arch = self.module.arch
        return self.trained_length if arch.has_position_table else arch.max_positions

    def fingerprint(self) -> str:
        """Identifies the weights, wherever they lie."""
        return fingerprint_of(self.params)


def fingerprint_of(arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _shapes(params: Params) -> dict[str, tuple[int, ...]]:
    flat = traverse_util.flatten_dict(params, sep="/")
    return {name: tuple(weight.shape) for name, weight in flat.items()}
