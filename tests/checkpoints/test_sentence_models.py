"""What sentence-transformers saves gives its outputs here and after an export, or is refused."""

import inspect
import json
import re
import shutil

import numpy as np
import pytest
from scipy import stats

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sentence_model import modules, names
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.errors import InputError
from tests.support.families import AWKWARD, PAIRS, save_small
from tests.support.folders import state
from tests.support.models import saved_model
from tests.support.runs import in_process
from tests.support.tasks import pairs_file, scored_pairs_file, task_config, task_file
from tests.support.texts import WORDS, wordpiece

TEXTS = [*AWKWARD[:2], "", "The Owl", " ".join(WORDS)]
PROMPTS = {"query": "the owl: ", "passage": "A River "}
TOP = names.MODEL_FILE


def plain_folder(path, **keys):
    tokenizer = wordpiece(*WORDS, "Owl", lowercase=False)
    export(saved_model(tokenizer, **{"heads": ("pooler",), **keys}), path)
    return path


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    roberta = save_small(folder / "b", "roberta", "")
    state(roberta / "tokenizer_config.json", tokenizer_class="RobertaTokenizer")
    return {"bert": plain_folder(folder / "a"), "roberta": roberta}


def save(path, encoder, pooling="mean", dense=(), normalize=False, include_prompt=True, **stated):
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules as theirs

    torch.manual_seed(0)
    chain = [theirs.Transformer(str(encoder)), theirs.Pooling(16, pooling, include_prompt)]
    for size, activation, bias in dense:
        inputs = chain[-1].get_embedding_dimension()
        chain.append(theirs.Dense(inputs, size, bias, getattr(torch.nn, activation)()))
    chain += [theirs.Dropout(0.5), theirs.Normalize()] * normalize
    SentenceTransformer(modules=chain, **stated).save(str(path), create_model_card=False)
    return path


def peer(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu")


def assert_same_vectors(folder, tmp_path, *calls):
    """Compares the folder, a checkpoint of it and that checkpoint's export with the library."""
    bert_jax.load(folder).save(tmp_path / "saved")
    export(open_model(tmp_path / "saved"), tmp_path / "export")
    theirs, exported = peer(folder), peer(tmp_path / "export")
    assert (exported.prompts, exported.similarity_fn_name) == (
        theirs.prompts,
        theirs.similarity_fn_name,
    )
    ours = [bert_jax.load(source) for source in (folder, tmp_path / "export")]
    for call in ({}, *calls):
        expected = theirs.encode(TEXTS, **call)
        for found in (
            *(bert.embed(TEXTS, **call) for bert in ours),
            exported.encode(TEXTS, **call),
        ):
            np.testing.assert_allclose(found, expected, atol=1e-4)


def in_older_layout(folder, name, **settings):
    """Moves the encoder into a folder of its own, as versions before 2.0 saved it."""
    listed = json.loads((folder / modules.FILE).read_text())
    listed[0] |= {"path": "0_Transformer", "type": "sentence_transformers.models.Transformer"}
    own = [path for path in folder.iterdir() if path.is_file() and path.name != TOP]
    (folder / "0_Transformer").mkdir()
    for path in own:
        path.rename(folder / "0_Transformer" / path.name)
    (folder / "0_Transformer/sentence_bert_config.json").unlink()
    state(folder / "0_Transformer" / name, **settings)
    (folder / "0_Transformer" / modules.FILE).unlink()
    (folder / modules.FILE).write_text(json.dumps(listed))


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "stated"),
    [
        ("bert", {"default_prompt_name": "query", "truncate_dim": 5, "normalize": True}),
        (
            "roberta",
            {
                "default_prompt_name": "passage",
                "include_prompt": False,
                "pooling": ("lasttoken", "weightedmean", "cls", "max", "mean_sqrt_len_tokens"),
                "similarity_fn_name": "dot",
            },
        ),
        (
            "bert",
            {
                "include_prompt": False,
                "pooling": ("cls", "mean"),
                "dense": [(24, "Tanh", True), (9, "GELU", False), (7, "Identity", True)],
                "similarity_fn_name": "manhattan",
            },
        ),
    ],
)
def test_prompts_poolings_and_dense_modules(encoders, tmp_path, family, stated):
    folder = save(tmp_path / "model", encoders[family], prompts=PROMPTS, **stated)
    assert_same_vectors(folder, tmp_path, {"prompt_name": "query"}, {"prompt": ""}, {"prompt": "a"})


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "name", "settings"),
    [
        ("roberta", "sentence_roberta_config.json", {"max_seq_length": 9, "do_lower_case": True}),
        ("bert", "sentence_bert_config.json", {"max_seq_length": 12, "do_lower_case": True}),
        (
            "bert",
            "sentence_xlm-roberta_config.json",
            {"tokenizer_args": {"model_max_length": 6, "truncation_side": "left"}},
        ),
    ],
)
def test_the_older_layout(encoders, tmp_path, family, name, settings):
    import safetensors.torch
    import torch

    folder = save(tmp_path / "model", encoders[family], dense=[(8, "ReLU", True)])
    in_older_layout(folder, name, **settings)
    weights = folder / "2_Dense/model.safetensors"
    torch.save(safetensors.torch.load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    assert_same_vectors(folder, tmp_path)
    assert open_tokenizer(folder) == open_model(folder).tokenizer


@pytest.mark.full
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_model_that_cuts_the_start_of_a_text(encoders, tmp_path, family):
    folder = save(tmp_path / "model", encoders[family])
    state(folder / "tokenizer_config.json", truncation_side="left", model_max_length=7)
    assert_same_vectors(folder, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize(("length", "activation"), [(12, "Sigmoid"), (9, "Identity")])
def test_a_cross_encoder_keeps_its_length_and_activation(tmp_path, length, activation):
    import torch
    from sentence_transformers import CrossEncoder

    base = plain_folder(tmp_path / "base", heads=("pooler", "classifier"), labels=("score",))
    activation, folder = getattr(torch.nn, activation)(), tmp_path / "model"
    CrossEncoder(str(base), max_length=length, activation_fn=activation).save(
        str(folder), create_model_card=False
    )
    if length == 9:  # as version 3 saved one
        for name in (modules.FILE, TOP):
            (folder / name).unlink()
        state(folder / "config.json", sbert_ce_default_activation_function="torch.nn.Identity")
    bert_jax.load(folder).save(tmp_path / "saved")
    export(open_model(tmp_path / "saved"), tmp_path / "export")
    firsts, seconds = [" ".join(WORDS[:n]) for n in (2, 8, 9, 10)], [" ".join(WORDS[3:12])] * 4
    pairs = list(zip(firsts, seconds, strict=True))
    expected = CrossEncoder(str(folder)).predict(pairs)
    for source in (folder, tmp_path / "export"):
        logits = torch.tensor(bert_jax.load(source).predict(firsts, seconds))
        np.testing.assert_allclose(activation(logits), expected, atol=1e-4)
    np.testing.assert_allclose(
        CrossEncoder(f"{tmp_path}/export").predict(pairs), expected, atol=1e-4
    )


@pytest.mark.full
def test_a_prompt_that_the_library_would_miscount_is_refused(encoders, tmp_path):
    folder = save(tmp_path, encoders["roberta"], include_prompt=False)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    with pytest.raises(InputError, match="must name '</s>'"):
        bert_jax.load(folder)


@pytest.mark.full
def test_splade_and_colbert_are_refused_by_name(tmp_path):
    from sentence_transformers import MultiVectorEncoder, SparseEncoder

    base = plain_folder(tmp_path / "base", heads=("mlm",))
    for cls, name in ((SparseEncoder, "SPLADE.*SpladePooling"), (MultiVectorEncoder, "ColBERT")):
        cls(str(base)).save(folder := str(tmp_path / cls.__name__), create_model_card=False)
        with pytest.raises(InputError, match=name):
            bert_jax.load(folder)


@pytest.mark.full
def test_every_setting_in_the_librarys_source_is_accounted_for():
    """If this fails after an upgrade, the library has a new setting: follow it, or refuse it."""
    import sentence_transformers as library
    from sentence_transformers.sentence_transformer import modules as theirs

    for kind, known in {"Transformer": modules.ENCODER, **names.MODULES}.items():
        cls = getattr(theirs, kind)
        taken = {*inspect.signature(cls).parameters, *cls.config_keys, *cls.config_key_renames}
        assert taken and taken - {"model_name_or_path"} <= known.names, kind
    assert set(theirs.Pooling.POOLING_MODES) == {mode for mode, _ in names.POOLINGS.values()}
    switches = inspect.getmodule(theirs.Pooling)._LEGACY_POOLING_MODE_KWARGS
    assert [(mode, switch) for switch, mode in switches.items()] == [*names.POOLINGS.values()]
    source = inspect.getsource(theirs.Transformer.load_config)
    assert tuple(re.findall(r'"(sentence_[\w-]+\.json)"', source)) == modules.ENCODER_FILES
    classes = (*library.SentenceTransformer.__mro__[:2], library.CrossEncoder)
    source = "".join(map(inspect.getsource, classes))
    read = set(re.findall(r'model_config(?:\.get\(|\[)"(\w+)"', source))
    assert "truncate_dim" in read and read <= names.MODEL.names
    similarities = library.SentenceTransformer.SUPPORTED_SIMILARITY_FN_NAMES
    assert similarities == names.MODEL.restricted["similarity_fn_name"]


@pytest.fixture
def stated(tmp_path):
    """A folder with prompts, a Dense module and the rest, made without the library."""
    keys = {"embed_pooling": "mean", "embed_dense_sizes": (8,), "embed_size": 6}
    keys |= {"embed_prompts": tuple(PROMPTS.items()), "embed_prompt_name": "query"}
    keys |= {"embed_pools_prompt": False, "embed_similarity": "euclidean"}
    return plain_folder(tmp_path / "stated", heads=("embed",), **keys)


def with_modules(folder, *types):
    listed = json.loads((folder / modules.FILE).read_text())[:1]
    listed += [{"type": name, "path": "1_Pooling"} for name in types]
    (folder / modules.FILE).write_text(json.dumps(listed))


def built_in(*kinds):
    return lambda folder: with_modules(
        folder, *(f"sentence_transformers.models.{x}" for x in kinds)
    )


def stating(name, **settings):
    return lambda folder: state(folder / name, **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (built_in("SpladePooling"), "Transformer, SpladePooling"),
        (built_in("LSTM", "Pooling"), "LSTM"),
        (built_in("Pooling", "Normalize", "Dense"), "known order"),
        (lambda f: with_modules(f, "pylate.models.Dense.Dense"), "pylate.models.Dense"),
        (lambda f: with_modules(f, "custom.Pooling"), "custom.Pooling"),
        (lambda f: (f / modules.FILE).write_text('[{"type": "a", "path": "../b"}]'), "plain file"),
        (lambda f: (f / modules.FILE).write_text('["Pooling"]'), "lacks a type or path"),
        (lambda f: shutil.rmtree(f / "1_Pooling"), "1_Pooling/config.json is missing"),
        (stating("config.json", architectures=["HF_ColBERT"]), "ColBERT"),
        (stating(TOP, model_type="SparseEncoder"), "SPLADE"),
        (stating(TOP, default_prompt_name="title"), "'title'. No prompt has that name"),
        (stating(TOP, similarity_fn_name="maxsim"), "similarity_fn_name"),
        (stating(TOP, truncate_dim="6"), "truncate_dim"),
        (stating("sentence_bert_config.json", document_length=4), "document_length"),
        (stating("sentence_bert_config.json", transformer_task="fill-mask"), "transformer_task"),
        (stating("sentence_bert_config.json", config_args={"is_decoder": True}), "is_decoder"),
        (stating("1_Pooling/config.json", pooling_mode="attention"), "pooling_mode is 'attention'"),
        (stating("1_Pooling/config.json", skip_stop_words=True), "skip_stop_words.*unknown"),
        (stating("2_Dense/config.json", use_residual=True), "use_residual"),
        (stating("2_Dense/config.json", activation_function="my.Swish"), "my.Swish"),
        (stating("2_Dense/config.json", module_input_name="token_embeddings"), "module_input_name"),
        (stating("2_Dense/config.json", out_features=9), "does not fit"),
        (stating("1_Pooling/config.json", pooling_mode_max_tokens=True), "embed/dense_0/kernel"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(stated, change, message):
    change(stated)
    with pytest.raises(InputError, match=message):
        bert_jax.load(stated)


def test_embed_features_and_evaluate_make_the_same_vectors(stated, tmp_path, capsys):
    bert, texts = bert_jax.load(stated), ["the river", "an old Owl hunts"]
    for text, found in zip(texts, bert.embed(texts), strict=True):
        [tokens] = bert.encode(PROMPTS["query"] + text).sequence
        layer = bert.params["embed"]["dense_0"]
        expected = np.tanh(tokens[4:].mean(axis=0) @ layer["kernel"] + layer["bias"])[:6]
        np.testing.assert_allclose(found, expected, atol=1e-5)
    (tmp_path / "lines").write_text("\n".join(texts))
    flags = [f"--model={stated}", f"--input={tmp_path}/lines", f"--output={tmp_path}/a.npy"]
    for call in ({}, {"prompt_name": "passage"}, {"prompt": "winter "}):
        more = (f"--{name}={value}" for name, value in call.items())
        assert in_process(capsys, "features", *flags, "--overwrite", *more)[0] == 0
        np.testing.assert_allclose(
            np.load(tmp_path / "a.npy"), bert.embed(texts, **call), atol=1e-6
        )
    assert "give a --pooling" in in_process(capsys, "features", *flags, "--layers=1")[1]
    for call, message in (
        ({"prompt_name": "title"}, "There are query, passage"),
        ({"prompt_name": "query", "prompt": "a"}, "not both"),
    ):
        with pytest.raises(InputError, match=message):
            bert.embed(texts, **call)
    table = np.loadtxt(file := scored_pairs_file(tmp_path / "a.csv"), str, delimiter=",")[1:]
    a, b = (bert.embed(table[:, side].tolist()) for side in (0, 1))
    expected = stats.pearsonr(-np.linalg.norm(a - b, axis=1), table[:, 2].astype(float)).statistic
    assert bert.evaluate("embed", file)["pearson"] == pytest.approx(100 * expected, abs=0.01)


def test_fine_tuning_trains_a_dense_module_or_drops_it(stated, tmp_path, caplog):
    changes, before = {"train.steps": 2, "data.dev": None}, bert_jax.load(stated)
    config = task_config("embed", stated, pairs_file(tmp_path / "a.csv"), changes)
    tuned = bert_jax.train(config, tmp_path / "embed")
    old, new = (bert.params["embed"]["dense_0"]["kernel"] for bert in (before, tuned))
    assert 0 < abs(new - old).max() < 0.05
    assert (
        dict(tuned.config.model.embed_prompts) == PROMPTS
        and f"prompts are {PROMPTS['query']!r}" in caplog.text
    )
    assert "embed_similarity was euclidean" in caplog.text
    a, b = tuned.embed(PAIRS[:2])
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert len(a) == 6 and tuned.predict(*PAIRS[:2]) == pytest.approx(cosine, abs=1e-5)

    config = task_config("classify", stated, task_file("classify", tmp_path), changes)
    with caplog.at_level("INFO", "bert_jax"):
        classifier = bert_jax.train(config, tmp_path / "classify")
    assert "dropped: embed" in caplog.text and classifier.config.model.embed_dense_sizes is None
