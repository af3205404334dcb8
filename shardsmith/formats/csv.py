"""CSV and TSV, with one row for each box, image label or caption."""

import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from shardsmith.config.model import Source
from shardsmith.config.values import Column
from shardsmith.errors import DataError
from shardsmith.formats import box_layouts, csv_rows, values
from shardsmith.formats.csv_columns import (
    Table,
    is_imagenet_solution,
)
from shardsmith.formats.csv_rows import data_rows
from shardsmith.formats.csv_tables import (
    NOT_LABELS,
    hugging_face_tables,
    is_metadata,
    is_test_set,
    kind_of_labels,
    notes_on,
    tables_in,
    with_faults,
)
from shardsmith.formats.layout import AmbiguousError, Layout, ReaderContext, UnusableError
from shardsmith.formats.limits import name_fault
from shardsmith.formats.named_images import NamedImages, clean_path, survey
from shardsmith.formats.row_fields import object_columns, with_row_fields
from shardsmith.formats.split_columns import split_in
from shardsmith.formats.whole_files import WholeFileLayout, locate, other_splits_files, shared_fields, text_lines
from shardsmith.io.files import read_file
from shardsmith.model.samples import (
    Annotation,
    ClassTable,
    Entry,
    File,
    LabelKind,
    Object,
    OrphanAnnotation,
    Size,
    Units,
)
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import decode, normal_name, some

_ROWS_JUDGED = 20_000
_SIDES: tuple[Column, ...] = ("width", "height")
_NOUNS = {LabelKind.SHAPES: "boxes", LabelKind.TAGS: "image labels", LabelKind.TEXTS: "captions"}
_NAME_THE_COLUMNS = (
    "Name the columns with the source's `columns:`, as in {label: species}. They are filename and label, with "
    "box; or xmin, ymin, xmax and ymax; or xmin and ymin, or x_center and y_center, with box_width and box_height."
)


@dataclass(frozen=True, kw_only=True)
class CsvLayout(WholeFileLayout):
    files: dict[str, Table]
    descriptions: File | None  # Open Images names its classes in a file of their own.

    def entries(self, file: File) -> Iterator[Entry]:
        table, text = self.files[file.path], decode(read_file(file), self.source.encoding, file.path)
        mark = csv_rows.decimal_mark(
            (cells for _, cells in data_rows(io.StringIO(text, newline=None), table, file)), table
        )
        spelled = self._class_names() if table.is_open_images else {}
        objects: dict[tuple[str, str | None], list[Object]] = defaultdict(list)
        first_rows: dict[tuple[str, str | None], str] = {}  # The image's name, as its first row spells it.
        sizes: dict[tuple[str, str | None], Size | None] = {}
        first_split: dict[str, str | None] = {}  # People fill in a split on an image's first row only.
        further: dict[tuple[str, str | None], list[tuple[int, dict[str, str]]]] = defaultdict(list)
        faults: dict[str, str] = {}  # By the image's name.
        for line, cells in data_rows(io.StringIO(text, newline=None), table, file):
            row = {role: cells[index].strip() for role, index in table.columns.items()}
            if not row["filename"]:
                yield OrphanAnnotation("the row names no image", file.path, str(line))
                continue
            if fault := name_fault("split name", row.get("split", ""), self.context.limits):
                faults[row["filename"]], row["split"] = fault, ""
            split = split_in(table.header[table.columns["split"]], row["split"]) if "split" in row else None
            sample = self.sample_for(row["filename"], Annotation(file.path), split)
            known = first_split.setdefault(sample.filename, sample.split)
            key = (sample.filename, sample.split if split and row["split"] else known)
            if "label" in row:
                row["label"] = spelled.get(row["label"], row["label"])
            if (found := csv_rows.objects_of(row, cells, str(line), table, mark)) is None:
                continue
            objects[key] += found
            if others := csv_rows.further_cells(cells, table):
                further[key].append((len(found), others))
            first_rows.setdefault(key, row["filename"])
            sizes[key] = sizes.get(key) or values.size(*(csv_rows.plain(row.get(side, ""), mark) for side in _SIDES))
        labels = {item.label for items in objects.values() for item in items}
        if not (table.box or table.captions) and (
            labels == {"-1"} or (not labels and self.splits[file.path] == "test")
        ):
            return  # The labels of a test set are often kept back.
        boxes = (item.box for items in objects.values() for item in items if item.box)
        in_fractions = table.box and (table.is_open_images or values.are_fractions(boxes))
        units = Units.FRACTIONS if in_fractions else Units.PIXELS
        if table.one_hot and self.context.task and not self.context.task.has_one_label:
            yield ClassTable(file.path, dict(enumerate(normal_name(table.header[at]) for at in table.one_hot)))
        of_objects = object_columns(further.values(), has_shapes=bool(table.box))
        for key, name in first_rows.items():
            if is_metadata(file.path, table) and [item.label for item in objects[key]] == ["-1"]:
                continue
            annotation = Annotation(file.path, tuple(objects[key]), units, sizes[key], fault=faults.get(name, ""))
            annotation = with_row_fields(annotation, further[key], of_objects, is_untyped=True)
            yield self.sample_for(name, annotation, key[1])

    def annotation_key_parts(self, path: str) -> object:
        described = self.descriptions and (self.descriptions.path, self.descriptions.fingerprint)
        return super().annotation_key_parts(path), self.files[path], described

    def _class_names(self) -> dict[str, str]:
        if self.descriptions is None:
            return {}
        text = decode(read_file(self.descriptions), self.source.encoding, self.descriptions.path)
        rows = data_rows(io.StringIO(text, newline=None), Table(",", 0, ("", ""), {}), self.descriptions)
        spelled = {cells[0]: cells[1] for _, cells in rows if cells[1].strip()}
        repeats = Counter(name.lower() for name in spelled.values())  # A bat is an animal, and also a club.
        return {code: name if repeats[name.lower()] == 1 else f"{name} ({code})" for code, name in spelled.items()}


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    extensions = ("csv", "tsv", "txt") if source.annotations and source.format == "csv" else ("csv", "tsv")
    files = list(tree.files_of(*extensions))
    if "txt" not in extensions:  # Flickr8k's table has this name.
        files += (file for file in tree.files_of("txt") if names.name_of(file.path) == "captions.txt")
    files.sort(key=lambda file: file.path)
    tables = tables_in(files, source, context)
    theirs = hugging_face_tables(tables, source)
    files = [file for file in files if file.path not in theirs]
    tables = {path: one for path, one in tables.items() if path not in theirs and not is_imagenet_solution(path, one)}
    tables = with_faults(tables, source, context)
    surveys = [_survey(file, tables[file.path], source) for file in files if file.path in tables]
    places = locate(surveys, tree)
    # A table that names none of the images is about something else, unless it has columns for boxes.
    surveys = [one for one in surveys if places[one.file.path].base is not None or tables[one.file.path].box]
    faults = {one.file.path: fault for one in surveys if (fault := tables[one.file.path].fault)}
    unclear = [path for path in faults if tables[path].choices]
    readable = [one for one in surveys if one.file.path not in faults]
    kinds = {path: kind_of_labels(tables[path]) for path in (*(one.file.path for one in readable), *unclear)}
    label_kind = context.best_kind(
        [kind for path, kind in kinds.items() if tables[path].box or path not in unclear] or kinds.values()
    )
    used = [one for one in readable if kinds[one.file.path] is label_kind]
    paths = {one.file.path for one in used}
    siblings = other_splits_files(files, paths)
    is_sure = any(not tables[path].is_class_guessed for path in paths)
    unclear = [
        one
        for one in unclear
        if kinds[one] is label_kind and (not is_sure or any(one == file.path for file in siblings))
    ]
    if unclear:
        path = max(unclear, key=lambda path: places[path].found)
        labelled = sum(places[one].found for one in (*unclear, *paths))
        raise AmbiguousError(f"{path}: {faults[path]}.", tables[path].choices, labelled, label_kind)
    if not used:
        mendable = [path for path, fault in faults.items() if fault != NOT_LABELS and not is_test_set(path, fault)]
        if not mendable:
            return None
        path = max(mendable, key=lambda path: len(tables[path].columns))
        kind = LabelKind.SHAPES if tables[path].box else None
        raise UnusableError(f"{path}: {faults[path]}. {_NAME_THE_COLUMNS}", places[path].found * bool(kind), kind)
    for file in siblings:
        # A test set's table often has the images' names and no more.
        if file.path not in tables or file.path in faults:
            if names.split_of_file(file.path) != "test" or not file.size:
                cause = (
                    f": {faults[file.path]}"
                    if file.path in faults
                    else " has no header like that of the other splits' files"
                )
                raise DataError(f"{file.path}{cause}. Mend it, or remove it.")
            faults.setdefault(file.path, "it has no labels")
    notes = [f"Left unused: {path}, since {fault}." for path, fault in faults.items()]
    for kind, noun in _NOUNS.items():
        if labels := [one.file.path for one in readable if kinds[one.file.path] is kind is not label_kind]:
            notes.append(f"Left unused: the {noun} in {some(labels)}. To build those, name them with --annotations.")
    notes += dict.fromkeys(note for path in sorted(paths) for note in notes_on(tables[path]))
    described = [file for file in files if "class-descriptions" in file.path.lower()]
    descriptions = max(described, key=lambda file: names.nearness(file.path, used[0].file.path), default=None)
    layout = CsvLayout(
        **shared_fields("CSV", label_kind, used, tree, source, context, notes),
        side_files=frozenset([descriptions.path] if descriptions else []),
        is_class_guessed=not is_sure,
        files={path: tables[path] for path in sorted(paths)},
        descriptions=descriptions,
    )
    return _with_box_layout(layout, [one.file for one in used], tree)


def _with_box_layout(layout: CsvLayout, files: Sequence[File], tree: Tree) -> CsvLayout:
    """The layout with one box layout chosen for all tables whose headings do not say what the four numbers are."""
    source = layout.source
    unsettled = {
        path: table for path, table in layout.files.items()
        if len(table.layouts) > 1 or (table.box and source.box_layout and not any(table.header))
    }  # fmt: skip
    if not unsettled:
        return layout

    def evidence() -> Iterator[box_layouts.Evidence]:
        boxes: dict[str, list[box_layouts.Numbers]] = defaultdict(list)
        sizes = {}
        for file in (file for file in files if file.path in unsettled and file.path in layout.bases):
            table, most = unsettled[file.path], max(8, _ROWS_JUDGED // len(unsettled))
            read = data_rows(text_lines(file, source.encoding), table, file)
            rows = [cells for _, cells in itertools.islice(read, most)]
            mark, headings = csv_rows.decimal_mark(rows, table), [one.lower() for one in table.header]
            for cells in rows:
                row = {role: cells[index].strip() for role, index in table.columns.items()}
                path = names.join(layout.bases[file.path] or "", clean_path(row["filename"]))
                stated = values.number(cells[headings.index("area")]) if "area" in headings else None
                boxes[path] += [
                    box_layouts.Numbers(four, stated) for four, _ in csv_rows.boxes_in(row, table, mark) if four
                ]
                sizes[path] = values.size(*(row.get(side) for side in _SIDES))
        yield from box_layouts.with_sizes(
            {path: (own, sizes[path]) for path, own in boxes.items() if own}, tree, layout.scope
        )

    first, table = max(unsettled.items(), key=lambda item: len(item[1].layouts))
    decided = box_layouts.decide(evidence(), table.layouts, source, f"{first}: the boxes", layout.labelled)
    return replace(
        layout, files=layout.files | {path: one._replace(layouts=(decided,)) for path, one in unsettled.items()}
    )


def _survey(file: File, table: Table, source: Source) -> NamedImages:
    def image_names() -> Iterator[str]:
        with suppress(DataError):  # The reader reports it.
            yield from (
                cells[table.columns["filename"]]
                for _, cells in data_rows(text_lines(file, source.encoding), table, file, strict=False)
            )

    return survey(file, image_names())
