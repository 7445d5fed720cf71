import dataclasses

import numpy as np
import pytest
from scipy import stats

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.tasks.finetuning import Finetuning
from bert_jax.tasks.supervised.packed_batches import PackedBatches
from bert_jax.training.run import run_training
from tests.support.runs import in_process
from tests.support.tasks import pairs_file, scored_pairs_file, task_config

TEXTS = ["old owl owl", "the river river of winter"]


@pytest.fixture(scope="module")
def run(unbroken, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embed")
    changes = {"data.dev": scored_pairs_file(folder / "dev.csv"), "train.steps": 40}
    changes |= {"train.log_every": 1, "train.checkpoint_every": 20, "train.keep_last": 2}
    config = task_config("embed", unbroken, pairs_file(folder / "train.csv"), changes)
    return config, folder / "run", run_training(config, folder / "run")


def test_it_learns_and_every_verb_gives_the_cosines_of_embed(run, bert, tmp_path, capsys):
    config, workdir, outcome = run
    assert outcome["spearman"] > bert.evaluate("embed", config.data.dev)["spearman"] + 5
    tuned, table = bert_jax.load(workdir), np.loadtxt(config.data.dev, str, delimiter=",")[1:]
    a, b = (tuned.embed(table[:, side].tolist()) for side in (0, 1))
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    expected = 100 * stats.spearmanr(cosines, table[:, 2].astype(float)).statistic
    assert outcome["spearman"] == pytest.approx(expected, abs=0.1)
    assert tuned.predict(*table[0, :2].tolist()) == pytest.approx(cosines[0], abs=1e-5)
    flags = ["--task=embed", f"--data={config.data.dev}"]
    in_process(capsys, "predict", *flags, f"--model={workdir}", f"--output={tmp_path}/a.tsv")
    _, scored = in_process(capsys, "evaluate", *flags, f"--predictions={tmp_path}/a.tsv")
    assert scored["spearman"] == pytest.approx(expected, abs=0.1)


def test_embed_uses_the_readout_that_was_trained(run, tmp_path):
    changes = {"train.steps": 1, "readout.layers": (0, 1)}
    tuned = bert_jax.train(checked(run[0], changes), tmp_path)
    a, b = tuned.embed(TEXTS)
    assert len(a) == 2 * tuned.module.arch.hidden_size
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert tuned.predict(*TEXTS) == pytest.approx(cosine, abs=1e-5)


def test_an_older_run_keeps_each_list_in_one_row(run, bert):
    model = {f"model.{name}": value for name, value in bert.config.model.items()}
    stage = Finetuning.open(checked(run[0], model | {"behavior_version": 2}), bert.tokenizer, 1)
    batch = stage.train_batch(stage.phases[0], 0)
    lists = PackedBatches(stage.objective.batches.examples, 16, 40, 0, 1)
    lists.examples = [dataclasses.replace(example, label=0) for example in lists.examples]
    rows = np.arange(batch.size)
    assert (batch.take(rows)["token_ids"] == lists.batch(0).take(rows)["token_ids"]).all()


def test_tables_of_the_wrong_kind_are_refused(run, tmp_path):
    config = run[0]
    for changes, message in (
        ({"data.train": config.data.dev}, "every row is taken for a match"),
        ({"data.text_columns": ("a", "b")}, "no such pair"),
    ):
        with pytest.raises(InputError, match=message):
            run_training(checked(config, changes), tmp_path)


@pytest.mark.full
def test_the_export_opens_in_sentence_transformers(run, tmp_path):
    from sentence_transformers import SentenceTransformer

    export(open_model(run[1]), tmp_path)
    theirs = SentenceTransformer(str(tmp_path), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(bert_jax.load(run[1]).embed(TEXTS), theirs, atol=1e-4)
