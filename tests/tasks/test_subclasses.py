"""A task that overrides a method does not inherit the flags that described the old one."""

import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config import checked
from bert_jax.parts import Classification, register
from bert_jax.tasks.supervised.base import find_task
from tests.support.runs import in_process
from tests.support.tasks import classify_file, task_config


class Doubled:
    def loss(self, logits, batch):
        return 2 * super().loss(logits, batch)


@register("doubled")
class FromAMixin(Doubled, Classification):
    pass


@register("doubled_again")
class Declared(FromAMixin):
    takes_teacher = takes_weighting = True


@register("first_rows_twice")
class OwnReader(Classification):
    def read_records(self, source, config, labelled):
        records = super().read_records(source, config, labelled)[:5]
        return [record._replace(texts=record.texts * 2) for record in records]


@pytest.mark.parametrize("keys", [{"data.class_weights": "balanced"}, {"objective.teacher": "m"}])
def test_another_loss_takes_no_weights_or_teacher_until_it_says_so(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        find_task("doubled").check_config(checked({"task": "doubled"}, keys))
    find_task("doubled_again").check_config(checked({"task": "doubled_again"}, keys))


def test_predict_reads_a_file_as_the_subclass_does(unbroken, tmp_path, capsys):
    file = classify_file(tmp_path / "a.csv")
    config = task_config("classify", unbroken, file, {"task": "first_rows_twice", "train.steps": 1})
    assert bert_jax.train(config, tmp_path / "run").predict("owl", "owl").label
    flags = [f"--model={tmp_path}/run", f"--data={file}", f"--output={tmp_path}/out.tsv"]
    assert in_process(capsys, "predict", *flags)[1]["examples"] == 5
