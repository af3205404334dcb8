"""The labels in a row of a Hugging Face dataset, whether it comes from Parquet or from a file of metadata."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from shardsmith.config.values import BoxLayout
from shardsmith.formats import box_layouts, values
from shardsmith.formats.class_columns import ONLY_CLASS
from shardsmith.formats.csv_rows import captions_in, marked_classes, score_in
from shardsmith.formats.fields import fields_of
from shardsmith.formats.layout import ReaderContext
from shardsmith.formats.values import mapping
from shardsmith.images.masks import rle_from_png
from shardsmith.model.samples import FLAGS, Annotation, Box, ClassTable, File, LabelKind, Object, Units
from shardsmith.strings.text import quoted, some

BOX_KEYS = ("bbox", "bboxes", "box", "boxes", "bounding_box", "bounding_boxes")
SCORE_KEYS = ("score", "scores", "confidence", "confidences")
_CLASS_KEYS = ("category", "categories", "label", "labels", "category_id", "class", "classes", "class_id")
_OF_AN_IMAGE = ("width", "height", "sample_id", "image_id", "labelled", "label_fields")
_OF_AN_OBJECT = (
    *BOX_KEYS,
    *SCORE_KEYS,
    *FLAGS,
    "id",
    "iscrowd",
    "area",
    "masks",
    "segmentation",
    "corners",
    "keypoints",
)
_UNLABELLED = (None, -1, "-1", "")

Row = dict[str, Any]


class Columns(NamedTuple):
    """Where the labels are, and how they are read."""

    label_kind: LabelKind
    labels: str  # The column of the objects, the masks or the tags.
    class_names: dict[int, str] = {}  # noqa: RUF012
    category: str = ""  # The field with an object's class. Without one, all have the same class.
    is_loose: bool = False  # The boxes and their classes are columns of the row itself.
    sides: tuple[str, ...] = ()  # The four columns of a box, if it has one for each number.
    layouts: tuple[BoxLayout, ...] = box_layouts.LAYOUTS  # The possible box layouts. Detection narrows them to one.
    units: Units = Units.PIXELS
    multi_hot: int = 0  # The number of classes, if a list has a 0 or a 1 for each.
    marked: tuple[str, ...] = ()  # Columns that are each a class, marked with 1.
    absent: str = ""  # How the `marked` columns show an absent class.
    is_guessed: bool = False  # The heading of the tags is not a usual one.
    split: str = ""  # The column that gives each row's split.
    captions: tuple[str, ...] = ()  # The columns of captions, if those are the labels.

    def __str__(self) -> str:
        headings = self.marked or self.sides or (self.captions[1:] and self.captions)
        return f"the columns {some(map(quoted, headings))}" if headings else f"the column {quoted(self.labels)}"


def annotation_of(row: Row, location: str, columns: Columns, file: File, context: ReaderContext) -> Annotation | None:
    """The annotation in a row, or None if the row is not labelled, as those of a test split often are."""
    annotation = _annotation(row, location, columns, file, context)
    # Shardsmith's own export has a list for each field of the tags or captions.
    lists = {name: one for name, one in mapping(row.get("label_fields")).items() if isinstance(one, list)}
    if not annotation or {len(one) for one in lists.values()} != {len(annotation.objects)}:
        return annotation
    fields = (fields_of(dict(zip(lists, own, strict=True))) for own in zip(*lists.values(), strict=True))
    objects = (replace(item, fields=own) for item, own in zip(annotation.objects, fields, strict=True))
    return replace(annotation, objects=tuple(objects))


def _annotation(row: Row, location: str, columns: Columns, file: File, context: ReaderContext) -> Annotation | None:
    if columns.captions:
        cells = [row.get(heading) for heading in columns.captions]
        is_labelled = any(cell is not None for cell in cells)
        return Annotation(file.path, tuple(captions_in(cells, location))) if is_labelled else None
    if columns.marked:
        marks = {heading: values.name(row.get(heading)) for heading in columns.marked}
        found = marked_classes(marks, columns.absent, location)
        return None if found is None else Annotation(file.path, tuple(found))
    given = row.get(columns.labels)
    if columns.label_kind is LabelKind.TAGS:
        return _tags(given, row, location, columns, file)
    if given in _UNLABELLED and not (columns.is_loose and row.get(columns.category) not in _UNLABELLED):
        return None
    if (listed := objects_in(row, columns)) is None:
        return Annotation(file.path, fault=f"{location}: its `{columns.labels}` is not a list of boxes and classes")
    size = None if columns.sides else values.size(row.get("width"), row.get("height"))
    of_image = [key for key, cell in row.items() if columns.is_loose and not isinstance(cell, list)]
    used = {*_OF_AN_OBJECT, columns.category, *of_image}
    objects = (replace(_object(one, location, columns, context), fields=fields_of(one, used)) for one in listed)
    return Annotation(file.path, tuple(objects), columns.units, size)


def further_cells(row: Row, columns: Columns, image_column: str) -> Row:
    """The cells of a row that are fields of the image. With `is_loose`, lists belong to the boxes, and are left out."""
    used = {image_column, columns.labels, columns.split, *columns.sides, *columns.marked, *columns.captions}
    used.update(_OF_AN_IMAGE, SCORE_KEYS, (*_OF_AN_OBJECT, columns.category) if columns.is_loose else ())
    return {
        key: cell
        for key, cell in row.items()
        if key not in used and not (columns.is_loose and isinstance(cell, list)) and "bytes" not in mapping(cell)
    }


def objects_in(row: Row, columns: Columns) -> list[Row] | None:
    """The fields of each object, with its box as `bbox`. None if the row holds something else."""
    given = row.get(columns.labels)
    if columns.sides:
        sides = [row.get(side) for side in columns.sides]
        lists = [side for side in sides if isinstance(side, list)]
        boxes = list(map(list, itertools.zip_longest(*lists))) if len(lists) == len(sides) else sides
        given = {key: value for key, value in row.items() if key not in columns.sides} | {"bbox": boxes}
    elif columns.is_loose:
        given = {key: value for key, value in row.items() if key not in BOX_KEYS} | {"bbox": given}
    if isinstance(given, list):
        return [mapping(one) | {"bbox": _first(mapping(one), BOX_KEYS)} for one in given]
    if not isinstance(given, dict) or given.keys().isdisjoint((*BOX_KEYS, *_CLASS_KEYS)):
        return None
    # There is a list for each field, in place of a list of objects. A single value counts for every box.
    boxes = _first(given, BOX_KEYS)
    fields = {key: row[key] for key in _CLASS_KEYS if isinstance(row.get(key), list)}
    fields = given if any(key in given for key in _CLASS_KEYS) else fields | given
    fields = fields | {"bbox": [] if boxes is None else box_layouts.each_box(boxes)}
    classes = fields.get(columns.category)
    is_lost = columns.is_loose and boxes in _UNLABELLED and classes not in _UNLABELLED
    count = max(len(fields["bbox"]), len(classes) if isinstance(classes, list) else int(is_lost))
    return [
        {key: (one[at] if at < len(one) else None) if isinstance(one, list) else one for key, one in fields.items()}
        for at in range(count)
    ]


def class_names_in(feature: Any, field: str = "") -> dict[int, str]:
    """The names of the `ClassLabel` in a feature, or in its field of that name, however deep it lies in lists."""
    if isinstance(feature, list):
        return class_names_in(feature[0], field) if feature else {}
    fields = mapping(feature)
    if fields.get("_type") == "ClassLabel" and isinstance(fields.get("names"), list):
        return {at: values.name(name) or str(at) for at, name in enumerate(fields["names"])}
    return next(filter(None, (class_names_in(fields[key], field) for key in ("feature", field) if key in fields)), {})


def numbered_classes(labels: Collection[str], columns: Columns, context: ReaderContext) -> Iterator[ClassTable]:
    """Yields a class table that uses each label as its own id, if every label is a number."""
    labels = [label for label in labels if label and len(label) <= context.limits.name_length]  # Others are withheld.
    labels += map(str, range(0 if columns.class_names else columns.multi_hot))
    if all(label.isascii() and label.isdecimal() and len(label) < 10 for label in labels):
        numbered = {int(label): label for label in sorted(labels)}
        if len(numbered) == len(set(labels)):  # 007 and 7 are two classes.
            yield ClassTable("", numbered)


def _first(fields: Row, keys: Collection[str]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _tags(given: Any, row: Row, location: str, columns: Columns, file: File) -> Annotation | None:
    listed = given if isinstance(given, list) else [given]
    if listed and all(one in _UNLABELLED for one in listed):
        return None
    if columns.multi_hot and listed:
        if len(listed) != columns.multi_hot or any(one not in (0, 1) for one in listed):
            fault = f"its `{columns.labels}` is {quoted(str(given))}, not {columns.multi_hot} values of 0 or 1"
            return Annotation(file.path, (Object("", location, fault=fault),))
        listed = [at for at, one in enumerate(listed) if one]
    scores = _first(row, SCORE_KEYS)
    scores = scores if isinstance(scores, list) and len(scores) == len(listed) else [scores] * len(listed)
    objects = (
        replace(_labelled(one, location, None, "", columns), score=values.number(score))
        for one, score in zip(listed, scores, strict=True)
        if one != -1
    )
    return Annotation(file.path, tuple(objects))


def _object(fields: Row, location: str, columns: Columns, context: ReaderContext) -> Object:
    given, category = fields["bbox"], fields.get(columns.category) if columns.category else ONLY_CLASS
    if not (four := box_layouts.four_numbers(given)):
        return _labelled(category, location, None, f"its `bbox` is {quoted(str(given))}, not four numbers", columns)
    score, fault = score_in("its score", values.name(_first(fields, SCORE_KEYS)))
    item = _labelled(
        None if category == -1 else category, location, box_layouts.box_of(four, columns.layouts[0]), fault, columns
    )
    flags = {flag: values.flag(fields.get(flag, fields.get(flag.replace("_", "")))) for flag in FLAGS}
    corners, keypoints = (tuple(values.numbers(fields.get(key)) or ()) for key in ("corners", "keypoints"))
    picture = mapping(fields.get("masks")).get("bytes") if context.keeps_outlines else None
    area = values.number(fields.get("area"))
    return replace(
        item,
        area=None if area and area <= 1 and columns.units is Units.FRACTIONS else area,
        score=score,
        corners=corners * (len(corners) == 8),
        keypoints=keypoints * (len(keypoints) % 3 == 0),
        **context.outline(rle_from_png(picture, context.most_pixels) if isinstance(picture, bytes) else None),
        **flags,
    )


def _labelled(category: Any, location: str, box: Box | None, fault: str, columns: Columns) -> Object:
    label, known = values.name(category), columns.class_names
    if known and not isinstance(category, str) and label.isdecimal():
        return values.boxed(known.get(int(label), label), location, box, fault, undeclared=int(label) not in known)
    return values.boxed(label, location, box, fault)
