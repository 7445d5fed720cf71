"""The `model` section of a config, complete and hashable, as the modules take it."""

import math
from collections.abc import Iterable
from typing import Any, Self

from ml_collections import ConfigDict

from bert_jax.config.kinds import (
    BELOW_ONE,
    COUNT,
    DEPTH,
    DIRECTION,
    NAME,
    NATURAL,
    PART,
    POSITIVE,
    SWITCH,
    Kind,
    one_of,
    tuple_of,
)
from bert_jax.config.registry import Part, Slot, read, values_of
from bert_jax.config.schema import KEYS, Scope, key, settings
from bert_jax.errors import InputError

EMBEDDINGS = Slot("model.embeddings", "model", Scope.WEIGHTS)
ENCODER = Slot("model.encoder", "model", Scope.WEIGHTS)
LAYER = Slot("model.layer", "model", Scope.WEIGHTS)
ATTENTION = Slot("model.attention", "model", Scope.WEIGHTS)
MLP = Slot("model.mlp", "model", Scope.WEIGHTS)
MLM_HEAD = Slot("model.mlm_head", "model", Scope.WEIGHTS)

ACTIVATIONS = ("tanh", "relu", "gelu", "silu", "sigmoid", "none")  # of a layer on a text's vector
_POOLINGS = ("mean", "cls", "max", "last", "sqrt_mean", "weighted_mean")
_POOLING = Kind(
    f"one of {', '.join(_POOLINGS)}, or several joined by +",
    str,
    lambda value: set(value.split("+")) <= set(_POOLINGS),
    words=("unknown",),  # Earlier releases stored that for a model whose modules they passed over.
)
_BUCKETS = Kind("a multiple of 4", int, lambda count: count > 0 and count % 4 == 0)
_RELATIVE = {"relative_bias": (32, 128), "disentangled": (256, 512)}  # the usual buckets and reach
_PAIR = Kind("", tuple, lambda pair: len(pair) == 2 and None not in pair, Kind("", str))
_PROMPTS = tuple_of(_PAIR, "(name, text) pairs")


@settings("model", Scope.WEIGHTS)
class Architecture:
    """A model's shape and switches. In a config most are None, until a run fills them in."""

    num_layers: int = key(12, DEPTH, "L. None: 12.")
    hidden_size: int = key(768, COUNT, "H. None: 768.")
    num_heads: int = key(None, COUNT, "A. None: one for every 64 of H.")
    intermediate_size: int = key(None, COUNT, "Width of the MLP. None: 4H.")
    vocab_size: int = key(None, COUNT, "Rows of the token table. None: the tokenizer's size.")
    max_positions: int = key(512, COUNT, "The longest input. None: 512.")
    num_segments: int = key(2, NATURAL, "Rows of the segment table, or 0 for no table. None: 2.")
    activation: str = key(
        "gelu",
        one_of("gelu", "gelu_tanh", "relu", "silu"),
        "None: `gelu`, the exact form with erf.",
    )
    layer_norm_epsilon: float = key(1e-12, POSITIVE, "None: 1e-12.")
    direction: str = key(
        "both",
        DIRECTION,
        "What attention sees. One direction pre-trains as a language model. None: `both`.",
    )
    dropout: float = key(
        0.1, BELOW_ONE, "Dropout on the embeddings and on each sublayer.", scope=Scope.RUN
    )
    attention_dropout: float = key(
        0.1, BELOW_ONE, "Dropout on the attention probabilities.", scope=Scope.RUN
    )
    init_scale: float = key(
        0.02, POSITIVE, "Scale of the truncated normal that weights start as.", scope=Scope.RUN
    )
    dense_init_scale: float = key(
        None, POSITIVE, "Another scale for the dense kernels alone.", scope=Scope.RUN
    )
    positions: str = key(
        "learned",
        one_of("learned", "rotary", "alibi", "relative_bias", "disentangled", "none"),
        "How the model learns of the tokens' order. None: `learned`, a table.",
    )
    position_buckets: int | None = key(
        None, _BUCKETS, "Rows for distances. None: 32 for `relative_bias`, 256 for `disentangled`."
    )
    position_reach: int | None = key(
        None, COUNT, "The distance at which those run out. None: 128, or 512 for `disentangled`."
    )
    rotary_base: float = key(10_000.0, POSITIVE, "Of rotary positions. None: 10,000.")
    local_rotary_base: float | None = key(None, POSITIVE, "Another for the layers with a window.")
    pre_norm: bool = key(False, SWITCH, "Norms go before each sublayer, and one at the end.")
    norm: str = key("layer", one_of("layer", "rms"), "`rms` is RMSNorm. None: `layer`.")
    gated_mlp: bool = key(False, SWITCH, "A second projection multiplies the MLP's activation.")
    bias: bool = key(True, SWITCH, "False leaves biases only in the output layers. None: True.")
    num_kv_heads: int | None = key(None, COUNT, "Heads share this many keys and values. None: A.")
    layer_groups: int | None = key(
        None, COUNT, "Neighbouring layers share this many sets of weights. ALBERT has 1. None: L."
    )
    qk_norm: bool = key(False, SWITCH, "RMSNorm on each head's queries and keys.")
    attention_window: int | None = key(None, COUNT, "Tokens seen to each side. None: all.")
    global_every: int | None = key(None, COUNT, "Every n-th layer has no window.")
    first_global: int = key(0, NATURAL, "The index of the first such layer. None: 0.")
    embedding_size: int | None = key(None, COUNT, "Narrower tables, which are projected to H.")
    embedding_norm: bool = key(True, SWITCH, "False: no norm after the embeddings. None: True.")
    pooler: str = key(
        "tanh",
        one_of("tanh", "relu", "gelu", "normed", "none"),
        "The layer under a task's output; see [families](models.md#families). None: `tanh`.",
    )
    pooler_bias: bool = key(False, SWITCH, "The pooler keeps its bias with `model.bias=False`.")
    pooling: str = key(
        "cls",
        one_of("cls", "mean", "last", "late"),
        "What a classifier reads. `late`: the mean of the pooler's outputs. None: `cls`.",
    )
    embed_pooling: str | None = key(None, _POOLING, "How `embed` pools a text. None: the mean.")
    embed_dense_sizes: tuple[int, ...] | None = key(
        None, tuple_of(COUNT, "whole numbers above 0"), "Dense layers on the pooled vector."
    )
    embed_dense_activations: tuple[str, ...] | None = key(
        None,
        tuple_of(one_of(*ACTIVATIONS), ", ".join(ACTIVATIONS)),
        "One for each of those layers. None: `tanh`.",
    )
    embed_normalize: bool = key(False, SWITCH, "`embed` gives vectors of length 1.")
    embed_length: int | None = key(None, COUNT, "`embed` cuts texts to this many tokens.")
    embed_query_length: int | None = key(None, COUNT, "Fewer for a search's queries.")
    embed_size: int | None = key(None, COUNT, "`embed` keeps only a vector's first numbers.")
    embed_prompts: tuple[tuple[str, str], ...] | None = key(
        None, _PROMPTS, "Texts that `embed` may put before its inputs."
    )
    embed_prompt_name: str | None = key(None, NAME, "The one that it puts there unasked.")
    embed_pools_prompt: bool = key(
        True, SWITCH, "False: a prompt's tokens are not pooled. None: True."
    )
    embed_similarity: str | None = key(
        None,
        one_of("cosine", "dot", "euclidean", "manhattan"),
        "How two of its vectors are compared. None: `cosine`.",
    )
    score_activation: str | None = key(
        None, one_of("none", "sigmoid"), "What `CrossEncoder` applies to an export's logits."
    )
    layer: Part | None = key(None, PART, "A layer [of your own](extending.md). None: BERT's.")
    attention: Part | None = key(None, PART, "The same for the attention sublayer.")
    mlp: Part | None = key(None, PART, "The same for the MLP sublayer.")
    encoder: Part | None = key(None, PART, "The same for the stack of layers.")
    embeddings: Part | None = key(None, PART, "The same for the embeddings.")
    mlm_head: Part | None = key(None, PART, "The same for the MLM head.")
    mlm_transform: bool = key(True, SWITCH, "False: the MLM head has no hidden layer. None: True.")
    output_bias: bool = key(True, SWITCH, "False: no head adds a bias to its logits. None: True.")
    unbiased_heads: tuple[str, ...] | None = key(
        None, tuple_of(one_of("mlm", "classifier"), "mlm, classifier"), "Only these add none."
    )
    tied_mlm_head: bool = key(True, SWITCH, "False: the MLM head has its own table. None: True.")
    mlm_shift: bool = key(False, SWITCH, "A masked token is predicted from the position before it.")

    @classmethod
    def from_config(cls, model: ConfigDict, vocab_size: int = 30_522) -> Self:
        """The architecture of `config.model`, with the keys that are None derived."""
        return read(cls, {"model": model}, vocab_size=model.vocab_size or vocab_size)

    def __post_init__(self) -> None:
        derived = {
            "num_heads": max(1, self.hidden_size // 64),
            "intermediate_size": 4 * self.hidden_size,
            "dense_init_scale": self.init_scale,
        }
        vars(self).update({k: value for k, value in derived.items() if getattr(self, k) is None})
        if self.hidden_size % self.num_heads:
            raise InputError(
                f"model.num_heads ({self.num_heads}) must divide "
                f"model.hidden_size ({self.hidden_size})."
            )
        # A value that says the same as None becomes None, so that equal models compare equal.
        buckets, reach = _RELATIVE.get(self.positions, (None, None))
        plain = {
            "embedding_size": self.hidden_size,
            "num_kv_heads": self.num_heads,
            "layer_groups": self.num_layers,
            "position_buckets": buckets,
            "position_reach": reach,
        }
        vars(self).update({k: None for k, value in plain.items() if getattr(self, k) == value})
        self._check_sizes()
        self._check_switches()
        self._check_embed_keys()

    def _check_sizes(self) -> None:
        if self.num_heads % (self.num_kv_heads or 1):
            raise InputError(f"model.num_kv_heads must divide model.num_heads ({self.num_heads}).")
        if (self.layer_groups or 0) > self.num_layers:
            raise InputError(f"model.layer_groups is above model.num_layers ({self.num_layers}).")
        if self.first_global >= (self.global_every or math.inf):
            raise InputError("model.first_global must be below model.global_every.")
        if self.has_relative_positions and self.reach <= self.buckets // 2 + 1:
            raise InputError("model.position_reach must be above half of model.position_buckets.")

    def _check_switches(self) -> None:
        if self.embedding_size and not self.mlm_transform:
            raise InputError("model.mlm_transform=False needs a token table that is H wide.")
        is_rotary, has_window = self.positions == "rotary", self.attention_window is not None
        if is_rotary and self.head_size % 2:
            raise InputError(f"Rotary positions need heads of even size, not {self.head_size}.")
        for name, is_read, needs in (
            ("rotary_base", is_rotary, "model.positions=rotary"),
            ("local_rotary_base", is_rotary and has_window, "rotary positions and a window"),
            ("global_every", has_window, "model.attention_window"),
            ("first_global", self.global_every, "model.global_every"),
            ("position_buckets", self.has_relative_positions, "relative positions"),
            ("position_reach", self.has_relative_positions, "relative positions"),
        ):
            if not is_read and getattr(self, name) != getattr(Architecture, name):
                raise InputError(f"model.{name} has no effect without {needs}.")

    def _check_embed_keys(self) -> None:
        sizes, activations = self.embed_dense_sizes or (), self.embed_dense_activations
        if activations and len(activations) != len(sizes):
            raise InputError(
                "model.embed_dense_activations needs one for each of the layers' sizes."
            )
        if self.embed_prompt_name not in (None, *dict(self.embed_prompts or ())):
            raise InputError(
                f"The default prompt, model.embed_prompt_name, is {self.embed_prompt_name!r}. "
                "No prompt has that name."
            )

    def window_at(self, index: int) -> int | None:
        """The attention window of a layer, counted from 0. None if it sees the whole row."""
        is_global = self.global_every is not None and index % self.global_every == self.first_global
        return None if is_global else self.attention_window

    def has_output_bias(self, head: str | None) -> bool:
        return self.output_bias and head not in (self.unbiased_heads or ())

    @property
    def has_position_table(self) -> bool:
        """MPNet's relative bias comes on top of the table."""
        return self.positions in ("learned", "relative_bias")

    @property
    def has_relative_positions(self) -> bool:
        return self.positions in _RELATIVE

    @property
    def buckets(self) -> int:
        return self.position_buckets or _RELATIVE.get(self.positions, (4, 4))[0]

    @property
    def reach(self) -> int:
        return self.position_reach or _RELATIVE.get(self.positions, (4, 4))[1]

    @property
    def is_shifted(self) -> bool:
        """Whether the MLM head reads the position before a mask. A one-way model has no masks."""
        return self.mlm_shift and self.direction == "both"

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_heads

    @property
    def widths(self) -> dict[str, Any]:
        """The keys that grow together when the model is made wider."""
        names = ("hidden_size", "num_heads", "num_kv_heads", "intermediate_size", "embedding_size")
        return {name: size for name in names if (size := getattr(self, name))}

    @property
    def table_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def classifier_pooling(self) -> str:
        """What the pooler reads. Left to right, only an example's last token has seen all of it."""
        reads_last = (self.pooling, self.direction) == ("cls", "left_to_right")
        return "last" if reads_last else self.pooling

    @property
    def embed_dense(self) -> list[tuple[int, str]]:
        """The size and the activation of each dense layer on a text's pooled vector."""
        sizes = self.embed_dense_sizes or ()
        return list(zip(sizes, self.embed_dense_activations or ["tanh"] * len(sizes), strict=True))

    @property
    def embed_width(self) -> int:
        """The size of the vectors that `embed` gives."""
        pooled = self.hidden_size * len(self.sentence_pooling().split("+"))
        width = (pooled, *(self.embed_dense_sizes or ()))[-1]
        return min(width, self.embed_size or width)

    def sentence_pooling(self) -> str:
        """How `embed` makes one vector of a text's."""
        if self.embed_pooling == "unknown":
            raise InputError(
                "This model makes its sentence vectors in a way that was not read when it was "
                "saved. Pool the result of `encode` yourself, give `features` a --pooling, or "
                "fine-tune with model.embed_pooling set."
            )
        return self.embed_pooling or "mean"

    def fixed_by_weights(self) -> dict[str, Any]:
        """The values that cannot change once there are weights, its parts' too, by config key."""
        return {k: v for k, v in values_of(self).items() if KEYS[k].scope is Scope.WEIGHTS}

    def check_layers(self, numbers: Iterable[object], key_name: str) -> None:
        """Raises InputError for a number that is no index into `BertOutput.layers`."""
        count = self.num_layers + 1
        if wrong := [number for number in numbers if number not in range(-count, count)]:
            raise InputError(
                f"{key_name}: there is no layer {wrong[0]!r}. They run from 0 (the embeddings) to "
                f"{self.num_layers}, or back from -1."
            )
