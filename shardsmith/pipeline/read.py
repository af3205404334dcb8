"""The first steps of the build job: from the listing to samples, and from paired samples to verdicts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.formats.layout import Role
from shardsmith.names import split_of_file
from shardsmith.pipeline import cache
from shardsmith.pipeline.spec import BuildSpec, ListedSource, check_worker
from shardsmith.pipeline.tally import Tally, Topic
from shardsmith.rules.apply import examine, sure_to_open
from shardsmith.rules.labels import Vocabulary, vocabulary
from shardsmith.rules.selection import exclusion_of
from shardsmith.samples import ClassTable, Entry, File, Finding, ListEntry, Sample, Status
from shardsmith.versions.classes import with_tables

Place = tuple[str, int]
"""A source, and a part of its cache. One worker reads the files that belong to it."""


class Classes(NamedTuple):
    words: Vocabulary
    ids: dict[str, int]


def pages(source: str, spec: BuildSpec) -> Iterator[tuple[str, int]]:
    return ((source, number) for number in range(spec.sources[source].listing.pages))


def by_place(page: tuple[str, int], spec: BuildSpec) -> Iterator[tuple[Place, File]]:
    """The files of a page that the layout has a use for."""
    source = spec.sources[page[0]]
    for file in source.listing.page(page[1]):
        if source.layout.role(file.path):
            yield (page[0], source.cache.part_of(file.path)), file


def read_files(
    place: Place, files: Iterable[File], spec: BuildSpec, tally: Tally
) -> Iterator[Sample | ListEntry | Finding]:
    """Images become samples, unopened. Files of labels go to the format's reader, unless the cache has them."""
    check_worker(spec)
    source = spec.sources[place[0]]
    recall = cache.Recall(source.cache, place[1], source.layout)
    for entry in _entries(files, source, recall, tally, spec.is_remote):
        _count(entry, place[0], tally)
        if not isinstance(entry, ClassTable):
            yield recall.with_facts(entry) if isinstance(entry, Sample) else entry
    recall.save()


def _entries(
    files: Iterable[File], source: ListedSource, recall: cache.Recall, tally: Tally, remote: bool
) -> Iterator[Entry]:
    layout, unknown = source.layout, []
    for file in files:
        if layout.role(file.path) is Role.IMAGE:
            yield layout.image(file)
        elif (known := recall.parsed(file)) is not None:
            yield from known
        else:
            unknown.append(file)
    parsed = storage.read_ahead(
        lambda file: list(layout.read(file)),
        unknown,
        remote=remote,
        size=lambda file: file.size,
        file=lambda file: file.uri if file.size <= source.layout.context.limits.annotation_bytes else None,
    )
    for file, entries in zip(unknown, parsed, strict=True):
        tally.add(Topic.OPENED, count=file.path not in source.probed)
        recall.note(file, entries)
        yield from entries


def _count(entry: Entry, source: str, tally: Tally) -> None:
    if isinstance(entry, ClassTable):
        for number, name in entry.names.items():
            tally.add(Topic.DECLARED, source, entry.file, str(number), name)
    elif isinstance(entry, Finding):
        tally.add(Topic.WITHHELD)
    elif isinstance(entry, Sample):
        if entry.image:
            tally.add(Topic.INPUT_IMAGES)
        for item in entry.objects:
            tally.add(Topic.LABELS, item.label)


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


def examine_batch(paired: Sequence[Sample], spec: BuildSpec, words: Vocabulary) -> tuple[list[Sample], Tally]:
    """Inspects the images, applies the rules, and counts what the plan and the gates need."""
    book, tally = spec.book, Tally()
    examined = storage.read_ahead(
        lambda sample: examine(sample, book, words),
        paired,
        remote=spec.is_remote,
        size=lambda sample: sample.image_bytes,
        file=lambda sample: sure_to_open(sample, book, words),
    )
    samples = [sample for judged in examined for sample in judged]
    for sample in samples:
        if isinstance(sample.image, File) and not sample.image.known and sample.facts and sample.facts.sha256:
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
        elif sample.annotation or sample.image:
            tally.add(Topic.LABELLED, sample.source)
            tally.add(Topic.QUARANTINED, sample.source, count=sample.status is Status.QUARANTINED)
            boxes = [item for item in sample.objects if item.box and not item.ignored]
            tally.add(Topic.BOXES, sample.source, count=len(boxes))
            tally.add(Topic.FAR_OUTSIDE, sample.source, count=sum(item.far_outside for item in boxes))
    return samples, tally


def inspected(samples: Iterable[Sample], spec: BuildSpec) -> Iterator[tuple[Place, tuple[bytes, bytes]]]:
    """What was learned from the images that had to be opened, on its way to the cache."""
    for source, path, entry in cache.new_facts(samples, spec.book.limits):
        yield (source, spec.sources[source].cache.part_of(path)), entry


def remember(group: tuple[Place, Iterable[tuple[bytes, bytes]]], spec: BuildSpec) -> None:
    (source, part), entries = group
    cache.add_facts(spec.sources[source].cache, part, entries)
