import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.checkpoints.writer import save_model
from bert_jax.errors import InputError
from bert_jax.storage.files import as_path
from tests.support.families import AWKWARD
from tests.support.models import saved_model
from tests.support.runs import in_process
from tests.support.texts import WORDS, wordpiece

TEXTS = [" ".join(WORDS[:count]) for count in (3, 1, 12)]


def test_without_a_stated_pooling_it_is_the_mean(bert):
    out = bert.encode(TEXTS)
    expected = out.sequence.sum(axis=1) / out.mask.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(bert.embed(TEXTS), expected, atol=1e-6)


def test_a_stated_pooling_is_exported_read_and_used_by_features(tmp_path, capsys):
    stated = {"embed_pooling": "max", "embed_normalize": True, "embed_length": 6}
    export(saved_model(wordpiece(*WORDS), **stated), tmp_path / "model")
    bert = bert_jax.load(tmp_path / "model")
    largest = bert.encode(" ".join(WORDS[:4])).sequence[0].max(axis=0)
    np.testing.assert_allclose(bert.embed(TEXTS)[2], largest / np.linalg.norm(largest), atol=1e-5)
    (tmp_path / "lines").write_text("\n".join(TEXTS))
    flags = [f"--model={tmp_path}/model", f"--input={tmp_path}/lines", f"--output={tmp_path}/a.npy"]
    assert in_process(capsys, "features", *flags)[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), bert.embed(TEXTS), atol=1e-6)


def test_a_checkpoint_whose_modules_were_passed_over_gives_no_vectors(tmp_path):
    save_model(saved_model(wordpiece(*WORDS), embed_pooling="unknown"), as_path(tmp_path / "old"))
    with pytest.raises(InputError, match="not read"):
        bert_jax.load(tmp_path / "old").embed(TEXTS)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("intfloat/e5-small-v2", marks=pytest.mark.long),
        pytest.param(
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", marks=pytest.mark.long
        ),
    ],
)
def test_the_vectors_of_sentence_transformers(name, tmp_path):
    from sentence_transformers import SentenceTransformer

    texts = [*AWKWARD, "", "An owl. " * 200]
    ours = bert_jax.load(name).embed(texts)
    export(open_model(name), tmp_path)
    for source in (name, str(tmp_path)):
        np.testing.assert_allclose(ours, SentenceTransformer(source).encode(texts), atol=1e-4)


@pytest.mark.full
@pytest.mark.long
def test_the_scores_of_a_cross_encoder():
    from sentence_transformers import CrossEncoder

    name, questions = "cross-encoder/ms-marco-MiniLM-L6-v2", ["Where does the owl hunt?"] * 3
    theirs = CrossEncoder(name).predict(list(zip(questions, AWKWARD, strict=True)))
    np.testing.assert_allclose(bert_jax.load(name).predict(questions, AWKWARD), theirs, atol=1e-3)
