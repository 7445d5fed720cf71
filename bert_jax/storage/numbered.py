"""Finding the parts that are missing from a numbered set of files."""

import collections
import fnmatch
import re
from collections.abc import Collection, Sequence

from bert_jax.errors import InputError
from bert_jax.storage.files import Path

# The first that matches gives a name's stem and number. What follows may differ within a set.
_NUMBERED = (
    # train-00000-of-00003-HASH.parquet, but not act_12_of_2019.txt
    r"(?P<stem>.*?)(?<!\d)(?!\d{1,3}.of.(19|20)\d\d(?!\d))(?P<number>\d{1,6})"
    r"[-_. ]?of[-_. ]?(?P<total>\d{1,6})(?!\d)",
    # Spark's part-00000-UUID.parquet and wikiextractor's wiki_00, which both count from 0.
    r"(?P<stem>part-([mr]-)?)(?P<number>\d{5})(?P<from_zero>)(?!\d)",
    r"(?P<stem>wiki_)(?P<number>\d\d)(?P<from_zero>)(\.|$)",
    # Any number before the extension.
    r"(?P<stem>.*?)(?<!\d)(?P<number>\d{1,6})(\.[a-z][a-z\d]*)*$",
)
_ENDS_IN_A_WORD_FOR_PARTS = re.compile(
    r"(?<![a-z])(part|shard|chunk|batch|split|data|corpus|wiki|train|dev|val|valid|validation|test)"
    r"[-_. ]?$",
    re.IGNORECASE,
)


def refuse_missing_parts(paths: Sequence[Path], pattern: str = "*") -> None:
    """Raises if a numbered set among `paths` lacks a part whose name the glob `pattern` matches.

    A missing last part is noticed only if the names give the number of parts.
    """
    sets: dict[tuple[Path, str, str | None], dict[int, re.Match[str]]]
    sets = collections.defaultdict(dict)
    for path in paths:
        matches = (re.match(form, path.name, re.IGNORECASE) for form in _NUMBERED)
        if match := next(filter(None, matches), None):
            key = path.parent, match["stem"], match.groupdict().get("total")
            sets[key][int(match["number"])] = match
    for (folder, *_), parts in sets.items():
        first = parts[min(parts)]
        absent = (n for n in _expected(folder, first, parts.keys()) if n not in parts)
        if missing := fnmatch.filter((_renumbered(first, n) for n in absent), pattern):
            name = re.sub(r"-[\da-f]{8}[\da-f-]*(?=\.)", "-*", missing[0])  # Its hash is unknown.
            others = f", and so are {len(missing) - 1:,} more" if missing[1:] else ""
            raise InputError(
                f"{folder} holds a numbered set of files, and its part {name} is missing{others}."
            )


def _expected(folder: Path, first: re.Match[str], numbers: Collection[int]) -> range:
    """Returns the numbers of the whole set, or none if the names only happen to hold numbers."""
    least, most = min(numbers), max(numbers)
    is_padded = len(first["number"]) > len(str(least))
    if total := int(first.groupdict().get("total", 0)):
        from_one = least > 0 and (most == total or not is_padded)
        return range(from_one, from_one + total) if most <= total else range(0)
    if "from_zero" in first.groupdict():
        # In a folder named KEY=VALUE, Spark writes only the parts that have such rows.
        return range(0 if "=" in folder.name else most + 1)
    # Years and ids have no such word before them, start far from 0, or are far apart.
    whole = range(min(least, 1), most + 1)
    has_word = bool(_ENDS_IN_A_WORD_FOR_PARTS.search(first["stem"]))
    is_dense = len(numbers) >= max(2, len(whole) / 2)
    is_set = (is_dense and (has_word or least == 0)) or (has_word and is_padded and least <= 1)
    return whole if is_set else range(0)


def _renumbered(part: re.Match[str], number: int) -> str:
    digits = str(number).zfill(len(part["number"]))
    return part["stem"] + digits + part.string[part.end("number") :]
