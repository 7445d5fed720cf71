"""Markdown tables, printed a row at a time because a row can take minutes."""

from collections.abc import Iterable


def print_table(rows: Iterable[dict[str, object]]) -> None:
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
