"""Whatever a user does to a workdir, it delivers the model that its record describes.

The optimizer here adds the learning rate to one weight. So the rates of all the steps that made a
model can be read off that model, and compared with a ledger that is kept by hand.
"""

import dataclasses
import json
import pathlib
import shutil
import signal
import tempfile

import hypothesis
import jax
import optax
import pytest
from hypothesis import strategies
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import bert_jax
from bert_jax import InputError, Interrupted
from bert_jax.parts import Callback, Optimizer, register
from tests.support.runs import micro_config, rows, snapshot

QUICK = {"optimizer.name": "tally", "train.decay": "constant", "train.warmup": 0, "eval.batches": 0}
QUICK |= {"train.checkpoint_every": 2, "train.keep_last": 1, "curriculum.fractions": (1, 0)}
KEEPING = strategies.sampled_from([{}, {"train.keep_every": 3}, {"train.keep_last": 99}])
RATES, STEPS_BEFORE_A_STOP = strategies.sampled_from([2**-6, 2**-4]), strategies.integers(1, 6)


@register("tally")
class Tally(Optimizer):
    def trains(self, name, weight):
        return name == "nsp/bias"

    def transformation(self, learning_rate, weights):
        return optax.stateless(
            lambda grads, _: jax.tree.map(lambda x: 0 * x + learning_rate, grads)
        )


class Interrupt(Callback):
    every = 1

    def __init__(self, step):
        self.step = step

    def after_step(self, run):
        if run.step == self.step - 1:  # The signal is noticed after the next step.
            signal.raise_signal(signal.SIGINT)


@dataclasses.dataclass
class Ledger:
    path: pathlib.Path
    steps: int
    rate: float
    tallies: list  # the weight at step 0, 1, ...
    kept: dict = dataclasses.field(default_factory=dict)  # the tally in each path that must open


def tally_of(source):
    return float(bert_jax.load(source).params["nsp"]["bias"][0])


class Moves(RuleBasedStateMachine):
    def __init__(self, corpus, bert):
        super().__init__()
        self.corpus, self.bert, self.folder = corpus, bert, pathlib.Path(tempfile.mkdtemp())
        self.source, self.is_replaced, self.parents = self.folder / "source", False, []
        self.put_source(0)

    def teardown(self):
        shutil.rmtree(self.folder)

    def put_source(self, tally):
        params = jax.tree.map(lambda x: x, self.bert.params)
        params["nsp"]["bias"] = 0 * params["nsp"]["bias"] + tally
        shutil.rmtree(self.source, ignore_errors=True)
        self.bert.replace(params=params).save(self.source)

    @property
    def step(self):
        return len(self.run.tallies) - 1

    def start(self, keeping={}, stop_after=99, **flags):  # noqa: B006
        """Runs the ledger's settings, and notes what should come of that."""
        run, first = self.run, self.step
        last = min(run.steps, first + 1 + stop_after)
        keys = {
            "init_from": str(self.source),
            "train.steps": run.steps,
            "train.learning_rate": run.rate,
        }
        config = micro_config(self.corpus, QUICK | keeping | keys)
        callbacks = [Interrupt(last)] if last < run.steps else []
        try:
            bert_jax.train(config, run.path, callbacks=callbacks, **flags)
            assert last == run.steps
        except Interrupted:
            assert last < run.steps
        for step in range(first + 1, last + 1):
            run.tallies.append(run.tallies[-1] + run.rate)
            is_milestone = "train.keep_every" in keeping and step % 3 == 0
            is_among_many = "train.keep_last" in keeping and (step % 2 == 0 or step == last)
            if step == run.steps or is_milestone or is_among_many:
                run.kept[run.path / f"checkpoints/{step}"] = run.tallies[-1]

    def refuses(self, message, changes={}, **flags):  # noqa: B006
        before, ledger = snapshot(self.run.path), self.run
        self.run = dataclasses.replace(ledger, **changes)
        with pytest.raises(InputError, match=message):
            self.start(**flags)
        self.run = ledger
        assert snapshot(ledger.path) == before

    def earlier_step(self, data):
        return data.draw(strategies.sampled_from(bert_jax.load(self.run.path).steps))

    @initialize(keeping=KEEPING, stop_after=STEPS_BEFORE_A_STOP)
    def train(self, keeping, stop_after):
        self.run = Ledger(self.folder / "run0", 7, 2**-5, [0.0])
        self.start(keeping, stop_after)

    @rule(keeping=KEEPING, stop_after=STEPS_BEFORE_A_STOP)
    def resume(self, keeping, stop_after):
        if self.is_replaced:
            self.refuses("fingerprint of init_from", accept_changes=True)
            shutil.rmtree(self.source)  # A run that has begun can do without.
            self.is_replaced = False
        self.start(keeping, stop_after)

    @precondition(lambda self: not self.is_replaced)
    @rule(
        rate=RATES,
        more=strategies.sampled_from([0, 3, 5]),
        keeping=KEEPING,
        stop=STEPS_BEFORE_A_STOP,
    )
    def extend_or_change_the_rate(self, rate, more, keeping, stop):
        changes = {"rate": rate, "steps": self.run.steps + more}
        if (rate, more) == (self.run.rate, 0):
            return
        if self.step == changes["steps"]:
            return self.refuses("Nothing is left to train", changes, accept_changes=True)
        self.refuses("--accept_changes", changes)
        self.run = dataclasses.replace(self.run, **changes)
        self.start(keeping, stop, accept_changes=True)

    @precondition(lambda self: not self.is_replaced)
    @rule(data=strategies.data(), stop_after=STEPS_BEFORE_A_STOP)
    def rewind_and_lower_the_rate(self, data, stop_after):
        run, step = self.run, self.earlier_step(data)
        if step == self.step:
            return
        aside = run.path / f"rewound/{len(list(run.path.glob('rewound/*'))) + 1}/checkpoints"
        for path in [p for p in run.kept if p.parent.parent == run.path and int(p.name) > step]:
            run.kept[aside / path.name] = run.kept.pop(path)
        run.tallies, run.rate = run.tallies[: step + 1], run.rate / 2
        self.start({}, stop_after, rewind_to=step, accept_changes=True)
        self.start({}, stop_after, rewind_to=step, accept_changes=True)  # as a launcher would

    @precondition(lambda self: not self.is_replaced)
    @rule(data=strategies.data(), rate=RATES, keeping=KEEPING, stop_after=STEPS_BEFORE_A_STOP)
    def branch(self, data, rate, keeping, stop_after):
        parent, step = self.run, self.earlier_step(data)
        self.parents.append((parent.path, snapshot(parent.path)))
        self.run = Ledger(
            self.folder / f"run{len(self.parents)}", step + 5, rate, parent.tallies[: step + 1]
        )
        self.start(keeping, stop_after, branch_from=parent.path / f"checkpoints/{step}")

    @rule()
    def replace_the_source(self):
        self.put_source(1)
        self.is_replaced = True

    @rule(name=strategies.sampled_from(["", "checkpoints/99"]))
    def save_into_it(self, name):
        with pytest.raises(InputError):
            self.bert.save(self.run.path / name)

    @invariant()
    def the_model_is_the_one_that_the_record_describes(self):
        run = self.run
        record = json.loads((run.path / "config.json").read_text())["train"]
        assert (record["steps"], record["learning_rate"]) == (run.steps, run.rate)
        assert tally_of(run.path) == run.tallies[-1]

    @invariant()
    def every_step_once_kept_or_finished_opens(self):
        assert {path: tally_of(path) for path in self.run.kept} == self.run.kept
        assert all(snapshot(path) == before for path, before in self.parents)

    @invariant()
    def each_step_is_in_the_metrics_once(self):
        logged, tallies = rows(self.run.path), self.run.tallies
        assert [row["step"] for row in logged] == list(range(1, self.step + 1))
        assert [tallies[row["step"] - 1] + row["learning_rate"] for row in logged] == tallies[1:]


def test_any_sequence_of_moves_leaves_a_truthful_workdir(corpus, bert):
    settings = hypothesis.settings(
        max_examples=8,
        stateful_step_count=8,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(lambda: Moves(corpus, bert), settings=settings)
