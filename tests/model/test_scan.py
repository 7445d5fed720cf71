"""Scan over layers and the remat policies, against layers that run one by one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import bert_jax
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.errors import InputError
from bert_jax.model import Bert, Dropout
from bert_jax.model.dropout import row_keys
from bert_jax.parallel.mesh import local_mesh
from bert_jax.parts import Mlp, register
from bert_jax.training.sharded_steps import Steps
from tests.support.models import architecture, objective_of, random_params
from tests.support.runs import column, flat, micro_config, weights

IDS = np.random.default_rng(0).integers(5, 50, (2, 8))
MODERN = {"pre_norm": True, "positions": "rotary", "attention_window": 1, "global_every": 2}


@register("noisy")
class Noisy(Mlp):
    @nn.compact
    def __call__(self, x, context):
        return Dropout(0.5)(super().__call__(x, context), context.dropout_keys)


@register("by_index")
class ByIndex(Mlp):
    def __call__(self, x, context):
        return super().__call__(x, context) / (1 + self.index)


@register("passing_on")
class PassingOn(Mlp):
    def __call__(self, x, context):
        context.shared.setdefault("inputs", []).append(x)
        return super().__call__(sum(context.shared["inputs"]), context)


def loss_of(module):
    def loss(params):
        keys, cls = row_keys(jax.random.key(0), jnp.arange(2)), np.zeros((2, 1), int)
        out = module.apply({"params": params}, IDS, cls_positions=cls, dropout_keys=keys)
        return jnp.sin(out.logits["nsp"]).sum(), (out.layers, out.attentions)

    return loss


def scan_lengths(module):
    jaxpr = jax.make_jaxpr(loss_of(module))(module.param_shapes())
    return [eqn.params["length"] for eqn in jaxpr.eqns if eqn.primitive.name == "scan"]


@pytest.mark.parametrize(
    ("keys", "options", "lengths"),
    [
        ({"mlp": "noisy"}, {}, [3]),
        ({}, {"heads_only": True, "remat": True}, [2]),
        (MODERN | {"num_layers": 5}, {"remat": True, "remat_policy": "save_qkv"}, [2]),
        ({"mlp": "by_index"}, {}, []),
        ({"mlp": "passing_on"}, {"remat": True}, []),
    ],
)
def test_outputs_and_gradients_with_dropout_are_those_without_scan(keys, options, lengths):
    scanned = Bert(architecture(**{"num_layers": 3} | keys), heads=("pooler", "nsp"), scan=True)
    scanned = scanned.clone(**options)
    assert scan_lengths(scanned) == lengths
    found, expected = (
        flat(jax.jit(jax.grad(loss_of(module), has_aux=True))(random_params(module)))
        for module in (scanned, scanned.clone(scan=False, remat=False))
    )
    np.testing.assert_allclose(found, expected, atol=2e-5)


def lowered(changes):
    config = micro_config(changes=changes)
    return Steps(objective_of(config, 120), config, local_mesh()).lower_train(phases_of(config)[0])


def test_a_deeper_step_has_no_more_matmuls_to_compile():
    shallow, deep = (lowered({"train.scan": True, "model.num_layers": n}) for n in (2, 6))
    assert shallow.as_text().count("dot_general") == deep.as_text().count("dot_general")


def test_each_remat_policy_repeats_fewer_matmuls_than_the_one_before():
    plain = lowered({}).as_text().count("dot_general")
    repeated = [
        lowered({"train.remat": True, "train.remat_policy": name}).as_text().count("dot_general")
        - plain
        for name in ("full", "save_qkv", "save_dense")
    ]
    assert repeated == [8, 5, 2]  # of a layer's six dense layers, its scores and its values
    with pytest.raises(InputError, match="remat_policy has no effect"):
        lowered({"train.remat_policy": "save_qkv"})


def test_a_run_resumes_with_scan_on_a_mixed_mesh(corpus, tmp_path, eight_devices):
    changes = {"model.num_layers": 2, "curriculum.fractions": (1, 0), "train.steps": 8}
    config = micro_config(corpus, changes | {"eval.batches": 0})
    bert_jax.train(config, tmp_path)
    losses, last = column(tmp_path, "loss"), weights(tmp_path)
    with eight_devices():
        mixed = {"train.scan": True, "mesh.fsdp": 2, "mesh.tensor": 2}
        bert_jax.train(checked(config, mixed), tmp_path, rewind_to=4)
    np.testing.assert_allclose(column(tmp_path, "loss"), losses, atol=1e-4)
    assert 0 < abs(weights(tmp_path) - last).max() < 1e-3
