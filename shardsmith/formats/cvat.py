"""CVAT's XML for images: boxes, polygons, ellipses, masks and skeletons or, where it has no shapes, tags."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import cvat_skeletons, groups, values, xml
from shardsmith.formats.cvat_shapes import attributes_of, group_of, object_of
from shardsmith.formats.fields import fields_of
from shardsmith.formats.layout import Layout, ReaderContext, UnusableError
from shardsmith.formats.limits import name_fault
from shardsmith.formats.named_images import survey
from shardsmith.formats.whole_files import WholeFileLayout, other_splits_files, scan, shared_fields
from shardsmith.io.files import read_file, read_range
from shardsmith.model.fields import Fields
from shardsmith.model.samples import Annotation, ClassTable, Entry, File, LabelKind
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import decode_head, normal_name, some

_TAGS = re.compile(
    r"<(?:image\s([^<]{0,4000}?)/?>|(track|tag|box|polygon|ellipse|mask|cuboid|points|polyline|skeleton)\s)"
)
_ATTRIBUTE = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)')""")


@dataclass(frozen=True, kw_only=True)
class CvatLayout(WholeFileLayout):
    subset_folders: frozenset[str]  # A project's export has a folder for each subset; a task's has none.

    def entries(self, file: File) -> Iterator[Entry]:
        try:
            root = xml.parse(read_file(file), self.source.encoding, file.path, self.context.limits.nesting)
        except DataError as error:
            raise DataError(f"{error} Export it again.") from error
        if xml.tag_of(root) != "annotations":
            raise DataError(f"{file.path}: its root element is not <annotations>. Export it again.")
        declared = [label for label in root.iterfind("meta/*/labels/label") if label.find("parent") is None]
        declared = [label for label in declared if self.label_kind is LabelKind.TAGS or label.findtext("type") != "tag"]
        classes = list(dict.fromkeys(filter(None, (normal_name(label.findtext("name") or "") for label in declared))))
        if any("\ufffd" in name for name in classes):
            raise DataError(f"{file.path}: its labels are not in the expected encoding. Name the source's `encoding:`.")
        drawn, used, poses = set[str](), set[str](), cvat_skeletons.declared_poses(root)
        known, task_subset = set(classes), root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
        for image in root.iterfind("image"):
            if not (name := image.get("name", "").strip()):
                raise DataError(f"{file.path}:{image.sourceline}: the image has no `name`. Export the file again.")
            subset = image.get("subset", "")
            if "\ufffd" in name + subset + task_subset:
                raise DataError(
                    f"{file.path}:{image.sourceline}: the image's name or subset is not in the expected encoding. "
                    "Name the source's `encoding:`."
                )
            path = names.join(subset if subset in self.subset_folders else "", name)
            shapes = [shape for shape in image if (shape.tag == "tag") == (self.label_kind is LabelKind.TAGS)]
            members = [(group_of(shape), object_of(shape, known, poses, self.context)) for shape in shapes]
            objects = groups.objects_of(members, self.context)
            drawn.update(item.label for _, item in members)
            used.update(item.label for item in objects)
            size = values.size(image.get("width"), image.get("height"))
            fault = name_fault("split name", title := subset or task_subset.strip(), self.context.limits)
            split = None if fault else names.split_called(title)
            annotation = Annotation(file.path, objects, declared_size=size, fault=fault, fields=self._tags(image))
            yield self.sample_for(path, annotation, split)
        # A label that is used only for the keypoints of other objects is not a class.
        yield ClassTable(file.path, dict(enumerate(name for name in classes if name in used or name not in drawn)))

    def annotation_key_parts(self, path: str) -> object:
        return super().annotation_key_parts(path), sorted(self.subset_folders)

    def _tags(self, image: xml.Element) -> Fields:
        """An image's tags and their attributes, as fields. It is empty if the tags are read as the labels."""
        given: dict[str, object] = {}
        for tag in image.iterfind("tag") if self.label_kind is LabelKind.SHAPES else ():
            given |= {tag.get("label", ""): True, **attributes_of(tag)}
        return fields_of(given, is_untyped=True)


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    candidates = [file for folder in tree.having("xml") for file in _candidates(tree, folder)]
    files = [file for file in candidates if _is_cvat(file, source)]
    files += other_splits_files(candidates, [file.path for file in files])
    if not files:
        return None
    folders = {names.name_of(above) for folder in tree.having(names.IMAGE) for above in names.lineage(folder)}
    subsets = set[str]()

    def image_names(file: File, kinds: set[str]) -> Iterator[str]:
        for match in scan(file, source.encoding, _TAGS):
            if match[2]:
                kinds.add(match[2])
                continue
            fields = {key: html.unescape(one or other) for key, one, other in _ATTRIBUTE.findall(match[1])}
            subsets.add(subset := fields.get("subset", "") if fields.get("subset") in folders else "")
            yield names.join(subset, fields.get("name", ""))

    kinds: dict[str, set[str]] = {file.path: set() for file in files}
    surveys = [survey(file, image_names(file, kinds[file.path])) for file in files]
    if videos := [path for path in kinds if "track" in kinds[path]]:
        message = f'{videos[0]} holds video tracks, which are not supported. Export it as "CVAT for images".'
        raise UnusableError(message, sum(one.paths.size for one in surveys))
    seen = set().union(*kinds.values())
    if seen and seen <= {"points", "polyline"}:
        raise UnusableError(
            f"{some(kinds)} has only points and lines, and no task is built from those alone. For keypoints, group "
            "each object's points with a box in CVAT, or draw them as a skeleton.",
            sum(one.paths.size for one in surveys),
            LabelKind.SHAPES,
        )
    label_kind = context.best_kind({LabelKind.TAGS if kind == "tag" else LabelKind.SHAPES for kind in seen})
    tags = [path for path in kinds if kinds[path] == {"tag"} and label_kind is LabelKind.SHAPES]
    notes = [f"Left unused: the tags in {some(tags)}. To build those, name them with --annotations."] if tags else []
    unused = set(tags)
    if label_kind is LabelKind.SHAPES and any("tag" in kinds[path] for path in kinds.keys() - unused):
        notes.append("The tags of whole images are fields. For --task multilabel, they are the classes.")
    elif label_kind is LabelKind.TAGS and seen - {"tag"}:
        notes.append("Left unused: the shapes. They are for --task detection.")
    used = [one for one in surveys if one.file.path not in unused]
    return CvatLayout(
        **shared_fields("CVAT", label_kind, used, tree, source, context, notes), subset_folders=frozenset(subsets)
    )


def _candidates(tree: Tree, folder: str) -> list[File]:
    """The files that may be CVAT's. In a folder with many other XML files, only `annotations.xml` is opened."""
    examples = tree.folders[folder].examples["xml"]
    if tree.count(folder, "xml") <= len(examples) or _is_cvat(examples[0], Source(path="/")):
        return sorted(tree.files_in(folder, "xml"), key=lambda file: file.path)
    return [file for file in tree.files_in(folder, "xml") if names.name_of(file.path).lower() == "annotations.xml"]


def _is_cvat(file: File, source: Source) -> bool:
    root = xml.root_tag(decode_head(read_range(file, 0, 8192), source.encoding))
    return root == "annotations" or (not root and names.name_of(file.path).lower() == "annotations.xml")
