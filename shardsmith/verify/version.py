"""The checks on a version as a whole: its files, its label maps, its accounting and the uniqueness of its records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.errors import DamagedFileError, DataError, MissingFileError
from shardsmith.io import storage
from shardsmith.io.paths import SHARD_EXTENSION, Shard, shards_of
from shardsmith.io.scratch import save_result
from shardsmith.records import manifest, tfds, verification
from shardsmith.tfrecord import label_maps
from shardsmith.verify.spec import VerifyResult, VerifySpec

_IDS_PER_BUCKET = 250_000

RecordIds = tuple[str, bytes]
"""A shard's name, and the `image/source_id` and the number of some of its records, as pairs of 64-bit integers."""


def expected_shards(spec: VerifySpec) -> Iterator[Shard]:
    for split, count in spec.summary.shards.items():
        yield from shards_of(split, count)


def shards_to_check(spec: VerifySpec) -> Iterator[tuple[Shard, str | None]]:
    """Each shard and, if it is not due to be read, the fingerprint that it had when it was last read."""
    reads = verification.load(spec.folder) if spec.skips_recently_read else {}
    for shard in expected_shards(spec):
        read = reads.get(spec.folder.shard_name(shard))
        yield shard, read.fingerprint if read and read.age else None


def manifest_parts(spec: VerifySpec) -> Iterator[tuple[str, str]]:
    for table in ("samples", "findings"):
        for entry in storage.walk(spec.folder.table(table), _is_hidden):
            yield table, entry.uri.rpartition("/")[2].removesuffix(".parquet")


def manifest_part(spec: VerifySpec, table: str, part: str, columns: list[str], report: VerifyResult) -> pa.Table | None:
    uri = spec.folder.table_part(table, part)
    try:
        return manifest.read_part(spec.folder, table, part, columns)
    except (MissingFileError, DamagedFileError) as error:
        fault = "is missing" if isinstance(error, MissingFileError) else "is damaged"
        report.add_problem(uri.removeprefix(spec.folder.file("")), f"this part of the manifest {fault}")
        return None


def count_manifest(item: tuple[str, str], spec: VerifySpec) -> VerifyResult:
    (table, part), report = item, VerifyResult()
    if table == "findings":
        if findings := manifest_part(spec, table, part, ["rule"], report):
            report.findings = Counter(findings["rule"].to_pylist())
    elif samples := manifest_part(spec, table, part, ["status", "source_bytes"], report):
        report.statuses = Counter(samples["status"].to_pylist())
        report.input_images = len(samples) - samples["source_bytes"].null_count
    return report


def ids_by_bucket(shard: Shard, source_ids: Sequence[int | None], spec: VerifySpec) -> Iterator[tuple[int, RecordIds]]:
    buckets, listed = 1 + sum(spec.summary.splits.values()) // _IDS_PER_BUCKET, pa.array(source_ids, pa.int64())
    pairs = np.stack([listed.drop_null(), pc.indices_nonzero(listed.is_valid()).cast(pa.int64())], axis=1)
    pairs[:, 1] += 1
    pairs = pairs[np.argsort(pairs[:, 0] % buckets)]
    numbers, starts = np.unique(pairs[:, 0] % buckets, return_index=True)
    for number, some_pairs in zip(numbers.tolist(), np.split(pairs, starts[1:]), strict=False):
        yield number, (spec.folder.shard_name(shard), some_pairs.tobytes())


def find_repeats(bucket: Iterable[RecordIds]) -> VerifyResult:
    report, by_shard = VerifyResult(), [(name, np.frombuffer(pairs, np.int64).reshape(-1, 2)) for name, pairs in bucket]
    source_ids, counts = np.unique(np.concatenate([pairs[:, 0] for _, pairs in by_shard]), return_counts=True)
    places = defaultdict(list)
    for name, pairs in by_shard if (repeated := source_ids[counts > 1]).size else ():
        for source_id, number in pairs[np.isin(pairs[:, 0], repeated)].tolist():
            places[source_id].append((name, number))
    for first, *others in map(sorted, places.values()):
        for shard, number in others:
            report.add_problem(shard, f"it repeats the image/source_id of {first[0]}, record {first[1]}", number)
    return report


def conclude(found: VerifyResult, spec: VerifySpec) -> None:
    """Checks the totals against the summary, checks the version's other files and saves the report."""
    report, summary = VerifyResult.merged([found]), spec.summary
    claims = {
        "records": (summary.splits, report.records),
        "objects": (summary.objects_by_split, report.objects),
        "samples": (summary.samples, report.statuses),
        "findings": (summary.findings, report.findings),
        "written samples": ({"all": summary.samples.get("written", 0)}, {"all": sum(report.records.values())}),
        "input images": ({"all": summary.input_images}, {"all": report.input_images}),
    }
    for noun, (claimed, counted) in claims.items():
        for key in sorted({*claimed, *counted}):
            if claimed.get(key, 0) != counted.get(key, 0):
                what = noun if key == "all" else f"{noun} ({key})"
                report.add_problem(
                    "summary.json", f"it counts {claimed.get(key, 0):,} {what}, but {counted.get(key, 0):,} were found"
                )
    if not report.problem_count and summary.content_digest not in ("", manifest.content_digest(report.record_digests)):
        report.add_problem("summary.json", "its content_digest is not that of the records")
    _check_label_maps(spec, report)
    _check_shard_lengths(spec, report)
    report.shards.clear()  # It grows with the dataset, and the flow has no use for it.
    report.record_digests.clear()
    expected = set(map(spec.folder.shard, expected_shards(spec)))
    for entry in storage.walk(
        spec.folder.uri, lambda uri: SHARD_EXTENSION not in uri.rpartition("/")[2] or _is_hidden(uri)
    ):
        if entry.uri not in expected:
            report.add_problem(entry.uri.rpartition("/")[2], "the manifest does not list this shard")
    save_result(report, spec.scratch)


def _check_label_maps(spec: VerifySpec, report: VerifyResult) -> None:
    """Checks that each label map has exactly the summary's classes, against which the records were checked."""
    classes = [(one.id, one.name) for one in spec.summary.classes]
    for name in label_maps.FILES if spec.summary.record_schema.task.has_classes else ():
        try:
            listed = label_maps.parse(storage.read(spec.folder.file(name)), name)
        except (MissingFileError, DataError) as error:
            report.add_problem(name, "it is missing" if isinstance(error, MissingFileError) else "it cannot be parsed")
            continue
        if lacking := sorted(set(classes) - set(listed)):
            report.add_problem(name, f"the label map lacks class id {lacking[0][0]}, {lacking[0][1]!r}")
        elif len(listed) != len(classes):
            report.add_problem(name, "the label map has classes that the version does not")


def _check_shard_lengths(spec: VerifySpec, report: VerifyResult) -> None:
    """Checks each shard's length in `dataset_info.json`.

    TFDS and the loaders slice a split by these lengths, and wrong ones could still add up to the right total.
    """
    try:
        lengths = tfds.shard_lengths(spec.folder)
    except (MissingFileError, DataError):
        report.add_problem("dataset_info.json", "it is missing, or cannot be parsed")
        return
    for split, count in spec.summary.shards.items():
        found = [report.shards.get(spec.folder.shard_name(shard)) for shard in shards_of(split, count)]
        if None not in found and found != lengths.get(split):
            report.add_problem("dataset_info.json", f"its shardLengths for {split} are not those of the shards")


def _is_hidden(uri: str) -> bool:
    return uri.rpartition("/")[2].startswith(".")
