"""What the formats with one annotation file an image share: where the image is expected, and split lists."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shardsmith import names
from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.files import read_file
from shardsmith.formats.folder_pairs import Kind, Pairs
from shardsmith.formats.layout import Context, Layout, Role
from shardsmith.formats.split_lists import Lists, SplitList, list_entries
from shardsmith.samples import Entry, File, Sample, Task
from shardsmith.text import counted, normal_path, some


class ForeignFileError(DataError):
    """The file is of another kind. Among the images that is to be expected, and a fault only if it has one's name."""


@dataclass(frozen=True, kw_only=True)
class PerImageLayout(Layout):
    extension: str
    folders: dict[str, str]  # Each folder of annotations, and the folder in which their images are expected.
    scope: frozenset[str]
    lists: dict[str, SplitList]  # By path.
    listed: dict[str, set[str]]  # Each folder that has lists, and their splits.
    trainval_is_split: bool

    @abstractmethod
    def filled(self, sample: Sample, content: bytes, file: File) -> Iterator[Entry]:
        """Adds what an annotation file says to the sample that its path implies. A DataError withholds the sample."""

    def role(self, path: str) -> Role | None:
        kind, folder = names.kind_of(path), names.folder_of(path)
        if kind == names.IMAGE:
            return None if self.scope.isdisjoint(names.lineage(folder)) else Role.IMAGE
        return Role.LABELS if path in self.lists or (kind == self.extension and folder in self.folders) else None

    def read(self, file: File) -> Iterator[Entry]:
        if file.path in self.lists:
            yield from list_entries(file, self.lists[file.path], self.source)
            return
        folder, sample = names.folder_of(file.path), self._implied(file.path)
        # A file called classes.txt or test.txt is the labels of an image only if there is such an image.
        if self.extension == "txt" and names.is_side_file(file.path):
            sample = replace(sample, is_stray=True)
        if file.size > self.context.limits.annotation_bytes:
            yield replace(sample, fault=f"its {file.size:,} bytes pass limits.annotation_bytes")
            return
        content = read_file(file)
        try:
            yield from list(self.filled(sample, content, file))
        except DataError as error:
            fault = re.sub(r"^:(\d+)", r"line \1", str(error).removeprefix(file.path)).lstrip(": ").rstrip(".")
            is_stray = sample.is_stray or (isinstance(error, ForeignFileError) and self.folders[folder] == folder)
            yield replace(sample, fault=fault, is_stray=is_stray)

    def premises(self, path: str) -> object:
        return self.lists.get(path) or self._implied(path)

    def _implied(self, path: str) -> Sample:
        images, stem = self.folders[names.folder_of(path)], names.name_of(path).rpartition(".")[0]
        return self.placed(Sample(self.source.name, names.join(images, f"{stem}.jpg"), annotation=path))

    def placed(self, sample: Sample) -> Sample:
        """The sample, with the split that its folders give. Where there is a list of that split, the list decides."""
        folders = [names.folder_of(path) for path in (sample.annotation, sample.filename)]
        split = next(filter(None, map(names.split_of_folder, folders)), None)
        if split == "trainval" and not self.trainval_is_split:
            split = "train"
        above = (up for folder in folders for up in names.lineage(folder)) if self.listed else ()
        listed = next((self.listed[up] for up in above if up in self.listed), None)
        is_free = split and (not listed or all(names.splits_differ(split, other) for other in listed))
        return replace(sample, splits=(split,) if split and is_free else (), needs_list=listed is not None)


def shared_fields(kind: Kind, pairs: Pairs, lists: Lists, source: Source, context: Context) -> dict[str, Any]:
    """The fields of a PerImageLayout."""
    places = (
        f"{names.shown(annotations)} beside their images"
        if annotations == images
        else f"{names.shown(annotations)} for {names.shown(images)}"
        for annotations, images in sorted(pairs.folders.items())
    )
    splits_from = some(sorted({names.shown(names.folder_of(path)) for path in lists.by_path}))
    listed = defaultdict(set)
    for one in lists.by_path.values():
        listed[one.root].add(one.split)
    return {
        "source": source,
        "context": context,
        "task": Task.DETECTION,
        "description": f"{kind.title}, {counted(pairs.labelled, f'{kind.extension.upper()} file')} in {some(places)}"
        + (f", split lists in {splits_from}" if splits_from else ""),
        "labelled": pairs.labelled,
        "notes": (*pairs.notes, *lists.notes),
        "extension": kind.extension,
        "folders": pairs.folders,
        "scope": pairs.scope,
        "lists": lists.by_path,
        "listed": dict(listed),
        "trainval_is_split": {"train", "val"}.isdisjoint(map(names.split_of_folder, pairs.folders)),
    }


def naming(sample: Sample, named: str) -> Sample:
    """The sample, with what its annotation calls the image. That gives the extension to expect, too."""
    named, filename = names.name_of(normal_path(named.strip())), sample.filename
    if names.kind_of(named) == names.IMAGE and names.stem_of(named) == names.name_of(names.stem_of(filename)):
        filename = names.join(names.folder_of(filename), named)
    return replace(sample, filename=filename, named=named)
