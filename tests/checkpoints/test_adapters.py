"""Adapters that peft made and saved, against peft's own outputs."""

import dataclasses
import functools
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import bert_jax
from bert_jax.checkpoints.adapters import settings
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.errors import InputError
from tests.checkpoints.test_families import HEADS, outputs
from tests.support.families import PAIRS, save_small
from tests.support.hub import serve_hub
from tests.support.models import saved_model
from tests.support.runs import flat, weights

pytestmark = pytest.mark.full

CLASSIFIER, TAGGER, SPANS = (
    "ForSequenceClassification",
    "ForTokenClassification",
    "ForQuestionAnswering",
)
TASK_TYPES = {CLASSIFIER: "SEQ_CLS", TAGGER: "TOKEN_CLS", SPANS: "QUESTION_ANS"}
PRETRAINED = {"bert": "ForPreTraining", "electra": "ForPreTraining", "openai-gpt": "ForCausalLM"}
TEXTS = [f"{text} owl" for text in PAIRS]
ADAPTER_FILES = (settings.FILE, "adapter_model.safetensors")
LINEAR = {"target_modules": "all-linear"}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    @functools.cache
    def of(family):
        folder = tmp_path_factory.mktemp("base")
        return save_small(folder, family, PRETRAINED.get(family, "ForMaskedLM"))

    return of


def save_adapter(folder, base, auto=CLASSIFIER, added_tokens=(), **lora):
    """Every weight that training would change gets a large change."""
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    labels = {"num_labels": 3} if auto in (CLASSIFIER, TAGGER) else {}
    model = getattr(transformers, f"AutoModel{auto}").from_pretrained(base, **labels)
    if added_tokens:
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        tokenizer.add_tokens(list(added_tokens))
        tokenizer.save_pretrained(folder)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    usual = {"task_type": TASK_TYPES.get(auto), "r": 4, "lora_alpha": 6}
    model = peft.get_peft_model(model, peft.LoraConfig(**usual | lora))
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight) * weight.requires_grad
    model.save_pretrained(folder)
    return model.eval()


def assert_same(model, peer, auto, texts=TEXTS):
    import torch

    batch, results = outputs(model, auto, texts, None)
    for ids, mask, ours in zip(batch["token_ids"], batch["mask"], results, strict=True):
        with torch.inference_mode():
            out = peer(input_ids=torch.tensor(ids[None, : mask.sum()]).long())
        theirs = torch.stack(out[:2], -1)[0] if auto == SPANS else out[0][0]
        np.testing.assert_allclose(ours[: len(theirs)], theirs, atol=1e-4)


def edit(folder, file=settings.FILE, **changes):
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))


@pytest.mark.parametrize(
    ("family", "auto", "lora"),
    [
        ("bert", CLASSIFIER, {}),
        ("bert", TAGGER, {"use_rslora": True, "bias": "all"}),
        (
            "bert",
            "ForMaskedLM",
            {
                "target_modules": ["key", "dense"],
                "rank_pattern": {"layer.1.output.dense": 2, "ey": 7, "^bert.*0.*key": 3},
                "alpha_pattern": {"key": 11, "self.key": 1, "transform.dense": 20},
            },
        ),
        ("bert", "", {"target_modules": ["word_embeddings", "value"], "use_dora": True}),
        ("roberta", CLASSIFIER, {"lora_bias": True, "modules_to_save": ["LayerNorm"]}),
        ("roberta", "", LINEAR | {"task_type": "FEATURE_EXTRACTION"}),
        ("xlm-roberta", SPANS, {"target_modules": ["position_embeddings", "query"]}),
        ("distilbert", CLASSIFIER, LINEAR | {"use_dora": True, "bias": "lora_only"}),
        ("electra", CLASSIFIER, {"layers_to_transform": [1], "init_lora_weights": "gaussian"}),
        ("modernbert", CLASSIFIER, LINEAR),
        ("openai-gpt", "ForCausalLM", LINEAR | {"task_type": "CAUSAL_LM", "use_dora": True}),
    ],
)
def test_an_adapter_gives_pefts_outputs_alone_beside_its_base_and_exported(
    base, tmp_path, family, auto, lora
):
    peer = save_adapter(alone := tmp_path / "alone", base(family), auto, **lora)
    model = open_model(alone)
    assert_same(model, peer, auto)
    assert set(model.module.heads) - {"pooler", "mlm" * ("gpt" in family)} <= {HEADS[auto]}
    beside = shutil.copytree(base(family), shutil.copytree(alone, tmp_path / "b"), dirs_exist_ok=1)
    edit(beside, base_model_name_or_path="/on/another/machine")
    export(model, tmp_path / "out")
    for source in (beside, tmp_path / "out"):
        np.testing.assert_array_equal(weights(source), flat(model.params))


@pytest.fixture(scope="module")
def saved(base, tmp_path_factory):
    save_adapter(folder := tmp_path_factory.mktemp("adapter"), base("bert"))
    return folder


@pytest.fixture
def adapter(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "adapter")


def test_an_adapter_may_bring_a_larger_tokenizer(base, tmp_path):
    peer = save_adapter(tmp_path, base("bert"), added_tokens=["barn-owl"])
    model = open_model(tmp_path)
    assert model.tokenizer.encode("the barn-owl").tokens == ["the", "barn-owl"]
    assert_same(model, peer, CLASSIFIER, ["the barn-owl"])


def test_an_adapter_for_a_sentence_model_gives_that_librarys_vectors(base, tmp_path):
    import peft
    import sentence_transformers

    model = saved_model(open_tokenizer(base("bert")), ("pooler",), embed_pooling="max")
    export(model, tmp_path / "base")
    peer = sentence_transformers.SentenceTransformer(str(tmp_path / "base"), device="cpu")
    peer.add_adapter(peft.LoraConfig(r=2, init_lora_weights=False))
    peer.save(str(whole := tmp_path / "whole"))
    bare = shutil.copytree(whole, tmp_path / "bare", ignore=lambda _, x: {*x} - {*ADAPTER_FILES})
    for folder in (whole, bare):
        vectors = bert_jax.load(folder).embed(TEXTS)
        np.testing.assert_allclose(vectors, peer.encode(TEXTS), atol=1e-4)
    assert abs(bert_jax.load(tmp_path / "base").embed(TEXTS) - vectors).max() > 1e-2


def test_an_older_adapter_is_a_pytorch_file(adapter, saved):
    import safetensors.torch
    import torch

    tensors = safetensors.torch.load((adapter / "adapter_model.safetensors").read_bytes())
    (adapter / "adapter_model.safetensors").unlink()
    torch.save(tensors, adapter / "adapter_model.bin")
    edit(adapter, enable_lora=None, merge_weights=False)
    np.testing.assert_array_equal(weights(adapter), weights(saved))


def test_the_labels_are_those_of_the_adapters_own_config(adapter, base):
    assert bert_jax.load(adapter).labels == ["LABEL_0", "LABEL_1", "LABEL_2"]
    shutil.copy(base("bert") / "config.json", adapter)
    edit(adapter, "config.json", id2label={0: "no", 1: "yes"})  # of some other head
    assert len(bert_jax.load(adapter).labels) == 3
    edit(adapter, "config.json", id2label=dict(enumerate("abc")))
    assert bert_jax.load(adapter).labels == ["a", "b", "c"]


def test_an_adapter_on_the_hub_gets_the_commit_of_its_base_that_it_names(
    adapter, saved, base, tmp_path, monkeypatch
):
    with serve_hub(tmp_path / "cache", monkeypatch) as hub:
        pinned = hub.push("some/base", base("bert"), "v1")
        hub.push("some/base", base("roberta"))
        edit(adapter, base_model_name_or_path="some/base", revision="v1")
        export(open_model(adapter), merged := tmp_path / "merged")
        for folder in (adapter, shutil.copytree(adapter, merged, dirs_exist_ok=True)):
            own = hub.push("some/adapter", folder)
            model = open_model("some/adapter")
            np.testing.assert_array_equal(flat(model.params), weights(saved))
            assert model.commits == {"some/adapter": own, "some/base@v1": pinned}
        assert open_tokenizer(adapter) == open_tokenizer(base("bert"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "PREFIX_TUNING"}, 'peft_type is "PREFIX_TUNING"'),
        ({"peft_type": "ADALORA"}, 'peft_type is "ADALORA"'),
        ({"init_lora_weights": "pissa"}, 'init_lora_weights is "pissa"'),
        ({"init_lora_weights": "olora"}, 'init_lora_weights is "olora"'),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"trainable_token_indices": [3]}, "trainable_token_indices"),
        ({"alora_invocation_tokens": [3]}, "alora_invocation_tokens"),
        ({"use_a_later_invention": True}, "use_a_later_invention"),
        ({"use_dora": True}, "magnitude_vector"),
        ({"target_modules": ["query", "lue"]}, "value: target_modules"),
        ({"exclude_modules": ".*1.*query"}, "query: exclude_modules"),
        ({"layers_to_transform": 0}, "layer.1.* layers_to_transform"),
        ({"r": 8}, "its rank is 4, but r and rank_pattern say 8"),
        ({"alpha_pattern": {"(": 1}}, "the adapter's bert.encoder"),
        ({"task_type": None}, r"has classifier\.\w+, .* task_type None"),
        ({"base_model_name_or_path": None}, "Set base_model_name_or_path"),
        ({"base_model_name_or_path": "/no/base"}, "base_model_name_or_path .* /no/base does not"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(adapter, changes, message):
    edit(adapter, **changes)
    with pytest.raises(InputError, match=message):
        open_model(adapter)


def test_a_wrong_base_or_a_broken_adapter_is_refused(adapter, saved, base, tmp_path):
    narrow = save_small(tmp_path / "narrow", "bert", "", hidden_size=8)
    shallow = save_small(tmp_path / "shallow", "bert", "", num_hidden_layers=1)
    for wrong, message in ((narrow, "base has"), (shallow, "no such"), (saved, "an adapter too")):
        edit(adapter, base_model_name_or_path=str(wrong))
        with pytest.raises(InputError, match=message):
            open_model(adapter)
    shutil.copytree(base("bert"), adapter, dirs_exist_ok=True)
    safetensors.numpy.save_file(
        {"classifier.bias": np.ones(3)}, adapter / "adapter_model.safetensors"
    )
    with pytest.raises(InputError, match="holds none of LoRA's"):
        open_model(adapter)
    (adapter / "adapter_model.safetensors").unlink()
    with pytest.raises(InputError, match=r"adapter_model\.safetensors"):
        open_model(adapter)


@pytest.mark.parametrize("module", ["word_embeddings", "decoder"])
def test_an_adapter_that_unties_the_decoder_is_refused(base, tmp_path, module):
    save_adapter(tmp_path, base("bert"), "ForMaskedLM", target_modules=[module])
    with pytest.raises(InputError, match="with its adapter has an untied decoder"):
        open_model(tmp_path)


def test_each_setting_of_pefts_is_listed_or_else_is_off_by_default_and_so_refused_when_on():
    import peft

    usual = dataclasses.asdict(peft.LoraConfig())
    assert {name for name in usual if usual[name]} <= settings.FOLLOWED | settings.HARMLESS
    assert (settings.FOLLOWED | settings.HARMLESS) - set(usual) == {"merge_weights"}
