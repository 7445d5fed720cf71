"""A released tokenizer gives the tokens of transformers, also after an export, or is refused."""

import inspect
import io
import json
import re

import pytest
import sentencepiece

from bert_jax.checkpoints.released_tokenizer import classes, settings, tokenizer_files
from bert_jax.checkpoints.sources import open_tokenizer
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base import Setup
from bert_jax.tokenization import SPECIAL_TOKENS, tokenizer_from_json
from tests.support.families import AWKWARD, PAIRS, trained_tokenizer
from tests.support.folders import state
from tests.support.texts import WORDS, documents, wordpiece

TEXTS = [*AWKWARD, "Owl", "the [E1] owl<e2> [e1] covid-19 ", " ".join(WORDS[:9])]
SECONDS = [*PAIRS, " ".join(WORDS), "a", " ".join(WORDS[:9])]
VOCAB = [*SPECIAL_TOKENS, *WORDS, "Owl", "[", "]", "[E1]", "<s>", "</s>", "<unk>"]


def vocab_txt(folder):
    (folder / "vocab.txt").write_text("\n".join(VOCAB))
    state(folder / settings.FILE, do_lower_case=True)


def older_added_tokens(folder):
    vocab_txt(folder)
    state(folder / "added_tokens.json", **{"<E2>": len(VOCAB), "COVID-19": len(VOCAB) + 1})
    state(folder / "special_tokens_map.json", additional_special_tokens=["<E2>", "[E1]"])


def pipeline(kind, **stages):
    def write(folder):
        if kind == "wordpiece":
            stored = json.loads(wordpiece(*VOCAB[5:]).as_pipeline().to_str())
        else:
            stored = trained_tokenizer(kind)
        (folder / "tokenizer.json").write_text(json.dumps(stored | stages))

    return write


def merges(kind, newline="\n"):
    def write(folder):
        model = trained_tokenizer(kind)["model"]
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        lines = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
        (folder / "merges.txt").write_bytes(newline.join(lines).encode())

    return write


def sentence_piece(folder, name="sentencepiece.bpe.model", **options):
    model, sentences = io.BytesIO(), (line for document in documents(30) for line in document)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences,
        model_writer=model,
        vocab_size=60,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    (folder / name).write_bytes(model.getvalue())


def pieces_as(name):
    """A SentencePiece model with the special tokens that ALBERT's and DeBERTa's have."""

    def write(folder):
        pad, unknown = ("<pad>", "<unk>") if name == "spiece.model" else ("[PAD]", "[UNK]")
        ids = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
        special = {"pad_piece": pad, "unk_piece": unknown, "control_symbols": "[CLS],[SEP]"}
        sentence_piece(folder, name, **ids, **special)

    return write


def marked_vocab(folder):
    (folder / "vocab.txt").write_text(
        "\n".join(["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *WORDS])
    )


def made(folder, model_type, write, stated):
    folder.mkdir()
    state(folder / "config.json", model_type=model_type, type_vocab_size=1 + (model_type == "bert"))
    write(folder)
    if stated:
        state(folder / settings.FILE, **stated)
    return folder


LEFT = {"direction": "Left", "max_length": 99, "strategy": "LongestFirst", "stride": 0}
GPT2 = {"tokenizer_class": "GPT2Tokenizer", "pad_token": "<pad>", "mask_token": "<mask>"}
GPT2 |= {"cls_token": "<s>", "sep_token": "</s>"}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}


@pytest.mark.full
@pytest.mark.parametrize(
    ("model_type", "write", "stated"),
    [
        ("roberta", pipeline("bytes"), {"add_prefix_space": True}),
        ("roberta", pipeline("bytes", normalizer={"type": "Lowercase"}), {}),
        ("roberta", pipeline("bytes"), GENERIC | {"add_prefix_space": True}),
        ("roberta", merges("bytes"), {}),
        ("roberta", merges("bytes", "\r\n"), {"add_prefix_space": True, "entity_token": "<e2>"}),
        ("roberta", merges("bytes"), GPT2 | {"add_eos_token": True}),
        ("openai-gpt", merges("word ends"), {}),
        ("xlm-roberta", sentence_piece, {}),
        ("xlm-roberta", sentence_piece, {"additional_special_tokens": ["<e2>", "[E1]"]}),
        ("xlm-roberta", pipeline("unigram"), {"add_prefix_space": False}),
        ("bert", sentence_piece, {"tokenizer_class": "XLMRobertaTokenizer"}),
        ("roberta", sentence_piece, {"tokenizer_class": "CamembertTokenizer"}),
        ("modernbert", pipeline("wordpiece"), {"tokenizer_class": "RobertaTokenizer"}),
        ("mpnet", marked_vocab, {}),
        ("albert", pieces_as("spiece.model"), {}),
        ("albert", pieces_as("spiece.model"), {"keep_accents": True, "do_lower_case": False}),
        ("deberta-v2", pieces_as("spm.model"), {"vocab_type": "spm"}),
        ("deberta-v2", pieces_as("spm.model"), {"split_by_punct": True, "do_lower_case": True}),
        ("bert", older_added_tokens, {}),
        ("bert", vocab_txt, {"truncation_side": "left"}),
        ("bert", pipeline("wordpiece", truncation=LEFT), {}),
        ("bert", vocab_txt, {"model_input_names": ["input_ids", "attention_mask"]}),
        ("bert", vocab_txt, {"tokenizer_class": "DistilBertTokenizerFast"}),
        ("bert", vocab_txt, {"cls_token": "<s>", "sep_token": "</s>", "unk_token": "<unk>"}),
        ("bert", vocab_txt, {"extra_special_tokens": {"marker_token": "[E1]"}}),
        ("bert", vocab_txt, {"do_lower_case": False, "strip_accents": True, "never_split": ["a"]}),
        ("bert", vocab_txt, {"added_tokens_decoder": {len(VOCAB): {"content": "covid-19"}}}),
        ("bert", pipeline("wordpiece"), {"do_lower_case": False, "tokenize_chinese_chars": False}),
        ("bert", pipeline("wordpiece"), GENERIC | {"do_lower_case": False}),
        ("bert", pipeline("wordpiece", post_processor=None), GENERIC),
    ],
)
def test_the_tokens_are_those_of_transformers(tmp_path, model_type, write, stated):
    import transformers

    folder = made(tmp_path / "model", model_type, write, stated)
    ours, has_segments = open_tokenizer(folder), model_type == "bert"
    assert tokenizer_from_json(ours.to_json(), "").template == ours.template

    def write_export(folder):
        for name, content in tokenizer_files(ours, 512, has_segments, model_type).items():
            (folder / name).write_bytes(content)

    exported = made(tmp_path / "export", model_type, write_export, {})
    assert open_tokenizer(exported) == ours
    for theirs in map(transformers.AutoTokenizer.from_pretrained, (folder, exported)):
        for a, b in (*zip(TEXTS, SECONDS, strict=True), *((text, None) for text in TEXTS)):
            for length in (500, 12, 11):
                expected = theirs(a, b, truncation=True, max_length=length)
                found = ours.encode_batch(a, b, length, truncate=True)
                ids, segments = (found[x][found["mask"] > 0] for x in ("token_ids", "segment_ids"))
                assert ids.tolist() == expected["input_ids"]
                if has_segments:
                    assert segments.tolist() == expected.get("token_type_ids", [0] * len(ids))


@pytest.mark.full
@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("FacebookAI/roberta-base", ("vocab.json", "merges.txt")),
        ("FacebookAI/xlm-roberta-base", ("sentencepiece.bpe.model",)),
    ],
)
def test_a_released_tokenizer_without_its_tokenizer_json(tmp_path, name, files):
    import huggingface_hub
    import transformers

    for file in ("config.json", *files):
        huggingface_hub.hf_hub_download(name, file, local_dir=tmp_path)
    ours, theirs = open_tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(name)
    for text in TEXTS:
        assert ours.encode_batch(text)["token_ids"][0].tolist() == theirs(text)["input_ids"]
    assert ours.mask_id == theirs.mask_token_id


@pytest.mark.full
def test_every_setting_in_transformers_source_is_accounted_for():
    """If this fails after an upgrade, transformers has a new setting: follow it, or refuse it."""
    import transformers
    from transformers.models.auto import tokenization_auto as auto

    base, backend = transformers.PreTrainedTokenizerBase, transformers.TokenizersBackend
    readers = [base.__init__, base._from_pretrained, backend.convert_to_native_format]
    taken = set(base.SPECIAL_TOKENS_ATTRIBUTES)
    for name in classes.CLASSES.keys() - {"PreTrained", "TokenizersBackend"}:
        init = auto.tokenizer_class_from_name(f"{name}Tokenizer").__init__
        taken |= set(inspect.signature(init).parameters) - {"self", "args", "kwargs"}
        readers.append(init)
    source = "".join(map(inspect.getsource, (*readers, backend.__init__)))
    taken |= set(re.findall(r'kwargs(?:\.get\(|\.pop\(|\.setdefault\(|\[)\s*"(\w+)"', source))
    taken |= set(re.findall(r'"(\w+)" (?:not )?in \w*kwargs', source))
    assert {"truncation_side", "add_prefix_space"} <= taken
    assert {name for name in taken if not name.startswith("_")} - settings.KNOWN.names == set()


@pytest.mark.parametrize(
    ("model_type", "write", "stated", "message"),
    [
        ("roberta", pipeline("bytes"), {"tokenizer_class": "BertweetTokenizer"}, "Bertweet"),
        ("bert", vocab_txt, {"fast_tokenizer_files": ["a.json"]}, "fast_tokenizer_files"),
        ("bert", vocab_txt, {"truncation_side": "middle"}, "truncation_side"),
        ("bert", vocab_txt, {"do_lower_case": "false"}, "do_lower_case"),
        ("bert", vocab_txt, {"unk_token": "?"}, r"unk_token, '\?', is not in the vocabulary"),
        ("bert", vocab_txt, {"added_tokens_decoder": {99: {"content": "x"}}}, "has the id 99"),
        ("bert", vocab_txt, {"split_special_tokens": True, "a_token": "[E1]"}, "split_special"),
        (
            "roberta",
            vocab_txt,
            {"tokenizer_class": "RobertaTokenizer"},
            "vocab.json with merges.txt",
        ),
        ("roberta", merges("bytes", "\n\nx\n"), {}, "merges.txt:3 is not two tokens"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(tmp_path, model_type, write, stated, message):
    with pytest.raises(InputError, match=message):
        open_tokenizer(made(tmp_path / "model", model_type, write, stated))


def test_an_unknown_setting_changes_nothing_and_is_named(tmp_path, caplog):
    tokenizer = open_tokenizer(made(tmp_path / "model", "bert", vocab_txt, {"flavor": "mint"}))
    assert tokenizer == wordpiece(*VOCAB[5:]) and "unknown settings: flavor" in caplog.text


def test_an_edit_to_an_exported_sentencepiece_tokenizer_is_followed(tmp_path):
    sentence_piece(tmp_path)
    original = open_tokenizer(tmp_path / "sentencepiece.bpe.model")
    for name, content in tokenizer_files(original, 512, True, "bert").items():
        (tmp_path / name).write_bytes(content)
    assert open_tokenizer(tmp_path) == original
    state(tmp_path / settings.FILE, truncation_side="left")
    [ids] = open_tokenizer(tmp_path).encode_batch(PAIRS[0], None, 5, truncate=True)["token_ids"]
    assert ids[1:-1].tolist() == original.encode(PAIRS[0]).ids[-3:]


def test_a_stored_run_cuts_pairs_as_it_began():
    tokenizer = wordpiece(*WORDS)
    for version, kept_of_a in ((1, 3), (2, 2)):
        template = Setup(checked({"behavior_version": version}), tokenizer).tokenizer.template
        assert template.join([5] * 4, [6] * 4, 8).ids.count(5) == kept_of_a
