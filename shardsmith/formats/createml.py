"""Create ML: a JSON list of images, with the centre and the size of each box. labelImg writes a file for each image."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import per_image, values, whole_files
from shardsmith.formats.fields import fields_of
from shardsmith.formats.folder_pairs import FileKind, find_pairs
from shardsmith.formats.json_exports import find_exports, items_of, load
from shardsmith.formats.layout import Layout, ReaderContext, UnusableError
from shardsmith.formats.named_images import survey
from shardsmith.formats.split_lists import find_lists
from shardsmith.formats.values import mapping
from shardsmith.model import geometry
from shardsmith.model.samples import Annotation, Entry, File, LabelKind, Object
from shardsmith.sources.tree import Tree
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import counted, decode_head

_BEGINNING = re.compile(
    r'\s*\[\s*\{(?=.*?"image(filename)?"\s*:\s*")(?!.*"(result|data)"\s*:).*?"annotations?"\s*:\s*\[',
    re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class CreateMlLayout(whole_files.WholeFileLayout):
    def entries(self, file: File) -> Iterator[Entry]:
        return (self.sample_for(*one) for one in _images(load(file, self.source, self.context), file))


@dataclass(frozen=True, kw_only=True)
class CreateMlPerImageLayout(per_image.PerImageLayout):
    def annotation(self, content: bytes, file: File) -> Annotation:
        document = load_json(content, self.source.encoding, file.path, self.context.limits.nesting)
        if len(found := list(_images(document, file))) != 1:
            raise per_image.ForeignFileError(f"it labels {counted(len(found), 'image')}, and the others label one")
        return replace(found[0][1], image_name=per_image.image_name(found[0][0]))


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    def sniff(head: bytes) -> str | None:
        text = decode_head(head, source.encoding)
        return "" if _BEGINNING.match(text) and len(re.findall(r'(?i)"image(?:filename)?"\s*:', text)) == 1 else None

    kind = FileKind("Create ML", "json", sniff)
    with suppress(UnusableError):  # The files are not named after images.
        if pairs := find_pairs(tree, kind):
            lists = find_lists(tree, source, pairs.folders)
            return CreateMlPerImageLayout(**per_image.shared_fields(kind, pairs, lists, source, context))
    if not (files := find_exports(tree, source, _BEGINNING, "json")):
        return None
    surveys = [survey(one, (name for name, _ in _images(load(one, source, context), one))) for one in files]
    return CreateMlLayout(**whole_files.shared_fields("Create ML", LabelKind.SHAPES, surveys, tree, source, context))


def _images(document: Any, file: File) -> Iterator[tuple[str, Annotation]]:
    for location, item in items_of(document, file, "images"):
        fields = {key.lower(): value for key, value in item.items()}
        if not (name := values.name(fields.get("image") or fields.get("imagefilename"))):
            raise DataError(f"{file.path}: {location} has no `image`. Export the file again.")
        if not isinstance(listed := fields.get("annotations", fields.get("annotation")), list):
            yield name, Annotation(file.path, fault=f"{location} has no list of `annotations`")
            continue
        objects = (_object(mapping(one), f"{location}.annotations[{at}]") for at, one in enumerate(listed))
        further = fields_of(fields, ("image", "imagefilename", "annotations", "annotation", "verified"))
        yield name, Annotation(file.path, tuple(objects), fields=further)


def _object(given: dict[str, Any], location: str) -> Object:
    coordinates = mapping(given.get("coordinates"))
    found, fault = values.read_numbers({key: coordinates.get(key) for key in ("x", "y", "width", "height")})
    box, score = geometry.centred(*found) if found else None, values.number(given.get("confidence"))
    fields = fields_of(given, ("label", "coordinates", "confidence"))
    return values.boxed(values.name(given.get("label")), location, box, fault, score=score, fields=fields)
