"""KITTI: one text file for each image, with one object on each line."""

from dataclasses import dataclass

from shardsmith.config.model import Source
from shardsmith.formats import values
from shardsmith.formats.fields import fields_of
from shardsmith.formats.folder_pairs import FileKind, find_pairs
from shardsmith.formats.layout import Layout, ReaderContext
from shardsmith.formats.per_image import PerImageLayout, shared_fields
from shardsmith.formats.split_lists import find_lists
from shardsmith.model.samples import Annotation, Box, File, Object
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import decode, decode_head, normal_name

_FIELDS = 15  # A 16th is a score.
_FURTHER = ("truncation", "occluded", "alpha", "height_3d", "width_3d", "length_3d", "x", "y", "z", "rotation_y")


@dataclass(frozen=True, kw_only=True)
class KittiLayout(PerImageLayout):
    def annotation(self, content: bytes, file: File) -> Annotation:
        rows = enumerate(map(_fields, decode(content, self.source.encoding, file.path).splitlines()), 1)
        objects = (_object(fields, str(line)) for line, fields in rows if fields)
        return Annotation(file.path, tuple(objects))


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    def sniff(head: bytes) -> str | None:
        fields = _fields(decode_head(head, source.encoding).strip().partition("\n")[0].partition("\r")[0])
        is_row = len(fields) in (_FIELDS, _FIELDS + 1) and values.numbers(fields[1:]) is not None
        return "" if is_row and values.number(fields[0]) is None else None

    kind = FileKind("KITTI", "txt", sniff, usual=("label_2", "image_2"))
    if (pairs := find_pairs(tree, kind)) is None:
        return None
    lists = find_lists(tree, source, pairs.folders)
    if "testing" in {names.name_of(folder) for folder in tree.image_subfolders()}:
        # There, test.txt names the unlabelled images, whose numbers repeat those of the labelled ones.
        lists = lists._replace(by_path={path: one for path, one in lists.by_path.items() if one.splits != ("test",)})
    return KittiLayout(**shared_fields(kind, pairs, lists, source, context))


def _fields(line: str) -> list[str]:
    """The class, which may have spaces in it, and then the numbers."""
    words = line.split()
    start = next((at for at in range(1, len(words)) if values.number(words[at]) is not None), 1)
    return [" ".join(words[:start]), *words[start:]] if len(words) - start >= _FIELDS - 1 else words


def _object(fields: list[str], line: str) -> Object:
    label = normal_name(fields[0])
    if label.lower() == "dontcare":  # It marks a region that nobody labelled, and is no class.
        return Object(label, line, ignored=True, dropped=True)
    if len(fields) not in (_FIELDS, _FIELDS + 1):
        return values.boxed(label, line, None, f"the line has {len(fields)} fields, and KITTI has 15 or 16")
    given = dict(zip(("left", "top", "right", "bottom", "the score"), (*fields[4:8], *fields[_FIELDS:]), strict=False))
    found, fault = values.read_numbers(given)
    box, score = Box(*found[:4]) if found else None, found[4] if found[4:] else None
    further = fields_of(dict(zip(_FURTHER, (*fields[1:4], *fields[8:_FIELDS]), strict=True)), is_untyped=True)
    return values.boxed(label, line, box, fault, truncated=values.flag(fields[1]), score=score, fields=further)
