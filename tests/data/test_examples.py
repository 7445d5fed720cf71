import functools
from typing import NamedTuple

import numpy as np
import pytest

from bert_jax.config import checked
from bert_jax.data.corpus import Split
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.randomness import Keys
from tests.support.texts import numbered_split

SPLIT, TOKENIZER = numbered_split()
DOCUMENT_OF = np.searchsorted(
    SPLIT.sentence_starts[SPLIT.document_starts], SPLIT.tokens - 5, "right"
)


class Example(NamedTuple):
    a: np.ndarray  # places in the corpus
    b: np.ndarray
    label: int
    original: np.ndarray
    shown: np.ndarray
    chosen: np.ndarray


def stream(length=128, seed=0, split=SPLIT, **changes):
    config = checked({}, {name.replace("__", "."): value for name, value in changes.items()})
    return Examples(split, TOKENIZER, RowFormat.from_config(config), length, Keys.from_seed(seed))


def unpack(batch):
    for row in (
        {name: array[i] for name, array in batch.items()} for i in range(len(batch["mask"]))
    ):
        positions, original = row["mlm_positions"][row["mlm_weights"] > 0], row["token_ids"].copy()
        original[positions] = row["mlm_labels"][row["mlm_weights"] > 0]
        chosen = np.isin(np.arange(len(original)), positions)
        assert chosen.sum() == len(positions) and not (chosen & (original < 5)).any()
        assert (
            not original[row["mask"] == 0].any() and row["nsp_weights"].sum() == row["mask"].max()
        )
        for slot in range(row["mask"].max()):
            own = row["mask"] == slot + 1
            ids, segments = original[own], row["segment_ids"][own]
            a, b = ids[segments == 0], ids[segments == 1]
            assert (a[0], a[-1], ids[-1]) == (2, 3, 3) and len(a) > 2 and len(b) != 1
            if "position_ids" in row:
                assert row["position_ids"][own].tolist() == list(range(own.sum()))
                assert row["cls_positions"][slot] == own.argmax()
            label = row["nsp_labels"][slot]
            yield Example(a[1:-1] - 5, b[:-1] - 5, label, ids, row["token_ids"][own], chosen[own])


def epochs(examples, first=0, count=1):
    size = examples.rows_per_epoch
    return list(unpack(examples.batch(np.arange(first * size, (first + count) * size))))


@functools.cache
def sample(length=128, **changes):
    return epochs(stream(length, **changes), count=6)


def within_error(observed, expected):
    return (
        abs(np.mean(observed) - expected) <= 4 * (expected * (1 - expected) / len(observed)) ** 0.5
    )


def test_a_full_row_of_128_has_19_targets():
    counts = [e.chosen.sum() for e in sample() if len(e.original) == 128]
    assert len(counts) > 1000 and set(counts) == {19}


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize(
    ("length", "rate"), [(16, 0.15), (128, 0.4), (128, 0.01), (512, 0.15), (32, 1)]
)
def test_no_target_is_ever_dropped(length, rate, pack):
    for e in epochs(stream(length, masking__rate=rate, data__pack=pack)):
        wanted = max(1, round(rate * len(e.original)))
        assert e.chosen.sum() == min(wanted, len(e.a) + len(e.b))
        np.testing.assert_array_equal(e.shown[~e.chosen], e.original[~e.chosen])


@pytest.mark.parametrize(("mask", "random"), [(0.8, 0.1), (1, 0), (0, 0.8)])
def test_the_masking_mix(mask, random):
    examples = sample(masking__mask=mask, masking__random=random)
    shown, original = (
        np.concatenate([getattr(e, n)[e.chosen] for e in examples]) for n in ("shown", "original")
    )
    is_mask = shown == TOKENIZER.mask_id
    assert within_error(is_mask, mask) and shown[~is_mask].min(initial=5) >= 5
    assert (shown == original).mean() == pytest.approx(1 - mask - random, abs=0.008)


def test_every_position_is_as_likely_to_be_chosen():
    full = [e for e in sample() if len(e.original) == 128]
    for position in (1, 2, 60, 126):
        assert within_error(
            [e.chosen[position] for e in full if e.original[position] > 4], 19 / 125
        )


@pytest.mark.parametrize("changes", [{}, {"data__pack": True}, {"length": 16}])
def test_labels_are_true_and_balanced(changes):
    examples = sample(**changes)
    assert within_error([e.label for e in examples], 0.5)
    for e in examples:
        for span in (e.a, e.b):
            assert (np.diff(span) == 1).all() and DOCUMENT_OF[span[0]] == DOCUMENT_OF[span[-1]]
        assert (DOCUMENT_OF[e.a[0]] != DOCUMENT_OF[e.b[0]]) == e.label
        if e.label == 0:
            # Only truncation, which leaves the row full, may put a gap between them.
            gap = e.b[0] - e.a[-1] - 1
            assert gap == 0 or (0 < gap < 60 and len(e.original) == changes.get("length", 128))


def test_the_shape_of_a_pair_does_not_give_its_label_away():
    examples = sample()
    labels = np.array([e.label for e in examples])
    ends_sentence = np.isin([e.b[-1] + 1 for e in examples], SPLIT.sentence_starts)
    for feature in (
        [len(e.a) for e in examples],
        [len(e.original) for e in examples],
        ends_sentence,
    ):
        thresholds = np.unique(feature)[:, None]
        accuracy = ((np.array(feature) >= thresholds) == labels).mean(axis=1)
        assert abs(accuracy - 0.5).max() < 0.05


def test_one_example_in_ten_aims_short():
    split, _ = numbered_split(3, sentences=(4000, 4001), tokens=(2, 4))
    lengths = np.array(
        [len(e.original) for e in epochs(stream(32, split=split, objective__nsp=False))]
    )
    assert 0.075 < (lengths < 32).mean() < 0.115


@pytest.mark.parametrize("changes", [{}, {"data__pack": True}, {"objective__nsp": False}])
def test_each_epoch_shows_the_corpus_in_a_new_order(changes):
    # Sentences of one token fill a row exactly, so that truncation hides none of them.
    split, _ = numbered_split(100, tokens=(1, 2))
    examples, orders = stream(16, split=split, **changes), []
    for epoch in (0, 1, 10**6):
        seen = [
            np.concatenate([e.a, e.b[: 0 if e.label else None]]) for e in epochs(examples, epoch)
        ]
        counts = np.bincount(np.concatenate(seen), minlength=len(split.tokens))
        assert counts.min() == 1 and counts.mean() < 1.03
        orders.append([span[0] for span in seen])
    assert orders[0] != orders[1] != orders[2]


def test_rows_depend_only_on_seed_and_number():
    rows = np.array([230_400_000, 5, 77])
    together = stream(data__pack=True).batch(rows)
    for index, row in enumerate(rows):
        alone = stream(data__pack=True).batch(np.array([row]))
        assert all((alone[name][0] == together[name][index]).all() for name in together)
    assert (stream(seed=1, data__pack=True).batch(rows)["token_ids"] != together["token_ids"]).any()


def test_fixed_masks_come_round_again_in_another_order():
    def shown(examples, epoch):
        return [e.shown.tobytes() for e in epochs(examples, epoch)]

    fixed, fresh = stream(masking__copies=2), stream()
    assert shown(fixed, 0) != shown(fixed, 2) and sorted(shown(fixed, 0)) == sorted(shown(fixed, 2))
    for a, b in ((shown(fixed, 0), shown(fixed, 1)), (shown(fresh, 0), shown(fresh, 2))):
        assert len(set(a) & set(b)) < 0.01 * len(a)


def test_whole_words_are_chosen_together():
    examples = sample(masking__whole_word=True)
    for e in examples:
        continues = np.flatnonzero(
            ~TOKENIZER.word_start_table[e.original] & (np.roll(e.original, 1) > 4)
        )
        np.testing.assert_array_equal(e.chosen[continues], e.chosen[continues - 1])
        assert e.chosen.sum() <= max(1, round(0.15 * len(e.original)))
    assert np.mean([e.chosen.sum() for e in examples if len(e.original) == 128]) > 18.9


def test_without_nsp_b_always_follows_and_lone_sentences_are_kept():
    split, _ = numbered_split(200, sentences=(1, 3))
    examples = epochs(stream(split=split, objective__nsp=False))
    assert not any(e.label for e in examples) and any(len(e.b) == 0 for e in examples)
    assert sum(len(e.a) + len(e.b) for e in examples) == len(split.tokens)


def test_packing_fills_the_rows():
    plain, packed = (
        stream(512, data__pack=pack).batch(np.arange(100))["mask"] for pack in (False, True)
    )
    assert (plain > 0).mean() < 0.6 and (packed > 0).mean() > 0.9


def test_tokens_past_two_to_the_32(tmp_path):
    gap = 2**32  # A sparse file: the gap takes no room.
    tokens = np.memmap(tmp_path / "tokens", np.uint32, "w+", shape=gap + len(SPLIT.tokens))
    tokens[gap:] = SPLIT.tokens
    far = Split(tokens, SPLIT.sentence_starts + gap, SPLIT.document_starts)
    expected, found = stream().batch(np.arange(64)), stream(split=far).batch(np.arange(64))
    assert all((expected[name] == found[name]).all() for name in expected)
