"""Exact search: every query meets every passage, one block of the corpus at a time.

A block is split over the devices, and each device returns only its best few for each query.
Letters name the axes: q queries, n passages, h a vector's size, and k the passages that are kept.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from bert_jax.data.batches import GlobalBatch
from bert_jax.data.retrieval.queries import Ranking
from bert_jax.errors import BertJaxError
from bert_jax.model.pooling import unit_length
from bert_jax.parallel import sharding
from bert_jax.parallel.feed import to_devices
from bert_jax.parallel.mesh import local_mesh

PASSAGES_AT_ONCE = 32_768
_QUERIES_AT_ONCE = 1_024
# Neighbouring scores are first reduced to their maximum, as that is cheaper than sorting them.
_GROUP = 16

Block = tuple[Sequence[str], Float[np.ndarray, "n h"]]  # the ids and vectors of some passages


def search(
    queries: Float[np.ndarray, "q h"],
    blocks: Iterable[Block],
    depth: int,
    similarity: str | None = None,
    mesh: Mesh | None = None,
    ceilings: Float[np.ndarray, " q"] | None = None,
) -> list[Ranking]:
    """Returns each query's `depth` best passages. Of equal scores, the earlier passage is kept.

    Args:
      queries: their vectors.
      blocks: the corpus, in parts.
      depth: how many passages to keep for each query.
      similarity: a value of `model.embed_similarity`.
      mesh: all of whose hosts make the same call. By default, this process's devices.
      ceilings: for each query, a score at or above which passages are passed over.
    """
    mesh = mesh or local_mesh(None)
    program = _program(mesh, similarity or "cosine", depth)
    ceilings = np.full(len(queries), np.inf, np.float32) if ceilings is None else ceilings
    scores = np.full((len(queries), depth), -np.inf, np.float32)
    ids = np.full(scores.shape, "", object)
    for names, vectors in blocks:
        if not (np.isfinite(vectors.sum()) and np.isfinite(queries.sum())):
            raise BertJaxError(
                "The model gives vectors that are not finite, so none can be ranked."
            )
        block, known = _on_devices(vectors, mesh), np.array(names, object)
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            own = slice(first, first + _QUERIES_AT_ONCE)
            limits = scores[own, -1], ceilings[own]
            found, places = jax.device_get(program(queries[own], *limits, **block))
            both = np.hstack([scores[own], found])
            best = np.argsort(-both, axis=1, kind="stable")[:, :depth]
            scores[own] = np.take_along_axis(both, best, axis=1)
            all_ids = np.hstack([ids[own], known.take(places, mode="clip")])
            ids[own] = np.take_along_axis(all_ids, best, axis=1)
    return [
        {name: score for name, score in zip(*row, strict=True) if score > -np.inf}
        for row in zip(ids.tolist(), scores.tolist(), strict=True)
    ]


def _on_devices(vectors: Float[np.ndarray, "n h"], mesh: Mesh) -> dict[str, Array]:
    """Pads each device's part to a power of two, so that few shapes are compiled."""
    shards = sharding.batch_shards(mesh)
    size = shards * max(_GROUP, 1 << (-(-len(vectors) // shards) - 1).bit_length())

    def take(rows: Int[np.ndarray, " b"]) -> dict[str, np.ndarray]:
        is_whole = len(rows) == size == len(vectors)
        own = vectors if is_whole else vectors.take(rows, axis=0, mode="clip")
        return {"passages": own, "is_real": rows < len(vectors)}

    return to_devices(GlobalBatch(size, take), mesh)


@functools.lru_cache(maxsize=8)
def _program(mesh: Mesh, similarity: str, depth: int) -> Any:
    shards = sharding.batch_shards(mesh)

    def best_in_block(
        queries: Float[Array, "q h"],
        floors: Float[Array, " q"],
        ceilings: Float[Array, " q"],
        passages: Float[Array, "n h"],
        is_real: Bool[Array, " n"],
    ) -> tuple[Float[Array, "q k"], Int[Array, "q k"]]:
        """The best lie in the groups with the highest maxima, so only those groups are sorted."""
        shape = (len(queries), shards, -1, _GROUP)
        scores = similarity_matrix(queries, passages, similarity).reshape(shape)
        is_real = is_real.reshape(1, *shape[1:])
        floors, ceilings = (x[:, None, None, None] for x in (floors, ceilings))

        # A score under the floor cannot enter the query's best, and hiding it speeds up sorting.
        def allowed(scores: Array, is_real: Array) -> Array:
            return jnp.where(is_real & (floors < scores) & (scores < ceilings), scores, -jnp.inf)

        maxima = allowed(scores, is_real).max(axis=-1)
        groups = jnp.sort(jax.lax.top_k(maxima, min(depth, maxima.shape[-1]))[1])
        chosen = allowed(*(jnp.take_along_axis(x, groups[..., None], 2) for x in (scores, is_real)))
        chosen = chosen.reshape(shape[:3])
        best, places = jax.lax.top_k(chosen, min(depth, chosen.shape[-1]))
        places = jnp.take_along_axis(groups, places // _GROUP, axis=2) * _GROUP + places % _GROUP
        places += jnp.arange(shards)[:, None] * (len(passages) // shards)
        return best.reshape(len(queries), -1), places.reshape(len(queries), -1)

    return jax.jit(best_in_block, out_shardings=sharding.replicated(mesh))


def similarity_matrix(
    a: Float[Array, "q h"], b: Float[Array, "n h"], kind: str
) -> Float[Array, "q n"]:
    """A distance is negated, so that higher is closer."""
    if kind == "manhattan":
        return jax.lax.map(lambda x: -jnp.abs(x - b).sum(axis=-1), a)
    if kind == "cosine":
        a, b = unit_length(a), unit_length(b)
    products = jnp.einsum("qh,nh->qn", a, b, precision="highest")
    if kind != "euclidean":
        return products
    squares = (a * a).sum(axis=-1)[:, None] + (b * b).sum(axis=-1) - 2 * products
    return -jnp.sqrt(jnp.maximum(squares, 0))
