import numpy as np
import optax
import pytest

from bert_jax.config import checked
from bert_jax.config.registry import read
from bert_jax.model import Weight
from bert_jax.training.optimizers import OptimizerSettings


@pytest.mark.parametrize("name", ["adamw", "google_adam", "lamb"])
def test_five_steps_match_numpy(name):
    rng, options = (
        np.random.default_rng(0),
        read(OptimizerSettings, checked({"optimizer": {"name": name, "weight_decay": 0.3}})),
    )
    shapes = {"kernel": (3, 4), "tokens": (5, 2), "bias": (2, 2), "scale": (4,)}
    expected = {key: rng.normal(size=shape) for key, shape in shapes.items()}
    params = {"layer": {key: value.astype(np.float32) for key, value in expected.items()}}
    weights = {
        k: Weight(s, (None,) * len(s), k not in ("bias", "scale"), 0) for k, s in shapes.items()
    }
    optimizer = options.build(0.01, {"layer": weights})
    state, m, v = optimizer.init(params), dict.fromkeys(shapes, 0), dict.fromkeys(shapes, 0)
    for step, size in enumerate([5, 0.01, 1, 0.1, 2]):
        grads = {
            key: size * rng.normal(size=shape).astype(np.float32) for key, shape in shapes.items()
        }
        updates, state = optimizer.update({"layer": grads}, state, params)
        params = optax.apply_updates(params, updates)
        norm = np.sqrt(sum((g**2).sum() for g in grads.values()))
        for key, weight in expected.items():
            g = grads[key] / max(1, norm)
            m[key], v[key] = 0.9 * m[key] + 0.1 * g, 0.999 * v[key] + 0.001 * g**2
            c1, c2 = (
                (1, 1)
                if name == "google_adam"
                else (1 - 0.9 ** (step + 1), 1 - 0.999 ** (step + 1))
            )
            update = m[key] / c1 / (np.sqrt(v[key] / c2) + 1e-6)
            if key not in ("bias", "scale"):
                update += 0.3 * weight
                update *= np.linalg.norm(weight) / np.linalg.norm(update) if name == "lamb" else 1
            weight -= 0.01 * update
    for key, weight in expected.items():
        np.testing.assert_allclose(params["layer"][key], weight, atol=3e-6)
