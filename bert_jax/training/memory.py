"""What a step needs of a device's memory, by arithmetic, and what to change if it does not fit."""

import math
from typing import Any, NamedTuple

import jax

from bert_jax.config.curriculum import Phase, key_of
from bert_jax.model.attention_kernels import blocked
from bert_jax.parallel import sharding
from bert_jax.training.sharded_steps import Steps


class Memory(NamedTuple):
    """Bytes on one device."""

    weights: int
    state: int  # the optimizer's, and the objective's
    gradients: int  # with the weights' copies for the matmuls
    activations: int


def state_bytes(tree: Any) -> int:
    """What one device holds of these arrays."""
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def estimated_memory(steps: Steps, phase: Phase) -> Memory:
    """The activations are those of BERT's layers at this size. Other parts are not counted."""
    weights, mesh = state_bytes(steps.state_shapes.params), steps.mesh.shape
    count = sum(math.prod(x.shape) for x in jax.tree.leaves(steps.state_shapes.params))
    # The compiler gathers most of the weights early. Accumulation keeps a second gradient.
    gradients = weights * min(phase.accumulation, 2)
    gradients += count * steps.dtype.itemsize // mesh["tensor"] * min(mesh["fsdp"], 2)
    state = state_bytes(steps.state_shapes) - weights
    return Memory(weights, state, gradients, _activation_bytes(steps, phase))


def _activation_bytes(steps: Steps, phase: Phase) -> int:
    objective, size, length = (
        steps.objective.in_phase(phase),
        steps.dtype.itemsize,
        phase.seq_length,
    )
    arch, tensor = objective.arch, steps.mesh.shape["tensor"]
    units = (4 if arch.gated_mlp else 2) * arch.intermediate_size
    dense = size * (6 * arch.hidden_size + (4 * arch.hidden_size + units) / tensor)

    def of_a_token(index: int) -> float:
        # The forms with blocks keep no scores for the backward pass.
        is_plain = objective.needs_plain_attention() or not (
            steps.settings.pallas_attention or blocked.pays_off(length, arch.window_at(index))
        )
        return dense + is_plain * (size + 1) * arch.num_heads * length / tensor

    layers = [of_a_token(index) for index in range(arch.num_layers)]
    if phase.remat:
        kept = {"full": size * arch.hidden_size, "save_qkv": 4 * size * arch.hidden_size}
        layers = [max(layers), arch.num_layers * kept.get(steps.settings.remat_policy, dense)]
    labels = objective.batch_shapes(phase, 1).get("mlm_labels")
    logits = 0 if labels is None else labels.size * arch.vocab_size / tensor
    logits /= steps.settings.loss_chunks
    return round(_rows_on_a_device(steps, phase) * (length * sum(layers) + 2 * 4 * logits))


def advice(steps: Steps, phase: Phase) -> str:
    """A sentence on which keys to change so that the step fits. None changes the results."""
    memory, mesh = estimated_memory(steps, phase), steps.mesh.shape
    if sum(memory) > 2 * memory.activations:
        remedy = f"raise mesh.fsdp from {mesh['fsdp']}" if mesh["data"] > 1 else "use more devices"
        return f"The training state takes most of it: {remedy}."
    options = []
    if (rows := _rows_on_a_device(steps, phase)) > 1:
        factor = next(factor for factor in range(2, rows + 1) if rows % factor == 0)
        key = key_of(steps.config, "accumulation", phase)
        options.append(f"raise {key} to {phase.accumulation * factor} or more")
    if not phase.remat:
        options.append(f"turn on {key_of(steps.config, 'remat', phase)}")
    remedy = ", or ".join(options) or "raise mesh.tensor, or use a larger slice"
    return f"The activations take most of it: {remedy}."


def _rows_on_a_device(steps: Steps, phase: Phase) -> int:
    """Of one micro-batch."""
    return max(1, phase.batch_size // (sharding.batch_shards(steps.mesh) * phase.accumulation))
