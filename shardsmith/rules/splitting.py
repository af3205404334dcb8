"""Gives a split to the samples that their source gave none."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith import names
from shardsmith.config.model import Source
from shardsmith.records import order
from shardsmith.samples import Sample


@dataclass(frozen=True, slots=True)
class Splitter:
    shares: Mapping[str, float]
    group: str | None

    def by_place(self, sample: Sample, source: Source) -> Sample:
        """The config's split for the source; else, where nothing has said, that of the image's folder."""
        if source.split:
            return replace(sample, splits=(source.split,))
        if sample.splits or sample.needs_list or sample.has_class_folder:
            return sample
        split = names.split_of_folder(names.folder_of(sample.filename))
        return replace(sample, splits=(split,)) if split else sample

    def by_hash(self, sample: Sample, digest: str) -> Sample:
        """By the image's content, so that copies stay together and no sample moves as the data grows."""
        if sample.splits:
            return sample
        if not self.shares:
            return replace(sample, splits=("train",))
        point, reached = order.split_point(self.group_of(sample) or digest), 0.0
        splits = [split for split in names.by_precedence(self.shares) if self.shares[split]]
        for split in splits:
            if point < (reached := reached + self.shares[split]):
                break
        return replace(sample, splits=(split,), is_shared_out=True)

    def group_of(self, sample: Sample) -> str | None:
        path = sample.stored_filename
        match = self.group and (re.search(self.group, names.name_of(path)) or re.search(self.group, path))
        return "\0".join(filter(None, match.groups())) or match[0] if match else None
