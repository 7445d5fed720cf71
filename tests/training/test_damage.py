"""Flipped bits, and runs that blow up."""

import json
import math
import random
import shutil

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints import digests
from bert_jax.checkpoints.sources import open_model
from bert_jax.checkpoints.writer import CheckpointWriter, save_model
from bert_jax.config import checked
from bert_jax.data.corpus import Corpus
from bert_jax.errors import Diverged, InputError
from bert_jax.parallel.mesh import MeshShape, local_mesh
from bert_jax.storage import files
from bert_jax.training.callbacks.health import Health
from bert_jax.training.run import run_training
from bert_jax.training.sharded_steps import Steps
from tests.formats.test_stored import STORED
from tests.support.models import objective_of
from tests.support.runs import column, flat, micro_config, weights


def outcomes_of_flips(folder, read, count=100):
    """Each flip's error, once it is known that one without an error changed nothing."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
    rng, clean, errors = random.Random(0), read(), []
    # Half anywhere among the bytes, and half in a file at random, so that small files get some.
    sizes = [path.stat().st_size for path in paths]
    for path in rng.choices(paths, sizes, k=count // 2) + rng.choices(paths, k=count // 2):
        damaged = bytearray(whole := path.read_bytes())
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            assert read() == clean, path
        except InputError as error:
            errors.append(str(error))
        path.write_bytes(whole)
    return errors


def test_a_flipped_bit_in_a_checkpoint_is_caught_or_harmless(unbroken, corpus, tmp_path):
    shutil.copytree(unbroken / "checkpoints/8", tmp_path / "8")
    model = open_model(tmp_path / "8")
    steps = Steps(objective_of(model.config, 120), model.config, local_mesh())
    writer = CheckpointWriter(files.as_path(tmp_path), model.config, model.tokenizer)

    def read():
        opened, state = open_model(tmp_path / "8"), writer.restore(8, steps.state_shapes)
        return opened.config, opened.tokenizer, flat([opened.params, state]).tobytes()

    errors = outcomes_of_flips(tmp_path / "8", read)
    assert len(errors) > 60 and sum("damaged" in error for error in errors) > 0.9 * len(errors)


@pytest.mark.parametrize("version", [1, 2])
def test_a_flipped_bit_in_a_corpus_is_caught_or_harmless(corpus, tmp_path, version):
    copy = shutil.copytree(corpus if version == 2 else STORED / "version_1/corpus", tmp_path / "a")

    def read():
        opened = Corpus.open(copy)
        arrays = [*vars(opened.train).values(), *vars(opened.heldout).values(), opened.token_counts]
        return opened.tokenizer, opened.fingerprint, [array.tobytes() for array in arrays]

    assert len(outcomes_of_flips(copy, read)) > 60


def test_an_old_corpus_is_hashed_once_and_damage_names_the_file(tmp_path, monkeypatch):
    copy = shutil.copytree(STORED / "version_1/corpus", tmp_path / "a")
    Corpus.open(copy)
    with monkeypatch.context() as patch:
        patch.delattr("hashlib.file_digest")
        Corpus.open(copy)
    (copy / "train.sentences").write_bytes(b"\1" + (copy / "train.sentences").read_bytes()[1:])
    with pytest.raises(InputError, match=r"train\.sentences is damaged"):
        Corpus.open(copy)


def test_a_digest_is_the_same_on_any_mesh_and_sees_order(eight_devices):
    array = np.random.default_rng(0).normal(size=(8, 4, 6)).astype(np.float32)
    with eight_devices():
        mesh = MeshShape(2, 2).build(jax.devices())
    split = jax.device_put(array, jax.NamedSharding(mesh, jax.P("fsdp", "tensor")))
    found = digests.of_arrays({"a": array, "b": split, "c": array[::-1].copy(), "d": -array})
    assert found["a"] == found["b"] and len(set(found.values())) == 3


def test_damage_names_the_last_good_step_and_a_flag_goes_back_to_it(unbroken, corpus, tmp_path):
    copy = shutil.copytree(unbroken, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/20")
    for step, item in ((16, "params"), (12, "optimizer")):
        path = max(
            copy.glob(f"checkpoints/{step}/{item}/ocdbt*/d/*"), key=lambda p: p.stat().st_size
        )
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    with pytest.raises(InputError, match=r"(?s)16 is damaged.*--rewind_to=8"):
        run_training(micro_config(corpus), copy)
    run_training(micro_config(corpus), copy, rewind_to=8)
    np.testing.assert_array_equal(weights(copy), weights(unbroken))


def test_a_checkpoint_without_digests_must_at_least_be_finite(unbroken, tmp_path):
    model = open_model(unbroken)
    model.params["mlm"]["bias"] = np.full_like(model.params["mlm"]["bias"], np.nan)
    save_model(model, files.as_path(tmp_path))
    stored = json.loads((path := tmp_path / "run/metadata").read_text())
    path.write_text(json.dumps({k: x for k, x in stored.items() if "digest" not in k}))
    with pytest.raises(InputError, match=r"damaged.*mlm/bias is not finite"):
        bert_jax.load(tmp_path)


def test_a_run_that_blows_up_keeps_its_last_healthy_step(unbroken, corpus, tmp_path, caplog):
    run = shutil.copytree(unbroken, tmp_path / "run")
    for step in (12, 16, 20):
        shutil.rmtree(run / f"checkpoints/{step}")
    sane = micro_config(corpus, {"train.keep_last": 1})
    for _ in range(2):  # Nor does it count as finished the second time.
        with pytest.raises(Diverged, match=r"worse than an untrained.*\[4, 8, 20\].*--rewind_to=8"):
            run_training(checked(sane, {"train.learning_rate": 200}), run, accept_changes=True)
    assert "far above its best" in caplog.text
    blown = weights(run)
    for _ in range(2):  # The second time, as after a preemption, it does not go back again.
        run_training(sane, run, accept_changes=True, rewind_to=8)
    assert column(run, "loss") == column(unbroken, "loss") and not (run / "rewound/2").exists()
    np.testing.assert_array_equal(weights(run / "rewound/1/checkpoints/20"), blown)


@pytest.mark.parametrize(
    ("later", "is_healthy"),
    [([2.0, 5.0, 2.1], True), ([7.0] * 9, False), ([1e7], False), ([1e7, *[2.2] * 9], True)],
    ids=["a spike", "collapse", "explosion", "recovery"],
)
def test_health_tells_noise_from_collapse(later, is_healthy):
    health = Health()
    for step, loss in enumerate([*np.linspace(10.4, 2, 50), *[2.0] * 9, *later]):
        health.observe(loss, step == 0, math.log(30_522))
    assert health.is_healthy == is_healthy


def test_neither_a_new_phase_nor_one_bad_last_batch_is_a_blow_up():
    health = Health()
    for step, loss in enumerate([10.4, *[2.0] * 20, *[6.0] * 20]):
        health.observe(loss, step in (0, 21), math.log(30_522))
        assert health.is_healthy
    health = Health()
    for step, loss in enumerate([0.7, *[0.01] * 20, 9.0]):
        health.observe(loss, step == 0, math.log(2))
    assert not health.is_worse_than_untrained
