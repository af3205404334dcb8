"""Tables of classes in JSON, such as `classes.json` and `id2label.json`."""

from typing import Any

from shardsmith.errors import DataError
from shardsmith.images.class_masks import colour_value, parsed
from shardsmith.strings.text import normal_name, quoted

Rows = tuple[tuple[int | None, str], ...]

_HOLDERS = ("id2label", "classes", "labels", "categories", "class_names", "names", "label2id")
_NAMES = ("name", "title", "label", "class", "class_name")
_NUMBERS = ("pixel_value", "value", "id", "index", "class_id")
_COLOURS = ("color", "colour", "rgb")


def rows_in(document: Any, file: str) -> tuple[Rows, Rows]:
    """The classes by number or in order, and by colour. Both are empty if the document is no table of classes."""
    if isinstance(document, dict):
        document = next((document[key] for key in _HOLDERS if isinstance(document.get(key), list | dict)), document)
    if isinstance(document, dict):
        entries = [_keyed(key, value) for key, value in document.items()]
    else:
        entries = (
            [one if isinstance(one, dict) else {"name": one} for one in document] if isinstance(document, list) else []
        )
    if not any(isinstance(_first(entry, _NAMES), str) for entry in entries):
        return (), ()
    numbered, coloured = [], []
    for at, entry in enumerate(entries, 1):
        if not isinstance(given := _first(entry, _NAMES), str) or not (name := normal_name(given)):
            raise DataError(f"{file}: class {at} of {len(entries)} has no name. Mend it there.")
        try:
            numbered.append((_value(_first(entry, _NUMBERS)), name))
            coloured.append((_colour(_first(entry, _COLOURS)), name))
        except (TypeError, ValueError):
            raise DataError(f"{file}: {quoted(name)} needs a whole number or a colour. Mend it there.") from None
    has_numbers = [value is not None for value, _ in numbered]
    if any(has_numbers) and not all(has_numbers):
        raise DataError(f"{file}: {quoted(numbered[has_numbers.index(False)][1])} has no number. Mend it there.")
    colours = tuple(coloured) if all(value is not None for value, _ in coloured) else ()
    return tuple(numbered) if all(has_numbers) or not colours else (), colours


def _keyed(key: str, value: Any) -> dict[str, Any]:
    """An entry from a key and its value, either of which may be the name."""
    if isinstance(value, dict):
        return {"id" if key.isdigit() else "name": key} | value
    if isinstance(value, list) or (isinstance(value, str) and value.startswith("#")):
        return {"name": key, "color": value}
    if isinstance(value, str) and (key.lstrip("-").isdigit() or not value.isdigit()):
        return {"color" if key.startswith("#") else "id": key, "name": value}
    return {"name": key, "id": value}


def _first(entry: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((entry[key] for key in keys if key in entry), None)


def _value(given: Any) -> int | None:
    """A class's pixel value, if it has one. -1 means unlabelled, which a mask stores as 255."""
    if given is None:
        return None
    return 255 if str(given) == "-1" else parsed(str(given).removesuffix(".0"))


def _colour(given: Any) -> int | None:
    if isinstance(given, list):
        return colour_value(*bytes(given[:3]))
    return parsed(given) if isinstance(given, str) and given.startswith("#") and len(given) == 7 else None
