"""Settings that change a step's speed and memory but not its results, and the ones to try next."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

from bert_jax.config.curriculum import Phase, phases_of
from bert_jax.data.inputs import round_up
from bert_jax.model import Architecture
from bert_jax.model.stack import REMAT_POLICIES
from bert_jax.parallel.mesh import platform_of
from bert_jax.tasks.objectives.chunked_loss import can_chunk
from bert_jax.training.sharded_steps import Steps

_PALLAS_BLOCKS = (512, 256, 128, 1_024)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """Values by config key for the whole run, and each phase's accumulation and remat."""

    keys: tuple[tuple[str, Any], ...]
    accumulations: tuple[int, ...]
    remats: tuple[bool, ...]

    @classmethod
    def of(cls, steps: Steps) -> Self:
        """The settings that a run would have. Those that it leaves to the devices are filled in."""
        config, count = steps.config, len(steps.config.curriculum.seq_lengths)
        names = ("pallas_attention", "pallas_block", "loss_chunks", "remat_policy")
        keys = {f"mesh.{axis}": steps.mesh.shape[axis] for axis in ("fsdp", "tensor")}
        keys |= {
            "train.scan": steps.scans,
            **{f"train.{name}": config.train[name] for name in names},
        }
        if config.optimizer.name == "muon":
            keys["optimizer.muon.split"] = config.optimizer.muon.split
        phases = {phase.index: phase for phase in phases_of(config)}  # Some may have no steps.
        accumulations = tuple(phases[n].accumulation if n in phases else 1 for n in range(count))
        remats = tuple(n in phases and phases[n].remat for n in range(count))
        return cls(tuple(keys.items()), accumulations, remats)

    def __getitem__(self, key: str) -> Any:
        return dict(self.keys)[key]

    def with_keys(self, changes: dict[str, Any]) -> Self:
        return dataclasses.replace(self, keys=tuple((dict(self.keys) | changes).items()))

    def with_phase(self, index: int, accumulation: int, remat: bool) -> Self:
        accumulations, remats = list(self.accumulations), list(self.remats)
        accumulations[index], remats[index] = accumulation, remat
        return type(self)(self.keys, tuple(accumulations), tuple(remats))

    def changes(self) -> dict[str, Any]:
        """What to set in a config. The first phase's values go into the `train` keys.

        Otherwise the flags would shadow a `train` key on the user's command line, which is refused.
        """
        keys = dict(self.keys) | ({} if any(self.remats) else {"train.remat_policy": "full"})
        for name, values in (("accumulation", self.accumulations), ("remat", self.remats)):
            others = tuple(None if value == values[0] else value for value in values)
            keys[f"train.{name}"] = values[0]
            keys[f"curriculum.{name}s"] = others if len(set(values)) > 1 else None
        return keys

    def of_phase(self, phase: Phase) -> dict[str, Any]:
        """The settings that one phase's step depends on."""
        keys, remat = dict(self.keys), self.remats[phase.index]
        keys |= {"accumulation": self.accumulations[phase.index], "remat": remat}
        unread = ["train.remat_policy"] * (not remat)
        unread += ["train.pallas_block"] * (not self["train.pallas_attention"])
        return {key: value for key, value in keys.items() if key not in unread}

    def plain(self) -> Self:
        """The form that the others are checked against: no kernel, scan or chunks."""
        off = {"train.pallas_attention": False, "train.scan": False, "train.loss_chunks": 1}
        return self.with_keys(off)

    def leaner(self, phase: Phase, devices: int) -> Iterator[Self]:
        """Yields this candidate, and then ones that need ever less memory in the phase."""
        rows = phase.batch_size * self["mesh.tensor"] // devices
        accumulation, remat = self.accumulations[phase.index], self.remats[phase.index]
        yield self
        for factor in range(accumulation + 1, rows + 1):
            if rows % factor == 0 and factor >= 2 * accumulation:
                yield self.with_phase(phase.index, accumulation := factor, remat)
        if not remat:
            yield self.with_phase(phase.index, accumulation, True)


Move = Callable[[Candidate], Candidate]  # from the best candidate so far to the next to try


def moves(steps: Steps) -> Iterator[Move]:
    """Yields the changes to try, the likeliest gains first."""
    config, devices = steps.config, steps.mesh.size
    arch, phases = Architecture.from_config(config.model), phases_of(config)
    if tries_pallas(steps):
        longest = round_up(max(phase.seq_length for phase in phases), 128)
        for block in dict.fromkeys(min(block, longest) for block in _PALLAS_BLOCKS):
            yield _setting({"train.pallas_attention": True, "train.pallas_block": block})
        yield _setting({"train.pallas_attention": False})
    yield _setting({"train.scan": not steps.scans})
    for fsdp in _powers_of_two(math.gcd(devices // steps.mesh.shape["tensor"], arch.hidden_size)):
        yield _setting({"mesh.fsdp": fsdp})
    for phase in phases:  # Remat may pay for itself, if the batch then needs fewer parts.
        for factor, remat in ((1, False), (0.5, None), (0.5, None), (2, False), (0.25, True)):
            yield functools.partial(_rescaled, phase.index, factor, remat)
    for policy in REMAT_POLICIES:
        yield _setting({"train.remat_policy": policy})
    for chunks in (1, 4) if can_chunk(steps.objective) else ():
        yield _setting({"train.loss_chunks": chunks})
    if config.optimizer.name == "muon" and devices > 1:
        yield _setting({"optimizer.muon.split": not config.optimizer.muon.split})
    for tensor in _powers_of_two(math.gcd(devices, arch.num_heads, arch.intermediate_size, 4)):
        yield functools.partial(_with_tensor_axis, tensor, devices)


def _setting(changes: dict[str, Any]) -> Move:
    return lambda best: best.with_keys(changes)


def _rescaled(index: int, factor: float, remat: bool | None, best: Candidate) -> Candidate:
    accumulation = max(1, round(best.accumulations[index] * factor))
    return best.with_phase(index, accumulation, best.remats[index] if remat is None else remat)


def _with_tensor_axis(size: int, devices: int, best: Candidate) -> Candidate:
    fsdp = math.gcd(best["mesh.fsdp"], devices // size)
    return best.with_keys({"mesh.tensor": size, "mesh.fsdp": fsdp})


def tries_pallas(steps: Steps) -> bool:
    return platform_of(steps.mesh) == "tpu" and not steps.objective.needs_plain_attention()


def _powers_of_two(divided: int) -> list[int]:
    return [2**n for n in range(divided.bit_length()) if divided % 2**n == 0]
