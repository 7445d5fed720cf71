import jax
import numpy as np
import pytest

from bert_jax.errors import InputError
from bert_jax.inference.loaded import LoadedBert
from tests.support.models import saved_model
from tests.support.texts import WORDS, documents, wordpiece

BERT = LoadedBert(saved_model(wordpiece(*WORDS, ".", "##s")))
TEXTS = [" ".join(document[: 1 + index % 4]) for index, document in enumerate(documents(90))]


def directly(ids, segments=None):
    segments = np.zeros(len(ids), int) if segments is None else segments
    return jax.jit(BERT.module.apply)(
        {"params": BERT.params}, np.array([ids]), np.array([segments])
    )


def test_texts_come_back_in_order_as_if_each_were_alone(caplog):
    with jax.log_compiles():
        out = BERT.encode(TEXTS, layers=[0, -2], attentions=True)
    assert 1 <= caplog.text.count("Compiling jit(forward)") <= 2
    for index in (0, 3, 42, 89):
        ids = [2, *BERT.tokenizer.encode(TEXTS[index]).ids, 3]
        alone, n = directly(ids), len(ids)
        assert out.mask[index].sum() == n and not out.sequence[index, n:].any()
        np.testing.assert_allclose(out.sequence[index, :n], alone.sequence[0], atol=2e-5)
        np.testing.assert_allclose(out.layers[0][index, :n], alone.layers[0][0], atol=2e-5)
        np.testing.assert_allclose(out.layers[-2][index, :n], alone.layers[1][0], atol=2e-5)
        np.testing.assert_allclose(
            out.attentions[1, index, :, :n, :n], alone.attentions[1][0], atol=2e-5
        )
        np.testing.assert_allclose(out.pooled[index], alone.pooled[0], atol=2e-5)


def test_a_pair_has_segments_offsets_and_a_probability():
    out = BERT.encode("Owls", " The [SEP]")
    assert out.tokens == [
        ["[CLS]", "owl", "##s", "[SEP]", "the", "[UNK]", "[UNK]", "[UNK]", "[SEP]"]
    ]
    assert out.segments.tolist() == [[0] * 4 + [1] * 5]
    assert out.offsets[0][1:5] == [(0, 3), (3, 4), (0, 0), (1, 4)]
    follows = jax.nn.softmax(directly(out.ids[0], out.segments[0]).logits["nsp"])[0, 0]
    assert BERT.next_sentence_probability("Owls", " The [SEP]") == pytest.approx(
        float(follows), abs=1e-5
    )


def test_overlong_text_is_cut_only_on_request(caplog):
    with pytest.raises(InputError, match="Text 1 has 102 tokens, and the model takes 64"):
        BERT.encode(["owl", "owl " * 100])
    out = BERT.encode(["owl " * 100] * 2, ["the the", "the " * 90], truncate=True)
    assert [(row.count("owl"), row.count("the")) for row in out.tokens] == [(59, 2), (31, 30)]
    assert "Cut 2 text(s)" in caplog.text


def test_empty_input():
    assert BERT.encode([]).sequence.shape == (0, 0, 16)
    assert BERT.encode([""]).tokens == [["[CLS]", "[SEP]"]]


def test_each_mask_gets_its_likeliest_tokens():
    masks = BERT.fill_mask("The [MASK] hunts [MASK].", top_k=3)
    the, hunts, stop = BERT.tokenizer.encode("the hunts .").ids
    expected = jax.nn.softmax(directly([2, the, 4, hunts, 4, stop, 3]).logits["mlm"])[0]
    for candidates, row in zip(masks, (expected[2], expected[4]), strict=True):
        assert [c.id for c in candidates] == np.argsort(-row)[:3].tolist()
        assert [c.probability for c in candidates] == pytest.approx(
            np.sort(row)[::-1][:3], abs=1e-5
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BERT.encode(["a"], layers=[3]), "no layer 3"),
        (lambda: BERT.encode(["a", "b"], ["c"]), "2 texts but 1 pairs"),
        (lambda: BERT.encode([("a", "b")]), "Text 0 is not a string"),
        (lambda: BERT.fill_mask("no mask"), r"no \[MASK\]"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
