import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.config import checked
from bert_jax.data.labelled.sentences import Sentence, conll_text, read_sentences
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.scores import entities
from bert_jax.tasks.supervised.base import Setup, find_task
from bert_jax.tasks.supervised.tagging import Tagged
from tests.support.texts import wordpiece

NER, TOKENIZER = find_task("ner"), wordpiece("a", "##a", "ada", "rome")


def setup(labels, length=8, step=4, context=True):
    changes = {"curriculum.seq_lengths": length, "data.window_step": step}
    return Setup(
        checked({"task": "ner"}, changes | {"data.document_context": context}), TOKENIZER, labels
    )


def read(folder, text, column=None):
    (folder / "a.txt").write_text(text)
    return list(read_sentences(Source(files.as_path(folder / "a.txt")), column))


@pytest.mark.parametrize(
    "tags", ["I-PER O I-LOC B-LOC I-LOC", "B-PER O B-LOC B-LOC I-LOC", "S-PER O S-LOC B-LOC E-LOC"]
)
def test_every_scheme_gives_the_same_entities(tags):
    assert entities.chunks(tags.split()) == [("PER", 0, 1), ("LOC", 2, 3), ("LOC", 3, 5)]


@pytest.mark.full
def test_entity_scores_are_seqevals():
    from seqeval import metrics

    rng, tags = random.Random(0), ["O", *(f"{p}-{kind}" for p in "BIES" for kind in "XY")]
    gold = [rng.choices(tags, k=12) for _ in range(300)]
    predicted = [[rng.choice([tag, tag, rng.choice(tags)]) for tag in row] for row in gold]
    ours = entities.entity_scores(gold, predicted)
    for name in ("f1", "precision", "recall"):
        assert ours[name] == pytest.approx(100 * getattr(metrics, f"{name}_score")(gold, predicted))


WORD = st.sampled_from(["Ada", "\u200b", "\ufffd", "aaa", "a" * 9])
SENTENCES = st.lists(st.lists(st.tuples(WORD, st.sampled_from("xyz")), min_size=1), min_size=1)


@given(SENTENCES, st.integers(8, 20), st.integers(1, 25), st.booleans())
def test_each_word_is_one_target_and_gets_its_tag_back(tagged, length, step, context):
    sentences = [Sentence("", *zip(*pairs, strict=True), n // 3) for n, pairs in enumerate(tagged)]
    reading = setup(("x", "y", "z"), length, step, context)
    taught, asked = (NER.examples(sentences, reading, training) for training in (True, False))
    assert sum((e.targets > 0).sum() for e in taught) == sum(map(len, tagged))
    for example in taught:
        ids = example.inputs[0].ids
        assert len(ids) <= length and not example.targets[[0, -1]].any()
        assert TOKENIZER.word_start_table[ids[example.targets > 0]].all()
    logits = [np.eye(4)[example.targets][:, 1:] for example in taught]
    assert [p.tags for p in NER.decode(sentences, asked, logits, reading)] == [
        s.tags for s in sentences
    ]


def test_context_joins_the_sentences_of_one_document_only():
    sentences = [Sentence("", ("a",), ("x",), document) for document in (1, 1, 2, None, None)]
    lengths = [
        [len(e.inputs[0]) for e in NER.examples(sentences, setup(("x",), context=context), True)]
        for context in (True, False)
    ]
    assert lengths == [[4, 3, 3, 3], [3] * 5]


def test_columns_documents_and_the_way_back(tmp_path):
    text = "-DOCSTART- -X- O\n\n#  NN  I-X\n\u00a0 NN O\n\n\nb NN O \n-DOCSTART-\nNew York\tNP\tI-X"
    sentences = read(tmp_path, text)
    assert [s[1:4] for s in sentences] == [
        (("#", "\u00a0"), ("I-X", "O"), 1),
        (("b",), ("O",), 1),
        (("New York",), ("I-X",), 2),
    ]
    assert read(tmp_path, text, "2")[2].tags == ("NP",)
    again = read(tmp_path, conll_text(sentences, [s.tags for s in sentences]), "3")
    assert [s[1:] for s in again] == [s[1:] for s in sentences]


def test_bad_lines_and_tags_are_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.txt:3: 1 column"):
        read(tmp_path, "a O\n\nb\n")
    sentences = read(tmp_path, "a B-X\nb O\n\nc X\n\nd S-X\n\ne B-Y\n")
    with pytest.raises(InputError, match=r"a\.txt:4: .* 'X'"):
        NER.labels_in(sentences, None)
    with pytest.raises(InputError, match=r"a\.txt:8: .* 'B-Y'"):
        NER.check_labels(sentences[2:], ("O", "B-X", "I-X"))


def test_plain_tags_that_look_like_prefixes_stay_plain(tmp_path):
    sentences = read(tmp_path, "a U\nb L\n")
    assert NER.labels_in(sentences, None) == ("L", "U")
    assert NER.scores(sentences, [Tagged((), ("U", "U"))]) == {"f1": 50, "accuracy": 50}
