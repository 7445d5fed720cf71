"""The one step that gives a table's columns their roles, and answers for those that get none."""

import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator

from bert_jax.data.labelled.rows import Row, Table, column_name, label_text
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

# Takes an unused column's name and its first few values in lower case. If the column could change
# what a row means, it returns the reason and the key that settles it.
Doubt = Callable[[str, list[str]], str | None]

YES, NO = ("1", "true", "yes", "y"), ("0", "false", "no", "n")
_ROW_NUMBER = re.compile(r"|id|index|idx|unnamed: \d+(\.\d+)?|__index_level_\d+__|level_0")
_PRODIGY_VERDICTS = {"accept", "reject", "ignore"}
_REJECTION = re.compile(
    r"reject(ed)?|ignored?|skip(ped)?|discard(ed)?|(delete|exclude|decline)d?|invalid|incorrect"
    r"|cancell?ed"
)
_VERDICT_NAME = re.compile(
    rf"(is_|was_)?({_REJECTION.pattern}|accept(ed)?|approved|valid|correct|keep|verified|verdict)"
)
_HELD_OUT = {"dev", "val", "valid", "validation", "test"}
_SAMPLE_ROWS, _MOST_VALUES = 1_000, 8


class Roles:
    """A reader takes the columns that it needs, and then iterates over `rows`."""

    def __init__(self, table: Table, source: Source) -> None:
        self.source, self.columns = source, table.columns
        source.account.clear()
        self._roles = source.account.columns
        self._roles |= dict.fromkeys(table.columns)
        self.sample = list(itertools.islice(table.rows, _SAMPLE_ROWS))
        self._rows = itertools.chain(self.sample, table.rows)

    def take(self, role: str, *names: str) -> str | None:
        """Gives the role to the first of these columns that is there, and returns its name."""
        if (name := next((name for name in names if name in self.columns), None)) is not None:
            self._roles[name] = role
        return name

    def take_all(self, role: str | None, names: Iterable[str]) -> tuple[str, ...]:
        self._roles |= dict.fromkeys(taken := tuple(names), role)
        return taken

    def free(self) -> list[str]:
        """Returns the columns without a role, other than row numbers and `data.unused_columns`."""
        unused = (name for name in self.source.account.unused() if not _ROW_NUMBER.fullmatch(name))
        return [name for name in unused if name not in self.source.unused_columns]

    def rows(self, labelled: bool, *doubts: Doubt) -> Iterator[Row]:
        """Yields the rows that count. Without labels, every row needs a prediction and counts."""
        if not labelled:
            for row in self._rows:
                self._note_columns(row)
                yield row
            return
        wanted = self._conditions()
        watched: dict[str, list[str]] = {name: [] for name in self.free()}
        for row in self._rows:
            if self._note_columns(row):
                watched = {name: watched.get(name, []) for name in self.free()}
            if failed := [c for c in wanted if _plain(row.values.get(c)) not in wanted[c]]:
                values = " or ".join(filter(None, wanted[failed[0]]))
                reason = f"row(s) whose {failed[0]} is not {values}"
                self.source.account.leave_out(row.where, reason)
                continue
            for name, seen in watched.items():
                if len(seen) <= _MOST_VALUES and (x := _plain(row.values.get(name))) not in seen:
                    seen += [x] if x else []
            yield row
        self._check_unused(watched, [self._verdict, self._split, _weight, *doubts])

    def refuse(self, message: str) -> None:
        """Raises the message. For a stored run that began on such data it only logs it."""
        if not self.source.old_rules:
            raise InputError(message)
        log.warning(message)

    def how_to_choose_rows(self, column: str, value: str = "VALUE") -> str:
        return f"To keep only some rows, set {self.source.rows_key}={column}={value}."

    def _note_columns(self, row: Row) -> bool:
        """Adds the fields that no earlier record had, and returns whether there are any."""
        if row.values.keys() <= self._roles.keys():
            return False
        self._roles |= {name: None for name in row.values if name not in self._roles}
        return True

    def _conditions(self) -> dict[str, list[str]]:
        """Returns the values that a row must have, by column."""
        wanted: dict[str, list[str]] = {}
        for condition in self.source.conditions:
            name, _, value = condition.partition("=")
            if column := self.take("choice of rows", column_name(name)):
                wanted.setdefault(column, []).append(_plain(value))
                continue
            message = f"{self.source.rows_key}: {self.source} has no column {name}."
            if self.source.use:
                raise InputError(message)
            log.warning(message)  # The model's own key may be meant for another file.
        answers = {_plain(row.values.get("answer")) for row in self.sample} - {""}
        is_prodigy = "answer" in self.free() and answers and answers <= _PRODIGY_VERDICTS
        if is_prodigy and not self.source.old_rules:
            self.take("verdict", "answer")
            wanted["answer"] = ["accept", ""]
        return wanted

    def _check_unused(self, watched: dict[str, list[str]], doubts: list[Doubt]) -> None:
        for name, seen in watched.items():
            for reason in filter(None, (doubt(name, seen) for doubt in doubts if seen)):
                values = ", ".join(repr(value[:30]) for value in seen[:3])
                self.refuse(
                    f"{self.source}: the column {name}, which holds {values}, {reason} To pass "
                    f"over the column, set data.unused_columns={name}."
                )

    def _verdict(self, name: str, values: list[str]) -> str | None:
        is_named = _VERDICT_NAME.fullmatch(name) and len(values) > 1
        if len(values) > _MOST_VALUES or not (is_named or any(map(_REJECTION.fullmatch, values))):
            return None
        return f"looks like a verdict on each row. {self.how_to_choose_rows(name)}"

    def _split(self, name: str, values: list[str]) -> str | None:
        if not ({"train", "training"} & set(values) and _HELD_OUT & set(values)):
            return None
        return f"puts the rows into several splits. {self.how_to_choose_rows(name)}"


def _weight(name: str, values: list[str]) -> str | None:
    is_weight = name in ("sample_weight", "example_weight") and len(values) > 1
    return "weighs the rows, but every row counts the same." if is_weight else None


def _plain(value: object) -> str:
    """Returns a cell as text in lower case, cut short. An empty list or object is blank."""
    if isinstance(value, list | dict):
        return f"{value!r:.80}" if value else ""
    return (label_text(value) or "").lower()
