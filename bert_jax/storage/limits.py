"""Limits on the size of any input after decompression. docs/data.md lists them."""

import json
from typing import Any

MAX_LINE_CHARS = 2**26
MAX_DOCUMENT_CHARS = 2**28  # of one document in a corpus, and of a file that is read whole
MAX_JSON_DEPTH = 100


def parse_json(text: str | bytes, strict: bool = False) -> Any:
    """Parses JSON. Raises ValueError if it is nested more than MAX_JSON_DEPTH deep."""
    too_deep = ValueError(f"it is nested more than {MAX_JSON_DEPTH} deep")
    try:
        value = json.loads(text, strict=strict)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        if not (nested := [item for item in level if isinstance(item, dict | list)]):
            return value
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
    raise too_deep
