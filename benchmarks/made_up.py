"""A vocabulary, text and a model at random, for a benchmark that may not download anything."""

import itertools
import pathlib
import string

import jax
import numpy as np

from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import checked
from bert_jax.config.registry import values_of
from bert_jax.configs import pretrain
from bert_jax.data.prepare import prepare
from bert_jax.data.prepare.sources import ReadOptions
from bert_jax.model import Architecture, Bert
from bert_jax.tokenization import SPECIAL_TOKENS, WordPiece

VOCAB_SIZE, PAIRS = 30_522, 16_384
_SENTENCE_TOKENS = (12, 38)  # A pair then has 53 on average, as in MRPC.


def write_inputs(folder: pathlib.Path, size: str) -> None:
    """`corpus`, `model`, `sentences.txt`, and `MRPC/train.tsv`."""
    letters = itertools.product(string.ascii_lowercase, repeat=4)
    words = ["".join(word) for word in itertools.islice(letters, VOCAB_SIZE - len(SPECIAL_TOKENS))]
    (folder / "vocab.txt").write_text("\n".join([*SPECIAL_TOKENS, *words]))
    tokenizer, rng = WordPiece.from_vocab_file(folder / "vocab.txt", True), np.random.default_rng(0)
    sentences = [
        " ".join(words[i] for i in rng.integers(len(words), size=length))
        for length in rng.integers(*_SENTENCE_TOKENS, 2 * PAIRS, endpoint=True)
    ]
    (folder / "sentences.txt").write_text("\n".join(sentences))
    documents = ("\n".join(sentences[i : i + 256]) for i in range(0, len(sentences), 256))
    (text := folder / "documents.txt").write_text("\n\n".join(documents))
    prepare([str(text)], folder / "corpus", tokenizer, ReadOptions(layout="sentences"), workers=1)

    rows = (f"{i % 2}\t{i}\t{i}\t{sentences[i]}\t{sentences[PAIRS + i]}" for i in range(PAIRS))
    (folder / "MRPC").mkdir()
    header = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String"
    (folder / "MRPC/train.tsv").write_text("\n".join([header, *rows]))

    arch = Architecture.from_config(pretrain.get_config(size).model, VOCAB_SIZE)
    shapes = Bert(arch).param_shapes()
    params = jax.tree.map(lambda x: 0.02 * rng.standard_normal(x.shape, np.float32), shapes)
    export(SavedModel("random", checked(values_of(arch)), tokenizer, params), folder / "model")
