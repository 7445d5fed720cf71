"""Compiling a run's real training steps for a TPU slice, to learn its cost beforehand."""

import datetime
import logging
import math
import re
from typing import Any

import jax
from ml_collections import ConfigDict

from bert_jax.checkpoints.sources import open_tokenizer
from bert_jax.config.checks import checked, named_models
from bert_jax.config.curriculum import Phase, key_of, phases_of
from bert_jax.errors import InputError
from bert_jax.experiments.hlo_cost import cost_of
from bert_jax.experiments.tpu_slices import GIB, Chip, Slice
from bert_jax.model import Architecture
from bert_jax.parallel import sharding
from bert_jax.storage import files
from bert_jax.tasks.objectives.pretraining_objective import build_objective
from bert_jax.tasks.pretraining import Pretraining, check_batches_split
from bert_jax.tokenization import placeholder_tokenizer
from bert_jax.training.flops import flops_per_step
from bert_jax.training.setup import build_mesh, check_config, stage_of
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.sources import SourceModels

log = logging.getLogger(__name__)

_ESTIMATE_NOTE = (
    "The times are the compiler's estimates. They leave out communication and `unestimated`."
)


def steps_for_slice(config: ConfigDict, tpu: Slice) -> Steps:
    """Returns the run's steps on the slice's mesh. It needs no TPU and no corpus."""
    check_config(config)
    sources, path = SourceModels(config), config.data.path
    tokenizer = sources.tokenizer
    if tokenizer is None and path and not files.is_remote(path) and files.as_path(path).exists():
        tokenizer = open_tokenizer(path)
    if tokenizer is None and (models := named_models(config)):
        tokenizer = open_tokenizer(models[0])
    if tokenizer is None:  # Use BERT's vocabulary size, unless the config states one.
        size = Architecture.from_config(config.model).vocab_size
        config, tokenizer = checked(config, {"model.vocab_size": size}), placeholder_tokenizer()
    config = sources.complete(config, tokenizer)
    log.info("Compiling for a vocabulary of %d; see model.vocab_size.", config.model.vocab_size)
    mesh = build_mesh(config, phases_of(config), tpu.devices())
    check_batches_split(config, sharding.batch_shards(mesh))
    arch = Architecture.from_config(config.model)
    objective = build_objective(config, arch, tokenizer, lambda plain: sources.adapt(plain, config))
    return Steps(objective, config, mesh)


def compile_for_slice(config: ConfigDict, name: str) -> dict[str, Any]:
    if stage_of(config) is not Pretraining:
        raise InputError(f"task is {config.task}, and compile takes pre-training configs only.")
    tpu = Slice.named(name)
    steps = steps_for_slice(config, tpu)
    phases = [_compile_phase(config, steps, phase, tpu.chip) for phase in phases_of(config)]
    fits = all(phase["fits"] for phase in phases)
    seconds = sum(p["steps"] * p["estimated_step_seconds"] for p in phases) if fits else None
    if seconds is not None:
        log.info(
            "Estimated run time: %s. %s", datetime.timedelta(seconds=round(seconds)), _ESTIMATE_NOTE
        )
    return {
        "tpu": name,
        "chips": steps.mesh.size // tpu.chip.devices,
        "mesh": dict(steps.mesh.shape),
        "dtype": steps.dtype.name,
        "fits": fits,
        "hbm_capacity_bytes": tpu.chip.hbm_bytes,
        "estimated_run_seconds": seconds,
        "note": _ESTIMATE_NOTE,
        "phases": phases,
    }


def _compile_phase(config: ConfigDict, steps: Steps, phase: Phase, chip: Chip) -> dict[str, Any]:
    log.info("Compiling the step of length %d. This takes minutes.", phase.seq_length)
    flops = flops_per_step(steps.objective, config, phase)
    report: dict[str, Any] = {
        "seq_length": phase.seq_length,
        "batch_size": phase.batch_size,
        "steps": phase.stop - phase.start,
        "flops": flops,
    }
    try:
        compiled = steps.lower_train(phase).compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        advice, needed = _advice(config, steps, phase, chip), _bytes_needed(str(error), chip)
        log.warning("  It does not fit: %s\n  %s", str(error).splitlines()[0][:300], advice)
        return report | {
            "fits": False,
            "hbm_bytes": needed,
            "estimated_cycles": None,
            "advice": advice,
        }

    memory: Any = compiled.memory_analysis()
    hbm = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    hbm = (hbm + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes) * chip.devices
    cost = cost_of(compiled.as_text() or "")
    seconds, collective_bytes = cost.cycles / chip.clock_hz, sum(cost.collective_bytes.values())
    mfu = flops / (steps.mesh.size / chip.devices * chip.flops * seconds)
    log.info(f"  HBM: {hbm / GIB:.2f} of {chip.hbm_bytes / GIB:.0f} GiB a chip")
    log.info(f"  Work: {flops / 1e12:.3g} TFLOP")
    log.info(f"  Collectives: {collective_bytes / 1e6:,.0f} MB a device")
    log.info(f"  Estimate: {cost.cycles / 1e6:.1f}M cycles, {seconds * 1e3:.1f} ms, MFU {mfu:.0%}")
    log.info(
        "  Without an estimate: %s",
        ", ".join(f"{n} {k}" for k, n in cost.unestimated.most_common()),
    )
    if not (fits := hbm <= chip.hbm_bytes):
        report["advice"] = _advice(config, steps, phase, chip)
        log.warning("  It does not fit. %s", report["advice"])
    return report | {
        "fits": fits,
        "hbm_bytes": hbm,
        "temporary_bytes": memory.temp_size_in_bytes * chip.devices,
        "collective_bytes": collective_bytes,
        "collectives": dict(cost.collective_bytes),
        "estimated_cycles": cost.cycles,
        "estimated_step_seconds": seconds,
        "unestimated": dict(cost.unestimated),
    }


def _bytes_needed(message: str, chip: Chip) -> int | None:
    """Returns the bytes per chip that an out-of-memory error asks for, if it names a size."""
    if match := re.search(r"(?:Used |temporaries \()([\d.]+)([KMGT])", message):
        return round(float(match[1]) * 1024 ** ("KMGT".index(match[2]) + 1)) * chip.devices
    match = re.search(r"\(size=(\d+)\)", message)
    return int(match[1]) * chip.devices if match else None


def _advice(config: ConfigDict, steps: Steps, phase: Phase, chip: Chip) -> str:
    """Returns a sentence on which keys to change so that the step fits in memory."""
    fsdp = steps.mesh.shape["fsdp"]
    leaves = jax.tree.leaves(steps.state_shapes)
    state = sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)
    can_split_state = steps.mesh.shape["data"] > 1
    rows = phase.batch_size // (sharding.batch_shards(steps.mesh) * phase.accumulation)
    if state * chip.devices > chip.hbm_bytes / 2 and can_split_state:
        return f"The training state takes most of it: raise mesh.fsdp from {fsdp}."
    options = []
    if rows > 1:
        factor = next(factor for factor in range(2, rows + 1) if rows % factor == 0)
        key = key_of(config, "accumulation", phase)
        options.append(f"raise {key} to {phase.accumulation * factor} or more")
    if not phase.remat:
        options.append(f"set {key_of(config, 'remat', phase)}=True")
    remedy = ", or ".join(options) or "raise mesh.tensor, or use a larger slice"
    return f"To keep the same results, {remedy}."
