"""Pascal VOC: one XML file an image, and split lists."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith.config.model import Limits, Source
from shardsmith.formats import xml
from shardsmith.formats.layout import Layout, Role
from shardsmith.formats.voc_folders import Pair, find_pairs
from shardsmith.formats.voc_lists import SplitList, find_lists
from shardsmith.samples import Box, File, ListEntry, Object, Sample, Size, Task
from shardsmith.sources import names
from shardsmith.sources.listing import read_file
from shardsmith.sources.tree import Tree
from shardsmith.text import counted, decode, normal_name, normal_path, quoted, some

_EDGES = ("xmin", "ymin", "xmax", "ymax")
# Lists made for Darknet or PaddleDetection give the image's path, and then more columns.
_IMAGE_PATH = re.compile(rf".*?\.(?:{'|'.join(names.IMAGE_FORMATS)})(?=\s|$)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class VocLayout(Layout):
    images_for: dict[str, str]  # A folder of annotations, and the folder of their images.
    image_folders: frozenset[str]
    lists: dict[str, SplitList]  # By path.
    listed: frozenset[str]  # The image folders whose splits come from lists.
    trainval_is_split: bool

    def role(self, path: str) -> Role | None:
        kind, above = names.kind_of(path), names.lineage(names.folder_of(path))
        if kind == names.IMAGE:
            return None if self.image_folders.isdisjoint(above) else Role.IMAGE
        if path in self.lists or (kind == "xml" and not self.images_for.keys().isdisjoint(above)):
            return Role.LABELS
        return None

    def read(self, file: File, limits: Limits) -> Iterator[Sample | ListEntry]:
        if file.path in self.lists:
            yield from self._entries(file, self.lists[file.path])
            return
        sample = self._expected(file.path)
        if file.size > limits.annotation_bytes:
            yield replace(sample, fault=f"its {file.size:,} bytes pass limits.annotation_bytes")
            return
        content = read_file(file)
        try:
            root = xml.parse(content, self.source.encoding)
            if xml.tag_of(root) == "annotation":
                yield _filled(sample, root)
            # Beside the images, XML of another kind is to be expected: a camera's sidecar, say.
            elif names.folder_of(file.path) != names.folder_of(sample.filename):
                yield replace(sample, fault=f"its root element is <{xml.tag_of(root)}>, not <annotation>")
        except xml.UnreadableXmlError as error:
            yield replace(sample, fault=str(error))

    def _expected(self, path: str) -> Sample:
        annotations = next(folder for folder in names.lineage(names.folder_of(path)) if folder in self.images_for)
        images = self.images_for[annotations]
        filename = names.join(images, names.stem_of(names.below(annotations, path))) + ".jpg"
        split = self.source.split
        if not split and images not in self.listed:
            split = names.split_of_folder(names.folder_of(path)) or names.split_of_folder(names.folder_of(filename))
            if not split or (split == "trainval" and not self.trainval_is_split):
                split = "train"
        return Sample(self.source.name, filename, annotation=path, splits=(split,) if split else ())

    def _entries(self, file: File, listed: SplitList) -> Iterator[ListEntry]:
        text = decode(read_file(file), self.source.encoding, file.path)
        for number, line in enumerate(text.splitlines(), 1):
            if line := normal_path(line.strip()):
                path = match[0] if (match := _IMAGE_PATH.match(line)) else line
                inside = f"/{path.removeprefix('./')}".rpartition(f"/{names.name_of(listed.images)}/")[2].lstrip("/")
                stem = names.join(listed.images, names.stem_of(inside))
                secondary = listed.secondary or line.startswith("#")
                yield ListEntry(self.source.name, stem, listed.split, file.path, number, secondary)


def find(tree: Tree, source: Source) -> Layout | None:
    pairs, notes = find_pairs(tree, source)
    if not pairs:
        return None
    images_for = dict(pairs)
    lists, list_notes = ({}, []) if source.split else find_lists(tree, source, images_for)
    folders = [folder for folder in tree.having("xml") if not images_for.keys().isdisjoint(names.lineage(folder))]
    labelled = sum(tree.count(folder, "xml") for folder in folders)
    splits_from = some(sorted({names.shown(names.folder_of(path)) for path in lists}))
    return VocLayout(
        source=source,
        task=Task.DETECTION,
        description=f"Pascal VOC, {counted(labelled, 'XML file')} in {some(map(_described, pairs))}"
        + (f", split lists in {splits_from}" if lists else ""),
        labelled=labelled,
        notes=(*notes, *list_notes),
        images_for=images_for,
        image_folders=frozenset(images_for.values()),
        lists=lists,
        listed=frozenset(listed.images for listed in lists.values()),
        trainval_is_split={"train", "val"}.isdisjoint(map(names.split_of_folder, folders)),
    )


def _described(pair: Pair) -> str:
    if pair.annotations == pair.images:
        return f"{names.shown(pair.annotations) if pair.annotations else 'the source'} beside their images"
    return f"{names.shown(pair.annotations)} for {names.shown(pair.images)}"


def _filled(sample: Sample, root: xml.Element) -> Sample:
    fields = xml.children_of(root)
    named = ""
    with suppress(xml.UnreadableXmlError):  # The XML's own name usually finds the image without it.
        named = names.name_of(normal_path(xml.text_of(fields.get("filename"))))
    filename = sample.filename
    if names.kind_of(named) == names.IMAGE and names.stem_of(named) == names.name_of(names.stem_of(filename)):
        filename = names.join(names.folder_of(filename), named)
    return replace(
        sample, filename=filename, named=named, declared_size=_size(fields.get("size")), objects=tuple(_objects(root))
    )


def _size(element: xml.Element | None) -> Size | None:
    sides = xml.children_of(element)
    width, height = (_number(xml.text_of(sides.get(side))) for side in ("width", "height"))
    return None if width is None or height is None else (width, height)


def _objects(root: xml.Element) -> Iterator[Object]:
    """Whatever holds a box is an object, wherever a tool has nested it. Only a `<part>` is not."""
    for element in root.iter():
        tag = xml.tag_of(element)
        if tag == "object" and (len(element) or xml.text_of(element)):
            boxes: list[xml.Element | None] = [child for child in element if xml.tag_of(child) == "bndbox"]
            yield from (_object(element, box) for box in boxes or [None])
        elif tag == "bndbox":
            holder = next(element.iterancestors())
            if xml.tag_of(holder) not in ("object", "part"):
                yield _object(holder, element)


def _object(element: xml.Element, bndbox: xml.Element | None) -> Object:
    fields, edges = xml.children_of(element), xml.children_of(bndbox)
    label = normal_name(xml.text_of(fields.get("name")))
    fault = "" if label else "the object has no <name>"
    values = []
    for edge in _EDGES:
        text = xml.text_of(edges.get(edge))
        if (value := _number(text)) is not None:
            values.append(value)
        elif bndbox is None:
            fault = "the object has no <bndbox>"
        else:
            fault = fault or (f"{edge} is {quoted(text)}, not a number such as 10.5" if text else f"{edge} is missing")
    box = Box(*values) if len(values) == len(_EDGES) else None
    return Object(
        label,
        str(element.sourceline),
        raw=box,
        box=box,
        fault=fault,
        difficult=_flag(fields.get("difficult")),
        truncated=_flag(fields.get("truncated")),
    )


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in text else None


def _flag(element: xml.Element | None) -> bool:
    text = xml.text_of(element)
    return text not in ("", "0") and (text.lower() in ("true", "yes") or (_number(text) or 0) > 0)
