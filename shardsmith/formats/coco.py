"""COCO JSON: boxes, polygons, both forms of RLE, crowds, keypoints and captions."""

import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import coco_objects, coco_panoptic, values
from shardsmith.formats.coco_sections import Sections, class_table, classes_in, fields_in, id_of, images_in
from shardsmith.formats.layout import Layout, ReaderContext, UnusableError
from shardsmith.formats.named_images import NamedImages, survey
from shardsmith.formats.whole_files import (
    MANY_FILES,
    WholeFileLayout,
    matches_in,
    other_splits_files,
    shared_fields,
    text_blocks,
)
from shardsmith.io.files import read_range
from shardsmith.model.samples import (
    ClassTable,
    Entry,
    File,
    LabelKind,
    Object,
    OrphanAnnotation,
    Pose,
)
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import decode_head, quoted, some

_HEAD = re.compile(
    r'[^[{]{0,200}\{.*?"(images|annotations|categories|licenses)"\s*:\s*(\[|\{\s*"[^"]*"\s*:\s*\{)', re.DOTALL
)
_NAMED_AS_COCO = re.compile(r"^(instances|person_keypoints)_.*|.*\.coco\.json", re.IGNORECASE)
_FILE_NAME = re.compile(r'"file_name"\s*:\s*("(?:[^"\\]|\\.){0,4000}")')
_KEYS = ("category_id", "caption", "segments_info", "bbox", "segmentation", "num_keypoints")


@dataclass(frozen=True, kw_only=True)
class CocoLayout(WholeFileLayout):
    def entries(self, file: File) -> Iterator[Entry]:
        sections = Sections(file, self.source.encoding, self.context.limits.nesting)
        if not sections.labelled_images:
            return
        classes, used = classes_in(sections.categories, file), set[str]()
        categories = {id_of(one.get("id")): one for one in sections.categories.values()}
        # Label Studio declares a photograph's stored size, although its boxes were drawn on the displayed picture.
        is_on_displayed = sections.contributor == "Label Studio"

        @functools.cache
        def pose_of(category: str, count: int) -> Pose | None:
            fields = categories.get(category, {})
            return values.pose(fields.get("keypoints"), fields.get("skeleton"), fields.get("flip_idx"), count)

        def object_of(annotation: dict[str, Any], location: str) -> Object:
            if self.label_kind is LabelKind.TEXTS:
                fields = fields_in(annotation, (*coco_objects.USED, "caption"))
                return values.caption(annotation.get("caption"), location, fields=fields)
            used.add(category := id_of(annotation.get("category_id")))
            label, undeclared = classes.get(category, category), bool(category) and category not in classes
            if self.label_kind is LabelKind.TAGS:
                score, fields = coco_objects.score_of(annotation), fields_in(annotation, coco_objects.USED)
                return values.boxed(label, location, None, undeclared=undeclared, score=score, fields=fields)
            return coco_objects.shape(annotation, label, location, undeclared, functools.partial(pose_of, category))

        def objects_of(image_id: str) -> list[Object]:
            locations = sections.locations_of(image_id)
            if self.label_kind is LabelKind.SHAPES and (boxes := sections.plain_boxes_of(image_id)):
                used.update(map(str, {one.category_id for one in boxes}))
                return list(coco_objects.plain_objects(boxes, locations, classes))
            return [
                object_of(annotation, location)
                for location, annotation in zip(locations, sections.annotations_of(image_id), strict=True)
                if self._is_label(annotation)
            ]

        self._refuse_fractions((item for one in sections.labelled_images for item in objects_of(one)), file)
        unclaimed = dict.fromkeys(sections.labelled_images)
        for number, name, own in images_in(sections.images, file):
            unclaimed.pop(number, None)
            objects = tuple(objects_of(number))
            annotation = replace(own, objects=objects, must_declare_size=True, is_on_displayed=is_on_displayed)
            yield self.sample_for(name, annotation)
        for number in unclaimed:
            for item in objects_of(number):
                yield OrphanAnnotation(f"no image has the id {quoted(number)}", file.path, item.location)
        if self.label_kind is not LabelKind.TEXTS:
            yield ClassTable(file.path, class_table(classes, sections.categories, used))

    def _is_label(self, annotation: dict[str, Any]) -> bool:
        """Whether an annotation is of the kind being read. One file may hold both captions and other labels."""
        if self.label_kind is LabelKind.TEXTS:
            return "caption" in annotation
        keys = ("category_id",) if self.label_kind is LabelKind.TAGS else ("bbox", "segmentation")
        return "caption" not in annotation or any(map(annotation.get, keys))

    def _refuse_fractions(self, objects: Iterable[Object], file: File) -> None:
        boxes = (item.box for item in objects if item.box and item.box.area)
        if self.source.units is None and values.are_fractions(boxes):
            raise DataError(
                f"{file.path}: every box lies within the first pixel, so they seem to be fractions of the image and "
                "not COCO's pixels. If they are, set `units: fractions` for the source."
            )


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    candidates = [file for folder in tree.having("json") for file in _candidates(tree, folder)]
    files = [file for file in candidates if _is_coco(file, source)]
    # A file whose name says COCO is read even if it does not begin like COCO, so that a broken one refuses the build.
    required = other_splits_files(candidates, [file.path for file in files])
    if source.annotations and (files or source.format):
        named, known = {names.name_of(pattern) for pattern in source.annotations}, {*files, *required}
        required += [file for file in candidates if file not in known and names.name_of(file.path) in named]
    files += required
    wanted = ["person_keypoints_", "instances_"][:: 1 if context.output.keypoints else -1]
    wanted = ["captions_"] if (wants_captions := context.wants(LabelKind.TEXTS)) else wanted
    by_start = ({file for file in files if names.name_of(file.path).startswith(start)} for start in wanted)
    official, must_read = next(filter(None, by_start), set[File]()), set(required)
    folders = {names.folder_of(file.path) for file in official}
    kinds = ("instances_", "person_keypoints_", "captions_", "stuff_", "panoptic_", "image_info_", "labels_")
    others = {
        file.path
        for file in files
        if not source.annotations and file not in official and names.folder_of(file.path) in folders
        and names.name_of(file.path).startswith(kinds)
    }  # fmt: skip
    surveys, unsupported, label_kinds = [], [], {}
    captioned: list[str] = []
    panoptic = [file for file in files if names.name_of(file.path).startswith("panoptic_") and file.path in others]
    wants_masks = context.task is not None and context.task.has_class_mask
    for file in (file for file in files if file.path not in others):
        found, keys = _survey(file, source)
        if "caption" in keys and (wants_captions or not keys & {"bbox", "segmentation", "category_id"}):
            surveys.append(found)
            label_kinds[file.path] = LabelKind.TEXTS
        elif "segments_info" in keys:
            panoptic.append(file)
        elif names.name_of(file.path).startswith("stuff_") and not wants_masks:
            unsupported.append(f"{file.path} (semantic masks, for --task segmentation)")
        elif (
            file in must_read
            or found.paths.size
            or "category_id" in keys
            or _NAMED_AS_COCO.match(names.name_of(file.path))
        ):
            captioned += [file.path] * ("caption" in keys)
            surveys.append(found._replace(is_labelled="category_id" in keys or not found.paths.size))
            if "category_id" in keys:
                has_shapes = keys & {"bbox", "segmentation", "num_keypoints"}
                label_kinds[file.path] = LabelKind.SHAPES if has_shapes else LabelKind.TAGS
    if panoptic and not wants_captions and (wants_masks or set(label_kinds.values()) <= {LabelKind.TEXTS}):
        return coco_panoptic.layout_of(panoptic, tree, source, context)
    refusal = f"{some(unsupported)}: these are not boxes, instance masks, keypoints, image labels or captions."
    if unsupported and not label_kinds:
        raise UnusableError(refusal)
    if not surveys:
        return None
    label_kind = context.best_kind(label_kinds.values())
    others |= {path for path in label_kinds if label_kinds[path] is not label_kind}
    surveys = [one for one in surveys if one.file.path not in others]
    notes = [f"Left unused: {refusal}"] if unsupported else []
    if paths := [file.path for file in panoptic if file.path not in others]:
        notes.append(f"Left unused: the panoptic masks of {some(paths)}. To build those, use --task segmentation.")
    if poses := sorted(path for path in others if names.name_of(path).startswith("person_keypoints_")):
        notes.append(f"Left unused: the keypoints in {some(poses)}. To build from those, set `output.keypoints: true`.")
        others -= set(poses)
    of_captions = [path for path in others if names.name_of(path).startswith("captions_")]
    captioned += (
        [] if wants_captions else [*of_captions, *(one for one in others if label_kinds.get(one) is LabelKind.TEXTS)]
    )
    others -= set(captioned)
    notes += [f"Left unused: {some(sorted(others))}. To read one, name it with --annotations."] if others else []
    if captioned:
        notes.append(f"Left unused: the captions in {some(sorted(set(captioned)))}. They are for --task captions.")
    return CocoLayout(**shared_fields("COCO", label_kind, surveys, tree, source, context, notes))


def _candidates(tree: Tree, folder: str) -> list[File]:
    """The files that may be COCO. In a folder with many JSON files, only those with a likely name are opened."""
    files = tree.files_in(folder, "json")
    if tree.count(folder, "json") <= MANY_FILES or _is_coco(tree.folders[folder].examples["json"][0], Source(path="/")):
        return sorted(files, key=lambda file: file.path)
    apart = re.compile(r"(?!.*\d{5}).*(coco|annot|instances|label|export|result|train|val|test)", re.IGNORECASE)
    return sorted((file for file in files if apart.match(names.name_of(file.path))), key=lambda file: file.path)


def _is_coco(file: File, source: Source) -> bool:
    head = decode_head(read_range(file, 0, 256 << 10), source.encoding)
    return bool(_HEAD.match(head) or _NAMED_AS_COCO.match(names.name_of(file.path)))


def _survey(file: File, source: Source) -> tuple[NamedImages, set[str]]:
    """The images that a file names, and which of `_KEYS` it has."""
    keys: set[str] = set()

    def blocks() -> Iterator[str]:
        text = ""
        for block in text_blocks(file, source.encoding):
            text = text[-200:] + block
            keys.update([key for key in _KEYS if key not in keys and key in text and re.search(rf'"{key}"\s*:', text)])
            yield block

    def file_names() -> Iterator[str]:
        for match in matches_in(blocks(), _FILE_NAME):
            with suppress(DataError):  # The reader says what is wrong with it.
                yield load_json(match[1].encode(), "utf-8", "", 1) if "\\" in match[1] else match[1][1:-1]

    return survey(file, file_names()), keys
