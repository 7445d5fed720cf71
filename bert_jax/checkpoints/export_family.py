"""Which family a model is exported as, and with which of its heads."""

import logging
from typing import Any

from bert_jax.checkpoints import sentence_model
from bert_jax.checkpoints.families import FAMILIES, Family
from bert_jax.checkpoints.families.family import TASK_CLASSES, Heads
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.head import with_pooler

log = logging.getLogger(__name__)


def family_for(model: SavedModel) -> Family:
    """The nearest family. If that cannot express the model, the error names what it lacks."""
    uses_pooler = any("pooler" in with_pooler(h, model.module.arch) for h in _task_heads(model))
    # The paper's pre-training heads may be dropped, and `class_heads` checks a task's.
    essential_heads = set(model.module.heads) - {"pooler", "mlm", "nsp", *TASK_CLASSES}

    def rank(family: Family) -> tuple[int, ...]:
        unlike = _differences(model, family)
        unused = set() if uses_pooler else {"model.pooler", "model.pooling"} & set(unlike)
        lacks_head = any(
            h not in {*_known_heads(family), *family.dropped_heads} for h in essential_heads
        )
        return (
            len(unlike) - len(unused) + lacks_head,
            len(unused),
            not family.suits(model.module.arch, model.tokenizer),
        )

    family = min(FAMILIES.values(), key=rank)
    if rank(family)[0]:
        unlike = [f"{name} is {value}" for name, value in _differences(model, family).items()]
        unlike = unlike or [f"it has a {head} head" for head in essential_heads]
        raise InputError(
            f"Cannot export: {', and '.join(unlike)}, unlike "
            f"transformers' {family.name}, which is the nearest family."
        )
    return family


def _differences(model: SavedModel, family: Family) -> dict[str, Any]:
    """The model's keys that an export as this family, read back, would change."""
    theirs = family.their_config(model.module.arch, model.tokenizer) | family.required
    try:
        read_back = _fixed_keys(family.architecture(theirs, ""))
    except InputError:  # such as heads that are too narrow for the family's rotary positions
        read_back = {}
    ours = _fixed_keys(model.module.arch)
    return {name: value for name, value in ours.items() if read_back.get(name) != value}


def _fixed_keys(arch: Architecture) -> dict[str, Any]:
    keys = {k: v for k, v in arch.fixed_by_weights().items() if k not in sentence_model.KEYS}
    keys["model.mlm_shift"] = arch.is_shifted
    keys["model.pooling"] = arch.classifier_pooling
    is_same_base = arch.local_rotary_base == arch.rotary_base
    return keys | ({"model.local_rotary_base": None} if is_same_base else {})


def _known_heads(family: Family) -> set[str]:
    return {head for heads in family.classes for head in heads}


def _task_heads(model: SavedModel) -> Heads:
    return tuple(head for head in model.module.heads if head in TASK_CLASSES)


def class_heads(model: SavedModel, family: Family) -> Heads:
    """The heads of the class to export as: the task's, or else those of pre-training."""
    known = tuple(head for head in model.module.heads if head in _known_heads(family))
    if (heads := _task_heads(model) or known) not in family.classes:
        names = [family.name + TASK_CLASSES.get(head, f" with {head}") for head in heads]
        what = f"both {' and '.join(names)}" if len(names) > 1 else names[0]
        raise InputError(f"Cannot export: no class of transformers is {what}.")
    return heads


def kept_heads(model: SavedModel, family: Family) -> Heads:
    """The model's heads that the family has a name for, and that mean the same there."""
    task = _task_heads(model)
    named = {ours.split("/")[0] for ours in family.modules_with(task)}
    if "model.pooler" in _differences(model, family):
        named -= {"pooler", "nsp"}
    if dropped := [
        head for head in model.module.heads if head in model.params and head not in named
    ]:
        log.warning("%s has no place for these heads: %s.", family.name, ", ".join(dropped))
    return tuple(head for head in model.module.heads if head in named)
