import io
import pickle

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.checkpoints.sources import open_tokenizer
from bert_jax.errors import InputError
from bert_jax.tokenization import KINDS
from bert_jax.tokenization.tokenizer import SPECIAL_TOKENS
from tests.support.texts import documents, wordpiece

SENTENCES = [s for document in documents(30) for s in document] + ["물 ぶた Schön [x] sep."] * 20


@pytest.fixture(scope="module", params=["wordpiece", "sentencepiece"])  # BPE: test_pipeline.py
def trained(request):
    return KINDS[request.param].train(SENTENCES, 110, lowercase=True, strip_accents=False)


def test_wordpiece_takes_the_longest_match_and_points_into_the_original():
    text = "  İz met\u00a0UNaffable, in 京都."
    encoding = wordpiece("iz", "met", "un", "u", "##aff", "##able", ",", "in", "京", ".").encode(
        text
    )
    assert encoding.tokens == ["iz", "met", "un", "##aff", "##able", ",", "in", "京", "[UNK]", "."]
    assert " ".join(text[a:b] for a, b in encoding.offsets) == "İz met UN aff able , in 京 都 ."
    assert encoding.word_starts[1:6] == [True, True, False, False, True]


def test_training_is_repeatable_and_survives_pickling(trained):
    assert trained == type(trained).train(SENTENCES, 110, lowercase=True, strip_accents=False)
    assert pickle.loads(pickle.dumps(trained)) == trained
    assert 50 < trained.vocab_size <= 110


def test_word_starts_and_offsets_rebuild_the_words(trained):
    text = "The  Lighthouses watchful keeperhood"
    encoding, words = trained.encode(text), []
    for (start, end), starts_word in zip(encoding.offsets, encoding.word_starts, strict=True):
        words += [""] * starts_word
        words[-1] += text[start:end]
    assert words == text.split() and len(encoding.ids) > len(words)


def test_special_tokens_in_text_stay_text(trained):
    assert not {trained.sep_id, trained.mask_id} & set(trained.encode("Type [SEP] [MASK].").ids)
    filled = trained.encode_with_masks("the [MASK]. [MASK] owl")
    first = filled.ids.index(trained.mask_id)
    assert filled.tokens[first : first + 3] == ["[MASK]", ".", "[MASK]"]
    assert filled.offsets[first + 2] == (12, 18)


@given(st.text(st.characters() | st.sampled_from("  the\u0301\u03a3")))
def test_any_text_has_ordered_offsets_and_one_set_of_ids(trained, text):
    encoding = trained.encode(text)
    assert trained.encode_ids([text]) == [encoding.ids]
    assert all(0 <= start <= end <= len(text) for start, end in encoding.offsets)
    assert [start for start, _ in encoding.offsets] == sorted(
        start for start, _ in encoding.offsets
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("lower", "strip", "word"), [(True, False, "schön"), (False, True, "Schon")]
)
def test_case_and_accents_are_separate_switches(kind, lower, strip, word):
    tokenizer = KINDS[kind].train(SENTENCES, 300 if kind == "bpe" else 200, lower, strip)
    assert tokenizer.decode(tokenizer.encode("Schön").ids) == word
    assert strip or tokenizer.decode(tokenizer.encode("물 ぶた").ids) == "물 ぶた"


def test_an_id_is_its_line_number(tmp_path, caplog):
    path = tmp_path / "vocab.txt"
    path.write_bytes(
        ("\r\n".join(SPECIAL_TOKENS) + "\nfig\n\u2028\nplum\nfig\n").encode("utf-8-sig")
    )
    tokenizer = open_tokenizer(path)
    assert (tokenizer.encode("PLUM").ids, tokenizer.vocab_size) == ([7], 9)
    assert "'fig'" in caplog.text
    path.write_text("\n".join([*SPECIAL_TOKENS, "plum", "Plum"]))
    assert open_tokenizer(path).encode("Plum").ids == [6]
    path.write_text("fig\nplum\n")
    with pytest.raises(InputError, match=r"vocab.txt.*lacks \[PAD\]"):
        open_tokenizer(path)


def test_a_foreign_sentencepiece_model_keeps_its_ids(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_writer=model, vocab_size=70, minloglevel=2
    )
    (tmp_path / "spiece").write_bytes(model.getvalue())
    tokenizer = open_tokenizer(tmp_path / "spiece")
    peer = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    assert tokenizer.encode(SENTENCES[0]).ids == peer.encode(SENTENCES[0])
    assert tokenizer.special_ids == (70, 0, 71, 72, 73)
    assert tokenizer.ordinary_ids.tolist() == list(range(3, 70))
