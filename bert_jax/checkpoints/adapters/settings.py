"""The settings of an adapter_config.json: those that are followed, and those that are harmless."""

import json
import re
from typing import Any

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.errors import InputError

FILE = "adapter_config.json"
FOLLOWED = frozenset(
    {
        *("peft_type", "base_model_name_or_path", "revision", "task_type", "auto_mapping"),
        *("r", "rank_pattern", "lora_alpha", "alpha_pattern", "use_rslora", "use_dora"),
        *("target_modules", "exclude_modules", "layers_to_transform", "init_lora_weights"),
    }
)
HARMLESS = frozenset(
    {
        # The adapter's tensors show which weights it changes, and the family how they are laid out.
        *("modules_to_save", "bias", "lora_bias", "ensure_weight_tying"),
        *("fan_in_fan_out", "layers_pattern"),
        # These matter only in training, or with a setting that is refused.
        *("inference_mode", "lora_dropout", "eva_config", "runtime_config", "peft_version"),
        *("megatron_core", "qalora_group_size", "merge_weights"),
    }
)
# The other ways to start an adapter also change the base's weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


def read_settings(folder: ModelFolder) -> dict[str, Any] | None:
    """Returns None if the folder has no adapter. Any setting that is not listed must be off."""
    if (stated := folder.json(FILE)) is None:
        return None
    refused = [name for name, value in stated.items() if value and name not in FOLLOWED | HARMLESS]
    if stated.get("init_lora_weights", True) not in _PLAIN_STARTS:
        refused = ["init_lora_weights"]
    if stated.get("peft_type") != "LORA":
        refused = ["peft_type"]
    if refused:
        raise InputError(
            f"{folder.name}: {refused[0]} is {json.dumps(stated.get(refused[0]))[:200]} in {FILE}, "
            "and only plain LoRA and DoRA are merged here. If peft's merge_and_unload() takes this "
            "adapter, save its result and give that folder."
        )
    return stated


def excluding(stated: dict[str, Any], module: str) -> str | None:
    """The setting by which peft would not adapt a module, if there is one."""
    targets, layers = stated.get("target_modules"), stated.get("layers_to_transform")
    if targets not in (None, "all-linear") and not _matches(targets, module):
        return "target_modules"
    if _matches(stated.get("exclude_modules") or [], module):
        return "exclude_modules"
    layers, number = (
        [layers] if isinstance(layers, int) else layers,
        re.search(r"\.(\d+)\.", module),
    )
    is_outside = layers and number and int(number[1]) not in layers
    return "layers_to_transform" if is_outside and module not in (targets or ()) else None


def _matches(names: str | list[str], module: str) -> bool:
    """A string is a pattern for the whole name, and a list holds its possible ends."""
    if isinstance(names, str):
        return bool(re.fullmatch(names, module))
    return any(f".{module}".endswith(f".{name}") for name in names)
