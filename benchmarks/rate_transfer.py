"""The held-out loss at each width and rate, in the standard form and under CompleteP.

    python -m benchmarks.rate_transfer CORPUS [--optimizers=adamw,muon] [--widths=32,64,128]

The first width is the base, where the two forms are one. Each model compiles once for all rates.
"best" is the rate with the least loss, and "fitted" the low point of a parabola through that loss
and its neighbours, against the rate's logarithm. Rates are in thousandths.
"""

import argparse

import numpy as np
from ml_collections import ConfigDict

from benchmarks.table import print_table
from bert_jax.cli.allocator import keep_freed_memory
from bert_jax.config import checked
from bert_jax.parallel.feed import to_devices
from bert_jax.parallel.mesh import local_mesh
from bert_jax.training.callbacks.evaluation import MeshEvaluator
from bert_jax.training.programs import Programs
from bert_jax.training.setup import set_up
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.step import StepInput
from bert_jax.training.workdir.start import StartFlags

LAYERS, HEAD_SIZE = 2, 16
# With these switches, so small a model gets past token frequencies within a few hundred steps.
RECIPE = {
    "model": {
        "num_layers": LAYERS,
        "pre_norm": True,
        "positions": "rotary",
        "attention_window": 4,
        "init_scale": 0.06,
        "dense_init_scale": 0.1,
        "dropout": 0.0,
        "attention_dropout": 0.0,
    },
    "objective": {"nsp": False},
    "masking": {"rate": 0.3},
    "data": {"short_rate": 0.0},
    "optimizer": {"beta2": 0.99},
    "curriculum": {"seq_lengths": (32,), "fractions": (1.0,)},
    "train": {"batch_size": 16, "warmup": 0.1, "learning_rate": 1e-3},
    "eval": {"batches": 64, "standard_tokens": 0},
}


def config_for(args: argparse.Namespace, optimizer: str, form: str, width: int) -> ConfigDict:
    keys = {"data.path": args.corpus, "train.steps": args.steps, "seed": args.seed}
    keys |= {"model.hidden_size": width, "model.num_heads": width // HEAD_SIZE}
    keys |= {"optimizer.name": optimizer, "model.parametrization": form}
    if form == "completep":
        keys["model.completep.base_hidden_size"] = args.widths[0]
        keys["model.completep.base_num_layers"] = LAYERS
    return checked(RECIPE, keys)


def heldout_losses(config: ConfigDict, rates: list[float]) -> list[float]:
    """The loss after a run at each multiple of the config's rate."""
    stage, mesh = set_up(config, None, StartFlags()).stage, local_mesh()
    stage.load_data()
    steps, [phase], seed = Steps(stage.objective, stage.config, mesh), stage.phases, config.seed
    programs, losses = Programs(steps), []
    batches = [to_devices(stage.train_batch(phase, step), mesh) for step in range(phase.stop)]
    train = programs.train(phase, phase.batch_size)
    for rate in rates:
        state = steps.initial_state(seed)
        for step, batch in enumerate(batches):
            scheduled = np.float32(rate * phase.schedule.learning_rate(step))
            state, _ = train(state, StepInput(batch, np.int32(seed), np.int32(step), scheduled))
        losses.append(stage.evaluate(phase, MeshEvaluator(programs, state, phase.stop))["mlm_loss"])
    return losses


def measure(args: argparse.Namespace, optimizer: str, form: str, width: int) -> dict[str, object]:
    losses = heldout_losses(config_for(args, optimizer, form, width), args.rates)
    best, fitted = int(np.nanargmin(losses)), "at the edge"
    if 0 < best < len(losses) - 1:
        near = slice(best - 1, best + 2)
        a, b, _ = np.polyfit(np.log(args.rates[near]), losses[near], 2)
        fitted = f"{np.exp(-b / (2 * a)):.1f}"
    return {
        "optimizer": optimizer,
        "form": "both" if width == args.widths[0] else form,
        "H": width,
        **{f"{rate:g}": f"{loss:.3f}" for rate, loss in zip(args.rates, losses, strict=True)},
        "best": f"{args.rates[best]:g}",
        "fitted": fitted,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--optimizers", default="adamw,muon")
    parser.add_argument("--widths", default="32,64,128", type=lambda x: [*map(int, x.split(","))])
    parser.add_argument(
        "--rates", default="1,2,4,8,16,32,64", type=lambda x: [*map(float, x.split(","))]
    )
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    keep_freed_memory()
    base, *wider = args.widths
    models = [("standard", base), *((f, w) for f in ("standard", "completep") for w in wider)]
    print_table(
        measure(args, optimizer, form, width)
        for optimizer in args.optimizers.split(",")
        for form, width in models
    )


if __name__ == "__main__":
    main()
