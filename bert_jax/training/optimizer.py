"""AdamW, Google's Adam without bias correction, and LAMB, from optax's parts."""

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.model.bert import Params

# Adam's running mean and square. Checkpoints store these, not optax's own nesting of states.
Moments = dict[str, Params]


def initial_moments(params: Params) -> Moments:
    return {name: jax.tree.map(jnp.zeros_like, params) for name in ("mu", "nu")}


def apply_gradients(
    options: ConfigDict,
    params: Params,
    moments: Moments,
    grads: Params,
    step: Int[Array, ""],
    learning_rate: Float[Array, ""],
) -> tuple[Params, Moments]:
    """One update. `options` is `config.optimizer`, and `step` counts the updates before it."""
    if options.clip_norm:
        grads = _stateless(optax.clip_by_global_norm(options.clip_norm), grads, params)
    # Bias correction fades with age, so the oldest possible Adam has none.
    age = jnp.int32(2**31 - 1) if options.name == "google_adam" else step
    adam = optax.scale_by_adam(options.beta1, options.beta2, options.epsilon)
    updates, state = adam.update(grads, optax.ScaleByAdamState(age, **moments))
    is_matrix = traverse_util.path_aware_map(
        lambda path, _: path[-1] not in ("bias", "scale"), params
    )
    updates = _stateless(
        optax.add_decayed_weights(options.weight_decay, is_matrix), updates, params
    )
    if options.name == "lamb":
        updates = _stateless(optax.masked(optax.scale_by_trust_ratio(), is_matrix), updates, params)
    params = jax.tree.map(lambda weight, update: weight - learning_rate * update, params, updates)
    return params, {name: getattr(state, name) for name in moments}


def _stateless(transform: optax.GradientTransformation, updates: Params, params: Params) -> Params:
    return transform.update(updates, transform.init(params), params)[0]
