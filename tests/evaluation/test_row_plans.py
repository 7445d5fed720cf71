import numpy as np

from bert_jax.evaluation import row_plans
from tests.support.models import saved_model


def test_many_long_inputs_get_rows_of_several_lengths_on_a_cpu_alone():
    lengths = np.random.default_rng(0).normal(300, 90, 5_000).clip(5, 500).astype(int)
    plans = row_plans.plan_rows(lengths, 500, "cpu")
    placed = np.concatenate([table[table >= 0] for _, table in plans])
    assert sorted(placed) == list(range(5_000)) and 2 < len(plans) < 12
    assert all((lengths[table] * (table >= 0)).sum(1).max() <= n <= 500 for n, table in plans)
    assert lengths.sum() / sum(n * len(table) for n, table in plans) > 0.9
    assert len(row_plans.plan_rows(lengths, 500, "tpu")) == 1
    assert len(row_plans.plan_rows(lengths[:20], 500, "cpu")) == 1


def test_those_rows_give_the_same_vectors(bert, monkeypatch):
    model = type(bert)(saved_model(bert.tokenizer, (), max_positions=256))
    texts = ["owl " * count for count in (3, 140, 250, 135, 9)]
    packed = model.embed(texts)
    monkeypatch.setattr(row_plans, "_COMPILING_COST", 0)
    np.testing.assert_allclose(model.embed(texts), packed, atol=1e-5)
