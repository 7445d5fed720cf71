"""A program written against the first release. It must run unchanged: never edit it to pass.

It runs in a copy of stored/version_1.
"""

import dataclasses
import importlib

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

import bert_jax
from bert_jax.cli import main
from bert_jax.config import checked, defaults
from bert_jax.config_files import load_config
from bert_jax.configs import finetune, pretrain
from bert_jax.configs.ablations import scales
from bert_jax.data.labelled.splits import Layout
from bert_jax.data.labelled.tables import Row, Table
from bert_jax.experiments.experiment import Column, Experiment, Variant
from bert_jax.model import Architecture, Bert, BertOutput, Readout
from bert_jax.model.layers import Embeddings, Layer
from bert_jax.storage.text import read_lines
from bert_jax.tasks.catalog import TASKS
from bert_jax.tasks.classification import Classification
from bert_jax.training.finetune import finetune as run_finetuning

MODULES = """config_files curriculum checkpoints.correspondence checkpoints.store data.blocks
data.chunks data.examples data.full_sentences data.layouts data.masking data.merge data.pairs
data.prepare data.sources data.vocabulary tasks.choice tasks.entities tasks.finetuning tasks.glue
tasks.label_files tasks.label_scores tasks.labelled_data tasks.packed_batches tasks.pretraining
tasks.span_scores tasks.span_windows tasks.spans tasks.supervised tasks.tagging training.feed
training.hosts training.optimizer training.pretrain training.sharding"""
KEYS = """seed task init_from data.path data.train data.dev data.encoding data.train_limit
data.dev_limit data.text_columns data.label_column data.regression data.window_step
data.max_question_length data.max_answer_length data.document_context data.short_rate data.pack
data.max_examples_per_row data.threads objective.nsp objective.full_sentences masking.rate
masking.mask masking.random masking.whole_word masking.copies model.num_layers model.hidden_size
model.num_heads model.intermediate_size model.vocab_size model.max_positions model.num_segments
model.activation model.layer_norm_epsilon model.direction model.dropout model.attention_dropout
model.init_scale model.dense_init_scale readout.layers readout.weighted_sum readout.bilstm
readout.bilstm_size readout.frozen readout.twin train.steps train.epochs train.batch_size
train.learning_rate train.warmup train.decay train.dtype train.accumulation train.remat
train.log_every train.checkpoint_every train.keep_last train.keep_every train.profile_at
train.compilation_cache eval.every eval.batches optimizer.name optimizer.beta1 optimizer.beta2
optimizer.epsilon optimizer.weight_decay optimizer.clip_norm curriculum.seq_lengths
curriculum.fractions curriculum.batch_sizes curriculum.accumulations curriculum.remats
curriculum.learning_rates curriculum.warmups curriculum.decays mesh.fsdp mesh.tensor"""
PRETRAINED, TUNED = "sweep/runs/pretrain-04201f2fa4", "sweep/runs/classify-fae59e999b"


def configs():
    for name in MODULES.split():
        importlib.import_module(f"bert_jax.{name}")
    config = defaults()
    assert checked({}, {name: config[name] for name in KEYS.split()}).train.steps == 1_000_000
    for variant in (*pretrain.SIZES, "packed", "large_lamb", "continued", "demo"):
        assert checked(pretrain.get_config(variant)).task is None
    for task in finetune.RECIPES:
        assert load_config(f"finetune:{task}:frozen").readout.frozen
    variants = [Variant("A", {}, {}, (1.0,), None, scales.RIGHT_TO_LEFT)]
    table = Experiment("T", [Column("NER", "ner", "f1", {})], variants, seeds=5)
    assert scales.at_scale("mini", table, mini_layers=3).pretrain.model.num_layers == 3


def modules():
    arch = Architecture(1, 8, 2, 16, 20, 12, 2, "gelu", 1e-12, "both", 0.1, 0.1, 0.02, 0.02)
    assert Architecture.from_config(checked({"model": dataclasses.asdict(arch)}).model) == arch
    assert arch.head_size == 4
    ids = jnp.ones((1, 5), int)
    module = Bert(
        arch, jnp.float32, ("pooler", "tagger"), 3, Readout((-1, -2), True, 0, False), True
    )
    variables = jax.jit(module.init)(jax.random.key(0), ids)
    assert list(variables) == ["params"] and variables["params"]["embeddings"]["tokens"].ndim == 2
    assert module.param_shapes()["tagger"]["kernel"].shape == (8, 3)
    out = jax.jit(module.apply)(variables, token_ids=ids, segment_ids=0 * ids, mask=ids)
    assert isinstance(out, BertOutput) and len(out) == 5 and out.attentions[0].shape == (1, 2, 5, 5)

    class Own(nn.Module):
        @nn.compact
        def __call__(self, ids):
            x = Embeddings(arch)(ids, 0 * ids, jnp.arange(5)[None])
            return Layer(arch)(x, visible=np.eye(5, dtype=bool)[None], dropout_keys=None)

    (_, weights), variables = jax.jit(Own().init_with_output)(jax.random.key(0), ids)
    assert (weights[0, 0] == np.eye(5)).all() and "Layer_0" in variables["params"]


def loaded_models():
    bert = bert_jax.load(PRETRAINED, step=4)
    assert (bert.step, bert.steps, bert.labels, bert.config.model.hidden_size) == (4, [4, 8], [], 8)
    out = bert.encode(
        ["The owl."], pairs=["It hunts."], layers="all", attentions=True, truncate=True
    )
    logits = bert.module.apply({"params": bert.params}, out.ids, out.segments, out.mask).logits
    assert set(logits) == {"mlm", "nsp"} and out.pooled.shape == (1, 8)
    assert len(out.tokens[0]) == len(out.offsets[0]) == out.layers[0].shape[1]
    [[(token, index, _), _]] = bert.fill_mask("The [MASK].", top_k=2)
    assert bert.tokenizer.vocab[index] == token and bert.tokenizer.encode("owl").word_starts[0]
    assert 0 < bert.next_sentence_probability("The owl.", "It hunts.") < 1
    assert sum(bert_jax.load(TUNED).predict("the river").probabilities.values()) > 0.99


def a_task_of_ones_own():
    class Reviews(Classification):
        layout = Layout((r"{}\.txt",))

        def _open(self, source, config):
            lines = read_lines(source.path, source.encoding)
            rows = (
                Row(f"{n}", dict(zip(("label", "text"), t.split(), strict=True))) for n, t in lines
            )
            return Table(["text", "label"], rows), ["text"], "label"

    TASKS["released_reviews"] = Reviews()
    with open("train.txt", "w") as file:
        file.write("good owl\nbad mouse\n")
    changes = {"task": "released_reviews", "init_from": PRETRAINED, "data.path": "."}
    changes |= {"curriculum.seq_lengths": (16,), "train.steps": 1}
    assert run_finetuning(checked(finetune.get_config("classify"), changes), "own")["step"] == 1


def verbs():
    data = "--task=classify --data=task --split=dev"
    for command in (
        f"evaluate {data} --model={TUNED} --config.data.encoding=utf-8",
        f"predict {data} --model={TUNED} --output=out/ --overwrite",
        f"features --model={PRETRAINED} --input=task/dev.csv --output=v.npz --per=word --truncate",
        f"fill-mask --model={PRETRAINED} --top_k=1 [MASK]",
        f"export --model={TUNED} --output=exported",
        "sweep --config=ablations/objectives:mini --list --config.skip=none",
    ):
        assert main.run(command.split())[0] == 0, command


PARTS = (configs, modules, loaded_models, a_task_of_ones_own, verbs)

if __name__ == "__main__":
    for part in PARTS:
        part()
