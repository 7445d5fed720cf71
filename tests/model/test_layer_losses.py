"""What a layer adds with `add_loss` and `add_metric`."""

import csv
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import bert_jax
from bert_jax.config.curriculum import phases_of
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.model.dropout import row_keys
from bert_jax.parallel.mesh import local_mesh
from bert_jax.parts import Mlp, register
from bert_jax.training.sharded_steps import Steps
from tests.support.models import architecture, gradients_of, objective_of, random_params
from tests.support.runs import flat, micro_config, rows
from tests.support.tasks import task_config, task_file


@register("shrinking")
class Shrinking(Mlp):
    """Its loss has a closed form, and only that loss reaches its weight."""

    @nn.compact
    def __call__(self, x, context):
        size = self.param("size", nn.initializers.ones, ())
        self.add_loss("size", size**2 * context.positions, context, weight=0.5)
        self.add_metric("position", context.positions, context)
        return super().__call__(x, context)


def steps_with(mlp, scan=True):
    config = micro_config(
        changes={"model.mlp": mlp, "model.num_layers": 2, "data.pack": True, "train.scan": scan}
    )
    return Steps(objective_of(config, 50), config, local_mesh()), phases_of(config)[0]


def test_the_loss_is_a_mean_over_real_tokens_and_layers_however_the_step_runs():
    steps, phase = steps_with("shrinking")
    batch = {k: np.repeat(x, 2, axis=0) for k, x in steps.objective.example_row(phase).items()}
    batch["mask"][0, :9], batch["mask"][1, :3] = [1] * 4 + [2] * 5, 1
    batch["position_ids"][:] = 7  # which the padding keeps
    batch["position_ids"][0, :9], batch["position_ids"][1, :3] = [*range(4), *range(5)], range(3)
    position = (6 + 10 + 3) / 12
    params, keys = random_params(steps.objective.model()), row_keys(jax.random.key(0), np.arange(2))
    sizes = np.array([layer["feed_forward"]["size"] for layer in params["encoder"].values()])
    loss = position * (sizes**2).mean()
    for scan, change in ((False, {}), (True, {"accumulation": 2, "remat": True})):
        steps, changed = steps_with("shrinking", scan)[0], dataclasses.replace(phase, **change)
        grads, metrics = gradients_of(steps, changed, params, batch, keys)
        names = ("loss", "layer_loss", "layer_size_loss", "layer_position")
        expected = [loss / 2, loss / 2, loss, position]
        assert [metrics[name] for name in names] == pytest.approx(expected)
        found = flat([layer["feed_forward"]["size"] for layer in grads["encoder"].values()])
        np.testing.assert_allclose(found, position * sizes / 2, rtol=1e-5)


def test_they_are_in_the_rows_of_pretraining_and_of_finetuning(corpus, tmp_path):
    changes = {"model.mlp": "shrinking", "curriculum.fractions": (1, 0), "train.steps": 4}
    bert_jax.train(micro_config(corpus, changes), tmp_path / "pretrained")
    first, *_, last = rows(tmp_path / "pretrained")
    assert first["layer_size_loss"] == pytest.approx(first["layer_position"])
    assert last["heldout_layer_size_loss"] < 0.995 * last["heldout_layer_position"]
    assert last["loss"] == pytest.approx(last["mlm_loss"] + last["nsp_loss"] + last["layer_loss"])
    file = task_file("classify", tmp_path)
    config = task_config("classify", tmp_path / "pretrained", file, {"train.steps": 2})
    bert_jax.train(config, tmp_path / "tuned")
    last = rows(tmp_path / "tuned")[-1]
    assert last["loss"] == pytest.approx(last["classifier_loss"] + last["layer_size_loss"] / 2)
    tuned = bert_jax.load(tmp_path / "tuned")
    texts = [row["text"] for row in csv.DictReader(file.read_text().splitlines())]
    mask = tuned.tokenizer.encode_batch(texts, length=32, truncate=True)["mask"]
    assert last["dev_layer_position"] == pytest.approx(mask.nonzero()[1].mean())
    size = float(tuned.params["encoder"]["layer_0"]["feed_forward"]["size"])
    assert last["dev_layer_size_loss"] == pytest.approx(size**2 * last["dev_layer_position"], 1e-5)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda self, x, _: self.sow("losses", "size", x.sum()), "size is in.*'losses'"),
        (lambda self, x, _: self.sow("intermediates", "size", x.sum()), "training would drop"),
        (lambda self, x, context: self.add_loss("size", x.sum(), context), "for each token"),
    ],
)
def test_a_loss_that_would_be_lost_or_depend_on_the_split_is_refused(add, message):
    @register("careless")
    class Careless(Mlp):
        def __call__(self, x, context):
            add(self, x, context)
            return x

    with pytest.raises(InputError, match=message):
        steps, phase = steps_with("careless")
        steps.trace_train(dataclasses.replace(phase, remat=True))


def test_training_by_hand_without_collecting_the_loss_is_refused():
    module, ids = Bert(architecture(mlp="shrinking")), jnp.ones((1, 4), int)
    run = functools.partial(module.apply, {"params": random_params(module)}, ids)
    jax.eval_shape(run)
    with pytest.raises(InputError, match="nothing collects it"):
        jax.eval_shape(run, dropout_keys=row_keys(jax.random.key(0), np.arange(1)))
