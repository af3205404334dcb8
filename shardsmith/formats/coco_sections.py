"""The sections of a COCO file, and the ids and the categories in them."""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, KeysView, Sequence
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from shardsmith.errors import DataError
from shardsmith.formats import values
from shardsmith.formats.fields import fields_of
from shardsmith.io.files import read_file
from shardsmith.model.fields import Fields
from shardsmith.model.samples import Annotation, File
from shardsmith.model.vocabulary import is_background
from shardsmith.strings.parsing import json_in_utf8, parse_json
from shardsmith.strings.text import decode, quoted

Section = dict[int | str, dict[str, Any]]
"""The items of `images`, `annotations` or `categories`, by their index or their quoted key."""

_OF_AN_IMAGE = ("file_name", "width", "height", "sample_id")
# Mostly of COCO Annotator, which saves its own state with every image and object.
_BOOKKEEPING = {
    *("id", "image_id", "dataset_id", "category_ids", "path", "annotated", "annotating", "num_annotations", "deleted"),
    *("milliseconds", "events", "regenerate_thumbnail", "isbbox"),
}


def section(document: Any, key: str, file: File) -> Section:
    """The items of one section, which is a list or, as pycocotools holds it, an object that is keyed by id."""
    if not isinstance(document, dict) or "images" not in document:
        raise DataError(f"{file.path} has no list of `images`, so it is not a COCO dataset. Export it again.")
    given = document.get(key)
    if not isinstance(given, list | dict | None):
        raise DataError(f"{file.path}: `{key}` is not a list. Export the file again.")
    items: Section = {}
    for index, item in given.items() if isinstance(given, dict) else enumerate(given or ()):
        place = index if isinstance(index, int) else f'"{index}"'
        if not isinstance(item, dict):
            raise DataError(f"{file.path}: {key}[{place}] is not an object. Export the file again.")
        items[place] = item if isinstance(index, int) or "id" in item else item | {"id": index}
    return items


_Coordinate = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_Width = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class _Owner(msgspec.Struct, gc=False):
    image_id: Any = None


class PlainBox(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """An annotation with only the usual keys and types. Most are such, and decode much faster into this."""

    category_id: int
    bbox: tuple[_Coordinate, _Coordinate, _Width, _Coordinate]
    area: float | None = None
    iscrowd: int = 0
    segmentation: tuple[tuple[float, ...], ...] | None = None
    score: float | None = None
    keypoints: None = None
    id: Any = None
    image_id: Any = None

    def __post_init__(self) -> None:
        for polygon in self.segmentation or ():
            if not polygon or len(polygon) % 2:
                raise ValueError("The polygon needs a closer look.")


_PLAIN_BOXES = msgspec.json.Decoder(list[PlainBox])


class Sections:
    """A COCO file. Its annotations are parsed on demand, since they take six times the memory once parsed."""

    def __init__(self, file: File, encoding: str, nesting: int) -> None:
        self._path, content = file.path, json_in_utf8(decode(read_file(file), encoding, file.path), file.path, nesting)
        self._items: Sequence[msgspec.Raw | dict[str, Any]]
        self._places: Sequence[int | str]
        try:
            members = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
            self._items = texts = msgspec.json.decode(members.get("annotations", b"[]"), type=list[msgspec.Raw])
            self._places = range(len(texts))
            self._by_image = _indexes(map(attrgetter("image_id"), map(msgspec.json.Decoder(_Owner).decode, texts)))
            document = {
                key: parse_json(bytes(members[key]), file.path) for key in {"images", "categories", "info"} & {*members}
            }
        except msgspec.DecodeError:  # It has a NaN, a section that is keyed by id, or a fault that must be named.
            annotations = section(document := parse_json(content, file.path), "annotations", file)
            self._items, self._places = list(annotations.values()), list(annotations)
            self._by_image = _indexes(one.get("image_id") for one in annotations.values())
        self.images, self.categories = section(document, "images", file), section(document, "categories", file)
        self.contributor = values.mapping(document.get("info")).get("contributor")

    @property
    def labelled_images(self) -> KeysView[str]:
        """The image ids that the annotations give."""
        return self._by_image.keys()

    def locations_of(self, image_id: str) -> list[str]:
        """The location of each annotation of an image."""
        return [f"annotations[{self._places[index]}]" for index in self._by_image.get(image_id, ())]

    def annotations_of(self, image_id: str) -> list[dict[str, Any]]:
        items = (self._items[index] for index in self._by_image.get(image_id, ()))
        return [item if isinstance(item, dict) else parse_json(bytes(item), self._path) for item in items]

    def plain_boxes_of(self, image_id: str) -> list[PlainBox] | None:
        """The annotations of an image, if all of them are plain boxes."""
        texts: list[Any] = [self._items[index] for index in self._by_image.get(image_id, ())]
        if not texts or isinstance(texts[0], dict):
            return None
        try:
            return _PLAIN_BOXES.decode(b"[%b]" % b",".join(texts))
        except msgspec.ValidationError:
            return None


def _indexes(image_ids: Iterable[object]) -> dict[str, "array[int]"]:
    indexes: dict[str, array[int]] = defaultdict(lambda: array("L"))
    for index, image_id in enumerate(image_ids):
        indexes[id_of(image_id)].append(index)
    return indexes


def fields_in(item: dict[str, Any], used: Collection[str]) -> Fields:
    """The fields of an image or an annotation: its keys that are not `used`, and its `attributes`."""
    attributes = item.get("attributes")
    further = {key: value for key, value in item.items() if key not in used and key not in _BOOKKEEPING}
    if isinstance(attributes, dict):
        del further["attributes"]
        further |= {key: value for key, value in attributes.items() if key not in ("rotation", "keyframe")}
    # CVAT and others fill these with 0.
    return fields_of(further, [key for key in ("license", "date_captured") if further.get(key) == 0]) if further else ()


def id_of(value: object) -> str:
    return str(value) if type(value) is int else values.name(value)


def classes_in(categories: Section, file: File) -> dict[str, str]:
    classes: dict[str, str] = {}
    for index, category in categories.items():
        number, name = id_of(category.get("id")), values.name(category.get("name"))
        if not number or not name or classes.setdefault(number, name) != name:
            raise DataError(f"{file.path}: categories[{index}] needs a `name`, and an `id` of its own. Mend it there.")
    return classes


def class_table(classes: dict[str, str], categories: Section, used: set[str]) -> dict[int, str]:
    """The categories by id, without the unused root category 0 that Roboflow adds."""
    root = classes.get("0") if "0" not in used else None
    parents = {values.name(category.get("supercategory")) for category in categories.values()}
    if root and (root in parents or is_background(root) or "none" in parents):
        classes = {number: name for number, name in classes.items() if number != "0"}
    if all(re.fullmatch("[0-9]{1,9}", number) for number in classes):
        return {int(number): name for number, name in classes.items()}
    return dict(enumerate(classes.values()))


def images_in(images: Section, file: File) -> Iterator[tuple[str, str, Annotation]]:
    """Each image's id and name, and an annotation with its size and its fields. A repeated entry counts once."""
    seen: dict[str, str] = {}
    for index, image in images.items():
        number, name = id_of(image.get("id")), values.name(image.get("file_name"))
        if not number or not name:
            raise DataError(f"{file.path}: images[{index}] needs an `id` and a `file_name`. Export the file again.")
        if number in seen and seen[number] != name:
            raise DataError(
                f"{file.path}: images[{index}] has the id {quoted(number)} of {quoted(seen[number])}, so their "
                "annotations cannot be told apart. If files were merged, list each in `annotations` instead."
            )
        if number not in seen:
            spelled = image["file_name"] if isinstance(image["file_name"], str) else name
            size, fields = values.size(image.get("width"), image.get("height")), fields_in(image, _OF_AN_IMAGE)
            yield number, spelled, Annotation(file.path, declared_size=size, native_id=number, fields=fields)
        seen[number] = name
