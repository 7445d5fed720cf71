"""Objectives by phase and by row, masked diffusion, and DeBERTa-v3's sharing."""

import dataclasses

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.config import checked
from bert_jax.config.files import load_config
from bert_jax.data.pretraining.ranks import spread_ranks
from bert_jax.errors import InputError
from bert_jax.tasks.objectives.replaced_tokens import sample
from bert_jax.training.run import run_training
from tests.support.any_objective import (
    SHORT,
    assert_resumes_bit_for_bit,
    assert_same_losses_on_a_mixed_mesh,
)
from tests.support.families import save_small
from tests.support.peer_case import PACKED, Case, assert_gradients
from tests.support.runs import column, in_process, micro_config, pretraining_of, rows

PLAIN = {"objective.nsp": False, "data.pack": True}
# The last checkpoint before the end is exactly at the change of phase.
BY_PHASE = {"curriculum.seq_lengths": (32, 32), "curriculum.fractions": (0.5, 0.5)}
BY_PHASE |= {"curriculum.directions": ("left_to_right", "both"), "eval.standard_tokens": 256}
OBJECTIVES = {
    "by_phase": BY_PHASE,
    "gpt_bert": {"objective.name": "gpt_bert", "model.mlm_shift": True},
    "two_rates": {"objective.name": "two_rates", "objective.two_rates.high_rows": 0.3},
    "diffusion": {"objective.name": "diffusion"},
    "deberta_v3": {"objective.name": "deberta_v3", "model.positions": "disentangled"},
}


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    runs = {}

    def train(name):
        if name not in runs:
            config = micro_config(corpus, PLAIN | SHORT | OBJECTIVES[name])
            runs[name] = config, tmp_path_factory.mktemp(name)
            run_training(*runs[name])
        return runs[name]

    return train


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x == "by_phase" else pytest.mark.long) for x in OBJECTIVES]
)
def test_it_resumes_bit_for_bit(trained, name, tmp_path):
    assert_resumes_bit_for_bit(*trained(name), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_mixed_mesh_with_accumulation_gives_the_same_losses(
    trained, name, tmp_path, eight_devices
):
    assert_same_losses_on_a_mixed_mesh(*trained(name), tmp_path, eight_devices)


@pytest.mark.long
def test_the_mlm_probe_waits_for_the_phase_that_reads_both_ways(corpus, tmp_path):
    keys = {"eval.probes": "mlm", "eval.mlm.path": str(corpus), "eval.batches": 0}
    run_training(micro_config(corpus, PLAIN | SHORT | BY_PHASE | keys), tmp_path)
    causal, masked = (rows(tmp_path)[step - 1] for step in (4, 8))
    assert causal["heldout_mlm_standard_mlm_loss"] is None
    assert masked["heldout_mlm_standard_mlm_loss"] > 0


def test_a_checkpoint_has_its_phases_direction_under_one_schedule(trained):
    _, workdir = trained("by_phase")
    directions = [bert_jax.load(workdir, step).module.arch.direction for step in (4, 8)]
    assert directions == ["left_to_right", "both"]
    assert (np.diff(column(workdir, "learning_rate")[2:]) < 0).all()
    causal, masked = (rows(workdir)[step - 1]["heldout_standard_mlm_loss"] for step in (4, 8))
    assert causal is None and masked > 0


@pytest.mark.parametrize("size", [16, 24, 256, 8_192])
def test_every_lane_and_every_micro_batch_gets_its_share_of_the_low_ranks(size):
    ranks = np.array([spread_ranks(size, step) for step in range(16)])
    assert (np.sort(ranks) == np.arange(size)).all()
    is_low = ranks < size // 4
    np.testing.assert_allclose(is_low.reshape(16, 8, -1).mean(axis=(0, 2)), 0.25, atol=0.09)
    for count in (2, 4, 8):
        assert is_low.reshape(16, -1, count).sum(axis=1).max() == -(-size // 4 // count)


def case_of(name, corpus, folder):
    return Case(
        micro_config(corpus, PACKED | PLAIN | OBJECTIVES[name]), open_tokenizer(corpus), folder
    )


def at(case, term):
    """The term's labels at the tokens that they are of, by example, and -100 elsewhere."""
    result, (row, slot) = (
        np.full_like(case.batch["mask"], -100),
        case.batch[f"{term}_weights"].nonzero(),
    )
    result[row, case.batch[f"{term}_positions"][row, slot]] = case.batch[f"{term}_labels"][
        row, slot
    ]
    return case.unpacked(result, -100)


def unshifted(case):
    """transformers' BERT has the same weights, and the test shifts its logits."""
    case.objective = case.objective.clone(
        arch=dataclasses.replace(case.objective.arch, mlm_shift=False)
    )
    return case.model()


@pytest.mark.full
def test_the_first_phase_is_transformers_causal_model(corpus, tmp_path):
    case = case_of("by_phase", corpus, tmp_path)
    model = case.model()
    model.config.is_decoder = True
    for layer in model.bert.encoder.layer:
        layer.attention.self.is_causal = True
    logits = model(**case.inputs, use_cache=False).logits
    case.check(next_token_loss(case, logits, case.real[:, :1]), model)


def next_token_loss(case, logits, is_chosen):
    from torch.nn.functional import cross_entropy

    ids, tokenizer = case.inputs["input_ids"], case.tokenizer
    is_target = case.real & is_chosen & (ids != tokenizer.cls_id) & (ids != tokenizer.sep_id)
    return cross_entropy(logits[:, :-1][is_target[:, 1:]], ids[is_target])


@pytest.mark.full
def test_gpt_bert_against_transformers(corpus, tmp_path):
    import torch
    from torch.nn.functional import cross_entropy

    case = case_of("gpt_bert", corpus, tmp_path)
    model, ranks = unshifted(case), spread_ranks(24, 0)
    is_causal = torch.tensor([ranks[row] < 2 for row, _ in case.places])[:, None]
    earlier = torch.ones(case.real.shape[1], case.real.shape[1]).tril().bool()
    visible = case.real[:, None] & (earlier | ~is_causal[..., None])
    logits = model(**case.inputs | {"attention_mask": visible[:, None]}).logits
    labels = at(case, "mlm")
    assert (labels[is_causal[:, 0]] < 0).all()
    assert case.tokenizer.mask_id not in case.inputs["input_ids"][is_causal[:, 0]]
    masked = cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
    case.check(15 / 16 * masked + next_token_loss(case, logits, is_causal) / 16, model)


@pytest.mark.full
def test_two_rates_against_transformers(corpus, tmp_path):
    case = case_of("two_rates", corpus, tmp_path)

    def with_high_head(tree):
        return case.peer(
            case.objective.arch, case.delivered(tree) | {"mlm": tree["objective"]["mlm"]}
        )

    model, high = case.model(), with_high_head(case.params)
    high.bert, high.cls.predictions.decoder.weight = (
        model.bert,
        model.cls.predictions.decoder.weight,
    )
    rates = [
        case.batch[f"{term}_weights"].sum(1) / (case.batch["mask"] > 0).sum(1)
        for term in ("high", "mlm")
    ]
    is_high = spread_ranks(24, 0) < 8
    np.testing.assert_allclose(rates, [0.5 * is_high, 0.15 * ~is_high], atol=0.06)
    losses = [
        m(**case.inputs, labels=at(case, t)).loss for m, t in ((model, "mlm"), (high, "high"))
    ]
    case.check(0.7 * losses[0] + 0.3 * losses[1], model)
    assert_gradients(high, with_high_head(case.grads))


@pytest.mark.full
def test_diffusion_against_transformers(corpus, tmp_path):
    import torch

    case = case_of("diffusion", corpus, tmp_path)
    model, ids = case.model(), case.inputs["input_ids"]
    weights = case.batch["mlm_weights"].max(axis=1)
    rates, strata = 1 / weights[weights > 0], spread_ranks(24, 0)[weights > 0]
    assert (np.floor((rates - 0.001) / 0.999 * 24) == strata).all() and len(strata) > 20
    labels, is_masked = case.unpacked(case.batch["mlm_labels"]), ids == case.tokenizer.mask_id
    losses = torch.nn.functional.cross_entropy(
        model(**case.inputs).logits.mT, labels, reduction="none"
    )
    by_example = torch.tensor(weights[[row for row, _ in case.places]])[:, None]
    tokens = (case.real & (ids != case.tokenizer.cls_id) & (ids != case.tokenizer.sep_id)).sum()
    case.check((losses * is_masked * by_example).sum() / tokens, model)


def test_the_bound_of_a_uniform_model_is_its_exact_likelihood(corpus):
    """Every target then has one loss, so the weights must add up to the number of tokens."""
    stage = pretraining_of(
        micro_config(corpus, PLAIN | OBJECTIVES["diffusion"] | {"train.batch_size": 256})
    )
    batches = [
        stage.train_batch(stage.phases[1], step).take(np.arange(256)) for step in range(12, 20)
    ]
    weights, tokens = (sum(b[k].sum() for b in batches) for k in ("mlm_weights", "is_text"))
    assert weights / tokens == pytest.approx(1, abs=0.03)


@pytest.mark.full
def test_deberta_v3_against_transformers(corpus, tmp_path):
    import torch

    changes = PACKED | PLAIN | {"objective.name": "deberta_v3", "model.num_layers": 2}
    changes |= {"objective.electra.generator_width": 1, "model.pooler": "gelu"}
    case = Case(micro_config(corpus, changes), open_tokenizer(corpus), tmp_path)

    def generator_of(tree, shared):
        own, tables = tree["objective"], ("tokens", "positions", "segments")
        embeddings = {
            name: shared * tree["embeddings"][name] + own[f"offset_{name}"] for name in tables
        }
        embeddings["norm"] = {name: own[f"norm_{name}"] for name in ("scale", "bias")}
        return case.peer(
            case.objective.generator_arch(), own["generator"] | {"embeddings": embeddings}
        )

    generator, discriminator = generator_of(case.params, 1), case.model()
    discriminator.electra.embeddings.word_embeddings.padding_idx = None  # It may be sampled.
    labels = case.at_targets(case.batch["mlm_labels"])
    guessed, chosen = generator(**case.inputs, labels=labels), labels >= 0
    keys, ids = (
        case.batch["sample_keys"][case.batch["mlm_weights"] > 0],
        case.inputs["input_ids"].clone(),
    )
    ids[chosen] = torch.tensor(
        np.array(sample(guessed.logits[chosen].detach().numpy(), keys))
    ).long()
    spotted = discriminator(**case.inputs | {"input_ids": ids}, labels=chosen & (ids != labels))
    case.check(guessed.loss + 50 * spotted.loss, discriminator)
    assert_gradients(generator, generator_of(case.grads, 0))
    assert generator.config.num_hidden_layers == 1


def test_deberta_v3_moves_its_tables_as_an_optimizer_would_move_the_papers(corpus):
    import optax

    objective = pretraining_of(micro_config(corpus, PLAIN | OBJECTIVES["deberta_v3"])).objective
    adamw, rng = (
        optax.with_extra_args_support(optax.adamw(0.1, weight_decay=0.5)),
        np.random.default_rng(0),
    )

    def stored(table, offset):
        return {"embeddings": {"tokens": table}, "objective": {"offset_tokens": offset}}

    papers = {"generator": rng.normal(size=4), "difference": np.zeros(4)}
    ours, wrapped = stored(papers["generator"], np.zeros(4)), objective.wrap_optimizer(adamw)
    states = [adamw.init(papers), wrapped.init(ours)]
    for of_generator, of_model in rng.normal(size=(5, 2, 4)):
        grads = {"generator": of_generator, "difference": of_model}
        updates, states[0] = adamw.update(grads, states[0], papers)
        papers = optax.apply_updates(papers, updates)
        updates, states[1] = wrapped.update(stored(of_model, of_generator), states[1], ours)
        ours = optax.apply_updates(ours, updates)
    expected = stored(papers["generator"] + papers["difference"], -papers["difference"])
    np.testing.assert_allclose(jax.tree.leaves(ours), jax.tree.leaves(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (OBJECTIVES["gpt_bert"] | {"train.pallas_attention": True}, "pallas_attention has no"),
        (OBJECTIVES["deberta_v3"] | {"train.pallas_attention": True}, "pallas_attention has no"),
        ({"objective.name": "gpt_bert"}, "needs model.mlm_shift"),
        ({"objective.name": "diffusion", "masking.rate": 0.3}, "masking.rate has no effect"),
        (BY_PHASE | {"objective.name": "electra"}, "direction=both"),
        (BY_PHASE | {"curriculum.masking_rates": (0.3, 0.4)}, "no effect in a left_to_right"),
    ],
)
def test_keys_that_do_not_fit_are_refused(corpus, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        run_training(micro_config(corpus, PLAIN | changes), tmp_path)


@pytest.mark.full
def test_a_decoder_becomes_an_encoder_that_transformers_opens(text_file, tmp_path, capsys):
    import torch
    import transformers

    source = save_small(tmp_path / "decoder", "llama", "ForCausalLM")
    settings = (source / "tokenizer.json").read_text().replace("<mask>", "<spare>")
    (source / "tokenizer.json").write_text(settings)
    flags = [f"--input={text_file}", f"--tokenizer={source}", f"--output={tmp_path}/corpus"]
    in_process(capsys, "prepare", *flags, "--mask_token=<spare>", "--workers=1")
    keys = {"init_from": str(source), "data.path": str(tmp_path / "corpus"), "train.steps": 4}
    keys |= {"curriculum.seq_lengths": 32, "train.batch_size": 4, "eval.batches": 0}
    bert = bert_jax.train(checked(load_config("pretrain:bidirectional"), keys), tmp_path / "run")
    assert bert_jax.load(source).module.arch.direction == "left_to_right"

    export(open_model(tmp_path / "run"), tmp_path / "out")
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    text = "The owl [MASK] near the river"
    ids = bert.tokenizer.template.join(bert.tokenizer.encode_with_masks(text).ids, None, 99).ids
    theirs = peer(torch.tensor([ids])).logits[0, ids.index(bert.tokenizer.mask_id) - 1].softmax(0)
    for model in (bert, bert_jax.load(tmp_path / "out")):
        [[best, *_]] = model.fill_mask(text)
        assert (best.id, best.probability) == pytest.approx(
            (theirs.argmax().item(), theirs.max().item()), rel=1e-4
        )
