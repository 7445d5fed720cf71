import numpy as np
import pytest

from bert_jax.data.randomness import Keys, mix


def test_mix_gives_splitmix64s_published_first_output():
    assert int(mix(0)) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000, 2**16 + 1])
def test_a_shuffle_is_a_permutation(size):
    assert sorted(Keys.from_seed(0).permute(np.arange(size), size)) == list(range(size))


def test_a_shuffle_sends_an_index_anywhere():
    places = Keys.from_seed(0).spread(50_000).permute(np.full(50_000, 3), 100)
    assert ((np.bincount(places) - 500) ** 2 / 500).sum() < 160  # chi-squared, 99 degrees
    order = Keys.from_seed(1).permute(np.arange(50_000), 50_000)
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.02
