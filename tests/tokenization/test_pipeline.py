"""Tokenizers from a `tokenizer.json`, BPE that is trained here, and added words."""

import json
import pickle

import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.data.corpus import Corpus
from bert_jax.data.prepare import prepare
from bert_jax.errors import InputError
from bert_jax.storage.files import as_path
from bert_jax.tokenization import Pipeline
from bert_jax.tokenization.added_words import with_words_from
from tests.support.families import AWKWARD, trained_tokenizer
from tests.support.models import saved_model
from tests.support.runs import in_process, micro_config
from tests.support.texts import WORDS, wordpiece

KINDS = ["bytes", "unigram", "word ends"]


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request):
    return Pipeline(trained_tokenizer(request.param))


def test_offsets_and_words_are_those_of_the_text(tokenizer):
    words = [WORDS[0] + WORDS[1], WORDS[2], WORDS[3] * 2]
    text = " ".join(words)
    encoding = tokenizer.encode(text)
    pieces = [text[start:end] for start, end in encoding.offsets]
    spaced = "".join(
        " " * is_first + p for p, is_first in zip(pieces, encoding.word_starts, strict=True)
    )
    assert spaced.split() == words and len(pieces) > len(words)
    assert tokenizer.decode(encoding.ids) == text
    assert pickle.loads(pickle.dumps(tokenizer)) == tokenizer


def test_typed_control_tokens_stay_text(tokenizer):
    ids = tokenizer.encode("the <s> owl</s><mask> <pad> [MASK]").ids
    assert set(ids) & set(tokenizer.special_ids) <= {tokenizer.unk_id}
    assert not set(tokenizer.ordinary_ids) & set(tokenizer.special_ids)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("mask", ["[MASK]", "<mask>"])
def test_a_mask_takes_the_place_of_a_word_with_its_space(kind, mask):
    tokenizer = Pipeline(trained_tokenizer(kind))
    masked = tokenizer.encode_with_masks(f"the {mask} owl")
    first, [last] = tokenizer.encode("the").ids, tokenizer.encode_running_text(["owl"])
    assert masked.ids == [*first, tokenizer.mask_id, *last]
    assert masked.offsets[len(first)] == (4, 10)


def test_a_corpus_of_byte_level_tokens_keeps_the_spaces_between_sentences(text_file, tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(trained_tokenizer("bytes")))
    tokenizer = open_tokenizer(tmp_path / "tokenizer.json")
    prepare([str(text_file)], tmp_path / "corpus", tokenizer, heldout_fraction=0, workers=1)
    assert tokenizer.decode(Corpus.open(tmp_path / "corpus").train.tokens) == " ".join(
        text_file.read_text().split()
    )


def test_trained_bpe_is_repeatable_and_loses_no_text(text_file):
    lines = text_file.read_text().splitlines()
    first, second = (Pipeline.train(lines, 320, False, False) for _ in range(2))
    assert first == second and first.vocab_size == 320
    assert first.decode(first.encode(AWKWARD[2]).ids) == AWKWARD[2]
    plain, masked = first.encode("The owl."), first.encode_with_masks("The [MASK].")
    assert (masked.ids[0], masked.ids[-2:]) == (plain.ids[0], [first.mask_id, plain.ids[-1]])
    assert masked.offsets[-2:] == [(4, 10), (10, 11)]
    with pytest.raises(InputError, match="at least 261"):
        Pipeline.train(lines, 100, False, False)


def test_added_words_match_whole_and_survive_an_export(tmp_path):
    plain = wordpiece(*WORDS, "bar", "##n", "##s", ".")
    (tmp_path / "words").write_text("barn\n\n BARN \nowl\nzzz\n")
    tokenizer = with_words_from(plain, as_path(tmp_path / "words"))
    assert tokenizer.vocab[plain.vocab_size :] == ["barn", "zzz"]
    assert tokenizer.encode("Barn owl, barns zzz.").tokens == [
        "barn",
        "owl",
        "[UNK]",
        "bar",
        "##n",
        "##s",
        "zzz",
        ".",
    ]
    export(saved_model(tokenizer), tmp_path / "out")
    assert open_tokenizer(tmp_path / "out") == tokenizer


def test_a_run_grows_its_table_for_added_words(bert, unbroken, text_file, tmp_path, capsys):
    word = WORDS[0] + WORDS[1] + WORDS[2]
    (tmp_path / "words").write_text(word)
    flags = [f"--input={text_file}", f"--tokenizer={unbroken}", f"--add_tokens={tmp_path}/words"]
    assert (
        in_process(capsys, "prepare", *flags, f"--output={tmp_path}/corpus", "--workers=1")[0] == 0
    )
    keys = {
        "init_from": str(unbroken),
        "train.steps": 1,
        "curriculum.fractions": (1, 0),
        "eval.batches": 0,
    }
    for _ in ("starts", "resumes"):  # Its one step has a rate of 0.
        grown = bert_jax.train(micro_config(tmp_path / "corpus", keys), tmp_path / "run")
    old, pieces = open_model(unbroken).params, bert.tokenizer.encode(word).ids
    assert grown.tokenizer.encode(word).ids == [bert.tokenizer.vocab_size] and len(pieces) > 1
    for part, name in (("embeddings", "tokens"), ("mlm", "bias")):
        rows = old[part][name]
        expected = np.concatenate([rows, [sum(rows[i] for i in pieces) / len(pieces)]])
        np.testing.assert_allclose(grown.params[part][name], expected, atol=1e-7)


@pytest.mark.full
@pytest.mark.parametrize("files", ["tokenizer.json", "vocab.txt"])
def test_tokens_that_transformers_added_are_tokens(tmp_path, files):
    import transformers

    plain = wordpiece(*WORDS, ".")
    theirs = transformers.BertTokenizer({token: i for i, token in enumerate(plain.vocab)})
    theirs.add_tokens(["covid-19", "barn owl"])
    theirs.save_pretrained(tmp_path)
    if files == "vocab.txt":  # as transformers 4 saved a slow tokenizer
        (tmp_path / "tokenizer.json").unlink()
        (tmp_path / "vocab.txt").write_text("\n".join(plain.vocab))
        (tmp_path / "added_tokens.json").write_text(
            json.dumps({"covid-19": plain.vocab_size, "barn owl": plain.vocab_size + 1})
        )
    text = "The Barn Owl hunts COVID-19."
    ids = open_tokenizer(tmp_path).encode_batch(text, text)["token_ids"][0].tolist()
    assert ids == theirs(text, text)["input_ids"] and plain.vocab_size + 1 in ids
