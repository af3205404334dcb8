"""ImageNet and its relatives: flat folders of images with their classes in a side file, perhaps beside class folders.

A side file is a list of `path label` lines, Tiny ImageNet's `val_annotations.txt`, or a table such as
`LOC_val_solution.csv`.
"""

import functools
import io
import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import folders, values
from shardsmith.formats.csv_columns import Table, find_table, is_imagenet_solution, is_sample_submission
from shardsmith.formats.csv_rows import data_rows
from shardsmith.formats.layout import Layout, ReaderContext, UnusableError, digest_of
from shardsmith.formats.list_lines import IMAGE_PATH
from shardsmith.formats.named_images import NamedImages, survey
from shardsmith.formats.whole_files import MANY_FILES, ImageLocation, WholeFileLayout, locate, shared_fields, text_lines
from shardsmith.io.files import read_file, read_range
from shardsmith.model.samples import (
    Annotation,
    ClassTable,
    Entry,
    File,
    LabelKind,
    ListedSample,
    Object,
    OrphanAnnotation,
)
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, decode, decode_head, normal_name, normal_path

_CLASS_LISTS = ("synsets.txt", "synset_words.txt", "loc_synset_mapping.txt", *names.CLASS_LISTS)
_NUMBERED_NAMES = (
    re.compile(r"(?P<number>[0-9]{1,9})\s*[\s:,]\s*(?P<name>\S.*)"),
    re.compile(r"(?P<name>.*?[^\s:,])\s?[\s:,]\s?(?P<number>[0-9]{1,9})"),
)
_MOST_WORDS = 4  # A longer text is a caption.


class _Row(NamedTuple):
    line: int
    image: str
    labels: list[str]
    has_box: bool = False


@dataclass(frozen=True, kw_only=True)
class ImageNetLayout(WholeFileLayout):
    files: dict[str, Table | None]  # By path. A list of lines has no table.
    class_folders: dict[str, str | None]  # For each folder of a class, its split.
    numbered: dict[str, str]  # The class that each number in a list stands for.

    def image(self, file: File) -> ListedSample:
        return folders.in_class_folder(super().image(file), self.class_folders)

    def annotation_key_parts(self, path: str) -> object:
        return super().annotation_key_parts(path), self.files[path], self._classes_digest

    @cached_property
    def _classes_digest(self) -> str:
        return digest_of((self.numbered, sorted(self.class_folders)))

    @cached_property
    def _classes(self) -> set[str]:
        return set(map(folders.class_of_folder, self.class_folders)) or set(self.numbered.values())

    def entries(self, file: File) -> Iterator[Entry]:
        known, longest = self._classes, self.context.limits.name_length
        objects: dict[str, list[Object]] = defaultdict(list)
        lines = io.StringIO(decode(read_file(file), self.source.encoding, file.path), newline=None)
        for row in _rows(lines, self.files[file.path], file):
            if not row.image:
                yield OrphanAnnotation("the line names no image", file.path, str(row.line))
                continue
            labels = [self.numbered.get(label, label) for label in row.labels] or [""]
            objects[row.image] += [
                values.boxed(label, str(row.line), None, undeclared=bool(known) and label not in known)
                for label in labels
            ]
        used = {item.label for items in objects.values() for item in items if len(item.label) <= longest}
        if not known and all(re.fullmatch("[0-9]{1,9}", label) for label in used):
            yield ClassTable("", {int(label): label for label in sorted(used)})
        yield from (self.sample_for(image, Annotation(file.path, tuple(found))) for image, found in objects.items())


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    _, class_folders = folders.find_class_folders(tree)
    class_folders = {folder: split for folder, split in class_folders.items() if split}
    if any(map(names.image_folder_rank, class_folders)) or len(set(map(names.name_of, class_folders))) < 2:
        class_folders = {}
    files = dict(_side_files(tree, source, has_class_folders=bool(class_folders)))
    rows = {file: functools.partial(_surveyed_rows, file, table, source) for file, table in files.items()}
    surveys = [survey(file, (row.image for row in rows[file]())) for file in files]
    places = locate(surveys, tree)
    surveys = [one for one in surveys if places[one.file.path].base is not None]
    # A list of the images in the class folders adds nothing, but it may tell which number each class has.
    repeats = {one.file for one in surveys if _is_in(class_folders, places[one.file.path], one)}
    flat = [one for one in surveys if one.file not in repeats]
    labels = {label for one in flat for row in rows[one.file]() for label in row.labels}
    labels = {label for label in labels if len(label) <= context.limits.name_length}  # The others are quarantined.
    classes = set(map(folders.class_of_folder, class_folders))
    pairs = {(label, _class_in(row.image, classes)) for file in repeats for row in rows[file]() for label in row.labels}
    pairs = {(label, name) for label, name in pairs if name}
    is_numbered = all(map(str.isdecimal, labels)) and not labels <= classes
    if (
        len(dict(pairs)) < len(pairs)
        or len({name for _, name in pairs}) < len(pairs)
        or not (is_numbered or labels & classes)
    ):
        class_folders, classes, pairs, flat = {}, set(), set(), surveys  # The folders are not classes.
    flat = [one for one in flat if classes or _stands_alone(one.file, files[one.file])]
    if not flat:
        return None
    class_files = [file for file in tree.files_of("txt") if names.name_of(file.path).lower() in _CLASS_LISTS]
    class_file = next((file for file in reversed(class_files) if file not in files and is_numbered and not pairs), None)
    numbered, notes = (
        (dict(pairs), [])
        if pairs or not is_numbered
        else _numbering(class_file, source, context, labels, classes, tree.files)
    )
    fields = shared_fields("label lists", LabelKind.TAGS, flat, tree, source, context, notes)
    if classes:
        fields["description"] = (
            f"class folders, {counted(len(classes), 'class', 'classes')}, and {fields['description']}"
        )
    fields["labelled"] += folders.count_images(tree, class_folders.keys())
    fields["scope"] |= frozenset(class_folders)
    return ImageNetLayout(
        **fields,
        tables=(ClassTable("", {int(number): name for number, name in numbered.items()}),)
        if numbered and not classes
        else (),
        files={file.path: table for file, table in files.items()},
        side_files=frozenset(file.path for file in (*repeats, class_file) if file),
        class_folders=class_folders,
        numbered=dict(sorted(numbered.items())),
    )


def _side_files(tree: Tree, source: Source, *, has_class_folders: bool) -> Iterator[tuple[File, Table | None]]:
    """The files that begin as lists or tables of image labels. Folders with a text file for each image are not read."""
    few = [
        (folder, kind)
        for kind in ("txt", "csv", "tsv")
        for folder in tree.having(kind)
        if tree.count(folder, kind) <= MANY_FILES
    ]
    for file in sorted((file for one in few for file in tree.files_in(*one)), key=lambda file: file.path):
        if "imagesets/" in file.path.lower() or file.path.endswith("_boxes.txt") or is_sample_submission(file.path):
            continue
        head = decode_head(read_range(file, 0, 4096), source.encoding)
        if names.kind_of(file.path) == "txt":
            first = list(itertools.islice(_rows(head.splitlines(), None, file), 8))
            may_have_box = has_class_folders or names.name_of(file.path) == "val_annotations.txt"
            if 2 * sum(bool(row.labels) and (may_have_box or not row.has_box) for row in first) > len(first):
                yield file, None
        elif (table := find_table(head, source.columns)) and (
            is_imagenet_solution(file.path, table)
            or (has_class_folders and not (table.fault or table.box or table.one_hot))
        ):
            yield file, table


def _stands_alone(file: File, table: Table | None) -> bool:
    """Whether a file is read here even without class folders. An ordinary table is then left to the CSV reader."""
    return table is None or is_imagenet_solution(file.path, table)


def _rows(lines: Iterable[str], table: Table | None, file: File) -> Iterator[_Row]:
    if table is None:
        return (_line(line.strip(), number) for number, line in enumerate(lines, 1) if line.strip())
    rows, image = data_rows(lines, table, file), table.columns["filename"]
    if is_imagenet_solution(file.path, table):
        return (_Row(line, cells[0], cells[1].split()[::5]) for line, cells in rows)
    return (_Row(line, cells[image], [normal_name(cells[table.columns["label"]])]) for line, cells in rows)


def _line(text: str, number: int) -> _Row:
    if (image := IMAGE_PATH.match(text)) is None:
        return _Row(number, "", [])
    words = text[image.end() :].split()
    has_box = len(words) > 4 and values.numbers(words[-4:]) is not None
    words = words[:-4] if has_box else words
    # Other lists give boxes, several numbers, or the path of an annotation or a mask.
    is_label = 0 < len(words) <= _MOST_WORDS and not (words[1:] and values.number(words[0]) is not None)
    is_label = is_label and not re.search(r"\d,\d|\.\w*[a-z]\w*$", words[-1], re.IGNORECASE)
    return _Row(number, image[0], [normal_name(" ".join(words))] if is_label else [], has_box)


def _surveyed_rows(file: File, table: Table | None, source: Source) -> Iterator[_Row]:
    with suppress(DataError):  # The reader reports it.
        yield from _rows(text_lines(file, source.encoding), table, file)


def _is_in(class_folders: Container[str], place: ImageLocation, named: NamedImages) -> bool:
    """Whether most of the folders in which a file's images lie are class folders."""
    found = {posixpath.normpath(names.join(place.base or "", folder) or ".") for folder in named.folders} | place.scope
    return 2 * sum(any(above in class_folders for above in names.lineage(folder)) for folder in found) > len(found)


def _class_in(path: str, classes: Container[str]) -> str:
    return next((step for step in normal_path(path).split("/")[:-1] if step in classes), "")


def _numbering(
    class_file: File | None, source: Source, context: ReaderContext, numbers: set[str], classes: set[str], labelled: int
) -> tuple[dict[str, str], list[str]]:
    """The class of each number, by a file of classes, the config's classes or the sorted folders."""
    order, origin = sorted(classes), "the class folders in sorted order"
    if context.class_names and not classes:
        order, origin = list(context.class_names.values()), "labels.classes"
    if class_file:
        text, origin = decode(read_file(class_file), source.encoding, class_file.path), class_file.path
        lines = list(filter(None, map(normal_name, text.splitlines())))
        for pattern in _NUMBERED_NAMES:
            matches = list(filter(None, map(pattern.fullmatch, lines)))
            table = {str(int(match["number"])): match["name"] for match in matches}
            if len(table) == len(lines) and numbers <= table.keys():
                return table, []
        order = [line.split()[0] if line.split()[0] in classes else line for line in lines]
    if not order:
        return {}, ["No file names the classes, so they are named by number. List their names in labels.classes."]
    first = int(min(map(int, numbers), default=0) > 0 and max(map(int, numbers)) == len(order))
    if first and classes and not class_file:  # ImageNet's own numbers count from 1, and follow another order.
        raise UnusableError(
            f"the class numbers in its lists run up to {len(order)}, so they do not count {origin} from 0. "
            "List the class names in their order in classes.txt.",
            labelled,
            LabelKind.TAGS,
        )
    note = f"Class numbers are read as positions in {origin}, from {first}."
    return {str(at): name for at, name in enumerate(order, first)}, [note]
