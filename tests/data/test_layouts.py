import json
import textwrap

import pytest

from bert_jax.data.prepare import layouts
from bert_jax.data.prepare.blocks import blocks_of, tokenize_block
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
    layout = layout or layouts.detect_layout(path, "utf-8")
    [block] = blocks_of(layouts.read_passages(path, layout, "utf-8", "text"))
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
