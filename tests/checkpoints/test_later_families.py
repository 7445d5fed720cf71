"""The families with relative positions, shared layers or Llama's block, in every kind of run."""

import dataclasses

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.config import checked
from bert_jax.config.files import load_config
from bert_jax.data.prepare import prepare
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.variants import relative
from bert_jax.training.run import run_training
from bert_jax.training.setup import set_up
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.workdir.start import StartFlags
from tests.checkpoints.test_families import assert_same, outputs
from tests.support.families import AWKWARD, PAIRS, SMALL, save_small
from tests.support.runs import column, micro_config
from tests.support.tasks import pairs_file, task_config, task_file
from tests.support.texts import wordpiece

pytestmark = pytest.mark.full

LATER = [
    x for x in ("mpnet", "albert", "deberta-v2", "llama", "eurobert", "ultrabert") if x in SMALL
]


@pytest.fixture(scope="module", params=LATER)
def source(request, tmp_path_factory):
    auto = "ForCausalLM" if request.param == "llama" else "ForMaskedLM"
    return save_small(tmp_path_factory.mktemp("model"), request.param, auto)


def test_the_buckets_of_the_released_sizes_are_those_of_transformers():
    import torch
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position
    from transformers.models.mpnet.modeling_mpnet import MPNetEncoder

    offsets = np.arange(-2_000, 2_000)
    theirs = MPNetEncoder.relative_position_bucket(torch.tensor(offsets))
    ours = relative.bias_buckets(offsets, Architecture(positions="relative_bias"))
    np.testing.assert_array_equal(ours, theirs)
    theirs = (make_log_bucket_position(torch.tensor(offsets), 256, 512) + 256).clamp(0, 511)
    ours = relative.disentangled_buckets(offsets, Architecture(positions="disentangled"))
    np.testing.assert_array_equal(ours, theirs)


def test_a_packed_text_has_the_vectors_that_transformers_gives_it_alone(source):
    texts = ["The owl hunts", "near the old river of the quiet village", "winter"]
    out = bert_jax.load(source).encode(texts)
    assert_same(({"mask": out.mask, "token_ids": out.ids}, out.sequence), source, "", texts, None)


@pytest.mark.parametrize(
    ("family", "auto", "changes"),
    [
        ("deberta-v2", "ForMaskedLM", {"conv_kernel_size": 0}),
        ("llama", "ForCausalLM", {"tie_word_embeddings": True}),
        ("ultrabert", "ForMaskedLM", {"tie_word_embeddings": True}),
    ],
)
def test_v3_and_tied_heads_go_both_ways(tmp_path, family, auto, changes):
    model = open_model(save_small(tmp_path / "theirs", family, auto, **changes))
    export(model, tmp_path / "ours")
    ours = outputs(model, auto, AWKWARD, PAIRS)
    for folder in ("theirs", "ours"):
        assert_same(ours, tmp_path / folder, auto)


def test_an_mpnet_that_pads_with_another_token_is_not_exported(tmp_path):
    model = open_model(save_small(tmp_path / "theirs", "mpnet", "ForMaskedLM"))
    with pytest.raises(InputError, match="takes token 1 for padding"):
        export(dataclasses.replace(model, tokenizer=wordpiece("owl")), tmp_path / "ours")


@pytest.mark.long
def test_remat_scan_a_mixed_mesh_and_bfloat16_train_alike(
    source, text_file, tmp_path, eight_devices
):
    prepare([str(text_file)], tmp_path / "corpus", open_tokenizer(source), workers=1)
    keys = {"init_from": str(source), "data.path": str(tmp_path / "corpus"), "data.pack": True}
    keys |= {"curriculum.seq_lengths": 64, "curriculum.fractions": 1, "objective.nsp": False}
    keys |= {"train.steps": 3, "train.batch_size": 8, "train.log_every": 1, "eval.batches": 0}
    config = checked(load_config("pretrain:continued"), keys | {"data.short_rate": 0.7})
    run_training(config, tmp_path / "plain")
    mixed = {"mesh.fsdp": 2, "mesh.tensor": 2, "train.remat": True, "train.scan": True}
    with eight_devices():
        run_training(checked(config, mixed), tmp_path / "mixed")
    run_training(checked(config, {"train.dtype": "bfloat16"}), tmp_path / "half")
    for name in ("loss", "grad_norm"):
        plain = column(tmp_path / "plain", name)
        np.testing.assert_allclose(column(tmp_path / "mixed", name), plain, rtol=1e-4)
        np.testing.assert_allclose(column(tmp_path / "half", name), plain, rtol=0.05)


@pytest.mark.long
@pytest.mark.parametrize("task", ["classify", "swag", "squad2", "ner", "embed", "rerank"])
def test_every_task_has_a_gradient_for_the_whole_encoder(source, tmp_path, task):
    is_search = task in ("embed", "rerank")
    file = pairs_file(tmp_path / "a.csv") if is_search else task_file(task, tmp_path)
    config = task_config(task, source, file, {"curriculum.seq_lengths": 64, "train.batch_size": 4})
    stage, sources, mesh, _ = set_up(config, None, StartFlags(), jax.devices())
    steps, [phase] = Steps(stage.objective, stage.config, mesh), stage.phases
    state, batch = steps.initial_state(0, sources.take_params(stage)), stage.train_batch(phase, 0)
    gradients = jax.jit(steps.step(stage.objective, phase).gradients)
    grads, _ = gradients(state, batch.take(np.arange(batch.size)), None, 0)
    assert all(
        0 < np.abs(x).max() < np.inf for x in jax.tree.leaves(grads["encoder"]) if x.ndim > 2
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("recipe", "their_class"),
    [("albert", "AlbertForPreTraining"), ("deberta_v3", "DebertaV2Model"), ("gpt_bert", None)],
)
def test_a_recipe_trains_and_exports_as_its_family(corpus, tmp_path, recipe, their_class):
    micro, shipped = micro_config(corpus), load_config(f"pretrain:{recipe}:tiny")
    phases = len(shipped.curriculum.seq_lengths)
    keys = {
        "data.path": micro.data.path,
        "train.steps": 2,
        "train.batch_size": 8,
        "train.warmup": 0,
    }
    keys |= {"curriculum.seq_lengths": (16,) * phases, "curriculum.batch_sizes": None}
    assert run_training(checked(shipped, keys), tmp_path / "run")["step"] == 2
    if their_class:
        model = open_model(tmp_path / "run")
        assert export(model, tmp_path / "out")["architecture"] == their_class
        assert_same(outputs(model, "", AWKWARD, PAIRS), tmp_path / "out", "")
