"""Flags that take several paths."""

import os


def comma_separated(text: str) -> list[str]:
    if os.path.exists(text):  # A name may hold a comma.
        return [text]
    return [name.strip() for name in text.split(",") if name.strip()] or [text]
