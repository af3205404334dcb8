"""The columns of a version's manifest that filters need, as arrays: about 10 bytes an object and 100 a sample."""

import functools
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.browse import search
from shardsmith.browse.version import Version
from shardsmith.io import storage
from shardsmith.records import manifest
from shardsmith.records.manifest import EDGES
from shardsmith.strings.text import normal_path
from shardsmith.versions.filters import matching_fields, matching_rows

SIZES = {"tiny": 8, "small": 32, "medium": 96, "large": np.inf}
"""The upper limit of each size of object, as the side of a square in pixels. The last three are COCO's."""
_AS_A_FILTER = re.compile(r"[=<>]|\w\(|\s(in|i?like|is|between|and|or)\s|^(not|exists)\s", re.IGNORECASE)
_MOST_FIELDS = 20  # With more fields, the index holds none, and each filter reads those that it names.
_RAW = [f"raw_{edge}" for edge in EDGES]


class Coded(NamedTuple):
    """A dictionary-encoded column of text: each row's code is an index into `names`."""

    codes: np.ndarray
    names: list[str]

    @classmethod
    def joined(cls, chunks: list[Any]) -> "Coded":
        numbers: dict[str, int] = {}
        tables = [
            [numbers.setdefault(name, len(numbers)) for name in (*one.dictionary.to_pylist(), "")] for one in chunks
        ]
        kind = np.min_scalar_type(len(numbers))
        codes = (
            np.array(table, kind)[one.indices.fill_null(-1).to_numpy()]
            for table, one in zip(tables, chunks, strict=True)
        )
        return cls(np.concatenate([np.zeros(0, kind), *codes]), list(numbers))

    def is_in(self, names: Iterable[str]) -> np.ndarray:
        found = np.zeros(len(self.codes), bool)
        for name in set(names).intersection(self.names):
            found |= self.codes == self.names.index(name)
        return found

    def counts(self, chosen: np.ndarray | bool = True) -> dict[str, int]:
        # Moving the other rows to the code 0 is several times as quick as leaving them out.
        counts = np.bincount((self.codes + 1) * chosen, minlength=len(self.names) + 1)[1:]
        return {name: int(count) for name, count in zip(self.names, counts, strict=True) if name and count}


class Index:
    """A version's samples, objects and findings as arrays. Samples are numbered by row, in the order of the parts."""

    def __init__(self, version: Version) -> None:
        self.parts, self._version, self._summary = version.parts, version, version.summary
        with ThreadPoolExecutor(2 if storage.is_local(version.summary.folder.uri) else 32) as pool:
            loaded = list(pool.map(functools.partial(_load, version), self.parts))
        self._starts = np.cumsum([0, *(len(one["sample_id"]) for one in loaded)], dtype=np.int32)

        def column(name: str) -> list[Any]:
            return [one.pop(name) for one in loaded]

        def rows(name: str) -> np.ndarray:
            return np.concatenate([one + start for one, start in zip(column(name), self._starts, strict=False)])

        self.ids, self._text = (pa.concat_arrays(column(name)) for name in ("sample_id", "text"))
        self.samples = {name: Coded.joined(column(name)) for name in ("split", "status", "source")}
        self.pixels, self.object_counts = np.concatenate(column("pixels")), np.concatenate(column("object_counts"))
        self.object_rows, self.labels = rows("object_rows"), Coded.joined(column("label"))
        self.sizes = np.concatenate(column("sizes"))  # A side in pixels, or 0 if the object has no extent.
        self.is_dropped = np.concatenate(column("is_dropped"))
        self.is_first_of_class = np.concatenate(column("is_first_of_class"))
        self.finding_rows = rows("finding_rows")
        self._fields = pa.chunked_array(column("fields")) if "fields" in loaded[0] else None
        self._twins = pa.concat_tables(column("twins"))
        self.findings = {name: Coded.joined(column(name)) for name in ("rule", "action")}
        pa.default_memory_pool().release_unused()

    def __len__(self) -> int:
        return len(self.ids)

    def place(self, row: int) -> tuple[str, str]:
        """The sample's part and its id."""
        return self.parts[int(np.searchsorted(self._starts, row, "right")) - 1], self.ids[row].as_py()

    def row_of(self, sample_id: str) -> int | None:
        return row if (row := pc.index(self.ids, sample_id).as_py()) >= 0 else None

    def rows_of(self, sample_ids: list[str]) -> np.ndarray:
        return np.flatnonzero(pc.is_in(self.ids, pa.array(sample_ids, pa.string())).to_numpy(zero_copy_only=False))

    def by_part(self, rows: np.ndarray) -> Iterator[tuple[str, Any]]:
        """The ids of these samples, part by part."""
        rows = np.sort(rows)
        for part, some_rows in zip(self.parts, np.split(rows, np.searchsorted(rows, self._starts[1:-1])), strict=True):
            if some_rows.size:
                yield part, self.ids.take(some_rows)

    def having(self, rows: np.ndarray) -> np.ndarray:
        """For each sample, whether it is among these rows."""
        found = np.zeros(len(self), bool)
        found[rows] = True
        return found

    @functools.lru_cache(4)  # noqa: B019 - an index lasts as long as the process
    def searched(self, text: str) -> np.ndarray:
        """For each sample, whether it matches a search.

        The text is first looked for in the samples' names. Failing that, it is a place in an annotation or an SQL
        filter.
        """
        path = search.in_source(normal_path(text), self._version)
        found = np.asarray(pc.match_substring(self._text, pc.utf8_lower(path).as_py()).to_numpy(zero_copy_only=False))
        is_flag = self._summary.field_types("samples").get(text) == "boolean"
        if not is_flag and found.any():
            return found
        if not is_flag and not _AS_A_FILTER.search(text):
            found = self._by_annotation(path)
            # If nothing is at that line, a file that labels only one image still finds that image.
            return (
                found
                if found.any() or (whole := self._by_annotation(search.without_location(path))).sum() > 1
                else whole
            )
        if self._fields and (rows := matching_fields(self._summary, text, self._fields)) is not None:
            return self.having(rows)
        passing = matching_rows(self._summary, text, self.parts).values()
        return self.having(np.concatenate([rows + start for rows, start in zip(passing, self._starts, strict=False)]))

    def _by_annotation(self, text: str) -> np.ndarray:
        find = functools.partial(search.by_annotation, text, self._version)
        remote = not storage.is_local(self._summary.folder.uri)
        return np.concatenate(list(storage.read_ahead(find, self.parts, remote=remote)))

    def twins_of(self, sample_id: str) -> np.ndarray:
        """The samples that findings tie to this one: directly, or through a twin that they share."""
        found = pa.array([sample_id])
        for _ in range(2):
            pairs = self._twins.filter(pc.or_(*(pc.is_in(column, found) for column in self._twins.columns)))
            found = pc.unique(pa.chunked_array([chunk for one in pairs.columns for chunk in one.chunks], pa.string()))
        return self.rows_of([one for one in found.to_pylist() if one != sample_id]) if len(found) else np.zeros(0, int)

    @functools.cached_property
    def by_name(self) -> np.ndarray:
        return np.asarray(pc.sort_indices(self.ids).to_numpy(), np.int32)


def _load(version: Version, part: str) -> dict[str, Any]:
    def read(table: str, columns: list[str], coded: list[str]) -> dict[str, Any]:
        found = manifest.read_part(version.summary.folder, table, part, [*columns, *coded], coded)
        return {name: found[name].combine_chunks() for name in found.column_names}

    def rows_of(ids: Any) -> np.ndarray:
        known = pc.index_in(ids.dictionary, samples["sample_id"]).fill_null(-1).to_numpy()
        return np.asarray(np.append(known, -1)[ids.indices.fill_null(-1).to_numpy()], np.int32)

    fields = ["fields"] * (0 < len(version.summary.field_types("samples")) <= _MOST_FIELDS)
    samples = read("samples", ["sample_id", "filename", "width", "height", *fields], ["split", "status", "source"])
    ids, filenames = samples["sample_id"], samples.pop("filename")
    # An id ends with the file name, except for samples from another tool's TFRecords. For those, both are searched.
    is_plain = pc.all(pc.equal(pc.binary_join_element_wise(samples["source"].dictionary_decode(), filenames, "/"), ids))
    text = pc.utf8_lower(ids if is_plain.as_py() else pc.binary_join_element_wise(ids, filenames, "\n"))
    objects = read(
        "objects", ["area", "dropped", *["correction"] * bool(version.summary.corrections)], ["sample_id", "label"]
    )
    if "correction" in objects:  # A removed object loses its label, so that no class's page shows it.
        is_removed = pc.match_substring(objects["correction"], "remove").fill_null(False)
        objects["label"] = pc.if_else(is_removed, "", objects["label"].dictionary_decode()).dictionary_encode()
    areas = objects["area"].to_numpy(zero_copy_only=False)
    if version.schema.task.has_boxes and np.isnan(areas).any():
        left, top, right, bottom = (one.to_numpy(zero_copy_only=False) for one in read("objects", _RAW, []).values())
        areas = np.where(np.isnan(areas), np.abs((right - left) * (bottom - top)).clip(1), areas)
    rows = rows_of(objects["sample_id"])
    is_first = np.zeros(len(rows), bool)
    is_first[np.unique(rows.astype(np.int64) << 32 | objects["label"].indices.to_numpy(), return_index=True)[1]] = True
    findings = dict.fromkeys(("sample_id", "rule", "action"), pa.array([], pa.string()).dictionary_encode())
    findings["twin_id"] = pa.array([], pa.string())
    if part in version.finding_parts:
        findings = read("findings", ["twin_id"], ["sample_id", "rule", "action"])
    has_sample = (finding_rows := rows_of(findings["sample_id"])) >= 0
    width, height = (samples.pop(side).fill_null(0).to_numpy() for side in ("width", "height"))
    return samples | {
        "text": text,
        "pixels": (width * height).astype(np.uint32),
        "object_counts": np.bincount(rows, minlength=len(ids)).astype(np.int32),
        "object_rows": rows,
        "label": objects["label"],
        "is_dropped": objects["dropped"].to_numpy(zero_copy_only=False),
        "sizes": np.ceil(np.sqrt(np.nan_to_num(areas)).clip(0, 65_535)).astype(np.uint16),
        "is_first_of_class": is_first,
        "twins": pa.table({"one": findings["sample_id"].dictionary_decode(), "other": findings["twin_id"]}).drop_null(),
        "finding_rows": finding_rows[has_sample],
        **{name: findings[name].filter(has_sample) for name in ("rule", "action")},
    }
