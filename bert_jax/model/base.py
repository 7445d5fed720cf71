"""The base class of `Bert`: its options, its submodules and the metadata of its weights."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, PRNGKeyArray

from bert_jax.errors import InputError
from bert_jax.model.context import Context
from bert_jax.model.head import HEADS, Encoded, Head, OutputLayer, with_pooler
from bert_jax.model.inputs import Inputs
from bert_jax.model.module import BertModule, Hidden, Probabilities
from bert_jax.model.readout import Readout
from bert_jax.model.weights import Params, ParamSpecs, describe, set_depth


class BertBase(BertModule):
    """All of `Bert` but its forward pass."""

    heads: tuple[str, ...] = ("pooler", "mlm", "nsp")
    num_labels: int = 0  # of the classifier or the tagger
    readout: Readout = Readout()
    remat: bool = False
    output_layer: Callable[..., nn.Module] = OutputLayer
    pallas: int = 0  # the largest block of the Pallas attention kernel. 0: another form.
    loss_chunks: int = 1  # Above 1, the MLM head returns `DeferredLogits`.
    # A promise that only the heads' outputs are read, so that the last layer may skip the rest.
    heads_only: bool = False
    scan: bool = False  # whether layers that are alike run as one compiled loop
    remat_policy: str = "full"  # one of `stack.REMAT_POLICIES`

    @nn.nowrap
    def context(self, inputs: Inputs) -> Context:
        """What the encoder and its layers are told about a batch."""
        if unknown := [head for head in self.heads if head not in HEADS]:
            raise InputError(f"There is no head {unknown[0]!r}. There are {', '.join(HEADS)}.")
        head_mask, shape = inputs.head_mask, (self.arch.num_layers, self.arch.num_heads)
        if head_mask is not None and head_mask.shape != shape:
            raise InputError(f"head_mask must be [layers, heads], {shape}, not {head_mask.shape}.")
        context = Context.of(
            inputs.mask, self.arch.direction, inputs.position_ids, inputs.dropout_keys, head_mask
        )
        if (visible := inputs.visible) is not None:
            context = context.replace(custom_mask=context.attention_mask & visible)
        return context.replace(
            output_positions=inputs.cls_positions if self._reads_cls_alone(inputs) else None,
            pallas=self.pallas,
            remat=self.remat_policy if self.remat else None,
            scan=self.scan,
            patch=inputs.patch,
        )

    @nn.nowrap
    def embeddings(self) -> Any:
        """A new module of the class that `model.embeddings` names."""
        embeddings = self.part("embeddings", name="embeddings")
        set_depth(embeddings.path, 0)
        return embeddings

    @nn.nowrap
    def run_encoder(
        self, x: Hidden, context: Context
    ) -> tuple[tuple[Hidden, ...], tuple[Probabilities | None, ...]]:
        """Calls a new module of the class that `model.encoder` names."""
        encoder, count = self.part("encoder", name="encoder"), self.arch.num_layers
        encoder.share_positions(context)
        layers, attentions = encoder(context.patch(0, x) if context.patch else x, context)
        if (len(layers), len(attentions)) != (count + 1, count):
            raise InputError(
                f"{type(encoder).__name__} must return its input and {count} layers' outputs, and "
                f"{count} attentions. It returns {len(layers)} and {len(attentions)}."
            )
        return tuple(layers), tuple(attentions)

    @nn.nowrap
    def head_inputs(
        self,
        inputs: Inputs,
        context: Context,
        token_table: Float[Array, "v h"],
        layers: tuple[Hidden, ...],
    ) -> Encoded:
        """What the heads read."""
        features = self.readout.read(self, inputs, layers)
        return Encoded(
            inputs, context, token_table, layers[-1], features, self.arch.classifier_pooling
        )

    @nn.nowrap
    def head(self, name: str) -> Head:
        """A new module of the head that is registered under `name`."""
        return HEADS[name].for_model(self, name)

    @nn.nowrap
    def for_head(self, head: str) -> Self | None:
        """This model with only what one head needs, or None if it lacks that head."""
        has_it = head in (*self.heads, "embed")  # `embed` needs no weights.
        return self.clone(heads=with_pooler(head, self.arch)) if has_it else None

    @nn.nowrap
    def initial_params(self, key: PRNGKeyArray) -> Params:
        return nn.meta.unbox(_init(self, key))

    @nn.nowrap
    def param_specs(self) -> ParamSpecs:
        """The metadata of each weight, nested like the params."""
        return jax.tree.map(lambda spec: spec, _describe(self.clone()))  # a copy

    @nn.nowrap
    def param_shapes(self) -> Params:
        specs = self.param_specs()
        return jax.tree.map(lambda spec: jax.ShapeDtypeStruct(spec.shape, jnp.float32), specs)

    @nn.nowrap
    def _reads_cls_alone(self, inputs: Inputs) -> bool:
        """Whether the last layer may skip the other positions, which a user's part might mix in."""
        is_built_in = not (self.arch.encoder or self.arch.layer or self.arch.mlp)
        is_last_layer = self.readout == Readout() and inputs.features is None and not inputs.patch
        is_pooled = all(HEADS[head].reads_pooled for head in self.heads)
        is_cls = is_pooled and self.arch.classifier_pooling == "cls"
        return self.heads_only and is_built_in and is_last_layer and is_cls


def matmul_precision(dtype: Any) -> Any:
    """A context in which float32 matmuls are exact. By default, accelerators round the operands."""
    return jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default")


def _init(module: BertBase, key: PRNGKeyArray) -> Params:
    return module.init(key, jnp.zeros((1, 1), jnp.int32))["params"]


@functools.lru_cache(maxsize=32)
def _describe(module: BertBase) -> ParamSpecs:
    return describe(lambda: _init(module, jax.random.key(0)))
