"""A program that follows the first release's docs. It must run unchanged: never edit it to pass.

It runs in a copy of stored/version_1.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

import bert_jax
from bert_jax.cli import main
from bert_jax.config import checked, defaults
from bert_jax.configs import finetune, pretrain
from bert_jax.configs.ablations import scales
from bert_jax.experiments.experiment import Column, Experiment, Variant
from bert_jax.model import Architecture, Bert, BertOutput, Readout
from bert_jax.model.layers import Embeddings, Layer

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
    config = defaults()
    assert checked({}, {name: config[name] for name in KEYS.split()}).train.steps == 1_000_000
    for variant in (*pretrain.SIZES, "packed", "large_lamb", "continued", "demo"):
        assert checked(pretrain.get_config(variant)).task is None
    for task in finetune.RECIPES:
        assert finetune.get_config(f"{task}:frozen").readout.frozen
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


PARTS = (configs, modules, loaded_models, verbs)

if __name__ == "__main__":
    for part in PARTS:
        part()
