"""Divides the extra columns of a table between an image and its objects. An image may have several rows."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from shardsmith.formats.class_columns import key_of
from shardsmith.formats.fields import fields_of, joined
from shardsmith.model.samples import Annotation

_OF_AN_OBJECT = re.compile(r"(is)?(occlu\w+|depiction|inside)|visib\w+|pose|area|(track|object|instance|box)id")

Rows = Sequence[tuple[int, Mapping[str, Any]]]
"""The rows of one image: for each, the number of its objects and its extra cells."""


def object_columns(images: Iterable[Rows], *, has_shapes: bool) -> set[str]:
    """The columns that describe objects: those that differ among the rows of an image, or have such a heading."""
    found, headings = set[str](), set[str]()
    for rows in filter(None, images):
        headings.update(rows[0][1])
        filled: dict[str, Any] = {}
        for heading, cell in (item for _, cells in rows for item in cells.items()) if rows[1:] else ():
            # People fill in what is about the image on its first row only.
            if cell not in ("", None) and filled.setdefault(heading, cell) != cell:
                found.add(heading)
    return found | {one for one in headings if has_shapes and _OF_AN_OBJECT.fullmatch(key_of(one))}


def with_row_fields(annotation: Annotation, rows: Rows, of_objects: Collection[str], *, is_untyped: bool) -> Annotation:
    """The annotation with the rows' extra cells as fields. Its objects must be those of the rows, in their order."""
    if not rows:
        return annotation
    of_image = {key: cell for _, cells in reversed(rows) for key, cell in cells.items() if cell not in ("", None)}
    annotation = replace(annotation, fields=fields_of(of_image, of_objects, is_untyped=is_untyped))
    if not of_objects:
        return annotation
    objects, waiting = [], iter(annotation.objects)
    for count, cells in rows:
        fields = fields_of({key: cells[key] for key in cells if key in of_objects}, is_untyped=is_untyped)
        objects += [replace(item := next(waiting), fields=joined(item.fields, fields)) for _ in range(count)]
    return replace(annotation, objects=tuple(objects))
