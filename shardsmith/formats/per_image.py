"""The base of the formats with one annotation file for each image."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats.folder_pairs import FileKind, FolderPairs
from shardsmith.formats.layout import Layout, ReaderContext, Role
from shardsmith.formats.list_lines import SplitList, list_entries
from shardsmith.formats.split_lists import Lists
from shardsmith.io.files import read_file
from shardsmith.model.samples import Annotation, Entry, File, LabelKind, ListedSample
from shardsmith.strings import names
from shardsmith.strings.text import counted, normal_path, some


class ForeignFileError(DataError):
    """The file is in another format. Beside the images, that is a fault only if an image has the same name."""


@dataclass(frozen=True, kw_only=True)
class PerImageLayout(Layout):
    extension: str
    folders: dict[str, str]  # Each folder of annotations, and the folder in which their images are expected.
    scope: frozenset[str]  # The folders whose images are inputs.
    lists: dict[str, SplitList]  # By path.
    list_splits: dict[str, set[str]]  # Each folder that has lists, and their splits.
    trainval_is_split: bool  # No folder is called train or val, so `trainval` stays a split.

    @abstractmethod
    def annotation(self, content: bytes, file: File) -> Annotation:
        """Parses one annotation file. A DataError withholds its image only."""

    def role(self, path: str) -> Role | None:
        kind, folder = names.kind_of(path), names.folder_of(path)
        if kind == names.IMAGE:
            return None if self.scope.isdisjoint(names.lineage(folder)) or self.is_mask(path) else Role.IMAGE
        return Role.LABELS if path in self.lists or (kind == self.extension and folder in self.folders) else None

    def parse(self, file: File) -> Iterator[Entry]:
        if file.path in self.lists:
            yield from list_entries(file, self.lists[file.path], self.source)
            return
        folder, sample = names.folder_of(file.path), self.at_expected_image(file.path)
        # A file called classes.txt or test.txt counts as an annotation only if an image has that name.
        is_stray = self.extension == "txt" and names.is_side_file(file.path)
        if file.size > self.context.limits.annotation_bytes:
            annotation = Annotation(file.path, fault=f"its {file.size:,} bytes pass limits.annotation_bytes")
        else:
            try:
                annotation = self.annotation(read_file(file), file)
            except DataError as error:
                fault = re.sub(r"^:(\d+)", r"line \1", str(error).removeprefix(file.path)).lstrip(": ").rstrip(".")
                annotation = Annotation(file.path, fault=fault)
                is_stray |= isinstance(error, ForeignFileError) and self.folders[folder] == folder
        filename, name = sample.filename, annotation.image_name
        # The name in the annotation tells which extension to expect.
        if names.kind_of(name) == names.IMAGE and names.stem_of(name) == names.name_of(names.stem_of(filename)):
            filename = names.join(names.folder_of(filename), name)
        yield replace(sample, filename=filename, annotation=replace(annotation, is_own_file=True), is_stray=is_stray)

    def cache_key_parts(self, path: str) -> object:
        return self.lists[path] if path in self.lists else self.annotation_key_parts(path)

    def annotation_key_parts(self, path: str) -> object:
        """Everything in this layout that affects how one annotation file is parsed."""
        images = self.folders[folder := names.folder_of(path)]
        return images, self.image_stem(path), self._split_of(folder, images)

    def image_stem(self, path: str) -> str:
        """The name, without its extension, of the image that an annotation file belongs to."""
        return names.name_of(path).rpartition(".")[0]

    def at_expected_image(self, path: str) -> ListedSample:
        images, stem = self.folders[names.folder_of(path)], self.image_stem(path)
        return self.with_folder_split(
            ListedSample(self.source.name, names.join(images, f"{stem}.jpg"), annotation=Annotation(path))
        )

    def with_folder_split(self, sample: ListedSample) -> ListedSample:
        """Gives the sample the split that its folders are named after, unless a list decides on that split."""
        annotations = names.folder_of(sample.annotation.file) if sample.annotation else ""
        splits, needs_list = self._split_of(annotations, names.folder_of(sample.filename))
        return replace(sample, splits=splits, needs_list=needs_list)

    def _split_of(self, *folders: str) -> tuple[tuple[str, ...], bool]:
        """The split that the folders give, if they do, and whether they have lists."""
        if folders not in self._splits_by_folders:
            split = next(filter(None, map(names.split_of_folder, folders)), None)
            if split == "trainval" and not self.trainval_is_split:
                split = "train"
            above = (up for folder in folders for up in names.lineage(folder))
            listed = next((self.list_splits[up] for up in above if up in self.list_splits), None)
            no_list_decides = split and (not listed or all(names.splits_differ(split, other) for other in listed))
            self._splits_by_folders[folders] = (split,) if split and no_list_decides else (), listed is not None
        return self._splits_by_folders[folders]

    @cached_property
    def _splits_by_folders(self) -> dict[tuple[str, ...], tuple[tuple[str, ...], bool]]:
        return {}


def shared_fields(
    kind: FileKind, pairs: FolderPairs, lists: Lists, source: Source, context: ReaderContext
) -> dict[str, Any]:
    """The arguments for a PerImageLayout of shapes, whose annotation files all have the extension of `kind`."""
    subject = f"{kind.title}, {counted(pairs.labelled, f'{kind.extension.upper()} file')}"
    return paired_fields(subject, pairs, lists, source, context) | {
        "extension": kind.extension,
        "label_kind": LabelKind.SHAPES,
    }


def paired_fields(
    subject: str, pairs: FolderPairs, lists: Lists, source: Source, context: ReaderContext
) -> dict[str, Any]:
    """The arguments for a PerImageLayout that say where its files are. `subject` begins the description."""
    places = (
        f"{names.shown(annotations)} beside their images"
        if annotations == images
        else f"{names.shown(annotations)} for {names.shown(images)}"
        for annotations, images in sorted(pairs.folders.items())
    )
    splits_from = some(sorted({names.shown(names.folder_of(path)) for path in lists.by_path}))
    listed: dict[str, set[str]] = defaultdict(set)
    for one in lists.by_path.values():
        listed[one.root].update(one.splits)
    return {
        "source": source,
        "context": context,
        "description": f"{subject} in {some(places)}" + (f", split lists in {splits_from}" if splits_from else ""),
        "labelled": pairs.labelled,
        "notes": (*pairs.notes, *lists.notes),
        "folders": pairs.folders,
        "scope": pairs.scope,
        "lists": lists.by_path,
        "list_splits": dict(listed),
        "trainval_is_split": {"train", "val"}.isdisjoint(map(names.split_of_folder, pairs.folders)),
    }


def image_name(path: str) -> str:
    """The file name in a path that a labelling tool wrote, on any operating system."""
    return names.name_of(normal_path(path.strip()))
