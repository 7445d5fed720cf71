"""Merging a LoRA adapter into its base's config and tensors."""

import collections
import dataclasses
import logging
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_jax.checkpoints.adapters import settings
from bert_jax.checkpoints.families.family import TASK_CLASSES, Family, Heads, TheirConfig
from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.weight_files import Weights as Tensors
from bert_jax.checkpoints.weight_files import read_adapter_weights
from bert_jax.errors import InputError
from bert_jax.model.head import HEADS

log = logging.getLogger(__name__)

_TASK_HEADS = {"SEQ_CLS": "classifier", "TOKEN_CLS": "tagger", "QUESTION_ANS": "span"}
_DENSE, _TABLE = ("A.weight", "B.weight"), ("embedding_A", "embedding_B")
_BIAS, _MAGNITUDE = "B.bias", "magnitude_vector"
_WRAPPERS = re.compile(r"^base_model\.model\.|\.(base_layer|modules_to_save)(?=\.)")


@dataclasses.dataclass(frozen=True)
class Adapter:
    source: str
    family: Family
    stated: dict[str, Any]  # its adapter_config.json
    factors: dict[str, Tensors]  # by their module, with any prefix, and by what follows `lora_`
    whole: Tensors  # that replace the base's: heads, biases and `modules_to_save`

    def config(self, theirs: TheirConfig) -> TheirConfig:
        """The base's config, with the adapter's class, labels and size of vocabulary."""
        family, theirs = self.family, dict(theirs)
        if name := self._class_name():
            theirs["architectures"] = [name]
        heads = self._heads(theirs)
        if (table := self.whole.get(family.their_name(("embeddings", "tokens"), ()))) is not None:
            theirs["vocab_size"] = len(table)
        for head in (head for head in heads if HEADS[head].has_labels):
            kernel = self.whole.get(family.their_name((head, "kernel"), heads))
            if kernel is not None and len(kernel) != len(theirs.get("id2label") or range(2)):
                stale = ("id2label", "bert_jax")  # They describe the base's head.
                theirs = {name: value for name, value in theirs.items() if name not in stale}
        return theirs

    def merge(self, tensors: Tensors, theirs: TheirConfig) -> None:
        """Changes the base's tensors in place. `theirs` is the result of `config`."""
        heads = self._heads(theirs)
        self._keep_heads(tensors, heads)
        places = {name.rpartition(".")[0] for name in (*tensors, *self.family.tied)}
        places |= _modules_of(self.family.modules_with(heads), ("pooler", *heads))
        if strays := [name for name in self.whole if name.rpartition(".")[0] not in places]:
            raise InputError(
                f"{self.source}: the adapter has {strays[0]}, which is no part of the base or of "
                f"the head for task_type {self.stated.get('task_type')} in {settings.FILE}."
            )
        tensors.update(self.whole)
        for module, factors in self.factors.items():
            try:
                self._merge_module(tensors, module, factors)
            except (ValueError, TypeError, AttributeError, re.error) as error:
                raise InputError(f"{self.source}: the adapter's {module}: {error}") from None
        log.info("%s: the adapter is merged into %d weights.", self.source, len(self.factors))

    def _class_name(self) -> str | None:
        """The class of transformers that was adapted, if the adapter shows it."""
        if head := _TASK_HEADS.get(str(self.stated.get("task_type"))):
            return self.family.name + TASK_CLASSES[head]
        if isinstance(mapping := self.stated.get("auto_mapping"), dict):
            return mapping.get("base_model_class")
        has_head = any(self.family.without_prefix(module) != module for module in self.factors)
        return None if has_head else self.family.name + "Model"

    def _heads(self, theirs: TheirConfig) -> Heads:
        classes, named = self.family.classes, theirs.get("architectures") or ()
        return next((h for h in classes if self.family.name + classes[h] in named), ("mlm",))

    def _keep_heads(self, tensors: Tensors, heads: Heads) -> None:
        """Drops the base's other heads, which were not trained with the adapter."""
        family = self.family
        kept = _modules_of(family.modules_with(heads), ("pooler", *heads))
        dropped = _modules_of(family.modules, HEADS) - kept
        for name in [name for name in tensors if name.rpartition(".")[0] in dropped]:
            del tensors[name]
        # In peft, the decoder keeps the old token table when an adapter changes the embeddings.
        for alias, name in family.tied.items():
            if "mlm" in heads and alias.endswith(".weight") and name in tensors:
                tensors[alias] = tensors[name]

    def _merge_module(self, tensors: Tensors, module: str, factors: Tensors) -> None:
        name = self.family.without_prefix(module)
        if f"{name}.weight" not in tensors:
            if name == "pooler.dense":  # transformers made one up, and the adapter matched it.
                return
            raise ValueError("the base has no such weight.")
        if setting := settings.excluding(self.stated, module):
            raise ValueError(f"{setting} in {settings.FILE} leaves it out.")
        is_table = _TABLE[0] in factors
        needed = [*(_TABLE if is_table else _DENSE), *[_MAGNITUDE] * self._is_on("use_dora")]
        if set(factors) - {_BIAS} != set(needed):
            raise ValueError(f"it has the factors {sorted(factors)}, and LoRA needs {needed}.")
        down, up, *magnitude = (factors[part].astype(np.float32) for part in needed)
        is_transposed = is_table or name.startswith(self.family.transposed)
        stored = tensors[f"{name}.weight"]
        kernel = stored.T if is_transposed else stored
        if kernel.shape != (fitting := (len(up), down.shape[-1])) or kernel.dtype.kind in "iub":
            raise ValueError(
                f"it is for {fitting}, and the base has {kernel.dtype} {kernel.shape}."
            )
        scale = self._scale(module, len(down))
        kernel = kernel.astype(np.float32) + scale * (up @ down)
        kernel = _with_row_norms(kernel, *magnitude) if magnitude else kernel
        tensors[f"{name}.weight"] = kernel.T if is_transposed else kernel
        if _BIAS in factors:
            if f"{name}.bias" not in tensors:
                raise ValueError("lora_bias adds a bias, and the base's layer has none.")
            bias = tensors[f"{name}.bias"].astype(np.float32)
            tensors[f"{name}.bias"] = bias + scale * factors[_BIAS].astype(np.float32)

    def _scale(self, module: str, rank: int) -> float:
        if rank != (stated := self._setting(module, "r", "rank_pattern")) or not rank:
            raise ValueError(f"its rank is {rank}, but r and rank_pattern say {stated}.")
        alpha = self._setting(module, "lora_alpha", "alpha_pattern")
        return alpha / (math.sqrt(rank) if self._is_on("use_rslora") else rank)

    def _setting(self, module: str, name: str, patterns: str) -> float:
        """The value of the first pattern that ends the module's name, or else the general one."""
        by_pattern = (self.stated.get(patterns) or {}).items()
        matching = (x for pattern, x in by_pattern if re.search(rf"(^|\.)({pattern})$", module))
        return next(matching, self.stated.get(name, 8))  # peft's default for both

    def _is_on(self, name: str) -> bool:
        return bool(self.stated.get(name))


def read_adapter(folder: ModelFolder, family: Family) -> Adapter | None:
    """Returns None if the folder has no adapter."""
    if (stated := settings.read_settings(folder)) is None:
        return None
    factors: dict[str, Tensors] = collections.defaultdict(dict)
    whole = {}
    for stored, tensor in read_adapter_weights(folder).items():
        if ".original_module." in stored:  # the untrained copy of one of `modules_to_save`
            continue
        name = _WRAPPERS.sub("", stored)
        module, is_factor, part = name.partition(".lora_")
        if is_factor:
            factors[module][part] = tensor
        else:
            whole[family.without_prefix(name)] = tensor
    if not factors:
        raise InputError(f"{folder.name}: the adapter's file of weights holds none of LoRA's.")
    return Adapter(folder.name, family, stated, factors, whole)


def _modules_of(modules: Mapping[str, str], heads: Collection[str]) -> set[str]:
    """Their modules in some of our heads."""
    return {theirs for ours, theirs in modules.items() if ours.split("/")[0] in heads}


def _with_row_norms(
    kernel: Float[np.ndarray, "out in"], norms: Float[np.ndarray, " out"]
) -> Float[np.ndarray, "out in"]:
    """DoRA learns the length of each output's weights apart from their direction."""
    return kernel * (norms / np.linalg.norm(kernel, axis=1))[:, None]
