"""Each family against transformers: small random models, and the released ones."""

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.config.files import load_config
from bert_jax.data.prepare import prepare
from bert_jax.errors import InputError
from bert_jax.tokenization import KINDS
from bert_jax.training.inheritance import inherited_params
from tests.support.families import AWKWARD, PAIRS, SMALL, save_small
from tests.support.models import saved_model
from tests.support.runs import column, flat, pretraining_of
from tests.support.tasks import task_config, task_file
from tests.support.texts import documents

pytestmark = pytest.mark.full

HEADS = {
    "ForMaskedLM": "mlm",
    "ForCausalLM": "mlm",
    "ForPreTraining": "replaced",
    "ForSequenceClassification": "classifier",
    "ForTokenClassification": "tagger",
    "ForQuestionAnswering": "span",
    "ForMultipleChoice": "choice",
    "": None,
}
TASKS = [name for name, head in HEADS.items() if head not in ("mlm", "replaced")]
CASES = [
    *(
        (family, auto)
        for family in SMALL
        if "gpt" not in family
        for auto in ("ForMaskedLM", *TASKS)
    ),
    ("electra", "ForPreTraining"),
    ("openai-gpt", "ForCausalLM"),
    ("openai-gpt", "ForSequenceClassification"),
]
CASES = [(family, auto) for family, auto in CASES if family in SMALL]
CASES = [
    (family, auto.replace("Masked", "Causal") if family == "llama" else auto)
    for family, auto in CASES
]
ABSENT = {(family, "ForMultipleChoice") for family in ("llama", "eurobert", "ultrabert")}
ABSENT |= {("eurobert", "ForQuestionAnswering")}  # transformers has no such classes.
CASES = [case for case in CASES if case not in ABSENT]
CAUSAL = ("openai-gpt", "llama")
LONG = ("xlm-roberta", "mpnet", "albert", "eurobert", "ultrabert")
QUICK = {
    "distilbert/distilroberta-base": "ForMaskedLM",
    "sentence-transformers/all-MiniLM-L6-v2": "",
}
RELEASED = QUICK | {
    "FacebookAI/roberta-base": "ForMaskedLM",
    "FacebookAI/xlm-roberta-base": "ForMaskedLM",
    "distilbert/distilbert-base-uncased": "ForMaskedLM",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "ForSequenceClassification",
    "distilbert/distilbert-base-cased-distilled-squad": "ForQuestionAnswering",
    "answerdotai/ModernBERT-base": "ForMaskedLM",
    "openai-community/openai-gpt": "ForCausalLM",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "",
    "intfloat/e5-small-v2": "",
    "sentence-transformers/all-mpnet-base-v2": "",
    "albert/albert-base-v2": "ForMaskedLM",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "ForCausalLM",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "ForSequenceClassification",
}


def open_peer(source, auto):
    import transformers

    kind = getattr(transformers, f"AutoModel{auto}")
    peer, report = kind.from_pretrained(source, output_loading_info=True, dtype="float32")
    assert not report["missing_keys"] or all("pooler" in k for k in report["missing_keys"])
    return peer, transformers.AutoTokenizer.from_pretrained(source)


def outputs(model, auto, texts, pairs):
    batch, head = model.tokenizer.encode_batch(texts, pairs), HEADS[auto]

    def run(params):
        out = model.module.apply({"params": params}, **batch)
        return out.logits[head] if head else out.sequence

    return batch, np.asarray(jax.jit(run)(model.params))


def assert_same(ours, source, auto, texts=AWKWARD, pairs=PAIRS, tolerance=1e-4):
    """From raw text. Ours is a padded batch, and the peer takes a text at a time."""
    import torch

    (batch, results), (peer, tokenizer) = ours, open_peer(source, auto)
    for row, (text, pair) in enumerate(zip(texts, pairs or [None] * len(texts), strict=True)):
        inputs, length = tokenizer(text, pair, return_tensors="pt"), batch["mask"][row].sum()
        assert batch["token_ids"][row, :length].tolist() == inputs["input_ids"][0].tolist()
        if not getattr(peer.config, "type_vocab_size", 0):
            inputs.pop("token_type_ids", None)
        with torch.inference_mode():
            out = peer(**{k: v[None] if "Choice" in auto else v for k, v in inputs.items()})
        theirs = torch.stack(out[:2], -1)[0] if "Question" in auto else out[0][0]
        own = results[row, :length] if results.ndim == 3 else results[row]
        scale = max(1, float(theirs.abs().max()))
        np.testing.assert_allclose(own.reshape(theirs.shape), theirs, atol=tolerance * scale)


@pytest.mark.parametrize(("family", "auto"), CASES)
def test_a_small_model_goes_both_ways(tmp_path, family, auto):
    model = open_model(save_small(tmp_path / "theirs", family, auto))
    texts = [f"{text} The owl" for text in AWKWARD], [f"{pair} owl" for pair in PAIRS]
    ours = outputs(model, auto, *texts)
    assert_same(ours, tmp_path / "theirs", auto, *texts)
    exported = export(model, tmp_path / "ours")
    assert_same(ours, tmp_path / "ours", auto, *texts)
    back = open_model(tmp_path / "ours")
    assert exported["architecture"] == type(open_peer(tmp_path / "theirs", auto)[0]).__name__
    assert (back.module, back.tokenizer) == (model.module, model.tokenizer)
    np.testing.assert_array_equal(flat(back.params), flat(model.params))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.long) for n in RELEASED]
)
def test_a_released_model(name):
    model, auto = open_model(name), RELEASED[name]
    for pairs in (PAIRS, None):
        assert_same(outputs(model, auto, AWKWARD, pairs), name, auto, pairs=pairs)


@pytest.mark.long
def test_modernbert_on_a_long_text(data):
    name = "answerdotai/ModernBERT-base"
    model, book = (
        open_model(name),
        sorted((data / "books").glob("*.txt"))[0].read_text()[5_000:20_000],
    )
    texts = [book[: model.tokenizer.encode(book).offsets[2_045][1]]]
    ours = outputs(model, "", texts, None)
    assert ours[0]["mask"].sum() == 2_048
    # On this text, the peer's own float32 is 3e-4 from its float64.
    assert_same(ours, name, "", texts, None, tolerance=3e-4)


@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=pytest.mark.long if f in LONG else []) for f in SMALL]
)
def test_twenty_steps_give_transformers_losses(text_file, tmp_path, family):
    import torch

    auto = "ForCausalLM" if family in CAUSAL else "ForMaskedLM"
    source = str(save_small(tmp_path / "start", family, auto))
    prepare([str(text_file)], tmp_path / "corpus", open_tokenizer(source), workers=1)
    keys = {"init_from": source, "data.path": str(tmp_path / "corpus"), "objective.nsp": False}
    keys |= {
        "train.steps": 20,
        "train.batch_size": 4,
        "train.learning_rate": 1e-2,
        "train.warmup": 0,
    }
    keys |= {
        "train.decay": "constant",
        "train.log_every": 1,
        "optimizer.weight_decay": 0,
        "eval.batches": 0,
    }
    keys |= {"curriculum.seq_lengths": (32,), "curriculum.fractions": (1,)}
    keys |= {"model.dropout": 0, "model.attention_dropout": 0}
    bert = bert_jax.train(checked(load_config("pretrain:continued"), keys), tmp_path / "run")

    peer, _ = open_peer(source, auto)
    optimizer, losses = torch.optim.Adam(peer.parameters(), 1e-2, eps=1e-6), []
    task = pretraining_of(bert.config)
    for step in range(20):
        arrays = task.train_batch(phases_of(bert.config)[0], step).take(np.arange(4))
        batch = {name: torch.tensor(array).long() for name, array in arrays.items()}
        is_text = ~torch.isin(
            batch["token_ids"], torch.tensor([*bert.tokenizer.template.token_ids])
        )
        labels = batch["token_ids"].masked_fill((batch["mask"] == 0) | ~is_text, -100)
        if auto == "ForMaskedLM":
            labels, (row, slot) = torch.full_like(labels, -100), batch["mlm_weights"].nonzero().T
            labels[row, batch["mlm_positions"][row, slot]] = batch["mlm_labels"][row, slot]
        segments = (
            {"token_type_ids": batch["segment_ids"]} if family in ("electra", "albert") else {}
        )
        loss = peer(
            batch["token_ids"], attention_mask=batch["mask"], labels=labels, **segments
        ).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(column(tmp_path / "run", "loss"), losses, atol=1e-3)
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) - 0.1

    trained = open_model(tmp_path / "run")
    export(trained, tmp_path / "out")
    assert_same(outputs(trained, auto, AWKWARD, PAIRS), tmp_path / "out", auto)


@pytest.mark.parametrize(
    ("recipe", "auto", "their_class"),
    [
        ("modern", "ForMaskedLM", "ModernBertForMaskedLM"),
        ("roberta", "ForMaskedLM", "RobertaForMaskedLM"),
        ("gpt", "ForCausalLM", "OpenAIGPTLMHeadModel"),
    ],
)
def test_a_recipe_exports_as_its_family(tmp_path, recipe, auto, their_class):
    tokenizer = KINDS["bpe"].train([s for d in documents(30) for s in d], 330, False, False)
    stated = load_config(f"pretrain:{recipe}:tiny").model.to_dict()
    keys = {k: v for k, v in stated.items() if v is not None and not isinstance(v, dict)}
    keys |= {"max_positions": 256, "hidden_size": 16}
    model = saved_model(tokenizer, ("mlm",), **keys)
    assert export(model, tmp_path / "out")["architecture"] == their_class
    assert_same(outputs(model, auto, AWKWARD, PAIRS), tmp_path / "out", auto)
    with pytest.raises(InputError, match=r"Cannot export: model\.qk_norm is True, unlike"):
        export(saved_model(tokenizer, ("mlm",), **keys, qk_norm=True), tmp_path / "other")


def test_fill_mask_takes_either_spelling():
    bert = bert_jax.load("distilbert/distilroberta-base")
    texts = [f"The capital of France is {mask}." for mask in ("[MASK]", "<mask>")]
    first, second = (bert.fill_mask(text)[0] for text in texts)
    assert first == second and "ĠParis" in [guess.token for guess in first]


def test_gpt_scores_a_text_as_transformers_does(tmp_path):
    peer, tokenizer = open_peer(save_small(tmp_path, "openai-gpt", "ForCausalLM"), "ForCausalLM")
    ids = tokenizer(PAIRS[0], return_tensors="pt")["input_ids"]
    expected = -peer(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
    np.testing.assert_allclose(
        bert_jax.load(tmp_path).score([PAIRS[0], ""]), [expected, 0], rtol=1e-5
    )


OWN_FAMILY = """
from bert_jax.parts import BertFamily

class Renamed(BertFamily):
    model_type, name, prefix = "renamed", "Renamed", "trunk"
    fixed = {"norm": "rms"}
"""


def test_a_family_of_your_own_is_one_file(tmp_path, bert, monkeypatch):
    from bert_jax.checkpoints.families import FAMILIES

    model = saved_model(bert.tokenizer, norm="rms")
    monkeypatch.setitem(FAMILIES, "renamed", FAMILIES["bert"])  # so that it is removed afterwards
    exec(OWN_FAMILY, {})
    assert export(model, tmp_path)["architecture"] == "RenamedForPreTraining"
    np.testing.assert_array_equal(flat(open_model(tmp_path).params), flat(model.params))


@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("modernbert", "classify"),
        ("modernbert", "ner"),
        ("openai-gpt", "classify"),
        ("roberta", "squad2"),
    ],
)
def test_a_family_learns_a_task_and_its_export_scores_the_same(tmp_path, family, task):
    source = save_small(tmp_path / "start", family, "ForCausalLM" if "gpt" in family else "")
    file, changes = task_file(task, tmp_path), {"model.dropout": 0, "model.attention_dropout": 0}
    changes |= {"curriculum.seq_lengths": (64,), "train.learning_rate": 2e-2}
    bert = bert_jax.train(task_config(task, source, file, changes), tmp_path / "run")
    export(open_model(tmp_path / "run"), tmp_path / "out")
    scores = bert.evaluate(task, file)
    assert scores["f1"] > 90 and bert_jax.load(tmp_path / "out").evaluate(task, file) == scores


def test_modernberts_tasks_start_from_its_mlm_layer_as_in_transformers(tmp_path):
    import transformers

    source = save_small(tmp_path, "modernbert", "ForMaskedLM")
    model = open_model(source)
    module = model.module.clone(heads=("pooler", "classifier"), num_labels=2)
    ours = inherited_params(model, module, ("a", "b"), True)["pooler"]["dense"]["kernel"]
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    np.testing.assert_array_equal(ours.T, peer.head.dense.weight.detach())
