"""One batch of a run, to compare our loss and gradient with those of transformers' models."""

import functools

import jax
import numpy as np
import pytest

from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.config.registry import values_of
from bert_jax.model import Architecture
from bert_jax.parallel.mesh import local_mesh
from bert_jax.training.setup import stage_of
from bert_jax.training.sharded_steps import Steps
from tests.support.models import gradients_of

PACKED = {"data.pack": True, "data.short_rate": 0.7, "curriculum.seq_lengths": (64, 64)}
PACKED |= {"train.batch_size": 24}


class Case:
    """One batch of a task, with our loss and gradient, and its examples as the peer takes them."""

    def __init__(self, config, tokenizer, folder, role=None):
        import torch

        self.tokenizer, self.folder, self.peers = tokenizer, folder, []
        config = checked(
            config, values_of(Architecture.from_config(config.model, tokenizer.vocab_size))
        )
        adapt = functools.partial(role.adapt, config=config) if role else lambda plain: plain
        self.task = stage_of(config).open(config, tokenizer, 1, adapt)
        self.task.load_data(None)
        self.objective, phase = self.task.objective, phases_of(self.task.config)[0]
        steps, rng = Steps(self.objective, self.task.config, local_mesh()), np.random.default_rng(0)
        self.params = jax.tree.map(
            lambda x: rng.normal(0, 0.3, x.shape).astype(np.float32), steps.state_shapes.params
        )
        if role:
            self.params |= role.params(self.task)
        whole = self.task.train_batch(phase, 0)
        self.batch = batch = whole.take(np.arange(whole.size))
        self.grads, terms = gradients_of(steps, phase, self.params, batch, None)
        self.loss = sum(w * terms[f"{t}_loss"] for t, w in self.objective.loss_weights().items())

        self.places = [(r, s) for r, row in enumerate(batch["mask"]) for s in range(row.max())]
        assert len(self.places) > whole.size
        self.inputs = {
            "input_ids": self.unpacked(batch["token_ids"]),
            "token_type_ids": self.unpacked(batch["segment_ids"]),
            "attention_mask": self.unpacked(batch["mask"] > 0),
        }
        self.real = self.inputs["attention_mask"].to(torch.bool)

    def unpacked(self, array, fill=0):
        import torch

        own = [torch.tensor(array[r][self.batch["mask"][r] == s + 1]) for r, s in self.places]
        return torch.nn.utils.rnn.pad_sequence([x.long() for x in own], True, fill)

    def at_targets(self, values):
        """-100 elsewhere, as transformers marks what it ignores."""
        result, (row, slot) = (
            np.full_like(self.batch["mask"], -100),
            self.batch["mlm_weights"].nonzero(),
        )
        result[row, self.batch["mlm_positions"][row, slot]] = np.asarray(values)[row, slot]
        return self.unpacked(result, -100)

    def peer(self, arch, params, labels=()):
        import transformers

        self.peers.append(path := self.folder / f"peer{len(self.peers)}")
        model = SavedModel("", checked(values_of(arch)), self.tokenizer, params, labels)
        return getattr(transformers, export(model, path)["architecture"]).from_pretrained(path)

    def delivered(self, tree):
        return {part: tree[part] for part in self.objective.model().param_specs()}

    def model(self):
        return self.peer(self.objective.arch, self.delivered(self.params), self.task.labels)

    def check(self, loss, model):
        loss.backward()
        assert self.loss == pytest.approx(loss.item(), rel=1e-4)
        ours = self.peer(self.objective.arch, self.delivered(self.grads), self.task.labels)
        assert_gradients(model, ours)


def assert_gradients(model, ours):
    """`ours` has our gradients for weights."""
    found = {name: w.grad for name, w in model.named_parameters() if w.grad is not None}
    scale = max(float(grad.abs().max()) for grad in found.values())
    assert len(found) > 15 and scale > 0
    for name, grad in found.items():
        expected = ours.get_parameter(name).detach()
        np.testing.assert_allclose(expected, grad, atol=1e-4 * scale, err_msg=name)
