"""The one step that gives a table's columns their roles, and checks those that get none."""

import collections
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator

from bert_jax.data.labelled import label_studio
from bert_jax.data.labelled.rows import Row, Table, column_name, label_text
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

# A check of an unused column. It takes the name and the first few distinct values, in lower case.
# If the column could change what a row means, it returns the reason and the key that settles it.
ColumnCheck = Callable[[str, list[str]], str | None]

YES, NO = ("1", "true", "yes", "y"), ("0", "false", "no", "n")
_ROW_NUMBER = re.compile(r"|id|index|idx|unnamed: \d+(\.\d+)?|__index_level_\d+__|level_0")
_PRODIGY_VERDICTS = {"accept", "reject", "ignore"}
_REJECTION = re.compile(
    r"reject(ed)?|ignored?|skip(ped)?|discard(ed)?|(delete|exclude|decline)d?|invalid|incorrect"
    r"|cancell?ed"
)
_VERDICT_NAME = re.compile(
    rf"(is_|was_|label_)?({_REJECTION.pattern}|accept(ed)?|approved|valid|correct|keep|included?"
    r"|verified|verdict|test|train)|corrected_label"
)
HELD_OUT_SPLITS = {"dev", "val", "valid", "validation", "test", "testing", "eval"}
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

    def release(self, *names: str | None) -> None:
        """Takes these columns' roles away again."""
        self._roles |= {name: None for name in names if name is not None}

    def take_all(self, role: str, names: Iterable[str]) -> tuple[str, ...]:
        self._roles |= dict.fromkeys(taken := tuple(names), role)
        return taken

    def free(self) -> list[str]:
        """Returns the columns without a role, other than row numbers and `data.unused_columns`."""
        unused = (name for name in self.source.account.unused() if not _ROW_NUMBER.fullmatch(name))
        return [name for name in unused if name not in self.source.unused_columns]

    def rows(self, labelled: bool, *checks: ColumnCheck) -> Iterator[Row]:
        """Yields the rows that count. Without labels, every row needs a prediction and counts."""
        wanted = self._conditions() if labelled else {}
        values: dict[str, list[str]] = collections.defaultdict(list)  # of the unused columns
        filled: collections.Counter[str] = collections.Counter()
        count = 0
        for row in self._rows:
            if failed := [c for c in wanted if _plain(row.values.get(c)) not in wanted[c]]:
                choices = " or ".join(filter(None, wanted[failed[0]]))
                self.source.account.leave_out(
                    row.where, f"row(s) whose {failed[0]} is not {choices}"
                )
                continue
            count += 1
            for name, cell in row.values.items():
                is_unused = self._roles.setdefault(name, None) is None
                is_watched = labelled and is_unused and len(values[name]) <= _MOST_VALUES
                if is_watched and (value := _plain(cell)):
                    filled[name] += 1
                    values[name] += [] if value in values[name] else [value]
            yield row
        for name in filter(filled.get, self.free()):
            has_blanks = filled[name] < count and len(values[name]) == 1
            self._check(name, values[name] + [""] * has_blanks, checks)

    def holds_verdicts(self, name: str) -> bool:
        """Returns whether the column holds only Prodigy's `accept`, `reject` and `ignore`."""
        values = {_plain(row.values.get(name)) for row in self.sample} - {""}
        return bool(values) and values <= _PRODIGY_VERDICTS

    def refuse(self, message: str) -> None:
        """Raises the message. For a stored run that began on such data it only logs it."""
        if not self.source.old_rules:
            raise InputError(message)
        log.warning(message)

    def how_to_choose_rows(self, column: str, value: str = "VALUE") -> str:
        return f"To keep only some rows, set {self.source.rows_key}={column}={value}."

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
        for name in () if self.source.old_rules else ("answer", label_studio.VERDICT):
            if name in self.free() and self.holds_verdicts(name):
                self.take("verdict", name)
                wanted[name] = ["accept", ""]
        return wanted

    def _check(self, name: str, values: list[str], checks: Iterable[ColumnCheck]) -> None:
        for check in (self._verdict, self._split, _weight, *checks):
            if reason := check(name, values):
                shown = ", ".join(repr(value[:30]) for value in values[:3])
                self.refuse(
                    f"{self.source}: the column {name}, which holds {shown}, {reason} To pass "
                    f"over the column, set data.unused_columns={name}."
                )

    def _verdict(self, name: str, values: list[str]) -> str | None:
        is_named = _VERDICT_NAME.fullmatch(name) and len(values) > 1
        if len(values) > _MOST_VALUES or not (is_named or any(map(_REJECTION.fullmatch, values))):
            return None
        return f"looks like a verdict on each row. {self.how_to_choose_rows(name)}"

    def _split(self, name: str, values: list[str]) -> str | None:
        if not ({"train", "training"} & set(values) and HELD_OUT_SPLITS & set(values)):
            return None
        return f"puts the rows into several splits. {self.how_to_choose_rows(name)}"


def _weight(name: str, values: list[str]) -> str | None:
    is_weight = name in ("sample_weight", "example_weight") and len(values) > 1
    return "weighs the rows, but every row counts the same." if is_weight else None


def _plain(value: object) -> str:
    """Returns a cell as text in lower case. A list that repeats one value stands for that value."""
    if isinstance(value, list) and value and value.count(value[0]) == len(value):
        value = value[0]
    if isinstance(value, list | dict):
        return f"{value!r:.80}" if value else ""
    return (label_text(value) or "").lower()
