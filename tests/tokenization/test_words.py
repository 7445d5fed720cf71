"""Scripts with vowel marks or without spaces."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.tasks.scores.span_scores import answer_scores
from bert_jax.tasks.supervised.base import find_task
from bert_jax.tokenization.words import is_unspaced, word_spans
from tests.support.runs import in_process


@pytest.mark.parametrize(
    "text",
    [
        "زارَ مُحَمَّدٌ",
        "שָׁלוֹם עוֹלָם",
        "हिन्दी क्\u200dषमा",
        "น้ำ ที่นี่ กรุงเทพ",
        "မြန်မာ ភាសាខ្មែរ",
        "می\u200cخواهم بروم",
        unicodedata.normalize("NFD", "Việt café 한국어 ガラス"),
        "Schiff\u00adfahrt 👩🏽\u200d🔬 x² snake_case",
    ],
)
def test_a_tagger_keeps_marks_in_their_word(text):
    [sentence] = find_task("ner").records_from([text], None)
    assert list(sentence.words) == text.split()


def test_signs_and_changes_of_script_end_a_word():
    text = "Ada's 東京タワーへ、𠮷野家でiPhone15をซื้อ!"
    words = "Ada ' s 東 京 タワー へ 、 𠮷 野 家 で iPhone15 を ซื้อ !"
    assert " ".join(text[i:j] for i, j in word_spans(text)) == words


@given(st.text(st.characters(exclude_categories=["C"])))
def test_every_character_but_spaces_is_in_one_word(text):
    words = [text[i:j] for i, j in word_spans(text)]
    assert "".join("".join(words).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("passage", "gold", "f1"),
    [
        ("首都は東京都です。", "東京都", 4 / 5),
        ("เมืองหลวงคือกรุงเทพ", "กรุงเทพ", 12 / 13),
        ("大学建于1898年的北京。", "1898年的", 4 / 5),
        ("The dynasty was called 大元 in Chinese.", "大元", 0),
    ],
)
def test_an_answer_one_character_short(tmp_path, capsys, passage, gold, f1):
    answers = [{"text": gold, "answer_start": passage.index(gold)}]
    paragraph = {"context": passage, "qas": [{"id": "q", "question": "?", "answers": answers}]}
    (tmp_path / "dev.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    (tmp_path / "said.json").write_text(json.dumps({"q": gold[:-1]}))
    flags = [f"--data={tmp_path}/dev.json", f"--predictions={tmp_path}/said.json"]
    _, scores = in_process(capsys, "evaluate", "--task=squad1", *flags)
    assert (scores["exact_match"], scores["f1"]) == pytest.approx((0, 100 * f1))


def test_punctuation_and_spaces_do_not_count_where_characters_do():
    assert answer_scores("「東京 都」。", ["東京都"], "首都は東京都です。", False) == (1, 1)


@pytest.mark.full
def test_no_passage_of_squad_is_scored_by_character(data):
    files = (json.loads(path.read_bytes()) for path in (data / "squad").glob("dev-*.json"))
    passages = [p["context"] for file in files for a in file["data"] for p in a["paragraphs"]]
    assert any("元" in passage for passage in passages)
    assert not any(map(is_unspaced, passages))
