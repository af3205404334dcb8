"""Decides from a Hugging Face dataset's first rows which columns hold its labels, and how to read them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from shardsmith.config.model import Source
from shardsmith.formats import box_layouts, class_columns, values
from shardsmith.formats.box_layouts import Evidence, Numbers
from shardsmith.formats.class_columns import NO_COLUMN, ClassColumns
from shardsmith.formats.csv_columns import box_headings
from shardsmith.formats.csv_tables import chosen_columns
from shardsmith.formats.huggingface_rows import BOX_KEYS, SCORE_KEYS, Columns, Row, objects_in
from shardsmith.formats.json_exports import only_field
from shardsmith.formats.layout import AmbiguousError, Choice, ReaderContext, UnusableError
from shardsmith.formats.split_columns import split_column
from shardsmith.formats.values import mapping
from shardsmith.model.samples import FLAGS, LabelKind, Units
from shardsmith.strings.text import quoted, some

SAMPLE_ROWS = 1000
"""How many rows of a file are looked at."""

_NOT_CLASSES = {
    *(
        "image",
        "img",
        "file_name",
        "iscrowd",
        "masks",
        "segmentation",
        "corners",
        "keypoints",
        "labelled",
        "label_fields",
    ),
    *BOX_KEYS,
    *SCORE_KEYS,
    *FLAGS,
}


def choose_columns(
    rows: Sequence[Row], masks: Collection[str], source: Source, context: ReaderContext, labelled: int
) -> Columns:
    """The columns to read, given some rows without their images, and the columns that hold masks."""
    headings = list(dict.fromkeys(key for row in rows for key in row))
    plain = [one for one in headings if one not in _NOT_CLASSES and one != source.columns.get("label")]
    split = source.columns.get("split") or split_column(_cells(rows, plain))
    others = [one for one in headings if one != split]
    return _label_columns(rows, others, masks, source, context, labelled)._replace(split=split)


def _label_columns(
    rows: Sequence[Row],
    headings: list[str],
    masks: Collection[str],
    source: Source,
    context: ReaderContext,
    labelled: int,
) -> Columns:
    if "caption" in (named_columns := chosen_columns(source, context)):
        texts = _cells(rows, [one for one in headings if one not in (*_NOT_CLASSES, *masks, "width", "height")])
        return _captions(class_columns.caption_columns(texts, named_columns["caption"]), source, labelled)
    if not context.task and {"sample_id", "image_id", "captions"} <= set(headings):  # Shardsmith has exported it.
        return Columns(LabelKind.TEXTS, "captions", captions=("captions",))
    sides, layouts = box_headings(headings, source.columns)
    shapes = [one for one in headings if one == "objects" or any(_has_boxes(row.get(one)) for row in rows)]
    loose = [one for one in headings if one in (*BOX_KEYS, source.columns.get("box")) and one not in shapes]
    shapes += loose or sides[:1]
    chosen = source.columns.get("label", "")
    others = [one for one in headings if one not in (*shapes, *sides, *masks)]
    cells = _cells(rows, [one for one in others if one not in _NOT_CLASSES or one == chosen])
    tags = _find(cells, chosen if chosen in (*cells, NO_COLUMN) else "", None, source)
    found = {
        LabelKind.SHAPES: bool(shapes) and chosen not in masks and (chosen not in others or bool(loose or sides)),
        LabelKind.MASKS: bool(masks) and chosen in ("", *masks),
        LabelKind.TAGS: bool(tags.label or tags.marked or tags.options) and chosen not in (*shapes, *masks),
    }
    if tags.captions and not any(found.values()):
        return _captions(tags, source, labelled)
    if not (kinds := [kind for kind, is_there in found.items() if is_there]):
        raise UnusableError(
            f"its Hugging Face rows have no labels: {tags.doubt or 'no column holds classes, boxes or masks'}. Their "
            f"columns are {some(map(quoted, headings), 12) or 'only images'}. If one is the class, name it with the "
            "source's `columns:`."
        )
    kind = context.best_kind(kinds) if context.task else kinds[0]
    if kind is LabelKind.MASKS:
        return Columns(kind, only_field(masks, "column", source, labelled))
    if kind is LabelKind.TAGS:
        _check(tags, cells, chosen, source, labelled, kind)
        absent = class_columns.means_absent([cells[one] for one in tags.marked])
        return Columns(kind, tags.label, marked=tags.marked, absent=absent, is_guessed=tags.is_guessed)
    named = next((one for one in (source.columns.get("box"), chosen) if one in shapes), None)
    if not named and len(shapes) > 1:
        choices = [Choice({"columns": {**source.columns, "box": one}}, f"the column {quoted(one)}") for one in shapes]
        raise AmbiguousError(f"each of the columns {some(map(quoted, shapes))} holds boxes.", choices, labelled, kind)
    column = named or shapes[0]
    columns = Columns(kind, column, is_loose=column in (*loose, *sides))
    if column in sides:
        columns = columns._replace(sides=tuple(sides), layouts=layouts)
    return _with_category(columns, rows, "" if chosen in shapes else chosen, source, labelled)


def _captions(found: ClassColumns, source: Source, labelled: int) -> Columns:
    if found.doubt and not found.captions:
        raise UnusableError(f"in its Hugging Face rows, {found.doubt}. Name one with `columns.caption`.")
    if found.doubt:
        choices = class_columns.caption_choices(found.captions, source.columns)
        raise AmbiguousError(f"in its Hugging Face rows, {found.doubt}.", choices, labelled, LabelKind.TEXTS)
    return Columns(LabelKind.TEXTS, found.captions[0], captions=found.captions)


def with_multi_hot(columns: Columns, rows: Sequence[Row], *, is_class_label: bool) -> Columns:
    """The columns with `multi_hot` set, if the labels are equally long lists of 0 and 1 that are not class ids."""
    lists = [tuple(given) for row in rows if isinstance(given := row.get(columns.labels), list)]
    lists = [one for one in lists if any(value not in (None, -1) for value in one)]
    marks = [one for one in lists if len(one) > 1 and all(value in (0, 1) for value in one)]
    if columns.label_kind is not LabelKind.TAGS or not marks:
        return columns
    [(length, count)] = Counter(map(len, marks)).most_common(1)
    marks = [one for one in marks if len(one) == length]
    if any(len(set(one)) < length or isinstance(one[0], bool | float) for one in marks):
        is_multi_hot = 4 * count >= 3 * len(lists)
    else:  # As lists of classes, [1, 0] and [0, 1] would give both classes to every image.
        is_multi_hot = count == len(lists) and len(set(marks)) > 1 and not is_class_label
    return columns._replace(multi_hot=length * is_multi_hot)


def evidence_in(row: Row, columns: Columns) -> Evidence:
    boxes = [
        Numbers(four, values.number(fields.get("area")))
        for fields in objects_in(row, columns) or ()
        if (four := box_layouts.four_numbers(fields.get("bbox")))
    ]
    return boxes, None if columns.sides else values.size(row.get("width"), row.get("height"))


def with_box_layout(
    columns: Columns, rows: Sequence[Row], images: Iterable[Evidence], source: Source, labelled: int
) -> Columns:
    """Settles what the four numbers of a box are, and their units."""
    if columns.label_kind is not LabelKind.SHAPES:
        return columns
    if any("sample_id" in row and mapping(row.get("objects")).keys() >= set(FLAGS) for row in rows):
        return columns._replace(layouts=(source.box_layout or "xywh",))  # Shardsmith has exported it.
    if len(columns.layouts) > 1:
        subject = f"the boxes in the column {quoted(columns.labels)}"
        columns = columns._replace(layouts=(box_layouts.decide(images, columns.layouts, source, subject, labelled),))
    boxes = (box.four for row in rows for box in evidence_in(row, columns)[0])
    return columns._replace(units=Units.FRACTIONS if box_layouts.are_fractions(boxes, source) else Units.PIXELS)


def _with_category(columns: Columns, rows: Sequence[Row], chosen: str, source: Source, labelled: int) -> Columns:
    objects = [(str(at), fields) for at, row in enumerate(rows) for fields in objects_in(row, columns) or ()]
    keys = dict.fromkeys(key for _, fields in objects for key in fields if key not in _NOT_CLASSES or key == chosen)
    cells = _cells([fields for _, fields in objects], keys)
    found = _find(cells, chosen, [image for image, _ in objects], source)
    if objects:
        _check(found, cells, chosen, source, labelled, LabelKind.SHAPES)
    return columns._replace(category=found.label if objects else chosen or "category")


def _find(cells: class_columns.Cells, chosen: str, boxes_of: Sequence[str] | None, source: Source) -> ClassColumns:
    return class_columns.find_classes(cells, chosen, boxes_of, is_separated=bool(source.label_separator))


def _check(
    found: ClassColumns, cells: class_columns.Cells, chosen: str, source: Source, labelled: int, kind: LabelKind
) -> None:
    if chosen not in ("", NO_COLUMN, *cells):
        found = ClassColumns(doubt=f"there is no column {quoted(chosen)}", options=tuple(cells))
    if found.doubt:
        fact = f"in its Hugging Face rows, {found.doubt}."
        raise AmbiguousError(fact, found.choices(cells, source.columns), labelled, kind)


def _cells(rows: Sequence[Mapping[str, Any]], headings: Iterable[str]) -> dict[str, list[str]]:
    def text(value: Any) -> str:
        return "" if value is None else str(value)[:400] if isinstance(value, list | dict) else values.name(value)

    return {heading: [text(row.get(heading)) for row in rows] for heading in headings}


def _has_boxes(value: Any) -> bool:
    return not mapping(value[0] if isinstance(value, list) and value else value).keys().isdisjoint(BOX_KEYS)
