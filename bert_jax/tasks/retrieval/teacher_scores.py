"""Reading the scores that a teacher gave to the positives and negatives of a table's row."""

import math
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

    def read(self, row: Row, positives: int, negatives: int) -> list[float] | None:
        """Returns a score for each positive and then for each negative, if the table has any."""
        if self.positives and self.negatives:
            first, second = numbers_in(row, self.positives), numbers_in(row, self.negatives)
            if (len(first), len(second)) == (positives, negatives):
                return first + second
        elif self.both:
            if len(numbers := numbers_in(row, self.both)) == positives + negatives:
                return numbers
            if (positives, len(numbers)) == (1, negatives):
                return [0.0, *(-margin for margin in numbers)]
        else:
            return None
        raise InputError(
            f"{row.where}: {' and '.join(filter(None, self))} must hold a score for each of the "
            f"row's {positives} positive(s) and {negatives} negative(s)."
        )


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
