import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.data.packing import EMPTY, pack


@given(st.lists(st.integers(1, 32), max_size=200), st.integers(1, 9))
def test_every_item_is_placed_once_and_no_row_overflows(lengths, most):
    lengths = np.array(lengths, int)
    table = pack(lengths, 32, most)
    assert sorted(table[table != EMPTY]) == list(range(len(lengths)))
    assert all(0 < lengths[row[row != EMPTY]].sum() <= 32 for row in table)
    assert (np.diff((table == EMPTY).astype(int)) >= 0).all()


def test_it_comes_close_to_the_bound():
    lengths = np.random.default_rng(0).integers(10, 513, 20_000)
    assert len(pack(lengths, 512, 8)) < 1.02 * lengths.sum() / 512
