"""A run of seconds, with dropout on: 12 steps at length 16, then 8 at 32.

FAULT="SIGNAL step|save STEP [HOST]" makes the process signal itself after that step, or as soon as
that step's save is under way. In place of a signal, WAIT_FOR_SLURM slows the first start of a job
down from there.
"""

import os
import signal
import time

from bert_jax.config import defaults


def get_config():
    if "FAULT" in os.environ:
        arrange(*os.environ["FAULT"].split())
    config = defaults()
    config.model.num_layers, config.model.hidden_size, config.model.num_heads = 1, 32, 8
    config.model.max_positions = 64
    config.train.steps, config.train.batch_size = 20, 8
    config.train.learning_rate, config.train.warmup = 3e-3, 2
    config.train.log_every, config.train.checkpoint_every, config.train.keep_last = 1, 4, 9
    config.curriculum.seq_lengths, config.curriculum.fractions = (16, 32), (0.6, 0.4)
    config.eval.standard_tokens = 0
    return config


def arrange(name, moment, step, host="0"):
    from bert_jax.checkpoints.writer import CheckpointWriter
    from bert_jax.training.callbacks import Run

    owner, method = (Run, "advance") if moment == "step" else (CheckpointWriter, "save")
    original, begin, writers = getattr(owner, method), CheckpointWriter.__init__, []
    CheckpointWriter.__init__ = lambda self, *rest: writers.append(self) or begin(self, *rest)

    def faulty(self, first, *rest):
        result = original(self, first, *rest)
        now = self.step if moment == "step" else first
        if name == "WAIT_FOR_SLURM":
            time.sleep(15 * (now >= int(step) and "SLURM_RESTART_COUNT" not in os.environ))
        elif now == int(step) and os.environ.get("BERT_JAX_HOST_INDEX", "0") == host:
            if moment == "step" and name == "SIGKILL":
                writers[-1].wait()  # for the save before it
            os.kill(os.getpid(), signal.Signals[name])
            if "BERT_JAX_NUM_HOSTS" in os.environ:
                time.sleep(2)  # JAX looks for a SIGTERM once a second.
        if now >= int(step) and "BERT_JAX_NUM_HOSTS" in os.environ:
            time.sleep(0.3)  # Hosts need a moment to agree, and these steps take none.
        return result

    setattr(owner, method, faulty)
