"""Everything that lays text out follows the tokenizer's template, here one of another shape."""

import numpy as np
import pytest

from bert_jax.config import checked
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.randomness import Keys
from bert_jax.inference.inputs import InputBuilder
from bert_jax.tokenization import Template
from tests.support.models import saved_model
from tests.support.texts import numbered_split

SPLIT, TOKENIZER = numbered_split(30, sentences=(2, 6), tokens=(2, 9))
TOKENIZER.template = Template(prefix=(2, 1), separator=(3, 3), suffix=(3, 1, 3))
UNMASKED = {"masking.mask": 0, "masking.random": 0}


def test_a_pair_is_joined_cut_and_found_again():
    ids, b_start, cut = TOKENIZER.template.join([10, 11, 12, 13], [20], limit=10)
    assert (ids, cut) == ([2, 1, 10, 11, 3, 3, 20, 3, 1, 3], 2)
    assert [ids[part] for part in TOKENIZER.template.text_slices(10, b_start)] == [[10, 11], [20]]
    made = InputBuilder(saved_model(TOKENIZER), truncate=False).from_text("0 1", "3", "")
    assert np.flatnonzero(made.word_starts).tolist() == [2, 3, 6] and made.offsets[3] == (2, 3)


@pytest.mark.parametrize(
    "changes", [{}, {"data.pack": True}, {"objective.nsp": False, "objective.full_sentences": True}]
)
def test_pretraining_rows_are_what_join_makes(changes):
    rows = RowFormat.from_config(checked(UNMASKED | changes))
    batch = Examples(SPLIT, TOKENIZER, rows, 32, Keys.from_seed(0)).batch(np.arange(20))
    for row, slot in np.argwhere(batch["nsp_weights"]):
        own = batch["mask"][row] == slot + 1
        ids, segments = batch["token_ids"][row, own].tolist(), batch["segment_ids"][row, own]
        b_start = int((segments == 0).sum())
        a, *b = (ids[part] for part in TOKENIZER.template.text_slices(len(ids), b_start))
        assert TOKENIZER.template.join(a, b[0] if b else None, 32) == (ids, b_start, 0)
        words = [index for index in a if index >= 5]
        assert a[0] >= 5 and words == list(range(a[0], a[0] + len(words)))
