"""Each later objective's loss and gradient on one batch, from transformers' models.

Ours run on packed rows and the peer on one example to a row, so packing is tested too.
"""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sources import open_tokenizer
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.config.registry import values_of
from bert_jax.model import Architecture
from bert_jax.parallel.mesh import local_mesh
from bert_jax.tasks.objectives.replaced_tokens import sample
from bert_jax.training.distillation.role import TeacherRole
from bert_jax.training.setup import stage_of
from bert_jax.training.sharded_steps import Steps
from tests.support.models import gradients_of, saved_model
from tests.support.runs import micro_config
from tests.support.tasks import classify_file, pairs_file, task_config

pytestmark = pytest.mark.full

PACKED = {"data.pack": True, "data.short_rate": 0.7, "curriculum.seq_lengths": (64, 64)}
PACKED |= {"train.batch_size": 24}


class Case:
    """One batch of a task, with our loss and gradient, and its examples as the peer takes them."""

    def __init__(self, config, tokenizer, folder, teacher=None):
        import torch

        self.tokenizer, self.folder, self.peers = tokenizer, folder, []
        config = checked(
            config, values_of(Architecture.from_config(config.model, tokenizer.vocab_size))
        )
        teacher = teacher and TeacherRole(teacher)
        adapt = functools.partial(teacher.adapt, config=config) if teacher else lambda plain: plain
        self.task = stage_of(config).open(config, tokenizer, 1, adapt)
        self.objective, phase = self.task.objective, phases_of(self.task.config)[0]
        steps, rng = Steps(self.objective, self.task.config, local_mesh()), np.random.default_rng(0)
        self.params = jax.tree.map(
            lambda x: rng.normal(0, 0.3, x.shape).astype(np.float32), steps.state_shapes.params
        )
        if teacher:
            self.params |= teacher.params(self.task)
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


def softened(student, teacher):
    from torch.nn.functional import kl_div

    ours, theirs = (student / 2).log_softmax(-1), (teacher.detach() / 2).softmax(-1)
    return 4 * kl_div(ours, theirs, reduction="batchmean")


def test_electra(corpus, tmp_path):
    import torch

    changes = {"objective.name": "electra", "objective.nsp": False, "model.embedding_size": 16}
    case = Case(micro_config(corpus, PACKED | changes), open_tokenizer(corpus), tmp_path)

    def generator_of(tree):
        own = dict(tree["objective"]["generator"])
        own["embeddings"] = tree["embeddings"] | {"projection": own.pop("projection")}
        return case.peer(dataclasses.replace(case.objective.generator_arch(), pooler="gelu"), own)

    generator, discriminator = generator_of(case.params), case.model()
    discriminator.electra.embeddings.word_embeddings.padding_idx = None  # It may be sampled.
    generator.electra.embeddings = discriminator.electra.embeddings
    generator.generator_lm_head.weight = discriminator.electra.embeddings.word_embeddings.weight
    labels = case.at_targets(case.batch["mlm_labels"])
    guessed, chosen = generator(**case.inputs, labels=labels), labels >= 0
    keys = case.batch["sample_keys"][case.batch["mlm_weights"] > 0]
    ids = case.inputs["input_ids"].clone()
    ids[chosen] = torch.tensor(
        np.array(sample(guessed.logits[chosen].detach().numpy(), keys))
    ).long()
    replaced = chosen & (ids != labels)
    spotted = discriminator(**case.inputs | {"input_ids": ids}, labels=replaced)
    case.check(guessed.loss + 50 * spotted.loss, discriminator)
    assert_gradients(generator, generator_of(case.grads))


def test_spans_and_sentence_order(corpus, tmp_path):
    import torch

    changes = {"masking.spans": True, "objective.sop": True}
    case = Case(micro_config(corpus, PACKED | changes), open_tokenizer(corpus), tmp_path)
    swapped = torch.tensor([case.batch["nsp_labels"][place] for place in case.places]).long()
    model, labels = case.model(), case.at_targets(case.batch["mlm_labels"])
    case.check(model(**case.inputs, labels=labels, next_sentence_label=swapped).loss, model)


def test_distillation(corpus, tmp_path):
    import torch

    changes = {"objective.name": "distill", "objective.teacher": "x", "objective.nsp": False}
    teacher = saved_model(tokenizer := open_tokenizer(corpus), ("mlm",), hidden_size=32)
    case = Case(micro_config(corpus, PACKED | changes), tokenizer, tmp_path, teacher)
    model, labels = case.model(), case.at_targets(case.batch["mlm_labels"])
    ours, theirs = (
        peer(**case.inputs, labels=labels, output_hidden_states=True)
        for peer in (model, case.peer(teacher.module.arch, teacher.params))
    )
    a, b = (out.hidden_states[-1][case.real] for out in (ours, theirs))
    cosine = torch.nn.functional.cosine_embedding_loss(a, b.detach(), torch.ones(len(a)))
    divergence = softened(ours.logits[labels >= 0], theirs.logits[labels >= 0])
    case.check(5 * divergence + 2 * ours.loss + cosine, model)


SMALL = {"model.num_layers": 1, "model.hidden_size": 32, "model.num_heads": 4}


def test_a_classifier_with_a_teacher(corpus, tmp_path):
    import torch

    file, labels = classify_file(tmp_path / "a.csv"), ("FOREST", "RIVER", "VILLAGE")
    teacher = saved_model(tokenizer := open_tokenizer(corpus), ("pooler", "classifier"), labels)
    config = task_config("classify", None, file, SMALL | {"objective.teacher": "x"})
    case = Case(config, tokenizer, tmp_path, teacher)
    gold = torch.tensor([case.batch["labels"][place] for place in case.places]).long()
    ours = (model := case.model())(**case.inputs, labels=gold)
    theirs = case.peer(teacher.module.arch, teacher.params, labels)(**case.inputs)
    case.check(5 * softened(ours.logits, theirs.logits) + 2 * ours.loss, model)


def test_contrast(corpus, tmp_path):
    import torch

    config = task_config("embed", None, pairs_file(tmp_path / "a.csv"), SMALL | {"data.dev": None})
    case = Case(config, open_tokenizer(corpus), tmp_path)
    tokens = (model := case.model())(**case.inputs).last_hidden_state * case.real[..., None]
    vectors = torch.nn.functional.normalize(tokens.sum(1), dim=-1).view(-1, 3, 32)
    has_negative = case.real.sum(1)[2::3] > 2
    assert 0 < has_negative.sum() < len(vectors) == 16
    scores = 20 * vectors[:, 0] @ torch.cat([vectors[:, 1], vectors[has_negative, 2]]).T
    texts = [tuple(ids.tolist()) for ids in case.inputs["input_ids"] * case.real]
    pairs = set(zip(texts[::3], texts[1::3], strict=True))
    others = texts[1::3] + [x for x, has in zip(texts[2::3], has_negative, strict=True) if has]
    is_copy = torch.tensor([[a == b or (a, b) in pairs for b in others] for a in texts[::3]])
    scores = scores.masked_fill(is_copy.fill_diagonal_(False), -torch.inf)
    case.check(torch.nn.functional.cross_entropy(scores, torch.arange(16)), model)
