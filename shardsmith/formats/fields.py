"""Turns the extra keys, attributes and columns that a reader finds into fields."""

import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from shardsmith.config.model import Limits
from shardsmith.errors import ConfigError
from shardsmith.model.fields import AGAIN, Field, Fields, FieldType, is_dropped
from shardsmith.model.samples import Annotation, Object
from shardsmith.strings.text import normal_name, quoted

# The keys under which labelling tools name their users, in lower case and with letters and digits only.
_OF_A_USER = re.compile(
    r"(owner|annotator|labell?er|reviewer|assignee|creator)s?(id|(user)?name|login|e?mail)?|worker(id|name)|flickrid"
    r"|user(name|login)?|(user)?e?mail(address)?"
    r"|(last)?(created|updated|modified|completed|annotated|labell?ed|reviewed)by.*"
)
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def fields_of(given: Mapping[Any, Any], used: Collection[str] = (), *, is_untyped: bool = False) -> Fields:
    """The fields in a tool's mapping, except those that the reader has `used` and those about the tool's users."""
    others = {key: value for key, value in given.items() if key not in used}
    return all_fields_of(_without_users(others), is_untyped=is_untyped) if others else ()


def all_fields_of(given: Mapping[Any, Any], *, is_untyped: bool = False) -> Fields:
    """A field for each value that is not blank. Nesting gives names such as `camera.model`; a list becomes JSON."""
    fields: dict[str, Field] = {}
    for field in _flattened(given, "", FieldType.UNTYPED if is_untyped else FieldType.TEXT):
        while field.name.lower() in fields:  # In a query, names have no letter case.
            field = replace(field, name=field.name + AGAIN)
        fields[field.name.lower()] = field
    return tuple(fields.values())


def joined(*groups: Fields) -> Fields:
    """The fields of all the groups. If several have the same name, the first is kept."""
    fields: dict[str, Field] = {}
    for field in (field for group in groups for field in group):
        fields.setdefault(field.name.lower(), field)
    return tuple(fields.values())


def with_stored_fields(annotation: Annotation, dropped: Collection[str], limits: Limits) -> Annotation:
    """The annotation with the fields that may be stored. An object's score is one of them."""
    if not annotation.fields and not any(item.fields or item.score is not None for item in annotation.objects):
        return annotation

    def of_object(item: Object) -> Object:
        score = () if item.score is None else (Field("score", FieldType.FLOAT, repr(item.score)),)
        return replace(item, fields=to_store(joined(score, item.fields), dropped, limits, annotation.file))

    fields = to_store(annotation.fields, dropped, limits, annotation.file)
    return replace(annotation, fields=fields, objects=tuple(map(of_object, annotation.objects)))


def to_store(fields: Fields, dropped: Collection[str], limits: Limits, file: str) -> Fields:
    """Leaves out the `dropped` names, which are in lower case, and marks the fields that are too long."""
    kept = [field for field in fields if not is_dropped(field.name, dropped)] if dropped else fields
    if len(kept) > limits.fields:
        raise too_many(f"{file} gives one image or object {len(kept):,} fields", limits)
    return tuple([_within_limits(field, limits) for field in kept])


def too_many(fact: str, limits: Limits) -> ConfigError:
    return ConfigError(f"{fact}, and limits.fields is {limits.fields:,}. Name some in fields.drop, or raise the limit.")


def _within_limits(field: Field, limits: Limits) -> Field:
    if len(field.name) > limits.name_length:
        return Field("", FieldType.TOO_LONG, f"the name of the field {quoted(field.name)} passes limits.name_length")
    if len(field.text) > limits.text_length:
        fact = f"the {len(field.text):,} characters of the field {quoted(field.name)} pass limits.text_length"
        return Field("", FieldType.TOO_LONG, fact)
    return field


def _flattened(given: Mapping[Any, Any], prefix: str, type_of_text: FieldType) -> Iterator[Field]:
    for key, value in given.items():
        if value is None or isinstance(value, bytes) or not (name := _name_of(key)):
            continue
        name = prefix + name
        if isinstance(value, str):
            if text := unicodedata.normalize("NFC", value.strip()):
                yield Field(name, type_of_text, text)
        elif isinstance(value, bool):
            yield Field(name, FieldType.BOOLEAN, str(value).lower())
        elif isinstance(value, int):
            yield Field(name, FieldType.INTEGER if abs(value) < 1 << 63 else FieldType.TEXT, str(value))
        elif isinstance(value, float):
            yield from [] if math.isnan(value) else [Field(name, FieldType.FLOAT, repr(value))]
        elif isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.", type_of_text)
        elif isinstance(value, list | tuple):
            yield from [Field(name, FieldType.TEXT, json.dumps(value, ensure_ascii=False, default=str))] * bool(value)
        else:  # Parquet also has dates and decimals.
            yield Field(name, FieldType.UNTYPED, str(value))


@lru_cache(4096)
def _name_of(key: object) -> str:
    return "" if _ROW_NUMBERS.fullmatch(name := normal_name(str(key))) else name


def _without_users(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_users, value))
    if isinstance(value, Mapping):
        return {key: _without_users(one) for key, one in value.items() if not _is_of_a_user(key)}
    return value


@lru_cache(4096)
def _is_of_a_user(key: object) -> bool:
    return _OF_A_USER.fullmatch(re.sub(r"[\W_]", "", str(key).lower())) is not None
