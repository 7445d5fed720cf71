"""Every setting of a config.json that transformers reads is followed, refused or harmless."""

import ast
import dataclasses
import inspect
import json
import pathlib
import shutil

import numpy as np
import pytest

from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.families import FAMILIES, shared_settings
from bert_jax.checkpoints.sources import open_model
from bert_jax.errors import InputError
from tests.checkpoints.test_families import CAUSAL, assert_same, outputs
from tests.support.families import AWKWARD, DEBERTA, PAIRS, save_small
from tests.support.runs import flat

pytestmark = pytest.mark.full

BUILT_IN = list(FAMILIES)
# The code of transformers that reads the config of every family.
SHARED_CODE = [
    *("masking_utils", "modeling_rope_utils", "modeling_utils", "pytorch_utils"),
    *("integrations/flash_attention", "integrations/flex_attention", "integrations/sdpa_attention"),
    *("models/auto/auto_factory", "models/auto/configuration_auto"),
    *("utils/generic", "utils/output_capturing"),
]


def names_read(source, *holders):
    """Each X in holder.X, getattr(holder, "X"), holder["X"] and holder.get("X"), but no method."""
    nodes = list(ast.walk(ast.parse(source)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}

    def is_holder(node):
        return getattr(node, "id", getattr(node, "attr", None)) in holders

    found = []
    for node in nodes:
        match node:
            case ast.Attribute(holder, name, ast.Load()) if node not in called:
                found.append((holder, name))
            case ast.Subscript(holder, ast.Constant(name)):
                found.append((holder, name))
            case ast.Call(ast.Name("getattr" | "hasattr"), [holder, ast.Constant(name), *_]):
                found.append((holder, name))
            case ast.Call(ast.Attribute(holder, "get" | "pop"), [ast.Constant(name), *_]):
                found.append((holder, name))
    return {name for holder, name in found if is_holder(holder)}


def test_the_scan_finds_each_way_to_read_a_setting():
    source = 'self.config.a, getattr(config, "b", 0), config["c"], config.pop("d"), config.e(), x.f'
    assert names_read(source, "config") == set("abcd")


@pytest.fixture(scope="module")
def read_by_all():
    import transformers

    root, base = pathlib.Path(transformers.__file__).parent, transformers.PreTrainedConfig
    holders = ("config", "config_dict", "effective_config")
    sources = ((root / f"{name}.py").read_text() for name in SHARED_CODE)
    names = set().union(*(names_read(source, *holders) for source in sources))
    names |= names_read(inspect.getsource(base), "config_dict")
    names |= names_read(f"if True:\n{inspect.getsource(base.__post_init__)}", "kwargs")
    names -= {"features_only", "num_channels", "out_indices"}  # AutoBackbone's, for images
    # What is private or belongs to the class is the library's own, and no file states it.
    return {name for name in names if name[0] != "_" and not hasattr(base, name)}


@pytest.mark.parametrize("family", BUILT_IN)
def test_transformers_reads_no_setting_that_is_not_listed(family, read_by_all):
    import transformers

    kind = transformers.CONFIG_MAPPING[family]
    path = pathlib.Path(inspect.getfile(kind))
    modeling = path.with_name(path.name.replace("configuration", "modeling")).read_text()
    read = {field.name for field in dataclasses.fields(kind)} | set(kind.attribute_map)
    read |= names_read(modeling, "config") | names_read(path.read_text(), "kwargs")
    read |= {name for name, value in vars(kind).items() if isinstance(value, property)}
    unlisted = (read | read_by_all) - FAMILIES[family].known_settings()
    assert {name for name in unlisted if name[0] != "_"} == set()
    assert kind.attribute_map == FAMILIES[family].aliases


@pytest.mark.parametrize("family", BUILT_IN)
def test_a_setting_that_is_left_out_has_transformers_default(family):
    import transformers

    ours, whole = FAMILIES[family], transformers.CONFIG_MAPPING[family]().to_dict()
    shape = (ours.config_keys[key] for key in ("num_layers", "hidden_size", "num_heads"))
    stated = {k: whole[k] for k in shape} | (DEBERTA if family == "deberta-v2" else {})
    assert ours.architecture(stated, "") == ours.architecture(whole | stated, "")


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """Gives a copy of a family's small classifier, with settings changed, or removed by `...`."""
    originals = {}

    def edit(family, changes):
        if family not in originals:
            folder = tmp_path_factory.mktemp("model")
            originals[family] = save_small(folder, family, "ForSequenceClassification")
        folder = shutil.copytree(originals[family], tmp_path_factory.mktemp("edited") / "model")
        config = json.loads((folder / "config.json").read_text()) | changes
        config = {name: value for name, value in config.items() if value is not ...}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return edit


def rope(kind, **settings):
    usual = {"full_attention": {"rope_theta": 5e3}, "sliding_attention": {"rope_theta": 50.0}}
    return {"rope_parameters": usual | {kind: usual[kind] | settings}}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("modernbert", {"sliding_window": 2}),
        ("modernbert", {"sliding_window": 7, "local_attention": 4, **rope("full_attention")}),
        ("modernbert", {"rope_scaling": {"rope_type": "default", "rope_theta": 30.0}}),
        ("modernbert", {"rope_parameters": ..., "global_rope_theta": 9.0, "local_rope_theta": 3.0}),
        ("llama", {"rope_parameters": ..., "rope_theta": 9.0}),
        ("llama", {"is_causal": False}),
        ("bert", {"hidden_act": "swish"}),
        ("eurobert", {"classifier_pooling": "bos"}),
        (
            "ultrabert",
            {"layer_types": ..., "attention_windows": [0, 2, 0, 2], "classifier_pooling": "mean"},
        ),
        ("ultrabert", {"rope_parameters": ..., "rope_theta": [3.0, 3.0, 9.0, 3.0]}),
        ("deberta-v2", {"max_relative_positions": -1}),
        ("distilbert", {"num_attention_heads": 4}),
        ("openai-gpt", {"num_attention_heads": 4}),
    ],
)
def test_a_setting_is_followed_through_export_too(edited, tmp_path, family, changes):
    folder, auto = edited(family, changes), "ForSequenceClassification"
    model, texts = open_model(folder), (AWKWARD, [f"{pair} owl" for pair in PAIRS])
    assert model.module != open_model(edited(family, {})).module
    export(model, tmp_path / "out")
    ours = outputs(model, auto, *texts)
    for source in (folder, tmp_path / "out"):
        assert_same(ours, source, auto, *texts)
    assert open_model(tmp_path / "out").module == model.module


def test_an_older_modernbert_without_a_local_base_uses_the_global_one(edited):
    changes = {"rope_parameters": ..., "global_rope_theta": 9.0, "local_rope_theta": None}
    assert open_model(edited("modernbert", changes)).module.arch.local_rotary_base == 9.0


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        *(
            (family, {"is_causal": True}, "is_causal")
            for family in BUILT_IN
            if family not in CAUSAL
        ),
        ("bert", {"hidden_act": "quick_gelu"}, "hidden_act .*quick_gelu"),
        ("openai-gpt", {"afn": "swish"}, "afn .*swish"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("bert", {"quantization_config": {"load_in_8bit": True}}, "quantization_config"),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("bert", {"per_layer_config": {"1": {"hidden_act": "relu"}}}, "per_layer_config"),
        ("bert", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("distilbert", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("openai-gpt", {"configuration_files": ["config.4.0.0.json"]}, "configuration_files"),
        ("openai-gpt", {"pad_token_id": 7}, "pad_token_id is 7"),
        ("roberta", {"pad_token_id": 3}, "pad_token_id is 3"),
        ("electra", {"summary_use_proj": False}, "summary_use_proj"),
        ("modernbert", rope("full_attention", type="linear", factor=2.0), "type is 'linear'"),
        ("modernbert", rope("sliding_attention", rope_type="yarn"), "rope_type is 'yarn'"),
        ("modernbert", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_scaling"),
        ("modernbert", {"rope_parameters": {"rope_theta": 9.0}}, "rope_parameters"),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}, "llama3"),
        ("deberta-v2", {"share_att_key": False}, "share_att_key"),
        ("deberta-v2", {"conv_act": "tanh"}, "conv_act"),
        ("albert", {"inner_group_num": 2}, "inner_group_num"),
        ("modernbert", {"head_dim": 2}, "head_dim"),
        ("modernbert", {"sliding_window": None}, "sliding_window"),
        ("modernbert", {"tie_last_hidden_states": False}, "tie_last_hidden_states"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused_by_name(edited, family, changes, message):
    with pytest.raises(InputError, match=message):
        open_model(edited(family, changes))


# Unusual values of the harmless settings, and stale ones from configs on the hub.
UNUSUAL = {"attention_chunk_size": 2, "partial_rotary_factor": 0.5, "rope_theta": 3.0}
UNUSUAL |= {"is_encoder_decoder": True, "use_cache": False, "attn_implementation": "eager"}
UNUSUAL |= {"chunk_size_feed_forward": 1, "bos_token_id": 9, "eos_token_id": 9, "sep_token_id": 9}
UNUSUAL |= {"sinusoidal_pos_embds": True, "sparse_prediction": True, "classifier_dropout": 0.5}
UNUSUAL |= {"directionality": "bidi", "pooler_type": "first_token_transform", "output_past": True}
UNUSUAL |= {"pruned_heads": {}, "is_causal": False, "n_ctx": 3, "tie_weights_": True}
WINDOWS = {"sliding_window": 2, "layer_types": ["sliding_attention"] * 2, "head_dim": 4}


@pytest.mark.parametrize("family", BUILT_IN)
def test_harmless_and_stale_settings_change_nothing_in_transformers_or_here(edited, family, caplog):
    import torch
    import transformers

    changes = UNUSUAL | ({} if family == "modernbert" else WINDOWS)
    changes = {k: x for k, x in changes.items() if k not in FAMILIES[family].followed}
    if family == "albert":  # It has four layers.
        changes["layer_types"] = changes["layer_types"] * 2
    folders = edited(family, {}), edited(family, changes)
    peers = map(transformers.AutoModelForSequenceClassification.from_pretrained, folders)
    with torch.inference_mode():
        np.testing.assert_allclose(*(x(torch.arange(5, 25)[None]).logits for x in peers), atol=1e-5)
    with caplog.at_level("INFO", "bert_jax"):
        plain, unusual = map(open_model, folders)
    assert plain.module == unusual.module and "directionality" in caplog.text
    np.testing.assert_array_equal(flat(plain.params), flat(unusual.params))


def test_no_shared_setting_is_in_two_lists():
    lists = (shared_settings.FOLLOWED, shared_settings.REQUIRED, shared_settings.HARMLESS)
    assert len(set().union(*lists)) == sum(map(len, lists))


def test_an_untied_decoder_is_refused_by_name_whether_it_is_stored_or_not(tmp_path):
    stored = save_small(tmp_path / "a", "bert", "ForMaskedLM", tie_word_embeddings=False)
    lost = save_small(tmp_path / "b", "bert", "ForMaskedLM")
    shutil.copy(stored / "config.json", lost)
    for folder in (stored, lost):
        with pytest.raises(InputError, match="tie_word_embeddings"):
            open_model(folder)


def test_of_two_files_of_weights_the_one_that_transformers_reads_is_read(edited):
    import safetensors.torch
    import torch
    from flax import serialization

    folder = edited("bert", {})
    expected = flat(open_model(folder).params)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    torch.save(tensors, folder / "pytorch_model.bin")
    stale = {name: 2 * tensor.numpy() for name, tensor in tensors.items()}
    (folder / "flax_model.msgpack").write_bytes(serialization.msgpack_serialize(stale))
    np.testing.assert_array_equal(flat(open_model(folder).params), expected)
