"""A Supervisely project of images: `meta.json`, and in each dataset the folders `img` and `ann`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import groups, values
from shardsmith.formats.fields import fields_of
from shardsmith.formats.folder_pairs import FolderPairs
from shardsmith.formats.json_exports import EVERY_FIELD, load, only_field
from shardsmith.formats.label_kinds import Found, labels_in
from shardsmith.formats.layout import Layout, ReaderContext, UnusableError, digest_of
from shardsmith.formats.per_image import PerImageLayout, paired_fields
from shardsmith.formats.split_lists import find_lists
from shardsmith.formats.supervisely_shapes import shape_object
from shardsmith.formats.values import listed, mapping
from shardsmith.io.files import read_range
from shardsmith.model.fields import Fields
from shardsmith.model.samples import Annotation, ClassTable, Entry, File, LabelKind, ListedSample, Object
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import counted, decode_head, some

_HEAD_BYTES = 64 << 10
_MARKS = (re.compile(r'"objects"\s*:\s*\['), re.compile(r'"(classTitle|bitmap)"\s*:|"size"\s*:\s*\{'))
_PLAIN_TAGS = "tags"  # The name under which all tags without a value are grouped.


class _Meta(NamedTuple):
    """What a project declares."""

    path: str
    shapes: dict[str, str]  # By class.
    titles: dict[str, str]  # The class of each id.
    nodes: dict[str, dict[str, str]]  # By class: the name for each id of a graph's nodes.
    tags: tuple[str, ...]

    @property
    def split_tags(self) -> dict[str, str]:
        """The split for each tag such as `train` or `val`. Empty for a single split, whose tag may be a class."""
        found = {tag: split for tag in self.tags if (split := names.split_named(tag))}
        return found if len(set(found.values())) > 1 else {}


_NO_META = _Meta("", {}, {}, {}, ())


@dataclass(frozen=True, kw_only=True)
class SuperviselyLayout(PerImageLayout):
    metas: dict[str, _Meta]  # By the folder of annotations.
    splits: dict[str, str]  # By the same folder, where the split is one word of a dataset's name.
    field: str  # The tag whose values are the classes. If it is empty, every tag is a label.

    def parse(self, file: File) -> Iterator[Entry]:
        for entry in super().parse(file):
            yield self._with_split(entry, names.folder_of(file.path)) if isinstance(entry, ListedSample) else entry

    def annotation(self, content: bytes, file: File) -> Annotation:
        document = mapping(load_json(content, self.source.encoding, file.path, self.context.limits.nesting))
        if not isinstance(document.get("objects"), list) or not isinstance(document.get("tags", []), list):
            raise DataError("it needs a list of `objects` and one of `tags`")
        meta, size = self.metas[names.folder_of(file.path)], mapping(document.get("size"))
        objects = tuple(self._tags(document, meta))
        if self.label_kind is LabelKind.SHAPES:
            shapes = (self._shape(mapping(one), f"objects[{at}]", meta) for at, one in enumerate(document["objects"]))
            objects += groups.objects_of(shapes, self.context)
        return Annotation(
            file.path,
            objects,
            declared_size=values.size(size.get("width"), size.get("height")),
            image_name=_image_name(file.path),
            fields=_fields(document, {*meta.split_tags, *self._tags_of_classes(document)}),
        )

    def image_stem(self, path: str) -> str:
        return names.stem_of(super().image_stem(path))

    def annotation_key_parts(self, path: str) -> object:
        folder = names.folder_of(path)
        return super().annotation_key_parts(path), self._meta_digests[folder], self.splits.get(folder), self.field

    @cached_property
    def _meta_digests(self) -> dict[str, str]:
        return {folder: digest_of(meta) for folder, meta in self.metas.items()}

    def _tags(self, document: dict[str, Any], meta: _Meta) -> Iterator[Object]:
        """The image's labels, and the tags that name its split."""
        for at, (name, value) in enumerate(_tags_of(document)):
            if name in meta.split_tags and not value:
                yield Object(name, f"tags[{at}]")
            elif self.label_kind is LabelKind.TAGS and self.field in ("", name if value else _PLAIN_TAGS):
                label = (value or name) if self.field else "/".join(filter(None, (name, value)))
                yield values.boxed(label, f"tags[{at}]" + ".value" * bool(value), None)

    def _tags_of_classes(self, document: dict[str, Any]) -> Iterator[str]:
        for name, value in _tags_of(document) if self.label_kind is LabelKind.TAGS else ():
            yield from [name] if self.field in ("", name if value else _PLAIN_TAGS) else []

    def _with_split(self, sample: ListedSample, folder: str) -> ListedSample:
        """Turns the tags that name a split into the sample's split, unless its dataset's name gives one."""
        assert sample.annotation
        objects, known = sample.annotation.objects, self.metas[folder].split_tags
        tags = [item for item in objects if item.label in known and re.fullmatch(r"tags\[\d+\]", item.location)]
        own = [self.splits[folder]] if folder in self.splits else [known[item.label] for item in tags]
        splits = sample.splits or (() if sample.needs_list else names.by_precedence(own))
        annotation = replace(sample.annotation, objects=tuple(item for item in objects if item not in tags))
        return replace(sample, splits=splits, annotation=annotation)

    def _shape(self, given: dict[str, Any], location: str, meta: _Meta) -> tuple[str, Object]:
        label = values.name(given.get("classTitle")) or meta.titles.get(values.name(given.get("classId")), "")
        kind = values.name(given.get("geometryType") or given.get("shape")) or meta.shapes.get(label, "")
        item = shape_object(label, location, kind, given, meta.nodes.get(label, {}), self.context)
        flags = groups.flags_of({name: value or True for name, value in _tags_of(given)})
        undeclared = bool(meta.shapes and label) and label not in meta.shapes
        return values.name(given.get("instance")), replace(item, undeclared=undeclared, fields=_fields(given), **flags)


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    if not (pairs := _datasets(tree, source)):
        return None
    by_folder = {names.folder_of(file.path): file for file in _meta_files(tree, pairs)}
    loaded = {folder: _meta(file, source, context) for folder, file in by_folder.items()}
    metas = {one: next((loaded[up] for up in names.lineage(one) if up in loaded), _NO_META) for one in pairs.folders}
    used = {meta.path: meta for meta in metas.values() if meta.path}
    split_tags = {tag for meta in used.values() for tag in meta.split_tags}

    def labels_of(document: dict[str, Any]) -> Found:
        yield from [(LabelKind.SHAPES, "")] if listed(document.get("objects")) else []
        for name, value in _tags_of(document):
            yield from [(LabelKind.TAGS, name if value else _PLAIN_TAGS)] if value or name not in split_tags else []

    found = labels_in(tree, pairs.folders, labels_of, source, context)
    kind, field, tables = context.best_kind(found), "", []
    if kind is LabelKind.SHAPES:
        notes = ["The tags of images are fields. For --task multilabel, they are the classes."] * (
            LabelKind.TAGS in found
        )
        for path, meta in sorted(used.items()):
            classes = (name for name, shape in meta.shapes.items() if shape not in ("point", "line"))
            tables.append(ClassTable(path, dict(enumerate(classes))))
    else:
        if source.columns.get("label") or not context.task or context.task.has_one_label:
            further = [] if source.columns.get("label") else [EVERY_FIELD]
            field = only_field(found[kind], "tag", source, pairs.labelled, kind, further)
        notes = ["Left unused: the objects. They are for --task detection."] * (LabelKind.SHAPES in found)
    subject, lists = f"Supervisely, {counted(pairs.labelled, 'JSON file')}", find_lists(tree, source, pairs.folders)
    return SuperviselyLayout(
        **paired_fields(subject, pairs._replace(notes=(*pairs.notes, *notes)), lists, source, context),
        extension="json",
        label_kind=kind,
        tables=tuple(tables),
        side_files=frozenset(used),
        metas=metas,
        splits=_splits(pairs),
        field=field,
    )


def _datasets(tree: Tree, source: Source) -> FolderPairs | None:
    """Each folder of annotations, with the `img` beside it or else the nearest folder that has its images."""

    def is_ours(file: File) -> bool:
        head = decode_head(read_range(file, 0, _HEAD_BYTES), source.encoding)
        return all(mark.search(head) for mark in _MARKS) and '"figures"' not in head  # Videos have figures.

    examples = {folder: tree.folders[folder].examples["json"] for folder in tree.having("json")}
    usual = {one: names.join(names.folder_of(one), "img") for one in examples if names.name_of(one) == "ann"}
    named = [one for one, files in examples.items() if one in usual or any(_image_name(file.path) for file in files)]
    if not (ours := [one for one in named if any(map(is_ours, examples[one]))]):
        return None
    folders = {one: images for one, images in usual.items() if tree.count(images, names.IMAGE)}
    wanted = {one: {_image_name(file.path) for file in examples[one]} for one in ours if one not in folders}
    every, places, taken = set().union(*wanted.values()), defaultdict(set), set(folders.values())
    for file in tree.listing.files() if every else ():
        if names.name_of(file.path) in every:
            places[names.name_of(file.path)].add(names.folder_of(file.path))
    for folder, image_names in wanted.items():
        ranks = {
            images: (names.nearness(images, folder), names.split_of_folder(images) == names.split_of_folder(folder))
            for images in set().union(*(places[name] for name in image_names)) - taken
            if not names.is_derived_folder(images)
        }
        top = max(ranks.values(), default=None)
        if len(best := [images for images in ranks if ranks[images] == top]) == 1:
            folders[folder] = best[0]
        elif folder in usual and folders:  # Each of its images is reported as missing.
            folders[folder] = usual[folder]
    alone = [one for one in ours if one not in folders]
    fact = f"it is not clear where the images are for the Supervisely annotations in {some(map(names.shown, alone))}"
    if not folders:
        raise UnusableError(f"{fact}. Name their folder with --images.")
    labelled = sum(tree.count(folder, "json") for folder in folders)
    return FolderPairs(folders, frozenset(folders.values()), labelled, (f"Left unused: {fact}.",) if alone else ())


def _splits(pairs: FolderPairs) -> dict[str, str]:
    """The split in each dataset's name, as in `birds_train`. Empty for a single split, as `test_tubes` would give."""
    words = {one: next(filter(None, map(names.split_in_name, one.split("/")[::-1])), "") for one in pairs.folders}
    return {folder: word for folder, word in words.items() if word} if len(set(words.values()) - {""}) > 1 else {}


def _meta_files(tree: Tree, pairs: FolderPairs) -> Iterator[File]:
    """The `meta.json` that is nearest above each dataset."""
    above = {up for folder in pairs.folders for up in names.lineage(names.folder_of(folder))} - pairs.folders.keys()
    files = {up: file for up in above for file in tree.files_in(up, "json") if names.name_of(file.path) == "meta.json"}
    for folder in pairs.folders:
        yield from [files[up] for up in names.lineage(folder) if up in files][:1]


def _meta(file: File, source: Source, context: ReaderContext) -> _Meta:
    document = mapping(load(file, source, context))
    classes = {
        name: one for one in map(mapping, listed(document.get("classes"))) if (name := values.name(one.get("title")))
    }
    nodes = {name: mapping(mapping(one.get("geometry_config")).get("nodes")) for name, one in classes.items()}
    return _Meta(
        file.path,
        {name: values.name(one.get("shape")) for name, one in classes.items()},
        {key: name for name, one in classes.items() if (key := values.name(one.get("id")))},
        {
            name: {key: values.name(mapping(node).get("label")) for key, node in own.items()}
            for name, own in nodes.items()
        },
        tuple(name for name, _ in _tags_of(document) if name),
    )


def _tags_of(owner: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The name and the value of each tag. Old projects give only a name."""
    for tag in listed(owner.get("tags")):
        yield values.name(tag.get("name") if isinstance(tag, dict) else tag), values.name(mapping(tag).get("value"))


def _fields(owner: dict[str, Any], used: Collection[str] = ()) -> Fields:
    """The tags and the description of an image or an object. A tag with no value is true."""
    tags = {name: value or True for name, value in _tags_of(owner)}
    return fields_of({"description": owner.get("description")} | tags, used, is_untyped=True)


def _image_name(path: str) -> str:
    """The image's name for an annotation: `a.jpg` for `a.jpg.json`. It is "" if an old project omits the extension."""
    name = names.name_of(path).rpartition(".")[0]
    return name if names.kind_of(name) == names.IMAGE else ""
