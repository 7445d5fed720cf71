"""Encoders and embeddings as parts: shared weights, state between layers, depth and patching."""

import dataclasses
import functools
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import bert_jax
from bert_jax.config import checked
from bert_jax.config.registry import read
from bert_jax.errors import InputError
from bert_jax.experiments.experiment import Column, Experiment, Variant
from bert_jax.experiments.plan import Plan
from bert_jax.model import Bert, Dropout, declared
from bert_jax.model.dropout import row_keys
from bert_jax.parts import Attention, Embeddings, Encoder, EncoderLayer, register
from bert_jax.training.optimizers import OptimizerSettings
from tests.support.models import architecture, random_params
from tests.support.runs import flat, micro_config

IDS = np.random.default_rng(0).integers(5, 50, (2, 8))
KEYS = row_keys(jax.random.key(0), np.arange(2))


@register("albert")
class Albert(Encoder):
    def layer_name(self, index):
        return "shared"


@register("blocks")
class Blocks(Encoder):
    def layer_name(self, index):
        return f"block_{'abcd'[index]}"


@register("with_table")
class WithTable(Encoder):
    @nn.compact
    def __call__(self, x, context):
        init = declared(nn.initializers.zeros, (None,), depth=0)
        context.shared["slopes"] = self.param("slopes", init, (self.arch.num_heads,))
        return super().__call__(x, context)


@register("reads_table")
class ReadsTable(Attention):
    def attend(self, x, context):
        distance = abs(context.positions[:, None, :, None] - context.positions[:, None, None])
        heads = (self.project(name, x) for name in ("query", "key", "value"))
        return self.mix_values(*heads, context, -context.shared["slopes"][:, None, None] * distance)


def outputs_and_gradient(module, params, **inputs):
    def run(params):
        out = module.apply({"params": params}, IDS, **inputs)
        return jnp.sin(out.sequence).sum(), out.layers

    return jax.jit(jax.grad(run, has_aux=True))(params)[::-1]


@pytest.mark.parametrize("remat", [False, True])
def test_shared_weights_are_bert_with_the_same_weights_in_every_layer(remat):
    keys = {"num_layers": 3, "attention_window": 1, "global_every": 2}
    albert = Bert(architecture(encoder="albert", **keys), heads=(), remat=remat, scan=True)
    params = random_params(albert)
    assert list(params["encoder"]) == ["shared"]
    copies = params | {"encoder": {f"layer_{n}": params["encoder"]["shared"] for n in range(3)}}
    layers, grads = outputs_and_gradient(albert, params)
    expected, each = outputs_and_gradient(Bert(architecture(**keys), heads=()), copies)
    np.testing.assert_allclose(layers, expected, atol=1e-5)
    total = sum(map(flat, each["encoder"].values()))
    np.testing.assert_allclose(flat(grads["encoder"]), total, atol=1e-4)


def test_layers_that_share_weights_do_not_share_dropout():
    @register("noise")
    class Noise(EncoderLayer):
        @nn.compact
        def __call__(self, x, context):
            return Dropout(0.5)(jnp.ones_like(x), context.dropout_keys), None

    module = Bert(architecture(encoder="albert", layer="noise", num_layers=3), heads=())
    _, *masks = module.apply({"params": random_params(module)}, IDS, dropout_keys=KEYS).layers
    assert abs(np.corrcoef(np.reshape(masks, (3, -1))) - np.eye(3)).max() < 0.25


def test_equal_flops_gives_shared_weights_berts_number_of_steps():
    variants = [Variant("BERT"), Variant("ALBERT", {"model.encoder": "albert"})]
    variants.append(Variant("Shallow", {"model.num_layers": 1}))
    changes = {"model.num_layers": 4, "model.vocab_size": 120, "train.steps": 1_000_000}
    config = micro_config(changes=changes | {"curriculum.fractions": (1, 0)})
    column = Column("Loss", None, "standard_mlm_loss")
    plan = Plan(Experiment("Sharing", [column], variants, config, equal_flops=True))
    bert, albert, shallow = (run.config.train.steps for run in plan.runs.values())
    assert bert == albert == 1_000_000 and 3_000_000 < shallow < 4_000_000


@pytest.mark.parametrize("options", [{"remat": True}, {"scan": True}])
def test_a_table_that_all_layers_read_gives_alibi_and_gets_a_gradient(options):
    arch = architecture(encoder="with_table", attention="reads_table", positions="none")
    module = Bert(arch, heads=(), **options)
    params = random_params(module)
    params["encoder"]["slopes"] = np.float32([1 / 4, 1 / 16, 1 / 64, 1 / 256])
    layers, grads = outputs_and_gradient(module, params)
    alibi = Bert(architecture(positions="alibi"), heads=())
    np.testing.assert_allclose(layers, outputs_and_gradient(alibi, params)[0], atol=1e-5)
    assert grads["encoder"]["slopes"].all()


def test_without_positions_the_order_of_the_tokens_means_nothing():
    module = Bert(architecture(positions="none"), heads=())
    run = functools.partial(jax.jit(module.apply), {"params": random_params(module)})
    np.testing.assert_allclose(run(IDS[:, ::-1]).sequence[:, ::-1], run(IDS).sequence, atol=1e-5)


def test_embeddings_of_ones_own_feed_the_encoder_and_the_mlm_head():
    @register("doubled")
    class Doubled(Embeddings):
        def embed_tokens(self, token_ids):
            return 2 * super().embed_tokens(token_ids)

    module = Bert(architecture(embeddings="doubled"))
    params = random_params(module)
    doubled = 2 * params["embeddings"]["tokens"][IDS]
    expected = Bert(architecture()).apply({"params": params}, input_embeddings=doubled)
    found = module.apply({"params": params}, IDS)
    np.testing.assert_allclose(found.logits["mlm"], expected.logits["mlm"], atol=1e-5)


def test_layer_decay_follows_the_depth_whatever_the_names():
    @register("table_and_blocks")
    class Both(WithTable, Blocks):
        pass

    specs = Bert(architecture(encoder="table_and_blocks", pre_norm=True)).param_specs()
    config = checked({"optimizer": {"layer_decay": 0.5, "weight_decay": 0, "clip_norm": 0}})
    optimizer = read(OptimizerSettings, config).build(1.0, specs, num_layers=2)
    ones = jax.tree.map(lambda spec: np.ones(spec.shape, np.float32), specs)
    updates, _ = jax.jit(optimizer.update)(ones, optimizer.init(ones), ones)
    parts = updates["encoder"] | {name: updates[name] for name in ("embeddings", "mlm")}
    rates = {name: set(np.round(-flat(part), 3).tolist()) for name, part in parts.items()}
    assert rates == {
        "embeddings": {0.125},
        "slopes": {0.125},
        "block_a": {0.25},
        "block_b": {0.5},
        "final_norm": {1},
        "mlm": {1},
    }


@pytest.mark.parametrize(
    ("encoder", "sources"),
    [("blocks", {"block_a": "block_a", "block_b": "block_c"}), ("albert", {"shared": "shared"})],
)
def test_every_other_layer_is_taken_by_the_encoders_own_names(encoder, sources):
    deep, shallow = (Bert(architecture(encoder=encoder, num_layers=n)) for n in (4, 2))
    params = random_params(deep)["encoder"]
    taken = shallow.part("encoder").params_from(deep.part("encoder"), params, [0, 2])
    assert taken.keys() == sources.keys()
    for name, source in sources.items():
        np.testing.assert_array_equal(flat(taken[name]), flat(params[source]))


def test_an_encoder_that_returns_too_few_layers_is_refused():
    @register("last_alone")
    class LastAlone(Encoder):
        def __call__(self, x, context):
            return [x], []

    with pytest.raises(InputError, match="LastAlone must return its input and 2 layers"):
        Bert(architecture(encoder="last_alone")).param_specs()


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_patched_layer_gives_the_outputs_of_the_text_that_it_is_from(number):
    module = Bert(architecture(pre_norm=True), remat=True, scan=True)
    run = functools.partial(module.apply, {"params": random_params(module)})
    source, plain = jax.jit(run)(IDS[:1]), jax.jit(run)(IDS[1:])
    patched = jax.jit(
        lambda: run(IDS[1:], patch=lambda n, x: source.layers[n] if n == number else x)
    )()
    expected = [*plain.layers[:number], *source.layers[number:]]
    np.testing.assert_allclose(patched.layers, expected, atol=1e-5)
    np.testing.assert_allclose(patched.logits["mlm"], source.logits["mlm"], atol=1e-4)


def test_no_pooler_leaves_the_other_heads_as_they_are():
    plain, without = (Bert(architecture(pooler=kind)).param_specs() for kind in ("tanh", "none"))
    assert without == {part: specs for part, specs in plain.items() if part != "pooler"}


def test_a_stored_config_without_a_pooler_still_means_gpts_heads(corpus, tmp_path):
    gpt = {"model.pooler": "none", "model.mlm_transform": False, "model.output_bias": False}
    short = {"curriculum.fractions": (1, 0), "train.steps": 8, "eval.batches": 0}
    model = bert_jax.train(micro_config(corpus, gpt | short), tmp_path)
    assert set(model.params) == {"embeddings", "encoder", "nsp"}
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["model"]["mlm_transform"], stored["model"]["output_bias"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    shutil.rmtree(tmp_path / "checkpoints/8")
    resumed = bert_jax.train(stored, tmp_path)
    np.testing.assert_array_equal(flat(resumed.params), flat(model.params))
    assert dataclasses.asdict(resumed.module.arch) == dataclasses.asdict(model.module.arch)
