"""The published peak FLOP/s of accelerators, for computing MFU."""

from collections.abc import Sequence
from typing import Any

# Dense bfloat16 FLOP/s of one chip.
TPU_FLOPS = {
    "v3": 123e12,
    "v4": 275e12,
    "v5e": 197e12,
    "v5p": 459e12,
    "v6e": 918e12,
    "7x": 2307e12,
}
# The same for one device, by JAX's `device_kind`. A v3 or 7x chip is two devices.
_DEVICE_FLOPS = {
    "TPU v3": TPU_FLOPS["v3"] / 2,
    "TPU v4": TPU_FLOPS["v4"],
    **dict.fromkeys(("TPU v5 lite", "TPU v5e"), TPU_FLOPS["v5e"]),
    **dict.fromkeys(("TPU v5", "TPU v5p"), TPU_FLOPS["v5p"]),
    **dict.fromkeys(("TPU v6 lite", "TPU v6e"), TPU_FLOPS["v6e"]),
    "TPU7x": TPU_FLOPS["7x"] / 2,
    **dict.fromkeys(("NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB"), 312e12),
    **dict.fromkeys(("NVIDIA A100-PCIE-40GB", "NVIDIA A100 80GB PCIe"), 312e12),
    **dict.fromkeys(("NVIDIA H100 80GB HBM3", "NVIDIA H200"), 989e12),
    "NVIDIA H100 PCIe": 756e12,
    "NVIDIA B200": 2250e12,
    "NVIDIA L4": 121e12,
    "NVIDIA L40S": 362e12,
}


def flops_of(device_kind: str) -> float | None:
    return _DEVICE_FLOPS.get(device_kind)


def peak_flops(devices: Sequence[Any]) -> float | None:
    """Returns the devices' total peak FLOP/s, or None if a device is of an unknown kind."""
    rates = [flops_of(device.device_kind) or 0 for device in devices]
    return sum(rates) if all(rates) else None
