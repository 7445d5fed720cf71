import json

import numpy as np
import pytest

from bert_jax.inference import features as features_module
from tests.support.runs import in_process


@pytest.fixture
def features(unbroken, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(features_module, "_VALUES_AT_ONCE", 200)  # several groups
    (tmp_path / "in").write_text("The lighthouses\n\nOld owl ||| hunts\n")
    flags = ["features", f"--model={unbroken}", f"--input={tmp_path}/in"]
    return lambda name, *more: in_process(capsys, *flags, f"--output={tmp_path / name}", *more)


@pytest.fixture(scope="module")
def expected(bert):
    """Each line's tokens, and its last two layers side by side."""
    lines = [
        bert.encode(*texts, layers=[-1, -2])
        for texts in (["The lighthouses"], [""], ["Old owl", "hunts"])
    ]
    return [
        (out.tokens[0], np.concatenate([out.layers[-1][0], out.layers[-2][0]], 1)) for out in lines
    ]


def test_sentence_vectors_are_means_by_default(features, expected, tmp_path):
    assert features("mean.npy", "--layers=-1,-2")[1]["examples"] == 3
    np.testing.assert_allclose(
        np.load(tmp_path / "mean.npy"), [v.mean(0) for _, v in expected], atol=1e-5
    )
    features("cls.npy", "--pooling=cls")
    np.testing.assert_allclose(
        np.load(tmp_path / "cls.npy"), [v[0, :32] for _, v in expected], atol=1e-5
    )


def test_words_are_their_first_pieces(features, expected, tmp_path):
    features("words.npz", "--per=word", "--layers=-1,-2")
    firsts = [
        v for line in expected for token, v in zip(*line, strict=True) if token[0] not in "[#"
    ]
    with np.load(tmp_path / "words.npz") as stored:
        assert stored["starts"].tolist() == [0, 2, 2, 5]
        np.testing.assert_allclose(stored["vectors"], firsts, atol=1e-5)


def test_json_lines_have_googles_layout(features, expected, tmp_path):
    features("out.jsonl", "--layers=-1,-2")
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [line["linex_index"] for line in lines] == [0, 1, 2]
    for line, (tokens, vectors) in zip(lines, expected, strict=True):
        assert [feature["token"] for feature in line["features"]] == tokens
        layers = line["features"][-1]["layers"]
        assert [layer["index"] for layer in layers] == [-1, -2]
        np.testing.assert_allclose(
            layers[0]["values"] + layers[1]["values"], vectors[-1], atol=1e-5
        )


def test_nothing_is_cut_or_replaced_unasked(features, tmp_path):
    (tmp_path / "in").write_text("owl\n" + "owl " * 100)
    code, message = features("out.npy")
    assert code == 2 and "in:2 has" in message and not (tmp_path / "out.npy").exists()
    assert features("out.npy", "--truncate")[1]["truncated"] == 1
    assert "exists" in features("out.npy", "--truncate")[1]
    assert features("out.npy", "--truncate", "--overwrite")[0] == 0
