"""Assigns a split to each sample that has none from its source."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from shardsmith import names
from shardsmith.records import order


@dataclass(frozen=True, slots=True)
class Splitter:
    shares: Mapping[str, float]
    group: str | None
    stratifies: bool = False

    def split_for(self, group: str | None, image_digest: str) -> str:
        """The split goes by a hash, so that copies of an image stay together and no sample moves as the data grows."""
        if not self.shares:
            return "train"
        point, reached = order.split_point(group or image_digest), 0.0
        for split in (one for one in names.by_precedence(self.shares) if self.shares[one]):
            if point < (reached := reached + self.shares[split]):
                break
        return split

    def group_of(self, path: str) -> str | None:
        """What `split_group` matches in an image's name, or else in its path."""
        match = self.group and (re.search(self.group, names.name_of(path)) or re.search(self.group, path))
        return "\0".join(filter(None, match.groups())) or match[0] if match else None
