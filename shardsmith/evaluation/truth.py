"""The labels of the split that is scored, and the ways in which predictions may name its images."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from shardsmith.errors import DataError
from shardsmith.exports import file_names
from shardsmith.io import storage
from shardsmith.io.paths import shards_of
from shardsmith.records import manifest, order
from shardsmith.strings import names
from shardsmith.strings.text import normal_path, quoted, some
from shardsmith.versions.summary import Summary

Row = dict[str, Any]

_SAMPLES = (
    *("sample_id", "source", "filename", "source_id", "width", "height", "source_width"),
    *("shard", "offset", "length", "record_xxh3", "fields"),
)
_OBJECTS = ("sample_id", "object_index", "label", "class_id", *manifest.EDGES, "area", "is_crowd", "dropped", "fields")


class Truth:
    """The samples and labels of one split. A sample's row is its index in `samples`, and each object has a `row`."""

    def __init__(self, summary: Summary, split: str) -> None:
        self.summary, self.split = summary, split
        self.class_names = {one.id: one.name for one in summary.classes}
        self.samples = _records(summary, split)
        rows = {one["sample_id"]: row for row, one in enumerate(self.samples)}
        self.objects = [
            one | {"row": rows[one["sample_id"]]}
            for one in _rows(summary, split, "objects", _OBJECTS)
            if not one["dropped"]
        ]
        labelled = {source: frozenset(ids) for source, ids in summary.labelled.items()}
        self.labelled = [labelled[one["source"]] for one in self.samples]

    def place(self, row: int) -> Row:
        """The columns by which a stored table names a sample."""
        return {name: self.samples[row][name] for name in ("sample_id", "part")}

    def rows_named(self, given: Sequence[str], file: str, *, may_be_ids: bool = False) -> np.ndarray:
        """The row of the sample that each name stands for. All names must be of one kind, such as paths or ids."""
        wanted = list(dict.fromkeys(given))
        found = _best_match(self.summary, self.split, self.samples, wanted, may_be_ids)
        if unknown := [name for name in wanted if name not in found]:
            raise DataError(
                f"{file}: {len(unknown):,} of its {len(wanted):,} images are not in {self.split}, such as "
                f"{some(map(quoted, unknown), 3)}. {self._cause(unknown, may_be_ids)}"
            )
        if len(set(found.values())) < len(found):
            twice = Counter(found.values()).most_common(1)[0][0]
            both = some(quoted(name) for name in found if found[name] == twice)
            raise DataError(f"{file}: {both} stand for one image of {self.split}. Name each image by its sample id.")
        return np.array([found[name] for name in given], np.int64)

    def check_complete(self, rows: np.ndarray, file: str) -> None:
        """Refuses predictions that do not have each sample exactly once."""
        counts = np.bincount(rows, minlength=len(self.samples))
        for wrong, fault in ((counts == 0, "no prediction"), (counts > 1, "several predictions")):
            if wrong.any():
                examples = some(self.samples[row]["sample_id"] for row in np.flatnonzero(wrong))
                raise DataError(
                    f"{file} has {fault} for {wrong.sum():,} of the {len(counts):,} images of {self.split}: "
                    f"{examples}. Give one for each, or name the version that the model saw, as OUT@VERSION."
                )

    def unknown_classes(self, unknown: Iterable[object], file: str) -> DataError:
        own = some((f"{number} is {quoted(name)}" for number, name in self.class_names.items()), 6)
        return DataError(
            f"{file} has classes that this version lacks: {some(map(str, unknown))}. Here {own}. "
            "Map the model's classes to those."
        )

    def _cause(self, unknown: list[str], may_be_ids: bool) -> str:
        for split in sorted(self.summary.splits.keys() - {self.split}):
            if count := len(_best_match(self.summary, split, _records(self.summary, split), unknown, may_be_ids)):
                return f"The split {split} has {count:,} of them. Predict on one split, and name it with --split."
        first = self.samples[0]
        an_id = f"its id in an export, such as {first['source_id']}, or " * may_be_ids
        return (
            f"Name an image by {an_id}its file name if no other has that, or its sample id, such as "
            f"{quoted(first['sample_id'])}. If the model saw another version, name that as OUT@VERSION."
        )


def _rows(summary: Summary, split: str, table: str, columns: Sequence[str]) -> Iterator[Row]:
    def read(part: str) -> list[Row]:
        return [one | {"part": part} for one in manifest.read_rows(summary.folder, table, part, columns)]

    parts = [shard.name for shard in shards_of(split, summary.shards[split])]
    return (
        one for rows in storage.read_ahead(read, parts, remote=not storage.is_local(summary.folder.uri)) for one in rows
    )


def _records(summary: Summary, split: str) -> list[Row]:
    records = [one for one in _rows(summary, split, "samples", _SAMPLES) if one["offset"] is not None]
    for one in records:
        if one["source_id"] is None:  # Format 1 did not store it.
            one["source_id"] = order.sample_hash(one["sample_id"])
    return records


def _best_match(
    summary: Summary, split: str, samples: Sequence[Row], wanted: Sequence[str], may_be_ids: bool
) -> dict[str, int]:
    """Maps names to sample rows. Each kind of name is tried, and the first that matches the most names wins."""
    exported = file_names.apart({one["source_id"]: file_names.stem_for(one["filename"]) for one in samples})
    kinds: list[tuple[Callable[[Row], str], Callable[[str], str]]] = [
        *[(lambda one: str(one["source_id"]), str)] * may_be_ids,
        (lambda one: one["sample_id"], normal_path),
        (lambda one: one["filename"], normal_path),
        (lambda one: names.stem_of(one["filename"]), lambda name: names.stem_of(normal_path(name))),
        (lambda one: _last_two(one["filename"]), _last_two),
        (lambda one: exported[one["source_id"]], _stem),
        (lambda one: _stem(one["filename"]).lstrip("0"), lambda name: _stem(name).lstrip("0")),
    ]
    sources = {one.name for one in summary.sources}

    def is_elsewhere(name: str, sample: Row) -> bool:
        """Whether a name has the folder of another split or source, so that only its end matches the sample."""
        path, own = normal_path(name), sample["sample_id"]
        in_split, top = names.split_of_folder(names.folder_of(path)), path.partition("/")[0]
        has_other_split = in_split not in (None, split, names.split_of_folder(names.folder_of(own)))
        return has_other_split or ("/" in path and top in sources and top not in own.split("/"))

    best: dict[str, int] = {}
    for own_key, key_of in kinds:
        keys = list(map(own_key, samples))
        counts = Counter(keys)
        rows = {key: row for row, key in enumerate(keys) if counts[key] == 1}
        found = {name: rows[key] for name in wanted if (key := key_of(name)) in rows}
        best = max(best, {name: row for name, row in found.items() if not is_elsewhere(name, samples[row])}, key=len)
        if len(best) == len(wanted):
            break
    return best


def _stem(path: str) -> str:
    return names.stem_of(names.name_of(normal_path(path)))


def _last_two(path: str) -> str:
    """The file's stem with its parent folder, which tells apart images of one name in different class folders."""
    return "/".join(names.stem_of(normal_path(path)).split("/")[-2:])
