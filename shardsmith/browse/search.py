"""Finds samples by a file's path and location, as copied from a finding, an editor or a file manager."""

import posixpath
import re

import numpy as np
import pyarrow.compute as pc

from shardsmith.browse.version import Version
from shardsmith.io.parquet import rows_in
from shardsmith.records import manifest

_PLACE = re.compile(r"(.+?\.\w+)(?::(.+)|(#.+))?")


def in_source(text: str, version: Version) -> str:
    """An absolute path made relative to its source. Any other text stays as it is."""
    text = text.removeprefix("file://")
    for source in version.summary.config["sources"]:
        outside = [source["images"], *map(posixpath.dirname, source["annotations"])]
        for root in (source["path"], *(posixpath.dirname(one) for one in outside if one)):
            if text.startswith(f"{root}/") and root:
                return text.removeprefix(f"{root}/")
    return text


def by_annotation(text: str, version: Version, part: str) -> np.ndarray:
    """For each sample of a part, whether its annotation's name has the text. A line or a location narrows that."""
    folder, match = version.summary.folder, _PLACE.fullmatch(text)
    file, location = (match[1], match[2] or match[3]) if match else (text, None)
    samples = manifest.read_part(folder, "samples", part, ["sample_id", "annotation"])
    found = pc.match_substring(samples["annotation"], file, ignore_case=True).fill_null(False)
    if location and pc.any(found).as_py():
        tables = ["objects", *["findings"] * (part in version.finding_parts)]
        places = (manifest.read_part(folder, table, part, ["sample_id", "location"]) for table in tables)
        ids = {one for table in places for one, _ in rows_in(table.filter(pc.equal(table["location"], location)))}
        found = pc.and_(found, [one in ids for one in samples["sample_id"].to_pylist()])
    return np.asarray(found.to_numpy(zero_copy_only=False), bool)


def without_location(text: str) -> str:
    return match[1] if (match := _PLACE.fullmatch(text)) else text
