"""Fields: what a source says about an image or an object, besides its labels.

A value travels as the source's own text. It gets its type only once all the values of its field are known.
"""

from collections.abc import Collection
from enum import StrEnum

from msgspec import Struct

FieldValue = bool | int | float | str | None

MISSING = ("nan", "na", "n/a", "#n/a", "null", "none", "-")
"""Texts that mean no value in a field of numbers or booleans. In a field of text they stay: NA may be a country."""

AGAIN = "#2"
"""The suffix for the name of a field that one image or object has twice."""


class FieldType(StrEnum):
    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"
    TEXT = "text"
    UNTYPED = "untyped"  # Its format has only text, as CSV and XML do.
    TOO_LONG = "too long"  # It has passed a limit, so it has no name, and its text says what is wrong.


class Field(Struct, frozen=True, gc=False, array_like=True):
    name: str
    type: FieldType
    text: str


Fields = tuple[Field, ...]


def typed(text: str, field_type: str) -> FieldValue:
    """A value in the type that its field has been given."""
    if field_type == FieldType.TEXT:
        return text
    if text.lower() in MISSING:
        return None
    if field_type == FieldType.BOOLEAN:
        return text.lower() == "true"
    return int(text) if field_type == FieldType.INTEGER else float(text)


def is_dropped(name: str, dropped: Collection[str]) -> bool:
    """Whether a field is among the `dropped` names, which are in lower case. `camera` also drops `camera.model`."""
    return any(f"{name.lower().replace(AGAIN, '')}.".startswith(f"{one}.") for one in dropped)
