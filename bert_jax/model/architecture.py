"""The `model` section of a config, complete and hashable, as the modules take it."""

import dataclasses
from collections.abc import Iterable
from typing import Self

from ml_collections import ConfigDict

from bert_jax.errors import InputError

# What trained weights fix. Dropout and initialisation belong to a run.
FIXED_BY_WEIGHTS = (
    "num_layers",
    "hidden_size",
    "num_heads",
    "intermediate_size",
    "vocab_size",
    "max_positions",
    "num_segments",
    "activation",
    "layer_norm_epsilon",
    "direction",
)
OPPOSITE = {"left_to_right": "right_to_left", "right_to_left": "left_to_right"}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Each field is explained under `model.` in `bert_jax/config.py`."""

    num_layers: int
    hidden_size: int
    num_heads: int
    intermediate_size: int
    vocab_size: int
    max_positions: int
    num_segments: int
    activation: str
    layer_norm_epsilon: float
    direction: str
    dropout: float
    attention_dropout: float
    init_scale: float
    dense_init_scale: float

    @classmethod
    def from_config(cls, model: ConfigDict, vocab_size: int = 30_522) -> Self:
        """Derives whatever `config.model` leaves as None."""
        hidden_size = model.hidden_size or 768
        derived = {
            "num_layers": 12,
            "hidden_size": hidden_size,
            "num_heads": max(1, hidden_size // 64),
            "intermediate_size": 4 * hidden_size,
            "vocab_size": vocab_size,
            "max_positions": 512,
            "num_segments": 2,
            "activation": "gelu",
            "layer_norm_epsilon": 1e-12,
            "direction": "both",
            "dense_init_scale": model.init_scale,
        }
        return cls(**derived | {name: value for name, value in model.items() if value is not None})

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_heads:
            raise InputError(
                f"model.num_heads ({self.num_heads}) must divide "
                f"model.hidden_size ({self.hidden_size})."
            )

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_heads

    def check_layers(self, numbers: Iterable[object], given_in: str) -> None:
        count = self.num_layers + 1
        if wrong := [number for number in numbers if number not in range(-count, count)]:
            raise InputError(
                f"{given_in}: there is no layer {wrong[0]!r}. They run from 0 (the embeddings) to "
                f"{self.num_layers}, or back from -1."
            )

    def encoder_flops(self, length: int) -> int:
        """Of the matrix products in a forward pass over one sequence."""
        h, f = self.hidden_size, self.intermediate_size
        return self.num_layers * length * (8 * h * h + 4 * h * f + 4 * length * h)
