import itertools
import json
import shutil
import tracemalloc

import numpy as np
import pytest

from bert_jax.data.corpus import Corpus
from bert_jax.data.prepare import blocks, prepare
from bert_jax.data.prepare import pipeline as prepare_module
from bert_jax.errors import InputError
from tests.support.processes import alone
from tests.support.runs import in_process, snapshot
from tests.support.texts import WORDS, documents, sentence_lines, wordpiece

TOKENIZER = wordpiece(*WORDS, ".")


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Four files, each a unit of several blocks, with documents that straddle the blocks."""
    monkeypatch.setattr(prepare_module, "UNIT_BYTES", 1)
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 1000)
    (tmp_path / "in").mkdir()
    for seed in range(4):
        (tmp_path / f"in/{seed}.txt").write_text(sentence_lines(10, seed))
    return [str(tmp_path / "in")]


def documents_in(split):
    sentences = [
        TOKENIZER.decode(s).capitalize()
        for s in np.split(split.tokens, split.sentence_starts[1:-1])
    ]
    return [sentences[a:b] for a, b in itertools.pairwise(split.document_starts)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_every_document_lands_whole_in_one_split(inputs, tmp_path):
    result = prepare(inputs, tmp_path / "out", TOKENIZER, heldout_fraction=0.1)
    corpus, given = (
        Corpus.open(tmp_path / "out"),
        [d for seed in range(4) for d in documents(10, seed)],
    )
    heldout = documents_in(corpus.heldout)
    assert len(heldout) == 4 and sorted(heldout + documents_in(corpus.train)) == sorted(given)
    assert (result["documents"], result["sentences"]) == (40, sum(map(len, given)))
    assert result["tokens"] == sum(len(s.split()) + 1 for d in given for s in d)
    np.testing.assert_array_equal(corpus.token_counts, np.bincount(corpus.train.tokens))


def test_the_output_does_not_depend_on_who_makes_it(inputs, tmp_path):
    prepare(inputs, tmp_path / "one", TOKENIZER, workers=1)
    for part in range(2):
        assert not prepare(inputs, tmp_path / "shared", TOKENIZER, workers=3, part=(part, 3))[
            "finished"
        ]
    prepare(inputs, tmp_path / "shared", TOKENIZER, workers=2)
    assert contents(tmp_path / "shared") == contents(tmp_path / "one")


def test_an_interrupted_run_is_not_a_corpus_and_resumes(inputs, tmp_path, monkeypatch):
    written, write = [], blocks.BlockWriter.write

    def interrupted(self, block, path):
        written.append(path.name)
        if len(written) == 10:
            raise KeyboardInterrupt
        write(self, block, path)

    monkeypatch.setattr(blocks.BlockWriter, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prepare(inputs, tmp_path / "out", TOKENIZER, workers=1)
    with pytest.raises(InputError, match="unfinished"):
        Corpus.open(tmp_path / "out")
    prepare(inputs, tmp_path / "out", TOKENIZER, workers=1)
    assert not set(written[:6]) & set(written[10:])
    prepare(inputs, tmp_path / "whole", TOKENIZER, workers=1)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_nothing_is_overwritten(inputs, tmp_path):
    first = prepare(inputs, tmp_path / "out", TOKENIZER)
    before = snapshot(tmp_path)
    assert prepare(inputs, tmp_path / "out", TOKENIZER) == first
    with pytest.raises(InputError, match="another tokenizer"):
        prepare(inputs, tmp_path / "out", wordpiece("owl"))
    with pytest.raises(InputError, match="holds other files"):
        prepare([str(tmp_path / "out")], inputs[0], TOKENIZER)
    assert snapshot(tmp_path) == before


def test_skips_and_unknown_tokens_are_counted(tmp_path, capsys):
    (tmp_path / "empty.txt").write_text("")
    (tmp_path / "a,b.txt").write_text("The owl.\n\x01\x02\nThe zebra.\n\n\x03\n")
    (tmp_path / "vocab").write_text("\n".join(TOKENIZER.vocab))
    flags = [f"--input={tmp_path}/*.txt,{tmp_path}/empty.txt", f"--input={tmp_path}/a,b.txt"]
    _, result = in_process(
        capsys, "prepare", *flags, f"--output={tmp_path}/out", f"--tokenizer={tmp_path}/vocab"
    )
    assert [result[f"skipped_{things}"] for things in ("files", "documents", "sentences")] == [
        1,
        1,
        2,
    ]
    assert (result["documents"], result["sentences"], result["unknown_rate"]) == (1, 2, 1 / 6)


def test_an_ascii_locale_changes_nothing(tmp_path):
    tokenizer = wordpiece("schön", "京", "都", ".", lowercase=False)
    (tmp_path / "vocab.txt").write_text("\n".join(tokenizer.vocab), encoding="utf-8")
    (tmp_path / "süß.txt").write_text("schön 京都.", encoding="utf-8")
    flags = [f"--input={tmp_path}/s*", f"--tokenizer={tmp_path}/vocab.txt", "--nolowercase"]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ended = alone(["prepare", *flags, f"--output={tmp_path}/out"], **ascii_only)
    assert ended.returncode == 0, ended.stderr
    assert Corpus.open(tmp_path / "out").train.tokens.tolist() == [5, 6, 7, 8]


def test_a_line_of_20_mb_is_read_in_bounded_memory_and_loses_no_word(tmp_path):
    (tmp_path / "in").write_text("The lighthouse keeper watches the lighthouse. " * 450_000)
    tracemalloc.start()
    result = prepare([str(tmp_path / "in")], tmp_path / "out", TOKENIZER)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result["sentences"], result["tokens"]) == (450_000, 7 * 450_000) and peak < 200e6


def test_a_vocabulary_past_65536(tmp_path):
    (tmp_path / "in").write_text("w69999 w3")
    prepare([str(tmp_path / "in")], tmp_path / "out", wordpiece(*(f"w{n}" for n in range(70_000))))
    assert Corpus.open(tmp_path / "out").train.tokens.tolist() == [70_004, 8]


def test_a_damaged_or_newer_corpus_is_refused(corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "copy")
    (copy / "train.tokens").write_bytes(b"\0\0")
    with pytest.raises(InputError, match=r"train\.tokens is missing or cut short"):
        Corpus.open(copy)
    (copy / "corpus.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        Corpus.open(copy)


@pytest.mark.full
@pytest.mark.long
def test_real_files(data, tmp_path, capsys):
    names = ",".join(str(data / name) for name in ("wikipedia", "books"))
    flags = ["--train_tokenizer=wordpiece", "--vocab_size=8192", "--vocab_sample_mb=2"]
    _, result = in_process(capsys, "prepare", f"--input={names}", f"--output={tmp_path}/a", *flags)
    assert (result["documents"], result["layouts"]) == (3041 + 8, {"wikiextractor": 50, "prose": 8})
    flags = [
        f"--input={data}/wikipedia-json",
        f"--output={tmp_path}/b",
        f"--tokenizer={tmp_path}/a",
    ]
    lines = (data / "wikipedia-json/wiki_00").read_bytes().count(b"\n")
    assert in_process(capsys, "prepare", *flags)[1]["documents"] == lines
