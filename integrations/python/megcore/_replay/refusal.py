"""Refusing a file, and taking values from one that may hold anything."""

from __future__ import annotations

from typing import Any


class Refusal(Exception):
    """The file cannot be replayed. The text names the cause, and follows the file's name."""


def shown(text: str) -> str:
    """The file's text for a message. The C code escapes control characters, but stops at a null."""
    return "'" + text[:60].replace("\0", "\\x00") + "'"


def whole(record: Any, key: str, default: int | None = None) -> int:
    value = record.get(key, default) if isinstance(record, dict) else None
    if type(value) is not int or abs(value) >= 1 << 64:
        raise Refusal(f"'{key}' is missing, or is not a whole number of 64 bits")
    return value


def listed(value: Any, what: str) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        raise Refusal(f"{what} is missing, or is not a list")
    return list(value)
