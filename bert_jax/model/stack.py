"""The base class of the encoders: how one layer of a stack is named, made and run."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
from flax import linen as nn

from bert_jax.model.context import Context
from bert_jax.model.dropout import site_keys
from bert_jax.model.module import BertModule, Hidden, Probabilities, constrain_hidden
from bert_jax.model.variants import relative
from bert_jax.model.weights import Params, set_depth

EncoderOutput = tuple[Sequence[Hidden], Sequence[Probabilities | None]]

PROJECTION = "projection"  # remat's name for the queries, keys and values
# What remat keeps for the backward pass, besides each layer's input.
REMAT_POLICIES = {
    "full": None,
    "save_qkv": jax.checkpoint_policies.save_only_these_names(PROJECTION),
    "save_dense": jax.checkpoint_policies.dots_with_no_batch_dims_saveable,
}


class LayerStack(BertModule):
    """All of an encoder but its loop over the layers."""

    @nn.nowrap
    def layer_name(self, index: int) -> str:
        """The name of a layer's weights. Layers with the same name share them."""
        groups, layers = self.arch.layer_groups, self.arch.num_layers
        return f"layer_{index * groups // layers if groups else index}"

    @nn.nowrap
    def share_positions(self, context: Context) -> None:
        """Puts the table of relative positions, if the model has one, where the layers find it."""
        if self.arch.has_relative_positions:
            scope: Any = self.scope.push("positions")  # type: ignore[union-attr]
            table = relative.RelativePositions(self.arch, self.dtype, parent=scope)
            set_depth(table.path, 0)
            context.shared[relative.SHARED] = table(context.example_ids.shape[1])

    def run_layer(
        self, index: int, x: Hidden, context: Context
    ) -> tuple[Hidden, Probabilities | None]:
        """Calls a layer of the class that `model.layer` names, under remat if that is on.

        What the layer puts in `context.shared` is there afterwards.
        """
        scope: Any = self.scope
        name, inner = self.layer_name(index), context.replace(patch=None)
        if index + 1 < self.arch.num_layers:
            inner = inner.replace(output_positions=None)
        if scope.name_reserved(name):  # Dropout hashes names, so a second use needs other keys.
            use = scope.push(prefix="reuse_")
            inner = inner.replace(dropout_keys=site_keys(context.dropout_keys, use.path))
        layer = self.part("layer", index, parent=scope.push(name, reuse=True), name=name)
        set_depth(layer.path, index + 1)
        x, probabilities, shared = call_layer(layer, x, inner)
        if shared is not None:
            context.shared.clear()
            context.shared.update(shared)
        return self._finish_layer(index, x, context), probabilities

    def _finish_layer(self, index: int, x: Hidden, context: Context) -> Hidden:
        """Applies what follows a layer: pre-norm's final norm after the last, and any patch."""
        if self.arch.pre_norm and index + 1 == self.arch.num_layers:
            x = constrain_hidden(self.norm("final_norm")(x))
        return context.patch(index + 1, x) if context.patch else x

    @nn.nowrap
    def params_from(self, deeper: "LayerStack", params: Params, indices: Sequence[int]) -> Params:
        """This encoder's weights, taken from the layers `indices` of a deeper one of its class."""
        of_layers = {deeper.layer_name(index) for index in range(deeper.arch.num_layers)}
        taken = {self.layer_name(n): params[deeper.layer_name(i)] for n, i in enumerate(indices)}
        return {name: x for name, x in params.items() if name not in of_layers} | taken


def call_layer(
    layer: nn.Module, x: Hidden, context: Context, is_in_scan: bool = False
) -> tuple[Hidden, Probabilities | None, dict[str, Any] | None]:
    """The layer's two results, and the new `context.shared` if the layer has changed it.

    The layer works on a copy, because what it writes can leave remat only as a result.
    """

    def call(layer: nn.Module, x: Hidden, context: Context) -> Any:
        arrays, nesting = jax.tree.flatten(context.shared)
        shared = jax.tree.unflatten(nesting, arrays)
        x, probabilities = layer(x, context.replace(shared=shared))
        new_arrays, new_nesting = jax.tree.flatten(shared)
        is_same = operator.eq(new_nesting, nesting) and all(map(operator.is_, new_arrays, arrays))
        return x, probabilities, None if is_same else shared

    if context.remat is None:
        return call(layer, x, context)
    policy = REMAT_POLICIES[context.remat]
    return nn.remat(call, prevent_cse=not is_in_scan, policy=policy)(layer, x, context)
