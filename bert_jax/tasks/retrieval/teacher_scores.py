"""Reading the scores that a teacher gave to the positives and negatives of a table's row."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from bert_jax.data.labelled.printed_lists import parsed_list
from bert_jax.data.labelled.roles import Roles
from bert_jax.data.labelled.rows import Row, as_number
from bert_jax.data.retrieval.queries import Query
from bert_jax.errors import InputError


class TeacherColumns(NamedTuple):
    positives: str | None
    negatives: str | None
    both: str | None  # the positive's score and then the negatives', or its margin over each

    @classmethod
    def take(cls, roles: Roles) -> Self:
        role = "teacher's scores"
        positives, negatives = (
            roles.take(role, *(f"{side}_{word}" for side in sides for word in ("scores", "score")))
            for sides in (("pos", "positive"), ("neg", "negative"))
        )
        if positives and negatives:
            return cls(positives, negatives, None)
        return cls(None, None, roles.take(role, "scores", "labels", "label", "margin", "score"))

    def read(self, row: Row, positives: int, negatives: Sequence[str]) -> list[float] | None:
        """Returns a score for each positive, and then for each negative that is not empty."""
        if self.positives and self.negatives:
            first, others = numbers_in(row, self.positives), numbers_in(row, self.negatives)
        elif self.both:
            numbers = numbers_in(row, self.both)
            if (positives, len(numbers)) == (1, len(negatives)):
                if not all(negatives):
                    raise InputError(
                        f"{row.where} has an empty negative, so {self.both} may hold either scores "
                        "or margins. Give the negatives as a list without empty texts."
                    )
                numbers = [0.0, *(-margin for margin in numbers)]
            first, others = numbers[:positives], numbers[positives:]
        else:
            return None
        if len(others) == len(negatives):
            others = [*itertools.compress(others, negatives)]
        if (len(first), len(others)) != (positives, count := sum(map(bool, negatives))):
            raise InputError(
                f"{row.where}: {' and '.join(filter(None, self))} must hold a score for each of "
                f"the row's {positives} positive(s) and {count} negative(s)."
            )
        return first + others


def numbers_in(row: Row, column: str) -> list[float]:
    """Returns a cell's numbers: none, one, or a list."""
    cell = row.values.get(column)
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        cell = parsed_list(cell)
        cell = row.values[column] if cell is None else cell
    if not isinstance(cell, list):
        return [] if row.label(column) is None else [row.number(column)]
    numbers = [float(x) if isinstance(x, bool) else as_number(str(x)) for x in cell]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{row.where}: {column} should hold numbers, not {cell!r:.80}.")
    return numbers


def check_teachers(query: Query, key: str) -> None:
    if any(passage.teacher is None for passage in query.passages):
        raise InputError(
            f"{query.where} has no teacher's scores, which {key} needs. Give each query its "
            "negatives, with pos_scores and neg_scores, as `bert-jax mine --teacher` writes them."
        )
