"""Released models, exports and training, against transformers on PyTorch."""

import functools
import json
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.config.curriculum import phases_of
from bert_jax.config.files import load_config
from bert_jax.data.prepare import prepare
from bert_jax.errors import InputError
from bert_jax.tokenization import KINDS
from bert_jax.training.run import run_training
from tests.support.models import saved_model
from tests.support.runs import flat, in_process, micro_config, pretraining_of, rows, weights
from tests.support.texts import WORDS, documents, wordpiece

pytestmark = pytest.mark.full

BASE, TINY = "google-bert/bert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"
RELEASED = [BASE, "google-bert/bert-base-cased", "google-bert/bert-base-multilingual-cased", TINY]
TEXTS = [
    "The owl hunts  near Zürich's lighthouse.",
    " Quiet!",
    "京都 is 3,000 km\u00a0away, cafe\u0301",
]
PAIRS = ["It flies at night, and the mice hide from it.", "The keeper watches.", "So it is"]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture(scope="module")
def transformers():
    import transformers

    return transformers


@functools.cache
def tokenizers_of(name):
    from transformers import AutoTokenizer

    return open_tokenizer(name), AutoTokenizer.from_pretrained(name)


def assert_same_outputs(bert, peer, tokenizer):
    """From raw text, on padded pairs."""
    inputs = tokenizer(TEXTS, PAIRS, padding=True, return_tensors="pt")
    theirs = peer.requires_grad_(False).eval()(
        **inputs, output_hidden_states=True, output_attentions=True
    )
    ours = bert.encode(TEXTS, PAIRS, layers="all", attentions=True)
    real = ours.mask
    np.testing.assert_array_equal(ours.ids, inputs["input_ids"])
    for layer, hidden in enumerate(theirs.hidden_states):
        np.testing.assert_allclose(ours.layers[layer][real], hidden.numpy()[real], **CLOSE)
    np.testing.assert_allclose(
        ours.attentions, np.stack(theirs.attentions) * real[:, None, :, None], **CLOSE
    )
    np.testing.assert_allclose(ours.pooled, peer.bert.pooler(theirs.hidden_states[-1]), **CLOSE)
    logits = jax.jit(
        lambda p: bert.module.apply({"params": p}, ours.ids, ours.segments, real).logits
    )(bert.params)
    np.testing.assert_allclose(logits["mlm"][real], theirs.prediction_logits.numpy()[real], **CLOSE)
    np.testing.assert_allclose(logits["nsp"], theirs.seq_relationship_logits, **CLOSE)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.long if "-cased" in n else []) for n in RELEASED]
)
def test_released_models(transformers, name):
    peer = transformers.BertForPreTraining.from_pretrained(name, attn_implementation="eager")
    assert_same_outputs(bert_jax.load(name), peer, tokenizers_of(name)[1])


@pytest.mark.parametrize("name", RELEASED)
def test_token_ids_on_all_of_squad_dev(data, name):
    articles = json.loads((data / "squad/dev-v1.1.json").read_text())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    texts = [p["context"] for p in paragraphs] + [
        q["question"] for p in paragraphs for q in p["qas"]
    ]
    ours, theirs = tokenizers_of(name)
    assert len(texts) == 2067 + 10_570
    assert ours.encode_ids(texts) == theirs(texts, add_special_tokens=False)["input_ids"]


@pytest.mark.parametrize("name", RELEASED)
@settings(max_examples=300)
@given(st.text() | st.text(st.characters(max_codepoint=0x3100, codec="utf-8")))
def test_token_ids_and_offsets_on_any_text(name, text):
    ours, theirs = tokenizers_of(name)
    expected = theirs(
        text, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True
    )
    encoding = ours.encode(text)
    assert (encoding.ids, encoding.offsets) == (expected["input_ids"], expected["offset_mapping"])


def test_base_knows_paris(capsys):
    _, result = in_process(
        capsys, "fill-mask", f"--model={BASE}", "The capital of France is [MASK]."
    )
    assert result["predictions"][0][0]["token"] == "paris"


@pytest.mark.long
def test_googles_weights_score_well_on_our_examples(data, tmp_path):
    """They would not if our pairs, masks, segments or labels differed from Google's."""
    prepare(
        [str(data / "wikipedia/AA/wiki_0*")],
        tmp_path / "corpus",
        open_tokenizer(BASE),
        heldout_fraction=0.2,
    )
    config = load_config("pretrain:continued")
    config.init_from, config.data.path = BASE, str(tmp_path / "corpus")
    bert = bert_jax.load(BASE)
    task = pretraining_of(config)
    batches = [b.take(np.arange(32)) for b in task.heldouts[0].batches(phases_of(config)[0])][:4]
    score = jax.jit(lambda p, b: (task.objective.sums(p, b, None), task.objective.counts(b)))
    sums, counts = jax.tree.map(
        lambda *parts: sum(parts), *(score(bert.params, b) for b in batches)
    )
    print(accuracy := {term: sums[term]["accuracy"] / counts[term] for term in counts}, counts)
    assert accuracy["mlm"] > 0.55 and accuracy["nsp"] > 0.9


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh"])
def test_an_export_gives_the_same_outputs_from_raw_text(transformers, tmp_path, kind, activation):
    sentences = [s for d in documents(30) for s in d] + (TEXTS[:2] + PAIRS) * 9
    model = saved_model(
        KINDS[kind].train(sentences, 330 if kind == "bpe" else 130, activation == "gelu", False),
        activation=activation,
        max_positions=128,
    )
    export(model, tmp_path)
    peer, report = transformers.AutoModelForPreTraining.from_pretrained(
        tmp_path, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values())
    bert = bert_jax.load(tmp_path)
    assert_same_outputs(bert, peer, transformers.AutoTokenizer.from_pretrained(tmp_path))
    assert bert.tokenizer == model.tokenizer and (flat(bert.params) == flat(model.params)).all()


@pytest.mark.parametrize(
    ("head", "their_class"),
    [
        ("classifier", "SequenceClassification"),
        ("tagger", "TokenClassification"),
        ("span", "QuestionAnswering"),
        ("choice", "MultipleChoice"),
    ],
)
def test_task_heads_go_both_ways(torch, transformers, tmp_path, head, their_class):
    tokenizer, labels = (
        wordpiece(*WORDS),
        ("yes", "no", "maybe") if head in ("classifier", "tagger") else (),
    )
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 24,
    }
    names = {"id2label": dict(enumerate(labels))} if labels else {}
    config = transformers.BertConfig(
        vocab_size=tokenizer.vocab_size, initializer_range=0.3, **sizes, **names
    )
    torch.manual_seed(0)
    auto = getattr(transformers, f"AutoModelFor{their_class}")
    auto.from_config(config).save_pretrained(tmp_path / "theirs")
    transformers.BertTokenizer({t: i for i, t in enumerate(tokenizer.vocab)}).save_pretrained(
        tmp_path / "theirs"
    )
    model = open_model(tmp_path / "theirs")
    assert (model.labels, model.tokenizer) == (labels, tokenizer)
    export(model, tmp_path / "ours")
    ids = np.array([[2, 7, 9, 3], [2, 11, 3, 3]])
    ours = model.module.apply({"params": model.params}, ids).logits[head]
    for folder in ("theirs", "ours"):
        peer = auto.from_pretrained(tmp_path / folder).requires_grad_(False)
        out = peer(torch.tensor(ids[None] if head == "choice" else ids))
        theirs = np.stack([out.start_logits, out.end_logits], -1) if head == "span" else out.logits
        np.testing.assert_allclose(ours, np.reshape(np.asarray(theirs), ours.shape), **CLOSE)


def test_a_hub_tagger_keeps_its_labels():
    assert open_model("dslim/bert-base-NER").labels[:4] == ("O", "B-MISC", "I-MISC", "B-PER")


def test_a_pytorch_file_is_read_as_weights_only(torch, transformers, tmp_path):
    model = saved_model(wordpiece(*WORDS))
    export(model, tmp_path)
    torch.save(
        transformers.BertForPreTraining.from_pretrained(tmp_path).state_dict(),
        tmp_path / "pytorch_model.bin",
    )
    (tmp_path / "model.safetensors").unlink()
    np.testing.assert_array_equal(weights(tmp_path), flat(model.params))

    class RunsCode:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(RunsCode(), protocol=2))
    with pytest.raises(InputError, match="cannot be read as weights"):
        open_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_googles_checkpoint_format(data):
    import tensorflow as tf

    bert = bert_jax.load(data / "tf1-checkpoint")
    stored = tf.train.load_checkpoint(str(data / "tf1-checkpoint/bert_model.ckpt")).get_tensor
    attention = bert.params["encoder"]["layer_1"]["attention"]
    np.testing.assert_array_equal(
        attention["key"]["kernel"][..., 0], stored("bert/encoder/layer_1/attention/self/key/kernel")
    )
    np.testing.assert_array_equal(
        bert.params["nsp"]["kernel"].T, stored("cls/seq_relationship/output_weights")
    )
    assert bert.module.heads == ("pooler", "mlm", "nsp")
    assert bert.encode("All work and no play").sequence.shape == (1, 7, 4)


def test_thirty_steps_give_the_losses_of_transformers_with_torchs_adamw(
    torch, transformers, corpus, bert, tmp_path
):
    start = saved_model(bert.tokenizer, hidden_size=32, num_heads=8, dropout=0, attention_dropout=0)
    export(start, tmp_path / "start")
    changes = {"init_from": str(tmp_path / "start"), "train.steps": 30, "train.warmup": 5}
    changes["model.num_layers"] = 2
    config = micro_config(
        corpus,
        changes | {"model.dropout": 0, "model.attention_dropout": 0, "optimizer.weight_decay": 0.1},
    )
    run_training(config, tmp_path / "run")

    peer = transformers.BertForPreTraining.from_pretrained(tmp_path / "start").train()
    matrices, others = (
        [p for p in peer.parameters() if (p.ndim > 1) == wanted] for wanted in (True, False)
    )
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=3e-3, eps=1e-6)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 5, 30)
    task, losses = (
        pretraining_of(config),
        [],
    )
    for phase in phases_of(config):
        for step in range(phase.start, phase.stop):
            batch = {
                k: torch.tensor(v).long()
                for k, v in task.train_batch(phase, step).take(np.arange(8)).items()
            }
            labels = torch.full_like(batch["token_ids"], -100)
            row, slot = batch["mlm_weights"].nonzero().T
            labels[row, batch["mlm_positions"][row, slot]] = batch["mlm_labels"][row, slot]
            loss = peer(
                batch["token_ids"],
                batch["mask"],
                batch["segment_ids"],
                labels=labels,
                next_sentence_label=batch["nsp_labels"],
            ).loss
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
    ours = [row["loss"] for row in rows(tmp_path / "run") if row["step"]]
    print("largest difference", abs(np.array(losses) - ours).max())
    np.testing.assert_allclose(ours, losses, atol=1e-3)
    assert losses[-1] < losses[0] - 0.5
