import sys

import pytest

from bert_jax.cli import main
from bert_jax.errors import InputError
from bert_jax.tasks.pretraining import Pretraining
from tests.support.runs import in_process, pretrain_arguments, run

HELP_WITHOUT_JAX = """
import sys
from bert_jax.cli import main
for verb in main.VERBS:
    main.run([verb, "--help"])
assert main.run(["--help"])[0] == 0 and "jax" not in sys.modules
"""


def test_help_has_an_example_for_each_verb_and_does_not_wait_for_jax():
    ended = run([sys.executable, "-c", HELP_WITHOUT_JAX])
    assert ended.returncode == 0, ended.stderr
    assert all(f"\nbert-jax {verb} --" in ended.stdout for verb in main.VERBS)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pretain", "Did you mean pretrain"),
        ("pretrain --config=pretrain:tiny", "--workdir"),
        ("pretrain --config=pretrain:tiny --workdri=x", "Did you mean --workdir"),
        ("pretrain --config=pretrain:tiny --workdir=x --config.trian.steps 5", "mean train.steps"),
        ("pretrain --config=pretrain:huge --workdir=x", "no variant 'huge'"),
        ("pretrain --config=nothing.py --workdir=x", "neither a file nor a shipped config"),
        ("prepare --input=a b --output=x", "only flags, not 'b'"),
        ("prepare --input=a --output=x", "--tokenizer=SOURCE or --train_tokenizer"),
        ("prepare --input=a --output=x --train_tokenizer=wordpiece", "no file found at a"),
        ("export --model=./absent --output=x", "does not exist"),
        ("export --model=s3://a/b --output=x", "only local paths and gs://"),
    ],
)
def test_bad_input_exits_2_with_a_short_message(capsys, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    code, printed = in_process(capsys, *command.split())
    assert code == 2 and message in printed and "Traceback" not in printed
    assert not list(tmp_path.iterdir())


def test_a_host_that_alone_meets_bad_input_does_not_wait_for_the_others(
    corpus, tmp_path, monkeypatch
):
    def damaged(*_):
        raise InputError("A shard is damaged.")

    assert main.run(pretrain_arguments(tmp_path / "missing", tmp_path / "a")) == (2, True)
    monkeypatch.setattr(Pretraining, "train_batch", damaged)
    assert main.run(pretrain_arguments(corpus, tmp_path / "b")) == (2, False)
