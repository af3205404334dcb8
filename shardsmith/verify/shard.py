"""Checks one shard against its manifest and its index, record by record."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardsmith.io import storage
from shardsmith.io.parquet import dicts_in
from shardsmith.io.paths import Shard
from shardsmith.model.samples import Status
from shardsmith.records import manifest, order, verification
from shardsmith.records.manifest import Placement
from shardsmith.tfrecord import framing
from shardsmith.verify import records
from shardsmith.verify.decoding import class_mask_faults, decoding_faults
from shardsmith.verify.spec import VerifyResult, VerifySpec
from shardsmith.verify.version import manifest_part

_DECODE_ONE_IN = 50
_COLUMNS = ["sample_id", "status", "repair", "source_sha256", "source_id", *Placement._fields]

Row = dict[str, Any]


class _Found(NamedTuple):
    records: int
    objects: int
    xxh3: str
    source_ids: list[int | None]  # The id of each record, or None if it could not be read.


def check_shard(shard: Shard, trusted: str | None, spec: VerifySpec) -> tuple[VerifyResult, list[int | None]]:
    """Checks a shard, and returns the result and its records' source ids.

    If the shard still has the fingerprint `trusted`, only its new records are read.
    """
    report = VerifyResult()
    source_ids = _check(shard, trusted, spec, report)
    if report.problem_count:
        report.faulty_shards.add(spec.folder.shard_name(shard))
    return report, source_ids


def _check(shard: Shard, trusted: str | None, spec: VerifySpec, report: VerifyResult) -> list[int | None]:
    split, part = shard.split, shard.name
    name = spec.folder.shard_name(shard)
    if (file := storage.find(spec.folder.file(name))) is None:
        report.add_problem(name, "the shard is missing")
        return []
    shards = manifest_part(spec, "shards", part, ["path", "split", "records", "bytes", "xxh3"], report)
    samples = manifest_part(spec, "samples", part, _COLUMNS, report)
    objects = manifest_part(spec, "objects", part, ["dropped"], report)
    if shards is None or samples is None or objects is None:
        return []
    listed, rows = dicts_in(shards), samples.filter(pc.equal(samples["status"], Status.WRITTEN.value))
    listed_objects = len(objects) - (pc.sum(objects["dropped"]).as_py() or 0)
    if listed and trusted == storage.content_fingerprint(file):
        _read_new_records(file.uri, name, rows, spec, report)
        found = _Found(len(rows), listed_objects, listed[0]["xxh3"], rows["source_id"].to_pylist())
    else:
        with storage.local_copy(file.uri) as path:
            found = _read_back(path, name, dicts_in(rows), spec, report)
    report.record_digests[split] = manifest.sum_of_records(rows)
    count, object_count = found.records, found.objects
    report.records[split], report.objects[split] = count, object_count
    if not report.problem_count:
        report.shards[name] = count

    facts = {"path": name, "split": split, "records": count, "bytes": file.size, "xxh3": found.xxh3}
    if differing := [key for key in facts if len(listed) != 1 or listed[0][key] != facts[key]]:
        said = listed[0] if listed else {}
        wrong = (f"{key} is {facts[key]}, not {said.get(key)}" for key in differing)
        report.add_problem(name, f"it is not what the manifest says: {'; '.join(wrong)}")
    elif count != len(rows) or object_count != listed_objects:
        report.add_problem(name, "its records and objects are not as many as the manifest's rows")
    index = spec.folder.index(shard)
    if storage.find(index) is None or storage.read(index) != manifest.index_of(rows):
        report.add_problem(
            index.removeprefix(spec.folder.file("")), "the index is missing, or differs from the manifest"
        )
    return found.source_ids


def _read_new_records(uri: str, name: str, rows: pa.Table, spec: VerifySpec, report: VerifyResult) -> None:
    """Checks only a shard's new records. TensorFlow cannot seek, so their bytes are copied to a temporary file."""
    if not (new := dicts_in(rows.take(pa.array(verification.new_records(spec.scratch, name), pa.int64())))):
        return
    remote = not storage.is_local(uri)
    pieces = storage.read_ahead(lambda row: storage.read(uri, row["offset"], row["length"]), new, remote=remote)
    offsets = itertools.accumulate((row["length"] for row in new), initial=0)
    moved = [row | {"offset": offset} for row, offset in zip(new, offsets, strict=False)]
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as folder:
        storage.write(f"{folder}/new", pieces)
        if _read_back(f"{folder}/new", name, moved, spec, report).records != len(new):
            report.add_problem(name, "some of its new records are missing")


def _read_back(path: str, name: str, rows: list[Row], spec: VerifySpec, report: VerifyResult) -> _Found:
    record_bytes = os.path.getsize(path) // max(len(rows), 1)
    schema, hasher, source_ids = spec.summary.record_schema, xxhash.xxh3_128(), list[int | None]()
    class_names = {number: name for name, number in schema.class_ids.items()}
    count = offset = objects = 0
    for batch in records.read_batches(path, schema, record_bytes):
        to_decode = {}
        for read in batch:
            row, count = rows[count] if count < len(rows) else None, count + 1
            faults = [read.fault] if read.fault else list(records.record_faults(read, schema, class_names))
            if row and not faults:
                faults += (*_manifest_faults(read, row, name, offset), *class_mask_faults(read.values, schema))
                if spec.deep or count % _DECODE_ONE_IN == 1 or _must_decode(row):
                    to_decode[count] = read.values
            for fault in faults:
                report.add_problem(name, fault, count, row["sample_id"] if row else "")
            source_id = records.text_of(b" ".join(read.values.get("image/source_id", ())))
            source_ids.append(int(source_id) if order.is_source_id(source_id) else None)
            if read.values:
                objects += len(read.values[schema.labels.key])
            # TensorFlow has verified both checksums, so framing the record again gives the file's own bytes.
            for piece in framing.framed(read.payload):
                hasher.update(piece)
                offset += len(piece)
        report.decoded += len(to_decode)
        for number, faults in zip(to_decode, decoding_faults(list(to_decode.values()), schema), strict=True):
            for fault in faults:
                report.add_problem(name, fault, number, rows[number - 1]["sample_id"])
    return _Found(count, objects, hasher.hexdigest(), source_ids)


def _manifest_faults(read: records.ParsedRecord, row: Row, shard: str, offset: int) -> Iterator[str]:
    found = {
        "sample_id": records.text_of(read.values["image/sample_id"][0]),
        "sha256": records.text_of(read.values["image/key/sha256"][0]),
        "xxh3": xxhash.xxh3_128_hexdigest(read.values["image/encoded"][0]),
        "record_xxh3": xxhash.xxh3_128_hexdigest(read.payload),
        "shard": shard,
        "offset": offset,
        "length": framing.HEAD_BYTES + len(read.payload) + framing.TAIL_BYTES,
    }
    if differing := [column for column, value in found.items() if row[column] != value]:
        yield f"it differs from its row of the manifest in {', '.join(differing)}"


def _must_decode(row: Row) -> bool:
    """Whether an image must always be decoded: it was repaired, or it is a PNG that another program wrote.

    A PNG that the build made from bare pixels, such as CIFAR's, has neither a repair nor the digest of its source.
    """
    return bool(row["repair"]) or (row["format"] != "jpeg" and row["sha256"] == row["source_sha256"])
