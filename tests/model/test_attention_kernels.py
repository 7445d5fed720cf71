"""Each faster form of attention against the plain one, forward and backward."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bert_jax.config.curriculum import phases_of
from bert_jax.errors import InputError
from bert_jax.model import Bert, Context
from bert_jax.model.attention_kernels import blocked, faster_attention, fused
from bert_jax.model.attention_kernels.pattern import Pattern
from bert_jax.model.dropout import row_keys
from bert_jax.parallel import sharding
from bert_jax.parallel.mesh import MeshShape, local_mesh
from bert_jax.training.sharded_steps import Steps
from tests.support.models import architecture, objective_of
from tests.support.runs import micro_config


def outputs(length, plain, direction="both", pallas=False, size=8, dtype=jnp.float32, **options):
    """The heads and the gradients of q, k and v, on four packed rows, at their real tokens."""
    rng = np.random.default_rng(0)
    *inputs, weights = rng.normal(size=(4, 4, length, 2, size)).astype(np.float32)
    ids = np.stack(
        [np.digitize(np.arange(length), [0, length // n, length - n]) % 3 for n in (2, 3, 5, 7)]
    )

    def run(*inputs):
        pattern, places = (
            Pattern(Context.of(ids, direction, pallas=pallas), **options),
            np.arange(length),
        )
        mask = pattern.windowed(pattern.context.attention_mask, places, places)
        inputs = [*(x.astype(dtype) for x in inputs), mask]
        heads = (
            pattern.attend(*inputs, places, places) if plain else faster_attention(*inputs, pattern)
        )
        heads = heads * (ids > 0)[..., None, None]
        return (heads * weights).sum(), heads

    grads, heads = jax.jit(jax.grad(run, (0, 1, 2), has_aux=True))(*inputs)
    return np.array([heads, *grads], np.float32)


@pytest.fixture
def small_blocks(monkeypatch):
    for name, value in (("LONGEST_PLAIN", 32), ("GLOBAL_BLOCK", 16), ("SMALLEST_LOCAL_BLOCK", 4)):
        monkeypatch.setattr(blocked, name, value)


@pytest.mark.parametrize(
    ("window", "direction", "alibi"),
    [
        (None, "both", True),
        (3, "both", False),
        (6, "left_to_right", True),
        (20, "right_to_left", False),
    ],
)
def test_blocks_give_the_plain_result_with_the_same_dropout(small_blocks, window, direction, alibi):
    keys = row_keys(jax.random.key(0), np.arange(4))
    options = {"window": window, "alibi": alibi, "dropout_rate": 0.3, "dropout_keys": keys}
    ours, plain = (outputs(53, plain, direction, **options) for plain in (False, True))
    np.testing.assert_allclose(ours, plain, atol=1e-5)
    assert (ours != plain).any()  # or the blocks were not used


def cost(length, **changes):
    module = Bert(architecture(num_layers=1, positions="rotary", max_positions=length, **changes))

    def loss(params, ids):
        keys = row_keys(jax.random.key(0), jnp.arange(1))
        out = module.apply(
            {"params": params}, ids, mask=ids, mlm_positions=ids[:, ::4], dropout_keys=keys
        )
        return out.logits["mlm"].sum()

    traced = jax.jit(jax.grad(loss)).trace(module.param_shapes(), np.ones((1, length), np.int32))
    return traced.lower().compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("window", [None, 64])
def test_memory_is_linear_in_the_length(window):
    assert cost(8_192, attention_window=window) < 4.2 * cost(2_048, attention_window=window)


@pytest.mark.parametrize(
    ("window", "direction"), [(None, "both"), (20, "left_to_right"), (None, "right_to_left")]
)
def test_the_pallas_kernel_interpreted_on_a_mixed_mesh(eight_devices, window, direction):
    with eight_devices():
        mesh = MeshShape(fsdp=2, tensor=2).build(jax.devices())
    with jax.set_mesh(mesh), sharding.activation_rules(mesh):
        ours = outputs(150, False, direction, pallas=True, window=window)
    np.testing.assert_allclose(ours, outputs(150, True, direction, window=window), atol=2e-5)


def test_the_pallas_step_lowers_for_a_tpu_and_refuses_dropout(eight_devices, monkeypatch):
    def lowered(changes):
        changes |= {"train.pallas_attention": True, "mesh.fsdp": 2, "train.dtype": "bfloat16"}
        changes |= {"model.hidden_size": 128, "model.num_heads": 2, "model.attention_window": 8}
        config = micro_config(changes=changes)
        with eight_devices():
            mesh = MeshShape(fsdp=2, tensor=2).build(jax.devices())
        traced = Steps(objective_of(config, 120), config, mesh).trace_train(phases_of(config)[0])
        return traced.lower(lowering_platforms=("tpu",)).as_text()

    monkeypatch.setattr(fused, "_device", lambda: "TPU v5 lite")
    assert lowered({"model.attention_dropout": 0}).count("tpu_custom_call") >= 2
    with pytest.raises(InputError, match="attention_dropout=0"):
        lowered({})


@pytest.mark.gpu
@pytest.mark.parametrize(("length", "window"), [(128, None), (128, 9), (1100, None)])
def test_cudnn_gives_the_plain_result(length, window, monkeypatch):
    calls, kernel = [], fused.cudnn_attention
    monkeypatch.setattr(fused, "cudnn_attention", lambda *x: calls.append(1) or kernel(*x))
    with sharding.activation_rules(local_mesh()):
        ours = outputs(length, False, size=64, dtype=jnp.bfloat16, window=window)
    with jax.default_matmul_precision("highest"):
        exact = outputs(length, True, size=64, window=window)
    assert calls and np.linalg.norm(ours - exact) < 0.02 * np.linalg.norm(exact)
