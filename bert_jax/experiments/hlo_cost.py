"""Adding up the TPU compiler's estimates in the text of a compiled program."""

import collections
import dataclasses
import math
import re
from typing import NamedTuple

_COLLECTIVES = (
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-broadcast",
    "collective-permute",
    "ragged-all-to-all",
    "reduce-scatter",
)
# These operations only name or allocate memory, and take no cycles.
_BOOKKEEPING = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_BOOKKEEPING_CALLS = {"AllocateBuffer", "ConcatBitcast"}

_COMPUTATION = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?[\]})]) ([a-z][a-z-]*)\((.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


class Array(NamedTuple):
    shape: tuple[int, ...]
    bytes: int


class _Instruction(NamedTuple):
    name: str
    result: str
    opcode: str
    rest: str


@dataclasses.dataclass
class Cost:
    """The cost of one run of a program on one device. A loop's body counts once per iteration."""

    cycles: int = 0
    # The sizes of the collectives' results, by kind.
    collective_bytes: collections.Counter[str] = dataclasses.field(
        default_factory=collections.Counter
    )
    # How often each kind of operation runs for which the compiler gave no estimate.
    unestimated: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


def cost_of(text: str) -> Cost:
    computations, entry = _parse(text)
    cost = Cost()
    seen: set[str] = set()

    def add_collectives(instruction: _Instruction, times: int) -> None:
        """Counts each collective once, although an overlapped one appears in several fusions."""
        kind = instruction.opcode.removesuffix("-start")
        channel = _attribute(r"channel_id=(\d+)", instruction) or instruction.name
        if kind in _COLLECTIVES and channel not in seen:
            seen.add(channel)
            arrays = _arrays(instruction.result)
            if instruction.opcode in ("all-gather-start", "collective-permute-start"):
                arrays = [array for array in arrays if array.shape]  # Scalars are semaphores.
                arrays = arrays[len(arrays) // 2 :]  # The first half are the operands.
            cost.collective_bytes[kind] += times * sum(array.bytes for array in arrays)
        for inner in computations.get(_attribute(r"calls=%([^\s,]+)", instruction) or "", []):
            add_collectives(inner, times)

    def walk(computation: str, times: int) -> None:
        for instruction in computations[computation]:
            add_collectives(instruction, times)
            if cycles := _attribute(r'"estimated_cycles":"(\d+)"', instruction):
                cost.cycles += times * int(cycles)
            elif instruction.opcode == "while":
                if (trips := _trip_count(instruction, computations)) is None:
                    cost.unestimated["loop of unknown length, counted once"] += times
                walk(_attribute(r"body=%([^\s,]+)", instruction) or "", times * (trips or 1))
            elif instruction.opcode == "call":
                walk(_attribute(r"to_apply=%([^\s,]+)", instruction) or "", times)
            elif kind := _unestimated_kind(instruction):
                cost.unestimated[kind] += times

    walk(entry, 1)
    return cost


def _parse(text: str) -> tuple[dict[str, list[_Instruction]], str]:
    computations: dict[str, list[_Instruction]] = {}
    entry, current = "", []
    for line in text.splitlines():
        if match := _COMPUTATION.match(line):
            current = computations[match[2]] = []
            entry = match[2] if match[1] else entry
        elif match := _INSTRUCTION.match(line):
            current.append(_Instruction(*match.groups()))
    return computations, entry


def _attribute(pattern: str, instruction: _Instruction) -> str | None:
    return match[1] if (match := re.search(pattern, instruction.rest)) else None


def _arrays(result: str) -> list[Array]:
    arrays = []
    for bits, dimensions in _ARRAY.findall(result):
        shape = tuple(int(size) for size in dimensions.split(",") if size)
        arrays.append(Array(shape, math.prod(shape) * int(bits or 8) // 8))
    return arrays


def _trip_count(loop: _Instruction, computations: dict[str, list[_Instruction]]) -> int | None:
    if known := _attribute(r'"known_trip_count":\{"n":"(\d+)"', loop):
        return int(known)
    # Scans and the partitioner's loops count from 0 while they are below a constant.
    condition = computations[_attribute(r"condition=%([^\s,]+)", loop) or ""]
    limits = [_attribute(r"^(\d+)\)", step) for step in condition if step.opcode == "constant"]
    if "direction=LT" in condition[-1].rest and len(limits) == 1 and limits[0]:
        return int(limits[0])
    return None


def _unestimated_kind(instruction: _Instruction) -> str | None:
    opcode = instruction.opcode
    if opcode in _BOOKKEEPING or opcode.endswith("-done"):
        return None
    if opcode == "custom-call":
        target = _attribute(r'custom_call_target="([^"]+)"', instruction)
        return None if target in _BOOKKEEPING_CALLS else f"custom-call {target}"
    if opcode == "fusion":  # Named after what it does, as in "scatter_fusion.3".
        return re.sub(r"\..*", "", instruction.name)
    if opcode not in _COLLECTIVES and not any(array.shape for array in _arrays(instruction.result)):
        return "scalar arithmetic"
    return opcode.removesuffix("-start")
