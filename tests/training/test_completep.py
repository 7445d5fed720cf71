"""model.parametrization=completep: the coordinate check, the paper's rule, and whole runs."""

import functools
import shutil
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.config.curriculum import phases_of
from bert_jax.config.registry import read
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.model.weights import matches
from bert_jax.tasks.objectives.objective import Objective
from bert_jax.training.optimizers import OptimizerSettings
from bert_jax.training.parametrization.base import ParametrizationChoice
from bert_jax.training.setup import check_config, set_up
from bert_jax.training.workdir.start import StartFlags
from tests.support.models import objective_of, random_params
from tests.support.runs import column, flat, micro_config, weights
from tests.support.tasks import task_config, task_file

VOCABULARY = 120
IDS, LABELS = np.random.default_rng(0).integers(VOCABULARY, size=(2, 2, 8))


def completep(width, depth):
    return {
        "model.parametrization": "completep",
        "model.completep.base_hidden_size": width,
        "model.completep.base_num_layers": depth,
    }


def sized(width, depth):
    return {"model.hidden_size": width, "model.num_heads": width // 8, "model.num_layers": depth}


def drawn(objective, *_):
    """Standard first weights of scale 0.1. NumPy draws them, since JAX would compile for long."""
    rng = np.random.default_rng(0)

    def draw(path, weight):
        x = rng.normal(0, 0.1 * weight.decay, weight.shape) + (path[-1].key == "scale")
        return x.astype(np.float32)

    return jax.tree.map_with_path(draw, objective.model().param_specs())


def training_of(keys):
    """The objective, the first weights, and the function from a rate to the optimizer."""
    config = micro_config(changes=keys)
    objective, phase = objective_of(config, VOCABULARY), phases_of(config)[0]
    form = read(ParametrizationChoice, config).parametrization()
    optimizer, specs = read(OptimizerSettings, config), objective.param_specs(phase)
    training = form.training(objective, phase, optimizer, specs)
    with mock.patch.object(Objective, "initial_params", drawn):
        return objective, training.initial_params(None), training.optimizer


@functools.cache
def gradient_of(model):
    def loss(params):
        out = model.clone(scan=True).apply({"params": params}, IDS)
        losses = optax.softmax_cross_entropy_with_integer_labels(out.logits["mlm"], LABELS)
        middle = out.layers[len(out.layers) // 2]
        targets = jnp.take_along_axis(out.logits["mlm"], LABELS[..., None], axis=-1)
        return losses.mean(), (middle, out.sequence, targets)

    return jax.jit(jax.grad(loss, has_aux=True))


@functools.cache
def movement(*keys):
    """How far three steps move the middle layer, the last layer and the targets' logits."""
    objective, params, optimizer = training_of({"objective.nsp": False, **dict(keys)})
    optimizer, outputs = optimizer(2e-4), []
    state, update = jax.jit(optimizer.init)(params), jax.jit(optimizer.update)
    for _ in range(4):
        grads, output = gradient_of(objective.model())(params)
        outputs.append(output)
        updates, state = update(grads, state, params)
        params = jax.tree.map(np.add, params, updates)
    pairs = zip(outputs[0], outputs[-1], strict=True)
    return np.array([abs(np.subtract(*pair)).mean() for pair in pairs])


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


WIDER, DEEPER = (256, 2), (32, 8)


@pytest.mark.parametrize(
    ("optimizer", "pre_norm", "size"),
    [
        ("adamw", False, WIDER),
        ("adamw", False, DEEPER),
        ("muon", False, WIDER),
        long("muon", False, DEEPER),
        *(long(name, True, size) for name in ("adamw", "muon") for size in (WIDER, DEEPER)),
    ],
    ids=str,
)
def test_coordinates_move_as_far_in_a_larger_model(optimizer, pre_norm, size):
    keys = {"optimizer.name": optimizer, "model.pre_norm": pre_norm}
    base = movement(*(keys | sized(32, 2)).items())
    standard, ours = (
        movement(*(keys | sized(*size) | form).items()) / base for form in ({}, completep(32, 2))
    )
    assert ours.min() > 1 / 1.5 and ours.max() < 1.5
    assert standard.max() > 2


def test_without_the_mlm_transform_the_logits_move_as_far_in_a_wider_model():
    keys = {"optimizer.name": "muon", "model.pre_norm": True, "model.mlm_transform": False}
    base = movement(*(keys | sized(32, 2)).items())
    middle, last, logits = movement(*(keys | sized(*WIDER) | completep(32, 2)).items()) / base
    assert all(1 / 1.5 < x < 1.5 for x in (middle, 8 * last, logits))  # The last norm is 1/w.


def papers_rule(name, pre_norm, w=4, l=2):  # noqa: E741
    """A weight's multiplier, and the factors on its initial scale, rate, decay and epsilon."""
    ends_branch = ("*/attention/output", "*/contract")
    for patterns, rule in (
        (["mlm/bias", "nsp/bias"], (1, 1, 1, 1, 1)),
        (["mlm/norm", "nsp/kernel"], (1 / w, 1, 1, 1, 1 / w)),
        (["*/dense/kernel"], (1, w**-0.5, 1 / w, w, 1 / w)),
        ([f"{x}/kernel" for x in ends_branch], (1 / l, w**-0.5, 1 / w, w, 1 / (w * l))),
        (ends_branch, (1 / l, 1, 1, 1, 1 / (w * l))),
        (["*/kernel"], (1, w**-0.5, 1 / w, w, 1 / (w * l))),
        ([] if pre_norm else ["*_norm"], (1, 1, 1 / l, 1, 1 / w)),  # The paper has no post-norm.
        (["encoder/layer_*"], (1, 1, 1, 1, 1 / (w * l))),
    ):
        if matches(name, patterns):
            return rule
    return 1, 1, 1, 1, 1 / w


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_weights_are_the_papers_times_their_multipliers(pre_norm):
    keys = sized(32, 2) | {"model.pre_norm": pre_norm, "optimizer.weight_decay": 0.3}
    keys |= {"optimizer.epsilon": 0.01}
    objective, params, optimizer = training_of(keys | completep(8, 1))
    optimizer, rng = optimizer(0.05), np.random.default_rng(0)
    papers = flatten_dict(drawn(objective), sep="/")
    rules = {name: papers_rule(name, pre_norm) for name in papers}
    papers = {name: rules[name][1] * np.float64(x) for name, x in papers.items()}
    state, update = jax.jit(optimizer.init)(params), jax.jit(optimizer.update)
    m, v = dict.fromkeys(papers, 0), dict.fromkeys(papers, 0)
    for t, size in enumerate([1e-3, 1, 0.01], 1):
        grads = {name: size * rng.normal(size=x.shape) for name, x in papers.items()}
        folded = {name: g / rules[name][0] for name, g in grads.items()}
        updates, state = update(unflatten_dict(folded, sep="/"), state, params)
        params = jax.tree.map(np.add, params, updates)
        for name, (_, _, rate, decay, epsilon) in rules.items():
            g = grads[name] / max(1, np.linalg.norm(flat(grads)))
            m[name], v[name] = 0.9 * m[name] + 0.1 * g, 0.999 * v[name] + 0.001 * g**2
            step = m[name] / (1 - 0.9**t) / (np.sqrt(v[name] / (1 - 0.999**t)) + 0.01 * epsilon)
            decays = not name.endswith(("bias", "scale"))
            papers[name] -= 0.05 * rate * (step + decays * 0.3 * decay * papers[name])
    for name, found in flatten_dict(params, sep="/").items():
        np.testing.assert_allclose(found / rules[name][0], papers[name], atol=1e-5, err_msg=name)


def test_at_the_bases_size_it_is_the_standard_form():
    def first_step(keys):
        objective, params, optimizer = training_of(sized(32, 1) | keys)
        optimizer, grads = optimizer(0.01), random_params(objective.model())
        return flat([params, jax.jit(lambda x: optimizer.update(x, optimizer.init(x), x))(grads)])

    np.testing.assert_array_equal(first_step(completep(32, 1)), first_step({}))


def factors_of(config):
    stage = set_up(config, None, StartFlags()).stage
    rule = read(ParametrizationChoice, stage.config).parametrization()
    optimizer = read(OptimizerSettings, stage.config).name()
    factors = rule.factors(stage.objective, phases_of(stage.config)[0], optimizer)
    return {"/".join(path): (f.multiplier, f.init, f.rate) for path, f in factors.items()}


def test_an_objectives_own_weights_follow_the_rule(corpus):
    keys = {"objective.name": "electra", "objective.nsp": False, "optimizer.name": "muon"}
    factors = factors_of(micro_config(corpus, keys | sized(32, 2) | completep(8, 1)))
    generator = "objective/generator"
    assert factors[f"{generator}/encoder/layer_1/feed_forward/contract/kernel"] == (0.5, 0.5, 0.5)
    assert factors[f"{generator}/projection/kernel"] == (1, 0.5, 0.25)
    assert factors[f"{generator}/mlm/norm/scale"] == (0.25, 1, 1)
    assert factors["replaced/logit/kernel"] == (0.25, 1, 1)


def test_grouped_keys_are_hidden_weights_and_a_second_mlm_head_scales_its_logits(corpus):
    keys = {"objective.name": "two_rates", "model.num_kv_heads": 1}
    factors = factors_of(micro_config(corpus, sized(32, 2) | completep(8, 1) | keys))
    query, key = (factors[f"encoder/layer_0/attention/{x}/kernel"] for x in ("query", "key"))
    assert key == query == (1, 0.5, 0.25)
    assert factors["objective/mlm/norm/scale"] == (0.25, 1, 1)


def test_the_logits_are_scaled_once_if_the_pooler_has_a_norm(corpus):
    factors = factors_of(micro_config(corpus, {"model.pooler": "normed"} | completep(8, 1)))
    assert (factors["pooler/norm/scale"], factors["nsp/kernel"]) == ((0.25, 1, 1), (1, 1, 1))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimizer.name": "lamb"}, "no rule for optimizer.name=lamb"),
        ({"model.completep.base_num_layers": None}, "needs model.completep.base_num_layers"),
        ({"model.mlm_transform": False}, "needs model.mlm_transform=True"),
        ({"model.num_heads": 2}, "scale model.num_heads with the width"),
        (
            {"model.parametrization": "standard"},
            "no effect while model.parametrization is standard",
        ),
    ],
)
def test_a_config_without_a_rule_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        check_config(micro_config(changes=completep(8, 1) | keys))


RUN = completep(8, 2) | {"curriculum.seq_lengths": (16,), "curriculum.fractions": (1,)}
RUN |= {"train.steps": 8, "train.learning_rate": 0.01, "eval.batches": 0}


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    bert_jax.train(micro_config(corpus, RUN), workdir := tmp_path_factory.mktemp("completep"))
    return workdir


def test_a_run_resumes_bit_for_bit_and_only_with_its_own_base(trained, corpus, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints/8")
    with pytest.raises(InputError, match="base_hidden_size"):
        bert_jax.train(micro_config(corpus, RUN | completep(16, 2)), copy, accept_changes=True)
    bert_jax.train(micro_config(corpus, RUN), copy)
    np.testing.assert_array_equal(weights(copy), weights(trained))
    np.testing.assert_allclose(open_model(copy).params["mlm"]["norm"]["scale"], 0.25, atol=0.03)


@pytest.mark.long
def test_scan_remat_and_a_mixed_mesh_give_the_same_losses(corpus, tmp_path, eight_devices):
    keys = RUN | {"model.num_layers": 3, "optimizer.name": "muon"}
    bert_jax.train(micro_config(corpus, keys), tmp_path / "plain")
    keys |= {"mesh.fsdp": 2, "mesh.tensor": 2, "train.scan": True, "train.remat": True}
    with eight_devices():
        bert_jax.train(micro_config(corpus, keys), tmp_path / "split")
    losses = (column(tmp_path / name, "loss") for name in ("plain", "split"))
    np.testing.assert_allclose(*losses, atol=1e-4)


@pytest.mark.long
def test_fine_tuning_scales_a_new_head_and_no_inherited_weight(trained, tmp_path):
    keys = completep(8, 2) | {"train.learning_rate": 1e-9}
    config = task_config("classify", trained, task_file("classify", tmp_path), keys)
    tuned, source = bert_jax.train(config, tmp_path / "run"), bert_jax.load(trained)
    for part in ("embeddings", "encoder", "pooler"):
        np.testing.assert_allclose(flat(tuned.params[part]), flat(source.params[part]), atol=1e-6)
    largest = abs(tuned.params["classifier"]["kernel"]).max()
    assert 0.02 / 4 < largest < 0.041 / 4  # The normal is cut at twice its scale.


@pytest.mark.full
def test_transformers_gives_the_same_logits(trained, tmp_path):
    import torch
    import transformers

    export(model := open_model(trained), tmp_path)
    ids = IDS % model.tokenizer.vocab_size
    ours = jax.jit(Bert(model.module.arch).apply)({"params": model.params}, ids).logits
    with torch.no_grad():
        theirs = transformers.BertForPreTraining.from_pretrained(tmp_path)(torch.tensor(ids))
    np.testing.assert_allclose(ours["mlm"], theirs.prediction_logits, atol=1e-4)
    np.testing.assert_allclose(ours["nsp"], theirs.seq_relationship_logits, atol=1e-4)
