"""Finds the samples that have the same image, and counts the records that remain. Only stubs travel here."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import xxhash

from shardsmith.errors import DataError
from shardsmith.names import by_precedence
from shardsmith.pipeline.counts import CopyCounts
from shardsmith.records import order
from shardsmith.rules.apply import check_dataset
from shardsmith.rules.base import DatasetEvidence, RuleSettings
from shardsmith.samples import Action, CheckedSample, Finding, Status, Stub
from shardsmith.text import quoted

_OBJECT_BYTES = 40  # About what an object adds to a record.


class LateFinding(NamedTuple):
    """A finding from comparing samples. It meets its sample in the shuffle to the shards."""

    sample_id: str
    split: str
    finding: Finding


def stubs_by_digest(samples: Iterable[CheckedSample]) -> Iterator[tuple[str, Stub]]:
    """A stub for each sample that is fit to be written, under the digest of its image."""
    for one in (one for one in samples if one.status is Status.WRITTEN):
        kept = one.kept_objects
        labels = b"".join(sorted(map(msgspec.msgpack.encode, [(item.label, item.box or item.area) for item in kept])))
        size, classes = one.image_bytes + _OBJECT_BYTES * len(kept), tuple({item.label for item in kept})
        digests = xxhash.xxh3_64_intdigest(labels), one.facts.perceptual_hash
        yield one.facts.sha256, Stub(one.source, one.filename, one.splits, size, classes, *digests, one.native_id)


def check_copies(
    stubs: Sequence[Stub], settings: RuleSettings, counts: CopyCounts
) -> tuple[list[Stub], list[LateFinding]]:
    """For the samples that share one image: those that are still to be written, and the findings on the copies."""
    findings: list[LateFinding] = []
    if len(stubs) > 1:
        best = by_precedence(stub.splits[0] for stub in stubs)[0]
        first = min((stub for stub in stubs if stub.split == best), key=lambda stub: stub.id)
        findings = late_findings(DatasetEvidence(copies=[(one, first) for one in stubs if one is not first]), settings)
    actions = {one.sample_id: one.finding.action for one in findings}
    is_leak = len({split for stub in stubs for split in stub.splits}) > 1
    written = []
    for stub in stubs:
        for split in stub.splits:
            counts.candidates[split] += 1
            counts.leaked[split] += is_leak
        if (action := actions.get(stub.id, Action.NOTED)) is Action.NOTED:
            written.append(stub)
            counts.records[stub.splits[0]] += 1
            counts.record_bytes[stub.splits[0]] += stub.record_bytes
            counts.classes.update(stub.classes)
        elif action is Action.QUARANTINED:
            counts.quarantined[stub.source] += 1
    return written, findings


def late_findings(evidence: DatasetEvidence, settings: RuleSettings) -> list[LateFinding]:
    return [LateFinding(one.id, one.splits[0], finding) for one, finding in check_dataset(evidence, settings) if one]


def check_native_id(native_id: str, holders: Iterable[str]) -> None:
    first, *others = sorted(holders)
    if others or not order.is_source_id(native_id):
        fact = f"and {others[0]} share" if others else "has no whole number as"
        raise DataError(f"{first} {fact} the image id {quoted(native_id)}. Set output.source_id to hash.")
