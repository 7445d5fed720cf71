"""What a run trains on and scores, when its documents are uneven or its corpora overlap."""

import numpy as np
import pytest

import bert_jax
from bert_jax.data.corpus import Corpus
from bert_jax.data.prepare import prepare, units
from bert_jax.data.prepare.sources import ReadOptions
from bert_jax.parts import MaskedLM, register
from tests.support.runs import column, micro_config
from tests.support.texts import wordpiece

TOKENIZER = wordpiece(*(f"w{n}" for n in range(4_000)))
ONE_STEP = {"train.steps": 1, "train.batch_size": 2_048, "masking.mask": 0, "masking.random": 0}
BATCHES = []


@register("recorded")
class Recorded(MaskedLM):
    def prepare(self, batch, keys):
        BATCHES.append(batch["token_ids"])
        return batch


def write_corpus(folder, sentences, shard_bytes=6_000, **options):
    """Document n has `sentences[n]` sentences, all of the word wn."""
    texts = (
        "\n".join(f"w{n} " * (4 + (n + k) % 5) for k in range(count))
        for n, count in sentences.items()
    )
    (text := folder.with_suffix(".txt")).write_text("\n\n".join(texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(units, "UNIT_BYTES", (shard_bytes, shard_bytes))
        prepare([str(text)], folder, TOKENIZER, ReadOptions("sentences"), workers=1, **options)
    return folder


def batches_of(path, workdir, length, changes):
    """The first is the one training batch, and the rest are held out."""
    keys = {"curriculum.seq_lengths": (length,), "curriculum.fractions": (1,)}
    keys |= {"objective.name": "recorded", "model.hidden_size": 8, "model.num_heads": 1}
    BATCHES.clear()
    bert_jax.train(micro_config(path, ONE_STEP | keys | changes), workdir)
    return [batch for batch in BATCHES if len(batch) > 1]


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """About 15% of the text is in one-sentence documents, which lie together."""
    sentences = {n: 40 if n < 400 else 1 for n in range(3_200)}
    return write_corpus(tmp_path_factory.mktemp("uneven") / "corpus", sentences)


@pytest.mark.parametrize("length", [32, 64])
@pytest.mark.parametrize("window", [20_000, 1_000])
def test_few_rows_are_empty_whatever_the_documents_lengths(uneven, tmp_path, length, window):
    changes = {"data.shuffle_tokens": window, "eval.batches": 0}
    [batch] = batches_of(uneven, tmp_path, length, changes)
    assert (empty := (~batch.any(axis=1)).mean()) < 0.05
    assert column(tmp_path, "empty_rows") == pytest.approx([empty])


@pytest.mark.parametrize("window", [2**26, 3_000], ids=["held whole", "in windows"])
def test_no_document_of_a_mixture_is_both_trained_on_and_scored(tmp_path, window):
    whole = write_corpus(tmp_path / "whole", dict.fromkeys(range(400), 3), heldout_fraction=0.05)
    part = write_corpus(tmp_path / "part", dict.fromkeys(range(100), 3), heldout_fraction=0.3)
    leaked = set(Corpus.open(part).heldout.tokens) & set(Corpus.open(whole).train.tokens)
    changes = {"objective.nsp": False, "data.shuffle_tokens": window}
    trained, *scored = batches_of(f"{whole},{part}", tmp_path / "run", 32, changes)
    assert len(leaked) > 10 and len(np.unique(trained)) > 350 and len(np.unique(scored)) > 20
    assert max(np.intersect1d(trained, scored)) < 5  # They share only special tokens.
