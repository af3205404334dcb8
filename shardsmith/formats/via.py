"""VGG Image Annotator 1 and 2: a project, or its region data as JSON or CSV."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.formats import values, via_files
from shardsmith.formats.fields import fields_of
from shardsmith.formats.json_exports import find_exports, only_field
from shardsmith.formats.layout import Layout, ReaderContext, digest_of
from shardsmith.formats.named_images import clean_path, survey
from shardsmith.formats.via_files import Attributes, Image, Options, Region
from shardsmith.formats.whole_files import WholeFileLayout, shared_fields
from shardsmith.model import geometry
from shardsmith.model.fields import Fields
from shardsmith.model.samples import Annotation, Box, Entry, File, LabelKind, Object, OrphanAnnotation, Polygon
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import quoted, some

_BEGINNING = re.compile(
    r'\s*[\[{].*?"(_via_settings|_via_img_metadata|shape_attributes|file_attributes)"\s*:'
    rf"|.{{0,2000}}?{via_files.HEADER}",
    re.DOTALL,
)
_NUMBERS = {"rect": ("x", "y", "width", "height"), "circle": ("cx", "cy", "r"), "ellipse": ("cx", "cy", "rx", "ry")}
_UNNAMED = "object"
_SCOPES = {LabelKind.SHAPES: "region", LabelKind.TAGS: "file"}

_Namesakes = dict[tuple[str, float | None], str]
"""For images that share a name, by name and file size: the path in the source, or "" if it is not there."""


@dataclass(frozen=True, kw_only=True)
class ViaLayout(WholeFileLayout):
    attribute: str  # The attribute that holds the class. It is empty if no region has any attribute.
    unnamed: str  # The class of every region if `attribute` is empty.
    options: dict[str, Options]  # By the path of a file to read.
    namesakes: dict[str, _Namesakes]  # By the path of a file to read.

    def entries(self, file: File) -> Iterator[Entry]:
        for image in via_files.read(file, self.source, self.context)[0]:
            if self.label_kind is LabelKind.TAGS:
                objects = [Object(label, image.location) for label in self._labels(image.attributes, file)]
            else:
                objects = [self._object(region, file) for region in image.regions]
            fields = self._fields(image.attributes, LabelKind.TAGS, file)
            sample = self.sample_for(image.name, Annotation(file.path, tuple(objects), fields=fields))
            if (path := self.namesakes[file.path].get((image.name, image.size))) is None:
                yield sample
            elif path:
                yield replace(sample, filename=path, has_bare_name=False)
            else:
                size = values.name(image.size) or "unknown"
                message = f"it labels another {image.name}, and its size in bytes, {size}, fits no file or several"
                yield OrphanAnnotation(message, file.path, image.location)

    def annotation_key_parts(self, path: str) -> object:
        own = digest_of((self.options[path], self.namesakes[path]))
        return super().annotation_key_parts(path), self.attribute, self.unnamed, own

    def _labels(self, attributes: Attributes, file: File) -> list[str]:
        options, scope = self.options[file.path], _SCOPES[self.label_kind]
        return [options.get((scope, self.attribute, one), one) for one in attributes.get(self.attribute, ())]

    def _fields(self, attributes: Attributes, kind: LabelKind, file: File) -> Fields:
        """The attributes of an image or a region, but for the class. Several ticked options are a list."""
        options = self.options[file.path]
        named = {key: [options.get((_SCOPES[kind], key, one), one) for one in ids] for key, ids in attributes.items()}
        given = {key: texts if texts[1:] else texts[0] for key, texts in named.items()}
        return fields_of(given, [self.attribute] * (kind is self.label_kind), is_untyped=True)

    def _object(self, region: Region, file: File) -> Object:
        label, *others = (self._labels(region.attributes, file) if self.attribute else [self.unnamed]) or [""]
        if (kind := values.name(region.shape.get("name"))) in ("point", "polyline"):
            return Object(label, region.location, no_area=kind)
        box, outline, fault = _shape(kind, region.shape)
        fault = f"the region has several classes: {some(map(quoted, [label, *others]))}" if others else fault
        fields = self._fields(region.attributes, LabelKind.SHAPES, file)
        return values.boxed(label, region.location, box, fault, fields=fields, **self.context.outline(outline))


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    if not (files := find_exports(tree, source, _BEGINNING, "json", "csv")):
        return None
    found: dict[LabelKind, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    own_options, namesakes, surveys, digests = {}, {}, {}, {}
    for file in files:
        images, own_options[file.path] = via_files.read(file, source, context)
        for kind, attributes in _attributes(images):
            seen = found[kind]  # A region without attributes counts too.
            for key, texts in attributes.items():
                seen[key].update(texts)
        paths = namesakes[file.path] = _namesakes(images, file, tree)
        surveys[file.path] = survey(file, (paths.get((image.name, image.size), image.name) for image in images))
        digests[file.path] = _digest(images, file)
    options = {path: _options_for(path, own_options) for path in surveys}
    # Of files with the same content, prefer a project, and then JSON.
    firsts: dict[object, str] = {}
    for path in sorted(surveys, key=lambda path: (not own_options[path], names.kind_of(path) != "json")):
        firsts.setdefault((digests[path], digest_of(options[path])), path)
    copies = surveys.keys() - firsts.values()
    used = [one for path, one in surveys.items() if path not in copies]
    label_kind, labelled = context.best_kind(found), sum(one.paths.size for one in used)
    fields = found.pop(label_kind, {})
    attribute = only_field(fields, f"{_SCOPES[label_kind]} attribute", source, labelled, label_kind)
    unnamed = next(iter(context.class_names.values())) if len(context.class_names) == 1 else _UNNAMED
    notes = [f"No region has an attribute, so all are of the class {quoted(unnamed)}."] * (not attribute)
    notes += ["Left unused: the regions. They are for --task detection."] * (LabelKind.SHAPES in found)
    return ViaLayout(
        **shared_fields("VGG Image Annotator", label_kind, used, tree, source, context, notes),
        side_files=frozenset(copies),
        attribute=attribute,
        unnamed=unnamed,
        options=options,
        namesakes=namesakes,
    )


def _attributes(images: list[Image]) -> Iterator[tuple[LabelKind, Attributes]]:
    for image in images:
        yield from ((LabelKind.SHAPES, region.attributes) for region in image.regions)
        yield from [(LabelKind.TAGS, image.attributes)] if image.attributes else []


def _digest(images: list[Image], file: File) -> str:
    """A digest of a file's labels, folder and split, by which copies are found."""

    def content(image: Image) -> str:
        regions = [(sorted(one.shape.items()), sorted(one.attributes.items())) for one in image.regions]
        return ascii((image.name, image.size, sorted(image.attributes.items()), regions))

    return digest_of((names.folder_of(file.path), names.split_of_file(file.path), sorted(map(content, images))))


def _options_for(path: str, options: dict[str, Options]) -> Options:
    """The option names for a file. Region data has only ids, so it takes the nearest projects' names, if they agree."""
    if options[path]:
        return options[path]
    nearness = {
        other: names.nearness(names.folder_of(other), names.folder_of(path)) for other in options if options[other]
    }
    most = max(nearness.values(), default=0)
    nearest = [options[other] for other in nearness if nearness[other] == most]
    return nearest[0] if nearest and all(one == nearest[0] for one in nearest) else {}


def _namesakes(images: list[Image], file: File, tree: Tree) -> _Namesakes:
    """Tells images with the same name apart by file size. A name whose sizes fit no file is left to the pairing."""
    sizes = defaultdict(set)
    for image in images:
        sizes[image.name].add(image.size)
    shared = {
        name: names.name_of(clean_path(name)) for name in sizes if len(sizes[name]) > 1 and None not in sizes[name]
    }
    wanted, paths = set(shared.values()), defaultdict[tuple[str, float | None], list[str]](list)
    for one in tree.listing.files() if shared else ():
        if names.name_of(one.path) in wanted:
            paths[names.name_of(one.path), one.size].append(one.path)

    def nearest(candidates: list[str]) -> str:
        ranks = [names.nearness(names.folder_of(path), names.folder_of(file.path)) for path in candidates]
        return candidates[ranks.index(max(ranks))] if ranks and ranks.count(max(ranks)) == 1 else ""

    found: _Namesakes = {}
    for name, bare in shared.items():
        own = {(name, size): nearest(paths[bare, size]) for size in sorted(sizes[name], key=str)}
        found |= own if any(own.values()) else {}
    return found


def _shape(kind: str, shape: dict[str, Any]) -> tuple[Box | None, Polygon | None, str]:
    if kind == "polygon":
        xs, ys = (values.numbers(shape.get(f"all_points_{axis}")) for axis in "xy")
        if not xs or not ys or len(xs) != len(ys):
            return None, None, "its `all_points_x` and `all_points_y` are not two lists of as many numbers"
        outline = tuple(value for point in zip(xs, ys, strict=True) for value in point)
        return geometry.envelope([outline]), outline, ""
    if kind not in _NUMBERS:
        return None, None, f"{quoted(kind)} is not a known shape"
    found, fault = values.read_numbers({key: shape.get(key) for key in _NUMBERS[kind]})
    if fault:
        return None, None, fault
    if kind == "rect":
        return Box(found[0], found[1], found[0] + found[2], found[1] + found[3]), None, ""
    degrees = math.degrees((values.number(shape.get("theta")) or 0) % math.tau)
    return *geometry.ellipse(found[0], found[1], found[2], found[-1], degrees), ""
