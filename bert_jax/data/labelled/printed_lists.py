"""Lists and objects that a program printed into a table's cell."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_ITEM = re.compile(r"""'[^']*'[,:]?|"[^"]*"[,:]?|\S+""")


def in_brackets(text: str) -> bool:
    return text.strip()[:1] + text.strip()[-1:] in ("[]", "()", "{}")


def parsed_list(text: str) -> Any:
    """Returns the list or the dict that JSON, Python or NumPy printed, or else None."""
    if not in_brackets(text := text.strip()):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    items = _ITEM.findall((text := _NUMPY_SCALAR.sub(r"\1", text))[1:-1])
    # NumPy prints no commas, and Python would join its strings into one.
    if len(items) > 1 and not any(item.endswith((",", ":")) for item in items):
        text = f"[{','.join(items)}]"
    failures = ValueError, SyntaxError, RecursionError, TypeError, MemoryError
    with contextlib.suppress(*failures), warnings.catch_warnings(action="ignore"):
        if isinstance(value := ast.literal_eval(text), list | dict | tuple | set):
            return value if isinstance(value, dict) else list(value)
    return None
