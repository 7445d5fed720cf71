"""What a part declares, what follows from that, and what is refused for want of a declaration."""

import dataclasses
import shutil
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

import bert_jax
from bert_jax.config import COUNT, Scope, checked, defaults
from bert_jax.config.curriculum import phases_of
from bert_jax.errors import InputError
from bert_jax.evaluation.forward import Wanted, run_model
from bert_jax.model import Architecture, Bert, Context, declared
from bert_jax.parallel.mesh import MeshShape, local_mesh
from bert_jax.parallel.sharding import weight_shardings
from bert_jax.parts import Classification, EncoderLayer, MaskedLM, Mlp, Optimizer, key, register
from bert_jax.tasks.finetuning import Finetuning
from bert_jax.training.sharded_steps import Steps
from tests.support.models import architecture, objective_of, random_params
from tests.support.runs import micro_config, pretraining_of, weights
from tests.support.tasks import task_config, task_file

IDS = np.arange(5, 11)[None]
ONE_PHASE = {"curriculum.fractions": (1, 0), "train.steps": 8, "eval.batches": 0}


@register("counting")
class Counting(EncoderLayer):
    """Adds what it is told, so that the output shows it."""

    factor: int = key(10, COUNT, "On the index.")
    spare: int = key(1, COUNT, "Of the run alone.", scope=Scope.RUN)

    @nn.compact
    def __call__(self, x, context):
        return jnp.zeros_like(x) + self.factor * self.index + context.positions[..., None], None


def mlp_with(name, make):
    @register(name)
    class Custom(Mlp):
        @nn.compact
        def __call__(self, x, context):
            return make(self, x)

    return Bert(architecture(mlp=name, num_layers=1), heads=())


@pytest.mark.parametrize("remat", [False, True])
def test_a_layer_gets_its_index_its_keys_and_the_positions(remat):
    module = Bert(architecture(layer="counting", counting={"factor": 100}), heads=(), remat=remat)
    params, packed = random_params(module), np.array([[0, 1, 2, 0, 1, 2]])
    out = module.apply({"params": params}, IDS, position_ids=packed)
    np.testing.assert_array_equal(
        [layer[..., 0] for layer in out.layers[1:]], [packed, packed + 100]
    )
    assert module.apply({"params": params}, IDS).sequence[0, :, 0].tolist() == [*range(100, 106)]


def test_probabilities_that_a_layer_does_not_return_are_refused_by_name(bert):
    module = Bert(architecture(layer="counting"), heads=())
    inputs = [bert._inputs("a", None, False)[0].input]
    with pytest.raises(InputError, match="does not return its probabilities"):
        list(run_model(module, random_params(module), inputs, Wanted(attentions=True)))


def test_what_the_weights_fix_follows_from_the_scope():
    fixed = architecture(layer="counting", counting={"spare": 3}).fixed_by_weights()
    assert (fixed["model.layer"], fixed["model.counting.factor"]) == ("counting", 10)
    assert not {"model.counting.spare", "model.dropout"} & set(fixed)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda self, x: nn.Dense(16, name="plain")(x), "plain/kernel.*declares no axes"),
        (lambda self, x: self.dense("d", 16, ("hiden", None))(x), "d/kernel has the axis 'hiden'"),
        (lambda self, x: self.dense("d", 16, ("hidden", "hidden"))(x), "Make one of them None"),
        (
            lambda self, x: x + self.param("w", declared(nn.initializers.ones, (None, None)), 16),
            r"the shape \(16,\), but the axes",
        ),
    ],
)
def test_a_weight_with_missing_or_wrong_axes_is_refused_on_one_device_too(make, message):
    with pytest.raises(InputError, match=message):
        weight_shardings(mlp_with("faulty", make).param_specs(), local_mesh())


def test_flaxs_own_annotation_shards_and_decays(eight_devices):
    init = nn.with_logical_partitioning(nn.initializers.ones, ("hidden", "mlp"))
    module = mlp_with("annotated", lambda self, x: nn.Dense(16, kernel_init=init, name="d")(x))
    with eight_devices():
        mesh = MeshShape(fsdp=2, tensor=4).build(jax.devices())
    own, layouts, params = (
        tree["encoder"]["layer_0"]["feed_forward"]["d"]
        for tree in (
            module.param_specs(),
            weight_shardings(module.param_specs(), mesh),
            jax.eval_shape(module.initial_params, jax.random.key(0)),
        )
    )
    assert layouts["kernel"].shard_shape(params["kernel"].shape) == (8, 4)
    assert own["kernel"].decay and not own["bias"].decay


def test_only_biases_and_norms_escape_weight_decay():
    readout = bert_jax.model.Readout((-1, -2), weighted_sum=True, bilstm_size=4)
    module = Bert(architecture(), heads=("pooler", "mlm", "nsp", "span"), readout=readout)
    for path, weight in jax.tree.leaves_with_path(module.param_specs()):
        assert weight.decay == (path[-1].key not in ("bias", "scale")), path


def test_a_head_that_nothing_computes_is_refused():
    with pytest.raises(InputError, match="no head 'nps'"):
        Bert(architecture(), heads=("nps",)).param_specs()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.layer": "countign"}, "no model.layer 'countign'.*--import"),
        ({"curriculum.decays": ("linear", "slow")}, "no train.decay 'slow'. There are linear"),
        ({"model.counting.factor": 2}, "factor is 2, but it has no effect while model.layer"),
        ({"optimizer.name": "plain_sgd", "optimizer.beta1": 0.5}, "beta1 is 0.5, but it has no"),
        ({"model.layer": "counting", "model.counting.factor": 0.5}, "must be a whole number"),
    ],
)
def test_unknown_parts_and_keys_that_nothing_reads_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        checked(changes)


def test_a_config_keeps_no_key_of_a_part_that_it_does_not_choose():
    assert "counting" in defaults().model and "counting" not in checked(defaults()).model


@pytest.mark.parametrize(("name", "message"), [("adamw", "already has"), ("beta1", "cannot name")])
def test_a_name_that_is_taken_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        register(name)(type("Mine", (Optimizer,), {"__module__": __name__}))


def test_a_part_that_is_defined_again_runs_its_new_code():
    inputs, outputs = [bert_jax.data.inputs.Input(IDS[0], 6)], []
    for factor in (1, -1):
        module = mlp_with("edited", lambda self, x, factor=factor: factor * x[..., ::-1])
        [(_, result)] = run_model(module, random_params(module), inputs, Wanted(layers=(-1,)))
        outputs.append(result.layers[-1])
    assert abs(outputs[0] - outputs[1]).max() > 0.1


@register("plain_sgd")
class PlainSgd(Optimizer):
    momentum: int | None = key(None, COUNT, "In percent.")

    def transformation(self, learning_rate, weights):
        return optax.sgd(learning_rate, self.momentum and self.momentum / 100)


@register("with_temperature")
class WithTemperature(MaskedLM):
    @nn.compact
    def __call__(self, bert, batch, dropout_keys):
        out = self.encode(bert, batch, dropout_keys, mlm_positions=batch["mlm_positions"])
        scale = self.param("scale", nn.initializers.ones, ())  # at the top, and without axes
        return self.head_sums(
            out._replace(logits={k: scale * v for k, v in out.logits.items()}), batch
        )


def test_an_optimizer_without_state_and_a_top_level_weight_resume(corpus, tmp_path):
    changes = {"optimizer.name": "plain_sgd", "objective.name": "with_temperature"}
    config = micro_config(corpus, ONE_PHASE | changes)
    bert_jax.train(config, tmp_path)
    whole = weights(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints/8")
    with pytest.raises(InputError, match="does not fit this run"):
        changed = checked(config, {"optimizer.plain_sgd.momentum": 90})
        bert_jax.train(changed, shutil.copytree(tmp_path, tmp_path / "copy"), accept_changes=True)
    bert_jax.train(config, tmp_path)
    np.testing.assert_array_equal(weights(tmp_path), whole)


def test_an_optimizer_whose_rate_the_schedule_cannot_reach_is_refused():
    @register("injected")
    class Injected(Optimizer):
        def transformation(self, learning_rate, weights):
            return optax.inject_hyperparams(optax.sgd)(learning_rate)

    config = micro_config(changes={"optimizer.name": "injected"})
    with pytest.raises(InputError, match="keeps its learning rate in its state"):
        Steps(objective_of(config), config, local_mesh())


def test_a_task_must_have_the_score_that_it_is_best_by(bert, tmp_path):
    @register("kappa")
    class Kappa(Classification):
        def scores(self, records, predictions):
            return {"kappa": np.float32(0)}

    config = task_config("classify", None, task_file("classify", tmp_path), {"task": "kappa"})
    task = Finetuning(config, bert.tokenizer, row_multiple=1)
    model = SimpleNamespace(logits=lambda inputs, head: np.zeros((len(inputs), 3)), mesh=None)
    with pytest.raises(InputError, match="best_by accuracy, but its scores are examples, kappa"):
        task.evaluate(phases_of(task.config)[0], model)


def test_a_changed_context_has_its_own_mask():
    context = Context.of(np.ones((1, 3), int))
    assert context.attention_mask.all()
    assert (context.replace(direction="left_to_right").attention_mask == np.tri(3)).all()


def test_a_term_without_its_loss_or_its_count_is_refused():
    @register("forgetful")
    class Forgetful(MaskedLM):
        def loss_weights(self):
            return {"mlm": 1.0}

    @register("uncounted")
    class Uncounted(MaskedLM):
        def loss_weights(self):
            return super().loss_weights() | {"extra": 1.0}

    for name, message in (("forgetful", "exactly those terms"), ("uncounted", "extra_weights")):
        config = micro_config(changes={"objective.name": name})
        with pytest.raises(InputError, match=message):
            Steps(objective_of(config), config, local_mesh()).trace_train(phases_of(config)[0])


def test_an_objective_masks_in_its_own_way_within_the_rate(corpus):
    @register("first_words")
    class FirstWords(MaskedLM):
        words: int = key(2, COUNT, "How many.")

        def mask(self, examples, keys):
            chosen = examples.is_text & (examples.is_text.cumsum(axis=1) <= self.words)
            return np.where(chosen, self.tokenizer.mask_id, examples.token_ids), chosen

    def first_batch(words):
        changes = {"objective.name": "first_words", "objective.first_words.words": words}
        config = micro_config(corpus, changes)
        task = pretraining_of(config)
        return task.train_batch(phases_of(config)[0], 0).take(np.arange(8))

    assert (first_batch(1)["mlm_positions"] == [1, 0]).all()
    with pytest.raises(InputError, match=r"chose 3 targets.*room for 2"):
        first_batch(3)


def test_the_architecture_is_still_a_plain_dataclass():
    arch = architecture()
    assert Architecture.from_config(checked({"model": dataclasses.asdict(arch)}).model) == arch
