"""The base class of a released family: how its config and tensors map to ours, both ways."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bert_jax.checkpoints.families import shared_settings
from bert_jax.checkpoints.weight_files import Weights as Tensors
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer

WeightPath = tuple[str, ...]
Heads = tuple[str, ...]
TheirConfig = dict[str, Any]

FAMILIES: dict[str, "Family"] = {}  # by model_type
# The ends of transformers' class names.
TASK_CLASSES = {
    "classifier": "ForSequenceClassification",
    "choice": "ForMultipleChoice",
    "tagger": "ForTokenClassification",
    "span": "ForQuestionAnswering",
}
# transformers' names for each of our activations. Export writes the first.
ACTIVATIONS = {
    "gelu": ("gelu", "gelu_python"),
    "gelu_tanh": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"),
    "relu": ("relu",),
    "silu": ("silu", "swish"),
}


class Family:
    """The mapping between one `model_type` of transformers and our model.

    "Their" means transformers' throughout, and their tensors are named without the `prefix`.
    Defining a subclass with a `model_type` registers it.

    Each setting that transformers reads is followed, required or harmless, here or in
    `shared_settings`. What a family says of a setting goes before what that file says.
    """

    model_type: ClassVar[str]
    name: ClassVar[str]  # the start of their class names
    prefix: ClassVar[str]  # of the encoder's tensors, in a class that has a head
    config_keys: ClassVar[Mapping[str, str]]  # their name for each of our `model` keys
    fixed: ClassVar[Mapping[str, Any]] = {}  # our keys that are the same in all of the family
    followed: ClassVar[frozenset[str]] = frozenset()  # their other settings that the methods read
    aliases: ClassVar[Mapping[str, str]] = {}  # their second names for settings, which override
    defaults: ClassVar[TheirConfig] = {}  # of their settings, where ours differ
    required: ClassVar[TheirConfig] = {}  # their settings that we take in only this value
    harmless: ClassVar[frozenset[str]] = frozenset()  # their settings that change no output
    # Their module for each of ours. In the encoder's, {} stands for the layer's number.
    modules: ClassVar[Mapping[str, str]]
    # The end of their class's name, by our heads other than the pooler.
    classes: ClassVar[Mapping[Heads, str]]
    tied: ClassVar[Mapping[str, str]] = {}  # other names that a file may have for a tensor
    dropped_heads: ClassVar[Heads] = ()  # our heads that an export may leave out, besides BERT's
    transposed: ClassVar[tuple[str, ...]] = ()  # the starts of modules whose kernels are [in, out]
    activations: ClassVar[Mapping[str, tuple[str, ...]]] = ACTIVATIONS

    def __init_subclass__(cls) -> None:
        if "model_type" in vars(cls):  # Otherwise it is a base class of several families.
            FAMILIES[cls.model_type] = cls()

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        """Our `model` section for their config."""
        model = {ours: theirs[name] for ours, name in self.config_keys.items() if name in theirs}
        if named := model.get("activation"):
            known = (ours for ours, names in self.activations.items() if named in names)
            model["activation"] = next(known, named)
        return {**self.fixed, **model}

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        """Their nearest config to an architecture. Export checks it by reading it back."""
        values = vars(arch) | {"activation": self.activations.get(arch.activation, ("gelu",))[0]}
        config = {theirs: values[ours] for ours, theirs in self.config_keys.items()}
        return config | {"model_type": self.model_type, "pad_token_id": tokenizer.pad_id}

    def suits(self, arch: Architecture, tokenizer: Tokenizer) -> bool:
        """Whether export prefers this family to BERT for a model that both can express."""
        return False

    def modules_with(self, heads: Heads) -> Mapping[str, str]:
        """`modules` for a model with these heads. In some families, the task changes a name."""
        return self.modules

    def padding_id(self, theirs: TheirConfig, heads: Heads) -> int | None:
        """The token that their model takes for padding whatever the mask says, if there is one."""
        return None

    def without_prefix(self, name: str) -> str:
        """The name that `modules` has for a tensor or a module in one of their files."""
        return name.removeprefix(f"{self.prefix}.")

    def unpack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        """Changes their tensors in place: one for each of our weights, and kernels [out, in]."""

    def pack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        """The inverse of `unpack`."""

    def known_settings(self) -> set[str]:
        """Their settings that are followed, required or harmless. transformers reads no other."""
        shared = {*shared_settings.FOLLOWED, *shared_settings.REQUIRED, *shared_settings.HARMLESS}
        followed = {*self.config_keys.values(), *self.followed, *self.aliases}
        return shared | followed | {*self.required, *self.harmless}

    def architecture(self, theirs: TheirConfig, source: str) -> Architecture:
        """Our architecture for their config. It raises InputError if we cannot express that."""
        overrides = {name: theirs[alias] for alias, name in self.aliases.items() if alias in theirs}
        theirs = self.defaults | theirs | overrides
        for name, value in (shared_settings.REQUIRED | self.required).items():
            stated = theirs.get(name)
            is_free = name in self.harmless or (name in self.followed and name not in self.required)
            if stated not in (value, None) and (stated or value) and not is_free:
                raise InputError(
                    f"{source} is not a plain {self.name}: {name} is {json.dumps(stated)[:200]} "
                    f"in its config, and only {json.dumps(value)} can be followed."
                )
        for name in (self.config_keys[key] for key in ("num_layers", "hidden_size", "num_heads")):
            if name not in theirs:
                raise InputError(f"{source} is not a {self.name}: its config has no {name}.")
        try:
            return Architecture.from_config(checked({"model": self.model_keys(theirs)}).model)
        except (InputError, AttributeError, TypeError, KeyError) as error:
            reason = re.sub(r"model\.(\w+)", lambda x: self.config_keys.get(x[1], x[0]), str(error))
            raise InputError(f"{source}: its config does not suit: {reason}") from None

    def their_name(self, path: WeightPath, heads: Heads) -> str:
        """The name of their tensor for one of our weights."""
        *module, leaf = path
        number = ""
        if module[0] == "encoder" and module[1].startswith("layer_"):
            number, module = module[1].removeprefix("layer_"), module[2:]
        if module == ["embeddings"]:  # a table
            module.append(leaf)
        name = self.modules_with(heads)["/".join(module)].format(number)
        return f"{name}.{'bias' if leaf == 'bias' else 'weight'}"

    def is_in_base_model(self, name: str) -> bool:
        """Whether a tensor takes the prefix."""
        in_base = ("embeddings", "attention", "feed_forward", "encoder")
        roots = {
            theirs.split(".")[0]
            for ours, theirs in self.modules.items()
            if ours.startswith(in_base)
        }
        return name.split(".")[0] in {*roots, "pooler"}


def their_shape(path: WeightPath, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of their tensor, which has no axis for the heads. A kernel is [out, in]."""
    if path[-1] == "kernel":
        inputs = len(shape) - 1 if path[-2] == "output" else 1
        return math.prod(shape[inputs:]), math.prod(shape[:inputs])
    return (math.prod(shape),) if path[-1] == "bias" else shape


def to_theirs(path: WeightPath, weight: np.ndarray) -> np.ndarray:
    shape = their_shape(path, weight.shape)
    return weight.reshape(shape[::-1]).T if path[-1] == "kernel" else weight.reshape(shape)


def to_ours(path: WeightPath, weight: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    laid_out = weight.T if path[-1] == "kernel" else weight
    return np.ascontiguousarray(laid_out, np.float32).reshape(shape)


def split_fused(tensors: Tensors, module: str, parts: int) -> None:
    """Replaces each tensor of a fused `module` by those of `module.0`, `module.1`, ..."""
    for name in [name for name in tensors if f".{module}." in name]:
        stem, _, leaf = name.rpartition(".")
        for index, part in enumerate(np.array_split(tensors.pop(name), parts)):
            tensors[f"{stem}.{index}.{leaf}"] = part


def join_fused(tensors: Tensors, module: str, parts: int) -> None:
    """The inverse of `split_fused`."""
    for name in [name for name in tensors if f".{module}.0." in name]:
        stem, _, leaf = name.rsplit(".", 2)
        pieces = [tensors.pop(f"{stem}.{index}.{leaf}") for index in range(parts)]
        tensors[f"{stem}.{leaf}"] = np.concatenate(pieces)
