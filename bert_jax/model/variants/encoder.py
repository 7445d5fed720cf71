"""The default encoder, which can run its layers as one `jax.lax.scan` and so compile them once.

The weights stay one tree for each layer, and are stacked inside the step. Layers that are not all
alike run one by one, with the same result.
"""

import dataclasses
import logging
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Int

from bert_jax.model import layer_losses
from bert_jax.model.architecture import ENCODER
from bert_jax.model.context import Context
from bert_jax.model.cpu_gradients import stack
from bert_jax.model.dropout import ScannedKeys
from bert_jax.model.module import Hidden, Probabilities, default_part
from bert_jax.model.stack import EncoderOutput, LayerStack, call_layer
from bert_jax.model.transformer import BertEncoder
from bert_jax.model.weights import Params

log = logging.getLogger(__name__)

LayerOutput = tuple[Hidden, Probabilities | None]


@default_part
class Encoder(BertEncoder):
    slot: ClassVar = ENCODER

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> EncoderOutput:
        if not self._may_scan(context):
            return super().__call__(x, context)
        layers = [x]
        attentions: list[Probabilities | None] = []
        while (index := len(attentions)) < self.arch.num_layers:
            # The first layer is often unlike the others, so a scan may also start at the second.
            scanned = self._scan_from(index, layers[-1], context) if index < 2 else []
            for output, probabilities in scanned or [self.run_layer(index, layers[-1], context)]:
                layers.append(output)
                attentions.append(probabilities)
        return layers, attentions

    @nn.nowrap
    def _may_scan(self, context: Context) -> bool:
        names = {self.layer_name(index) for index in range(self.arch.num_layers)}
        shares_weights = len(names) < self.arch.num_layers
        makes_weights = self.is_mutable_collection("params")
        needs_run_layer = context.patch or type(self).run_layer is not LayerStack.run_layer
        return context.scan and not (shares_weights or makes_weights or needs_run_layer)

    @nn.nowrap
    def _scan_from(self, first: int, x: Hidden, context: Context) -> list[LayerOutput]:
        """The outputs of the layers that one scan can run, from `first` on. Empty if it cannot."""
        period = self.arch.global_every or 1  # A turn of the scan runs a layer of each window.
        available = self.arch.num_layers - first - (context.output_positions is not None)
        if (turns := available // period) < 2:
            return []
        stop = first + turns * period
        groups = [range(start, stop, period) for start in range(first, first + period)]
        # Without any remat, a scan would store every elementwise result, where XLA stores few.
        inner = context.replace(output_positions=None, remat=context.remat or "save_dense")
        try:
            last, outputs, sown = self._scan(groups, x, inner)
        except Exception as error:  # A true fault comes again when the layers run one by one.
            log.debug("The layers from %d on are not scanned: %r", first, error)
            return []
        for variables in sown:
            for (collection, *_, name), values in flatten_dict(variables).items():
                self.sow(collection, name, jnp.concatenate(values))
        results = [
            jax.tree.map(lambda stacked, turn=turn: stacked[turn], output)
            for turn in range(turns)
            for output in outputs
        ]
        # The last output is the scan's carry, so that training never stores the stacked outputs.
        return [*results[:-1], (self._finish_layer(stop - 1, last, context), results[-1][1])]

    @nn.nowrap
    def _scan(self, groups: list[range], x: Hidden, context: Context) -> tuple[Hidden, Any, Any]:
        """The last output, and for each group its layers' stacked outputs and what they sowed."""

        def stacked(group: range) -> Params:
            layers: list[Params] = [
                self.get_variable("params", self.layer_name(i), {}) for i in group
            ]
            return jax.tree.map(lambda *weights: stack(weights), *layers)

        def turn(x: Hidden, inputs: tuple[Int[Array, ""], list[Params]]) -> tuple[Hidden, Any]:
            (number, params), outputs, sown = inputs, [], []
            for group, weights in zip(groups, params, strict=True):
                output, variables = self._run_scanned(group, number, weights, x, context)
                x = output[0]
                outputs.append(output)
                sown.append(variables)
            return x, (outputs, sown)

        inputs = (jnp.arange(len(groups[0])), [*map(stacked, groups)])
        last, (outputs, sown) = jax.lax.scan(turn, x, inputs)
        return last, outputs, sown

    @nn.nowrap
    def _run_scanned(
        self, group: range, number: Int[Array, ""], params: Params, x: Hidden, context: Context
    ) -> tuple[LayerOutput, Any]:
        """Runs layer `group[number]` as a pure function of its weights."""
        if context.dropout_keys is not None:
            paths = tuple((*self.path, self.layer_name(index)) for index in group)
            context = context.replace(dropout_keys=ScannedKeys(context.dropout_keys, number, paths))
        layer = self.part("layer", _ScannedIndex(group), parent=None)
        run = nn.apply(call_layer, layer, mutable=self.scope.mutable or [])  # type: ignore[union-attr]
        (x, probabilities, shared), sown = run({"params": params}, x, context, is_in_scan=True)
        if set(sown) - {layer_losses.COLLECTION}:
            raise TypeError("The layer has variables other than its weights and its losses.")
        if shared is not None:
            raise TypeError("The layer passes state on.")
        return (x, probabilities), sown


@dataclasses.dataclass(frozen=True, eq=False)
class _ScannedIndex:
    """A scanned layer's `self.index`. Any use that depends on which layer it is raises an error."""

    indices: range

    def __mod__(self, divisor: int) -> int:
        return _agreed(index % divisor for index in self.indices)

    def __eq__(self, other: object) -> bool:
        return _agreed(index == other for index in self.indices)

    def __bool__(self) -> bool:
        return _agreed(map(bool, self.indices))

    def __str__(self) -> str:
        return _agreed(map(str, self.indices))


def _agreed(answers: Iterable[Any]) -> Any:
    first, *others = set(answers)
    if others:
        raise TypeError("The layer depends on its index.")
    return first
