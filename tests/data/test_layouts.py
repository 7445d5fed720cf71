import json
import random
import textwrap

import pytest

from bert_jax.data.prepare import layouts
from bert_jax.data.prepare.blocks import blocks_of, tokenize_block
from bert_jax.data.prepare.sources import ReadOptions, Tally, TextFile
from bert_jax.errors import InputError
from bert_jax.storage import limits
from bert_jax.storage.files import Path
from tests.support.texts import WORDS, documents, sentence_lines, wordpiece

TOKENIZER = wordpiece(*WORDS, ".")
DOCUMENTS = documents(12)
PARAGRAPHS = [" ".join(document) for document in DOCUMENTS]
AS_ONE = [[sentence for document in DOCUMENTS for sentence in document]]
WRAPPED = "\n\n".join(textwrap.fill(paragraph, 70) for paragraph in PARAGRAPHS)


def read(tmp_path, content, layout=None):
    """The layout, and the sentences of each document."""
    path = Path(tmp_path / "in")
    path.write_text(content)
    file, options = TextFile(path, 0, 0), ReadOptions(layout)
    [block], layout = blocks_of(file.read(options, Tally())), file.layout(options)
    block, found = tokenize_block(block, TOKENIZER, "en"), {}
    for end, length, document in zip(
        block.lengths.cumsum(), block.lengths, block.documents, strict=True
    ):
        found.setdefault(document, []).append(
            TOKENIZER.decode(block.tokens[end - length : end]).capitalize()
        )
    return layout, list(found.values())


FORMS = {
    "google": (sentence_lines(12), "sentences", DOCUMENTS),
    "book": (WRAPPED, "prose", AS_ONE),
    "unwrapped book": ("\n\n".join(PARAGRAPHS), "prose", AS_ONE),
    "paragraphs": (
        "\n\n".join(f"{' '.join(d[:2])}\n{' '.join(d[2:])}" for d in DOCUMENTS),
        "paragraphs",
        DOCUMENTS,
    ),
    "doc": (
        "".join(f'<doc id="1" title="T">\n\n{p}\n</doc>\n' for p in PARAGRAPHS),
        "wikiextractor",
        DOCUMENTS,
    ),
    "json": ("\n".join(json.dumps({"id": 1, "text": p}) for p in PARAGRAPHS), "jsonl", DOCUMENTS),
    "book in json": (json.dumps({"text": WRAPPED}), "jsonl", AS_ONE),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_layout_is_detected_and_gives_whole_sentences(tmp_path, form):
    content, layout, expected = FORMS[form]
    assert read(tmp_path, content) == (layout, expected)


def test_a_given_layout_overrides_detection(tmp_path):
    assert read(tmp_path, "\n".join(PARAGRAPHS))[1] == AS_ONE
    assert read(tmp_path, "\n".join(PARAGRAPHS), "lines")[1] == DOCUMENTS


@pytest.mark.parametrize("stop", ["", "।"])
def test_sentences_of_even_length_are_not_taken_for_wrapped_prose(tmp_path, stop):
    document = f"the owl hunts near the river, and the mouse hides{stop}\n" * 9
    layout, found = read(tmp_path, "\n".join([document] * 12))
    assert (layout, len(found)) == ("sentences", 12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<doc id="1">\nA.\n</doc>\n<doc id="2">\nB.', "in:4: this <doc> is never closed"),
        ('<doc id="1">\nA.\n</doc>\nstray', "in:4: text outside"),
        ('{"text": "A."}\n{"body": "B."}', r"in:2: no field 'text'.*'body'"),
        ('{"text": null}', "in:1: the field 'text' holds NoneType"),
        ('{"text": "A."\n', "in:1: expected one JSON object"),
    ],
)
def test_faults_are_placed(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_huge_line_is_cut_between_sentences(tmp_path):
    _, [sentences] = read(tmp_path, "The owl hunts. " * 20_000)
    assert sentences == ["The owl hunts."] * 20_000
    _, [pieces] = read(tmp_path, "owl " * 20_000)
    assert sum(len(piece.split()) for piece in pieces) == 20_000
    assert max(len(piece.split()) for piece in pieces) == 512


@pytest.mark.parametrize("form", ["google", "book", "paragraphs", "doc"])
def test_the_limit_is_on_each_document_and_not_on_the_file(tmp_path, monkeypatch, form):
    content, _, expected = FORMS[form]
    longest = max(len(" ".join(document)) for document in expected)
    monkeypatch.setattr(limits, "MAX_DOCUMENT_CHARS", longest + 50)
    assert read(tmp_path, content)[1] == expected
    monkeypatch.setattr(limits, "MAX_DOCUMENT_CHARS", longest - 50)
    with pytest.raises(InputError, match=r"in:\d+: this document is over"):
        read(tmp_path, content)


UNSPACED = {
    "japanese": [
        "むかしむかし、ある村に年をとった灯台守が住んでいました。",
        "彼は毎晩、海を見ながらコーヒーを飲みました。",
        "その2020年の冬はとても寒く、港は静かでした。",
        "ふくろうは川の近くでねずみを探していたのでしょうか？",
    ],
    "chinese": [
        "从前，村子里住着一位年老的灯塔看守人。",
        "他每天晚上都看着大海！",
        "冬天的港口非常安静。",
    ],
    "thai": ["นกฮูกล่าหนูอยู่ใกล้แม่น้ำในตอนกลางคืน ", "คนเฝ้าประภาคารมองดูทะเลทุกวัน ", "หมู่บ้านเงียบมาก "],
}


def passages(path, content):
    path.write_text(content, encoding="utf-8")
    found = TextFile(Path(path), 0, 0).read(ReadOptions(), Tally())
    return [passage.text for passage in found if passage.text]


@pytest.mark.parametrize(
    ("script", "margin"),
    [("japanese", 35), ("japanese", 20), ("chinese", 16), ("chinese", 40), ("thai", 60)],
)
def test_wrapped_prose_without_spaces_gets_its_paragraphs_back(tmp_path, script, margin):
    rng = random.Random(margin)
    paragraphs = ["".join(rng.choices(UNSPACED[script], k=12)).strip() for _ in range(8)]
    lines = ([text[n : n + margin] for n in range(0, len(text), margin)] for text in paragraphs)
    wrapped = "\n\n".join(map("\n".join, lines))
    assert passages(tmp_path / "a.txt", wrapped) == paragraphs
    assert passages(tmp_path / "a.jsonl", json.dumps({"text": wrapped})) == paragraphs


@pytest.mark.parametrize("script", ["japanese", "chinese"])
def test_wrapped_prose_without_spaces_gives_whole_sentences(tmp_path, script):
    sentences = random.Random(0).choices(UNSPACED[script], k=40)
    text = "".join(sentences)
    [found] = passages(tmp_path / "a.txt", textwrap.fill(text, 35))
    letters = wordpiece(*set(text), *(f"##{x}" for x in set(text)), lowercase=False)
    block = tokenize_block([(0, layouts.Passage(found))], letters, "en")
    assert block.lengths.tolist() == [*map(len, sentences)]


@pytest.mark.parametrize("script", UNSPACED)
def test_a_sentence_on_each_line_is_not_joined(tmp_path, script):
    lines = [line.strip() for line in UNSPACED[script][:2]] * 20
    assert passages(tmp_path / "a.txt", "\n".join(lines)) == lines


def test_short_indented_paragraphs_are_joined_without_blank_lines_between_them(tmp_path):
    paragraphs = ["".join(UNSPACED["japanese"][:2]), "「はい」"] * 6
    paragraphs += paragraphs[::2]
    wrapped = "\n".join(textwrap.fill(text, 35, initial_indent="\u3000") for text in paragraphs)
    assert passages(tmp_path / "a.txt", wrapped) == ["".join(paragraphs)]


def test_one_line_past_the_margin_does_not_hide_the_wrapping(tmp_path):
    lines = textwrap.wrap(" ".join(PARAGRAPHS), 70)[:20]
    lines[3] += " and the owl of the old silver lighthouse"
    assert passages(tmp_path / "a.txt", "\n".join(lines)) == [" ".join(lines)]


def test_wrapped_korean_keeps_its_spaces(tmp_path):
    text = " ".join(["부엉이는 밤마다 강 근처에서 쥐를 잡는다. 마을은 아주 조용하다."] * 9)
    assert passages(tmp_path / "a.txt", textwrap.fill(text, 22)) == [text]
