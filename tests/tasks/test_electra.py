"""ELECTRA's objective."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.config.files import load_config
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.experiments.experiment import load_experiment
from bert_jax.experiments.plan import Plan
from bert_jax.parallel.mesh import local_mesh
from bert_jax.tasks.objectives.replaced_tokens import sample
from bert_jax.training.flops import flops_per_step
from bert_jax.training.run import run_training
from bert_jax.training.sharded_steps import Steps
from tests.support.any_objective import (
    SHORT,
    assert_resumes_bit_for_bit,
    assert_same_losses_on_a_mixed_mesh,
)
from tests.support.models import objective_of
from tests.support.peer_case import PACKED, Case, assert_gradients
from tests.support.runs import micro_config, rows
from tests.support.tasks import task_config, task_file

ELECTRA = {
    "objective.name": "electra",
    "objective.nsp": False,
    "model.embedding_size": 16,
    "data.pack": True,
}


@pytest.fixture(scope="module")
def electra(corpus, tmp_path_factory):
    config = micro_config(corpus, ELECTRA | SHORT)
    run_training(config, workdir := tmp_path_factory.mktemp("run"))
    return config, workdir


def test_it_resumes_bit_for_bit(electra, tmp_path):
    assert_resumes_bit_for_bit(*electra, tmp_path)


@pytest.mark.long
def test_a_mixed_mesh_with_accumulation_gives_the_same_losses(electra, tmp_path, eight_devices):
    assert_same_losses_on_a_mixed_mesh(*electra, tmp_path, eight_devices)


def test_electra_delivers_a_discriminator_that_fine_tunes_and_exports(electra, tmp_path):
    _, workdir = electra
    last = rows(workdir)[-1]
    assert last["loss"] == pytest.approx(last["generator_loss"] + 50 * last["replaced_loss"])
    assert 0.1 < last["heldout_replaced_fraction"] < 0.2  # A new generator is seldom right.
    assert set(open_model(workdir).params) == {"embeddings", "encoder", "replaced"}
    written = export(open_model(workdir), tmp_path / "export")
    assert written["architecture"] == "ElectraForPreTraining"
    config = task_config("classify", workdir, task_file("classify", tmp_path))
    assert run_training(config, tmp_path / "run")["accuracy"] > 60  # Chance is 33.


def test_samples_follow_the_softmax_and_are_independent():
    logits = np.linspace(-2, 2, 11, dtype=np.float32)
    keys = Keys.from_seed(0).spread(2_000).spread(50).bits.astype(np.uint32)
    drawn = np.asarray(sample(np.broadcast_to(logits, (*keys.shape, 11)), keys))
    counts = np.bincount(drawn.ravel())
    assert stats.chisquare(counts, softmax(logits.astype(float)) * drawn.size).pvalue > 0.01
    assert abs(np.corrcoef(drawn[:, :-1].ravel(), drawn[:, 1:].ravel())[0, 1]) < 0.01


def test_next_sentence_prediction_is_refused(corpus, tmp_path):
    with pytest.raises(InputError, match=r"needs objective\.nsp=False"):
        run_training(micro_config(corpus, {"objective.name": "electra"}), tmp_path)


def total_flops(config):
    objective = objective_of(config, config.model.vocab_size or 30_522)
    return sum((p.stop - p.start) * flops_per_step(objective, config, p) for p in phases_of(config))


def test_electra_small_has_its_papers_size_and_the_flops_that_xla_counts():
    config = load_config("pretrain:electra:small")
    sizes = jax.tree.map(lambda weight: weight.size, objective_of(config).model().param_specs())
    assert sum(jax.tree.leaves(sizes)) == pytest.approx(13.5e6, rel=0.01)
    config = checked(config, {"model.num_layers": 2})
    objective, [phase] = objective_of(config), phases_of(config)
    counted = Steps(objective, config, local_mesh()).lower_train(phase).cost_analysis()["flops"]
    # XLA also counts elementwise work.
    assert 0.9 < flops_per_step(objective, config, phase) / counted < 1


@pytest.mark.long
def test_the_ablation_gives_every_objective_the_same_flops():
    plan = Plan(load_experiment("later_objectives:laptop", {"pretrain_seeds": "1"}))
    *compared, control = (run.config for run in plan.runs.values() if not run.config.task)
    assert control.train.steps == 1 and compared[3].train.steps < compared[0].train.steps
    flops = [total_flops(config) for config in compared]
    by_phase = flops.pop(5)  # Each of its two phases is rounded to whole steps.
    assert flops == pytest.approx([flops[0]] * 8, rel=1e-3)
    assert by_phase == pytest.approx(flops[0], rel=2e-3)


@pytest.mark.full
def test_the_loss_and_gradient_are_those_of_transformers(corpus, tmp_path):
    import torch

    case = Case(micro_config(corpus, PACKED | ELECTRA), open_tokenizer(corpus), tmp_path)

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
