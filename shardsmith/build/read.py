"""The first steps of the build job: from the listing to samples, and from paired samples to verdicts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardsmith.build.spec import BuildSpec
from shardsmith.build.tally import Tally, Topic
from shardsmith.formats.layout import Role
from shardsmith.rules.apply import Rulebook, examine
from shardsmith.rules.labels import Vocabulary, vocabulary
from shardsmith.rules.selection import exclusion_of
from shardsmith.samples import ClassTable, File, Finding, ListEntry, Sample, Status
from shardsmith.sources.names import split_of_file
from shardsmith.versions.classes import with_tables

_BATCH_FILES = 250
_OWN_BATCH_BYTES = 1 << 20


class Batch(NamedTuple):
    """Files of one source and one role, that one worker reads."""

    source: str
    role: Role
    files: list[File]


class Classes(NamedTuple):
    words: Vocabulary
    ids: dict[str, int]


def pages(source: str, spec: BuildSpec) -> Iterator[tuple[str, int]]:
    return ((source, number) for number in range(spec.sources[source].listing.pages))


def batches(page: tuple[str, int], spec: BuildSpec) -> Iterator[Batch]:
    source = spec.sources[page[0]]
    files: dict[Role, list[File]] = {role: [] for role in Role}
    for file in source.listing.page(page[1]):
        role = source.layout.role(file.path)
        if role is Role.LABELS and file.size >= _OWN_BATCH_BYTES:
            yield Batch(page[0], role, [file])
        elif role:
            files[role].append(file)
    for role, taken in files.items():
        yield from (Batch(page[0], role, taken[at : at + _BATCH_FILES]) for at in range(0, len(taken), _BATCH_FILES))


def read_batch(batch: Batch, spec: BuildSpec, tally: Tally) -> Iterator[Sample | ListEntry | Finding]:
    """Images become samples, unopened. Files of labels go to the format's reader."""
    layout = spec.sources[batch.source].layout
    for file in batch.files:
        tally.add(Topic.OPENED, count=batch.role is Role.LABELS)
        for entry in layout.read(file) if batch.role is Role.LABELS else [layout.image(file)]:
            if isinstance(entry, ClassTable):
                for number, name in entry.names.items():
                    tally.add(Topic.DECLARED, batch.source, entry.file, str(number), name)
                continue
            if isinstance(entry, Sample):
                tally.add(Topic.INPUT_IMAGES, count=entry.image is not None)
                for item in entry.objects:
                    tally.add(Topic.LABELS, item.label)
            tally.add(Topic.WITHHELD, count=isinstance(entry, Finding))
            yield entry


def settle_classes(tally: Tally, spec: BuildSpec) -> Classes:
    """Spellings, and the ids of all classes but those that are only learned from what is written."""
    found: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for (source, file, number, name), _ in tally.rows(Topic.DECLARED):
        found[source, file][int(number)] = name
    tables = []
    for name, listed in spec.sources.items():
        files = sorted(
            (file for source, file in found if source == name), key=lambda file: (split_of_file(file) != "train", file)
        )
        tables += [*(table.names for table in listed.layout.tables), *(found[name, file] for file in files)]
    words = vocabulary(tally.by(Topic.LABELS), [table.values() for table in tables], spec.policy)
    known = dict(spec.known_classes)
    return Classes(words, known if spec.policy.declared else with_tables(known, tables, words.class_of, spec.book.task))


def is_whole(entry: Sample | ListEntry) -> bool:
    """Whether a reader gave image and annotation together, so that there is nothing to pair."""
    return isinstance(entry, Sample) and entry.image is not None and bool(entry.annotation)


def examine_batch(paired: Sequence[Sample], book: Rulebook, words: Vocabulary) -> tuple[list[Sample], Tally]:
    """Inspects the images, applies the rules, and counts what the plan and the gates need."""
    samples, tally = [judged for sample in paired for judged in examine(sample, book, words)], Tally()
    for sample in samples:
        if isinstance(sample.image, File) and sample.facts and sample.facts.sha256:
            tally.add(Topic.OPENED)
        if sample.is_shared_out:
            tally.add(Topic.SHARED_OUT, "grouped" if book.splitter.group_of(sample) else "alone")
        if sample.embedded and sample.image == sample.embedded:
            tally.add(Topic.INPUT_IMAGES)
        if sample.status is not Status.WRITTEN:
            tally.add(Topic.WITHHELD)
        else:
            tally.add(Topic.COMPARABLE, sample.splits[0], count=bool(sample.facts and sample.facts.look))
            for item in (item for item in sample.kept_objects if item.keypoints):
                tally.add(Topic.KEYPOINTS, str(len(item.keypoints) // 3))
        for split in sample.splits:
            if sample.image or sample.annotation:
                tally.add(Topic.PRESENT, sample.source, split)
            elif sample.status is Status.QUARANTINED and split == sample.split:
                tally.add(Topic.LISTED_ONLY, sample.source, split, sample.findings[0].file)
        if sample.status is Status.SKIPPED:
            if entry := exclusion_of(sample, book.exclude):
                tally.add(Topic.EXCLUSIONS, entry)
        elif sample.annotation or (sample.image):
            tally.add(Topic.LABELLED, sample.source)
            tally.add(Topic.QUARANTINED, sample.source, count=sample.status is Status.QUARANTINED)
            boxes = [item for item in sample.objects if item.box and not item.ignored]
            tally.add(Topic.BOXES, sample.source, count=len(boxes))
            tally.add(Topic.FAR_OUTSIDE, sample.source, count=sum(item.far_outside for item in boxes))
    return samples, tally
