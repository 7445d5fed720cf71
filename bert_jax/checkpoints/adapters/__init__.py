"""PEFT's LoRA adapters, which are merged into their base model as it is read."""

from bert_jax.checkpoints.adapters.base_model import open_with_base
from bert_jax.checkpoints.adapters.lora import Adapter, read_adapter

__all__ = ["Adapter", "open_with_base", "read_adapter"]
