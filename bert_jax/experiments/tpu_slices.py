"""TPU slices by gcloud's names, as devices to compile for on a machine that has none."""

import dataclasses
import importlib.util
import os
import re
from typing import Any, Self

from bert_jax.errors import InputError
from bert_jax.parallel.chips import TPU_FLOPS

GIB = 2**30


@dataclasses.dataclass(frozen=True)
class Chip:
    name: str
    flops_per_cycle: int  # of its matrix units
    hbm_bytes: int
    shapes: dict[int, str]  # a slice's topology, by the number in gcloud's name for it
    devices: int = 1  # how many JAX devices one chip is
    megacore: bool = False  # two cores as one device

    @property
    def flops(self) -> float:
        return TPU_FLOPS[self.name]

    @property
    def clock_hz(self) -> float:
        return self.flops / self.flops_per_cycle


# The number in a name counts cores, of which v3, v4 and v5p have two a chip.
_V3 = {8: "2x2", 32: "4x4", 64: "4x8", 128: "8x8", 256: "8x16", 512: "16x16", 1024: "16x32"}
_CUBES = {8: "2x2x1", 16: "2x2x2", 32: "2x2x4", 64: "2x4x4", 128: "4x4x4", 256: "4x4x8"}
_CUBES |= {512: "4x8x8", 1024: "8x8x8", 2048: "8x8x16", 4096: "8x16x16"}
_FLAT = {1: "1x1", 4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}

CHIPS = {
    chip.name: chip
    for chip in (
        Chip("v3", 131_072, 32 * GIB, _V3 | {2048: "32x32"}, devices=2),
        Chip("v4", 262_144, 32 * GIB, _CUBES, megacore=True),
        Chip("v5e", 131_072, 16 * GIB, _FLAT),
        Chip("v5p", 262_144, 95 * GIB, _CUBES, megacore=True),
        Chip("v6e", 524_288, 32 * GIB, _FLAT),
    )
}


@dataclasses.dataclass(frozen=True)
class Slice:
    chip: Chip
    size: int

    @classmethod
    def named(cls, name: str) -> Self:
        match = re.fullmatch(r"(\w+)-(\d+)", name.replace("v5litepod", "v5e"))
        if not match or match[1] not in CHIPS:
            raise InputError(
                f"--tpu: {name!r} is not a name like v5e-16. The chips are {', '.join(CHIPS)}."
            )
        chip, size = CHIPS[match[1]], int(match[2])
        if size not in chip.shapes:
            known = ", ".join(f"{chip.name}-{size}" for size in chip.shapes)
            raise InputError(f"--tpu: {name} is not a known slice. There are {known}.")
        return cls(chip, size)

    def devices(self) -> list[Any]:
        """Returns the devices to compile for. It loads libtpu, so call `keep_jax_local` first."""
        if importlib.util.find_spec("libtpu") is None:
            raise InputError(
                "Compiling for a TPU needs Linux and the tpu extra: pip install '.[tpu]'"
            )
        from jax.experimental import topologies

        options: dict[str, Any] = {"chip_config_name": "megacore"} if self.chip.megacore else {}
        if self.size == 1:
            options["chips_per_host_bounds"] = (1, 1, 1)
        shape = f"{self.chip.name}:{self.chip.shapes[self.size]}"
        return list(topologies.get_topology_desc(shape, "tpu", **options).devices)


def keep_jax_local() -> None:
    """Keeps JAX from claiming a TPU or querying the metadata service. Call it before the import."""
    os.environ.update(
        JAX_PLATFORMS="cpu",
        TPU_SKIP_MDS_QUERY="1",
        TPU_ACCELERATOR_TYPE="v5litepod-4",  # Any valid type: the topology sets the target.
        TPU_WORKER_HOSTNAMES="localhost",
        ALLOW_MULTIPLE_LIBTPU_LOAD="1",  # No chip is used, so no lock on one is needed.
    )
