"""ELECTRA, spans, sentence order and distillation, as runs."""

import shutil

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.checkpoints.writer import save_model
from bert_jax.config import checked
from bert_jax.config.files import load_config
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.training.run import finetune, pretrain
from tests.support.models import is_registered, saved_model
from tests.support.runs import column, flat, micro_config, weights
from tests.support.tasks import FITTING_SEED, task_config, task_file
from tests.support.texts import WORDS, wordpiece

SHORT = {"curriculum.seq_lengths": (32,), "curriculum.fractions": (1,), "train.steps": 8}
ELECTRA = {"objective.name": "electra", "objective.nsp": False, "model.embedding_size": 16}
RECIPES = {
    "electra": ELECTRA | {"data.pack": True},
    "distill": {"objective.name": "distill"},
    "spans and order": {"masking.spans": True, "objective.sop": True},
}
RECIPES = {name: keys for name, keys in RECIPES.items() if is_registered(keys)}


def write_teacher(corpus, folder, **changes):
    save_model(saved_model(open_tokenizer(corpus), **changes), files.as_path(folder))
    return str(folder)


@pytest.fixture(scope="module")
def teacher(corpus, tmp_path_factory):
    return write_teacher(corpus, tmp_path_factory.mktemp("teacher"), num_layers=4)


@pytest.fixture(scope="module")
def runs(corpus, teacher, tmp_path_factory):
    made = {}

    def run(name):
        if name not in made:
            own = {"objective.teacher": teacher} if name == "distill" else {}
            made[name] = (
                micro_config(corpus, RECIPES[name] | SHORT | own),
                tmp_path_factory.mktemp("run"),
            )
            pretrain(*made[name])
        return made[name]

    return run


@pytest.mark.parametrize("name", RECIPES)
def test_each_resumes_bit_for_bit(runs, name, tmp_path):
    config, workdir = runs(name)
    copy = shutil.copytree(workdir, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints/8")
    pretrain(config, copy)
    np.testing.assert_array_equal(weights(copy), weights(workdir))
    assert column(copy, "loss") == column(workdir, "loss")


@pytest.mark.parametrize("name", RECIPES)
def test_a_mixed_mesh_with_accumulation_gives_the_same_losses(runs, name, tmp_path, eight_devices):
    config, workdir = runs(name)
    mixed = {"mesh.fsdp": 2, "mesh.tensor": 2, "train.accumulation": 2, "eval.batches": 0}
    with eight_devices():
        pretrain(checked(config, mixed), tmp_path)
    for metric in ("loss", "grad_norm"):
        np.testing.assert_allclose(column(tmp_path, metric), column(workdir, metric), rtol=1e-4)


def test_the_teacher_is_not_saved_and_another_is_refused_on_resume(runs, corpus, teacher, tmp_path):
    config, workdir = runs("distill")
    assert not list(workdir.rglob("teacher")) and "teacher" not in open_model(workdir).params
    moved = shutil.copytree(teacher, tmp_path / "moved")
    copy = shutil.copytree(workdir, tmp_path / "copy")
    assert pretrain(checked(config, {"objective.teacher": moved}), copy)["step"] == 8
    other = write_teacher(corpus, tmp_path / "other", num_layers=3)
    with pytest.raises(InputError, match=r"fingerprint of objective\.teacher"):
        pretrain(checked(config, {"objective.teacher": other}), copy)


def test_a_student_starts_from_every_other_layer(corpus, teacher, tmp_path):
    changes = SHORT | {"train.steps": 1, "train.warmup": 1, "train.batch_size": 8}
    changes |= {"data.path": corpus, "objective.teacher": teacher, "eval.batches": 0}
    student = bert_jax.train(checked(load_config("pretrain:distill"), changes), tmp_path).params
    theirs = open_model(teacher).params
    expected = [theirs["embeddings"], theirs["encoder"]["layer_0"], theirs["encoder"]["layer_2"]]
    np.testing.assert_array_equal(flat(student), flat([*expected, theirs["mlm"]]))


def test_a_classifier_learns_the_teachers_labels_by_name(unbroken, tmp_path):
    file = task_file("classify", tmp_path)
    config = task_config("classify", unbroken, file, FITTING_SEED)
    taught = bert_jax.train(config, tmp_path / "teacher")
    backwards = jax.tree.map(lambda weight: weight[..., ::-1], taught.params["classifier"])
    model = open_model(tmp_path / "teacher")
    vars(model).update(labels=model.labels[::-1], params=model.params | {"classifier": backwards})
    save_model(model, files.as_path(tmp_path / "reversed"))
    changes = {"objective.teacher": tmp_path / "reversed", "objective.label_weight": 0.0}
    student = finetune(checked(config, changes), tmp_path / "student")
    assert student["accuracy"] > 90


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective.name": "distill"}, "needs a model in --config.objective.teacher"),
        ({"objective.teacher": "own"}, "mlm does not learn from a teacher"),
        ({"objective.temperature": 3}, "no effect without objective.teacher"),
        ({"objective.name": "distill", "objective.teacher": "words"}, "another vocabulary"),
        ({"objective.name": "distill", "objective.teacher": "headless"}, "has no mlm head"),
        (
            {
                "objective.name": "distill",
                "objective.teacher": "own",
                "objective.start_from_teacher": True,
            },
            "start_from_teacher=False",
        ),
    ],
)
def test_what_cannot_work_is_refused(corpus, teacher, tmp_path, changes, message):
    path = {"own": teacher, None: None}.get(
        kind := changes.get("objective.teacher"), tmp_path / "t"
    )
    if kind == "words":
        save_model(saved_model(wordpiece(*WORDS)), files.as_path(path))
    if kind == "headless":
        write_teacher(corpus, path, heads=())
    with pytest.raises(InputError, match=message):
        pretrain(micro_config(corpus, changes | {"objective.teacher": path}), tmp_path / "run")
