"""The check job: pairs the entries of the groups that have changed, checks their samples and stores the results.

A group is the entries with one pairing key. An annotation that finds no image there may name one in another group. So a
group that has not changed is paired too if it may send such a leftover to one that has. Its own samples are dropped.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from shardsmith.examine import entries, pair
from shardsmith.examine.cache import DeltaFiles, contents_of, save_rows
from shardsmith.examine.check import Estimates, check_samples
from shardsmith.examine.labels import own_labels
from shardsmith.examine.pair import Leftover, Listed
from shardsmith.examine.rows import rows_of, was_opened
from shardsmith.examine.tables import encoded, key_of
from shardsmith.io.parquet import rows_in
from shardsmith.io.scratch import Pages
from shardsmith.model.samples import ListedSample, PairedSample
from shardsmith.model.vocabulary import SourceLabels, Vocabulary
from shardsmith.prepare.spec import BuildSpec, check_worker
from shardsmith.sources.listing import FILE_COLUMNS, file_from

Sent = tuple[int, bool, int | None, bytes, bytes | None, tuple[Any, ...] | None]
"""An entry on its way to be paired: its key, whether that is wanted, its other key if that is wanted, its content, the
facts about its image, and its file. A plain tuple is pickled several times as fast as a named one."""


class CheckSpec(NamedTuple):
    build: BuildSpec
    vocabulary: Vocabulary
    estimates: Estimates
    entries: Pages  # Each page lists the entries to send from one part of the cache.
    buckets: int  # The number of buckets that the groups are hashed into. One worker takes a bucket.
    delta: str  # The folder to write to.


def send_page(number: int, spec: CheckSpec) -> Iterator[tuple[int, Sent]]:
    """The entries of a page, each keyed by its bucket."""
    page = spec.entries.page(number)
    keys, files = (
        rows_in(page.select(["key", "is_wanted", "wanted_other_key", "facts"])),
        rows_in(page.select(FILE_COLUMNS)),
    )
    for (key, is_wanted, other_key, facts), file, content in zip(keys, files, contents_of(page), strict=True):
        yield key % spec.buckets, (key, is_wanted, other_key, content, facts, file if file[0] else None)


def first_round(sent: Sequence[Sent], spec: CheckSpec) -> tuple[list[tuple[int, PairedSample]], list[Leftover]]:
    """The pairs in one bucket, each with its key, and the leftovers that the second round needs."""
    check_worker(spec.build)
    groups, wanted = defaultdict(list), set()
    own = {name: labels for name, source in spec.build.sources.items() if (labels := own_labels(source.layout))}
    for key, is_wanted, other_key, content, facts, file in sorted(sent, key=lambda one: (one[0], one[3], one[5] or ())):
        entry = entries.restored(content, file_from(*file) if file else None, facts)
        groups[key, pair.pairing_key(entry)].append(
            with_own_labels(entry, own[entry.source]) if entry.source in own else entry
        )
        wanted.update([key if is_wanted else None, other_key])
    found = [(key, one) for (key, _), group in groups.items() for one in pair.pair_by_path(group)]
    is_own = {one[0] for one in sent if one[1]}
    return (
        [(key, one) for key, one in found if not isinstance(one, Leftover) and key in is_own],
        [one for _, one in found if isinstance(one, Leftover) and key_of(one.key) in wanted],
    )


def send_leftovers(leftovers: Iterable[Leftover], spec: CheckSpec) -> Iterator[tuple[int, Leftover]]:
    return ((key_of(one.key) % spec.buckets, one) for one in leftovers)


def second_round(leftovers: Iterable[Leftover]) -> list[tuple[int, PairedSample]]:
    groups = defaultdict(list)
    for key, item in leftovers:
        groups[key].append(item)
    unsettled = sorted(key for key, items in groups.items() if not all(isinstance(item, str) for item in items))
    return [(key_of(key), one) for key in unsettled for one in pair.pair_by_name(sorted(groups[key], key=_order))]


def check_and_store(
    paired: list[tuple[int, PairedSample]], pairing_round: int, bucket: int, spec: CheckSpec
) -> DeltaFiles:
    states = check_samples(paired, spec.build, spec.vocabulary, spec.estimates)
    stored = save_rows(spec.delta, f"check{pairing_round}.{bucket}", rows_of(states, spec.build, pairing_round))
    stored.files_opened = sum(map(was_opened, (one.sample for one in states)))
    return stored


def with_own_labels(entry: Listed, labels: SourceLabels) -> Listed:
    """Applies a source's `rename` and `ignore`."""
    if isinstance(entry, ListedSample) and (annotation := entry.annotation):
        return replace(entry, annotation=replace(annotation, objects=tuple(map(labels.named, annotation.objects))))
    return entry


def _order(item: ListedSample | str) -> bytes:
    """A sort key for leftovers. They arrive in any order, and a repeated bundle must write the same files."""
    return b"" if isinstance(item, str) else encoded(item)
