"""Digests by which damage to a checkpoint is found. They guard against accidents, not forgery.

An array's is a sum, so that devices add up their own shards, and any mesh gives the same. Each
element's term is a one-to-one function of its bits, so a change to any one element always shows.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from bert_jax.data.randomness import mix
from bert_jax.errors import InputError


def of_arrays(items: Mapping[str, Any]) -> dict[str, int]:
    """By name, as in `params/embeddings/tokens`. With arrays on a mesh, every host must call it."""
    flat = traverse_util.flatten_dict(dict(items), sep="/")
    # Each is waited for: many collectives in flight at once can deadlock simulated devices.
    return {
        name: int(_on_devices(array) if isinstance(array, jax.Array) else _sum(array, np))
        for name, array in flat.items()
    }


def of_json(value: Any) -> str:
    canonical = json.dumps(json.loads(json.dumps(value)), sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


def check_arrays(items: Mapping[str, Any], recorded: Mapping[str, int] | None) -> None:
    """Without digests, it can only check that the weights are finite."""
    if recorded is None:
        for name, array in traverse_util.flatten_dict(dict(items), sep="/").items():
            module = jnp if isinstance(array, jax.Array) else np
            if not module.isfinite(array).all():
                raise InputError(f"{name} is not finite.")
        return
    check_names(items, recorded)
    if name := next((k for k, x in of_arrays(items).items() if x != recorded[k]), None):
        raise InputError(f"{name} does not have the digest that it was saved with.")


def check_names(items: Mapping[str, Any], recorded: Mapping[str, int] | None) -> None:
    found = set(traverse_util.flatten_dict(dict(items), sep="/"))
    expected = {name for name in recorded or found if name.partition("/")[0] in items}
    if odd := found ^ expected:
        raise InputError(f"its arrays are not those that were saved: see {min(odd)}.")


def _sum(array: Any, module: Any) -> Any:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = module.atleast_1d(array)
    bits = array.view(f"u{min(4, array.dtype.itemsize)}").astype(np.uint32, copy=False)
    terms = bits ^ (bits >> 16)
    for axis, size in enumerate(terms.shape):  # An odd factor for each place.
        factors = mix(np.arange(size) + (axis << 32)).astype(np.uint32) | 1
        terms *= factors.reshape(size, *[1] * (terms.ndim - axis - 1))
    return terms.sum(dtype=np.uint32)


_on_devices = jax.jit(lambda array: _sum(array, jnp))
