"""COCO panoptic: a JSON file gives the category of each segment, and the colours of a PNG are the segments' ids."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import values
from shardsmith.formats.coco_sections import Section, class_table, classes_in, id_of, images_in, section
from shardsmith.formats.layout import Layout, ReaderContext, Role, UnusableError
from shardsmith.formats.limits import shortened
from shardsmith.formats.mask_sizes import ImageFinder, wrong_size
from shardsmith.formats.named_images import survey
from shardsmith.formats.whole_files import WholeFileLayout, shared_fields
from shardsmith.images.class_masks import colour_value, measured
from shardsmith.io.files import read_file
from shardsmith.model.samples import (
    Annotation,
    ClassMask,
    ClassTable,
    Entry,
    File,
    LabelKind,
    ListedMask,
    MaskReading,
    OrphanAnnotation,
)
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import normal_path, quoted

_UNLABELLED = 0


@dataclass(frozen=True, kw_only=True)
class PanopticLayout(WholeFileLayout):
    mask_folders: dict[str, str]  # By the path of a JSON file.
    other_names: dict[str, tuple[str, ...]]  # For each mask that is not named like its image: its images' names.
    finder: ImageFinder

    def role(self, path: str) -> Role | None:
        if names.kind_of(path) == names.IMAGE and self._is_mask(path):
            return Role.LABELS
        return super().role(path)

    def parse(self, file: File) -> Iterator[Entry]:
        if file.path in self.bases:
            yield from super().parse(file)
        else:
            images = self.other_names.get(file.path, ())
            mask = self._mask(file, images[0] if images else file.path)
            yield from (ListedMask(self.source.name, mask, image) for image in ("", *images))

    def cache_key_parts(self, path: str) -> object:
        if path in self.bases:
            return super().cache_key_parts(path), self.mask_folders[path]
        return self.other_names.get(path)

    def entries(self, file: File) -> Iterator[Entry]:
        images, annotations, categories = _sections(file, self.source, self.context)
        classes, by_image = classes_in(categories, file), dict[str, Annotation]()
        for index, annotation in annotations.items():
            if (number := id_of(annotation.get("image_id"))) in by_image:
                raise DataError(f"{file.path}: annotations[{index}] is the second one for its image. Remove one.")
            by_image[number] = self._annotation(annotation, f"annotations[{index}]", classes, file)
        yield ClassTable(file.path, class_table(classes, categories, {"0"}))
        for number, name, own in images_in(images, file):
            if found := by_image.pop(number, None):
                yield self.sample_for(name, replace(found, native_id=number, fields=own.fields))
        yield from (OrphanAnnotation(f"no image has the id {quoted(number)}", file.path) for number in by_image)

    def _annotation(self, given: dict[str, Any], location: str, classes: dict[str, str], file: File) -> Annotation:
        if not isinstance(segments := given.get("segments_info"), list):
            return Annotation(file.path, fault=f"{location} has no list of `segments_info`")
        objects = []
        for at, segment in enumerate(one if isinstance(one, dict) else {} for one in segments):
            category, number = id_of(segment.get("category_id")), values.number(segment.get("id"))
            is_valid = number is not None and number.is_integer() and 0 < number < 1 << 24
            objects.append(
                values.boxed(
                    classes.get(category, category),
                    f"{location}.segments_info[{at}]",
                    None,
                    "" if is_valid else "its `id` is not a whole number from 1 to 2^24",
                    undeclared=bool(category) and category not in classes,
                    pixel_values=(colour_value(*int(number or 0).to_bytes(3, "little")),) if is_valid else (),
                )
            )
        if len({item.pixel_values for item in objects}) < len(objects):
            return Annotation(file.path, fault=f"two segments of {location} have the same `id`")
        missing = ClassMask(_mask_path(self.mask_folders[file.path], given), "there is no such mask")
        return Annotation(file.path, tuple(objects), class_mask=missing)

    def _mask(self, file: File, image: str) -> ClassMask:
        if file.link_fault or file.size > self.context.limits.annotation_bytes:
            fault = file.link_fault or f"has {file.size:,} bytes, which pass limits.annotation_bytes"
            return ClassMask(file.path, f"the mask {fault}")
        content, limits = read_file(file), self.context.limits
        wrong = wrong_size(content, self.finder.sizes_for(file, image, limits), self.source)
        mask = measured(content, file, file.path, MaskReading.COLOURS, limits, wrong)
        return replace(mask, ignored_values=(_UNLABELLED,))

    def _is_mask(self, path: str) -> bool:
        return not self._folders_of_masks.isdisjoint(names.lineage(names.folder_of(path)))

    @cached_property
    def _folders_of_masks(self) -> frozenset[str]:
        return frozenset(self.mask_folders.values())


def layout_of(files: Sequence[File], tree: Tree, source: Source, context: ReaderContext) -> Layout:
    """The layout for panoptic JSON files.

    The masks of `a.json` are in a folder `a/`, beside it or else anywhere. Failing that, they are found by their names.
    """
    mask_folders, surveys, other_names = {}, [], defaultdict[str, tuple[str, ...]](tuple)
    folders, by_name = (
        {above for folder in tree.having(names.IMAGE) for above in names.lineage(folder)},
        defaultdict(list),
    )
    for folder in sorted(folders):
        by_name[names.name_of(folder)].append(folder)
    for file in files:
        images, annotations, _ = _sections(file, source, context)
        wanted = file.path.rpartition(".")[0]
        alike = [wanted] if wanted in folders else by_name[names.name_of(wanted)]
        image_names = {number: name for number, name, _ in images_in(images, file)}
        alike = alike or _folders_with_masks(tree, annotations, set(map(names.name_of, image_names.values())))
        if not alike:
            message = f"the panoptic masks of {file.path} are not in the source. Put them in {names.shown(wanted)}."
            raise UnusableError(message, label_kind=LabelKind.MASKS)
        mask_folders[file.path] = max(alike, key=lambda name: names.nearness(name, wanted))
        surveys.append(survey(file, (name for _, name, _ in images_in(images, file))))
        for _, annotation in annotations.items():
            path = _mask_path(mask_folders[file.path], annotation)
            image = names.name_of(normal_path(image_names.get(id_of(annotation.get("image_id")), path)))
            if names.stem_of(image) != names.stem_of(names.name_of(path)):
                other_names[path] += (image,)
    masks = set(mask_folders.values())
    fields = shared_fields("COCO panoptic", LabelKind.MASKS, surveys, tree, source, context, apart=masks)
    finder = ImageFinder(tree.listing, by_name=True)
    return PanopticLayout(**fields, mask_folders=mask_folders, other_names=dict(other_names), finder=finder)


def _mask_path(folder: str, annotation: dict[str, Any]) -> str:
    """Where an annotation's mask is. Its `file_name` may start with the folder's name."""
    name = shortened(normal_path(values.name(annotation.get("file_name"))))
    return names.join(folder, name.rpartition(f"{names.name_of(folder)}/")[2] if folder else name)


def _folders_with_masks(tree: Tree, annotations: Section, image_names: set[str]) -> list[str]:
    """The one folder that has files with the masks' names, if no image has such a name."""
    wanted = {names.name_of(_mask_path("", one)) for _, one in annotations.items()} - image_names
    folders = {names.folder_of(file.path) for file in tree.listing.files() if names.name_of(file.path) in wanted}
    return list(filter(None, folders)) if len(folders) == 1 else []


def _sections(file: File, source: Source, context: ReaderContext) -> list[Section]:
    document = load_json(read_file(file), source.encoding, file.path, context.limits.nesting)
    return [section(document, key, file) for key in ("images", "annotations", "categories")]
