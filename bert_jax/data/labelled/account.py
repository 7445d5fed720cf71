"""What the readers understood of one file, so that a run can say it."""

import collections
from collections.abc import Iterable

_MOST_NAMES = 30


class Account:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.columns: dict[str, str | None] = {}  # Each has its role, or None if it is unused.
        self._left_out: collections.Counter[str] = collections.Counter()  # by reason
        self._first_places: dict[str, str] = {}

    def leave_out(self, where: str, reason: str) -> None:
        self._left_out[reason] += 1
        self._first_places.setdefault(reason, where)

    def unused(self) -> list[str]:
        return [name for name, role in self.columns.items() if role is None]

    def lines(self) -> list[str]:
        """Returns a line for each role, one for the unused columns, and one for each omission."""
        by_role: dict[str | None, list[str]] = {}
        for name, role in self.columns.items():
            by_role.setdefault(role, []).append(name or "(no name)")
        unused = by_role.pop(None, None)
        lines = [f"{role}: {listed(names)}" for role, names in by_role.items()]
        lines += [f"unused columns: {', '.join(unused)}"] if unused else []
        return lines + [
            f"left out: {count:,} {reason}, first {self._first_places[reason]}"
            for reason, count in self._left_out.items()
        ]


def listed(names: Iterable[str]) -> str:
    """Returns the first names with commas between them, and the number of the others."""
    first = list(names)
    more = f" and {len(first) - _MOST_NAMES:,} more" if len(first) > _MOST_NAMES else ""
    return ", ".join(first[:_MOST_NAMES]) + more
