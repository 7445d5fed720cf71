"""The training loop: a step, and then the callbacks.

Logging, evaluation, saving and stopping are all callbacks. `callbacks/standard.py` lists them.

A phase is a stretch of steps at one length: in the paper, 128 and then 512. `run.stage` is
pre-training or fine-tuning, and gives the batches. `run.programs.train` is `Step.train`, compiled.
"""

import contextlib

from bert_jax.training.callbacks import Run
from bert_jax.training.step_inputs import step_inputs


def train(run: Run) -> None:
    """Trains until the last step, or until a callback stops the run."""
    with contextlib.ExitStack() as stack:
        for callback in run.callbacks:
            callback.on_start(run)
            stack.callback(callback.on_end, run)
        if run.was_cut_short:  # A process died after it saved this step, but before it scored it.
            _call_back(run)

        for phase in run.remaining_phases:
            # Threads build the batches ahead, and the metrics stay on the devices until a callback
            # asks for them. So the host does not wait for one step before it starts the next.
            with step_inputs(run.stage, run.mesh, phase, run.step) as batches:
                for inputs in batches:
                    if run.is_over:
                        return
                    train_step = run.programs.train(phase, rows=len(inputs.batch["mask"]))
                    run.state, metrics = train_step(run.state, inputs)
                    run.advance(phase, metrics)
                    _call_back(run)


def _call_back(run: Run) -> None:
    for callback in run.callbacks:
        callback.after_step(run)
