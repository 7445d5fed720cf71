"""Compiles transformers' FlaxBertForPreTraining for a v5e-4: LENGTH BATCH OUTPUT

The step has dropout, clipping and AdamW, in bfloat16 with float32 weights and loss. It writes the
compiled text to OUTPUT, and prints the bytes of its temporaries.
"""

import pathlib
import sys
from typing import Any

import jax
import jax.numpy as jnp
import optax
import transformers
from jax.experimental import mesh_utils, topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MODEL = transformers.FlaxBertForPreTraining(
    transformers.BertConfig(), dtype=jnp.bfloat16, _do_init=False
)
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-4, eps=1e-6))


def loss(params: Any, batch: dict[str, jax.Array], key: jax.Array) -> jax.Array:
    inputs = (batch[name] for name in ("input_ids", "attention_mask", "token_type_ids"))
    logits = MODEL(*inputs, params=params, dropout_rng=key, train=True, return_dict=False)
    words, pairs = (x.astype(jnp.float32) for x in logits)
    chosen = batch["labels"] >= 0
    mlm = optax.softmax_cross_entropy(words, jax.nn.one_hot(batch["labels"], words.shape[-1]))
    nsp = optax.softmax_cross_entropy(pairs, jax.nn.one_hot(batch["follows"], 2))
    return (mlm * chosen).sum() / chosen.sum() + nsp.mean()


def step(state: tuple[Any, Any], batch: dict[str, jax.Array], key: jax.Array) -> tuple[Any, Any]:
    params, moments = state
    value, grads = jax.value_and_grad(loss)(params, batch, key)
    updates, moments = OPTIMIZER.update(grads, moments, params)
    return (optax.apply_updates(params, updates), moments), value


def main(length: int, rows: int, output: pathlib.Path) -> None:
    devices = topologies.get_topology_desc("v5e:2x2", "tpu").devices
    mesh = Mesh(mesh_utils.create_device_mesh((len(devices),), devices), "data")
    whole, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ([], ["data"]))
    names = ("input_ids", "attention_mask", "token_type_ids", "labels")
    shapes = dict.fromkeys(names, (rows, length)) | {"follows": (rows,)}
    batch = {name: jax.ShapeDtypeStruct(shape, jnp.int32) for name, shape in shapes.items()}
    params = MODEL.params_shape_tree
    state = params, jax.eval_shape(OPTIMIZER.init, params)
    program = jax.jit(
        step, in_shardings=(whole, split, whole), out_shardings=whole, donate_argnums=0
    )
    compiled = program.lower(state, batch, jax.eval_shape(jax.random.PRNGKey, 0)).compile()
    output.write_text(compiled.as_text())
    print(compiled.memory_analysis().temp_size_in_bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), pathlib.Path(sys.argv[3]))
