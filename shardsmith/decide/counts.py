"""Counts the samples, objects and findings of a build. The plan, the gates and the summary are made from these."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import msgspec

from shardsmith.decide.copies import count_leaks
from shardsmith.decide.poses import PoseUse
from shardsmith.io.database import Database
from shardsmith.model.samples import PixelRange

_OBJECT_BYTES = 40  # About what an object adds to a record.

# Each is a sum over the samples of a source.
_BY_SOURCE = {
    "records": "status = 'written'",
    "assigned": "needs_split",  # The samples whose split is left to the config's `splits`.
    "ungrouped": "needs_split AND split_group IS NULL",
    "embedded_images": "is_embedded",
    "labelled": "status != 'skipped' AND list_file IS NULL",
    "quarantined": "status = 'quarantined' AND list_file IS NULL",
    "boxes": "boxes",
    "far_outside": "far_outside",
    "outlined": "outlined",
    "written_outlines": "CASE WHEN status = 'written' THEN outlined END",
    "posed": "posed",  # The objects with a labelled keypoint.
    "turned": "turned",
    "turned_polygons": "turned_polygons",  # Turned boxes that may as well be polygons with four points.
    "other_polygons": "other_polygons",
}


class SplitCount(NamedTuple):
    records: int
    size: int  # An estimate of the records' bytes.
    image_size: tuple[int, int] | None  # The height and the width, if all agree.
    most_objects: int
    digest: str  # A digest of its images and labels, whatever their names and their order.


class Totals(NamedTuple):
    by_source: dict[str, Counter[str]]  # Under each name of `_BY_SOURCE`, and under `excluded`.
    splits: dict[str, SplitCount]  # Only the splits that have a record.
    statuses: Counter[str]
    objects: Counter[tuple[str, str, str]]  # The written objects, by source, class and split.
    leaks: dict[str, tuple[int, int]]  # See `count_leaks`.
    pixel_ranges: dict[str, PixelRange]  # By source, for those that have written a deep image.
    keypoints: int  # The most keypoints that any object has.
    poses: list[PoseUse]
    exclusions: set[tuple[str, str]]  # Each entry of `exclude` that matched, and its source.
    ignored_labels: Counter[str]

    @property
    def turned_boxes(self) -> int:
        """The number of turned boxes. Four-point rectangles count only if their source has no other polygons."""
        counts = self.by_source
        rectangles = (count for name, count in counts["turned_polygons"].items() if not counts["other_polygons"][name])
        return counts["turned"].total() + sum(rectangles)


def count_samples(database: Database) -> Totals:
    sums = ", ".join(f"coalesce(sum(({value})::BIGINT), 0)" for value in _BY_SOURCE.values())
    sources = database.rows(f"""
        SELECT source, any_value(pixel_range) FILTER (is_candidate), max(keypoints), {sums}
        FROM samples GROUP BY source ORDER BY source
    """)
    by_source = {name: Counter({row[0]: row[at] for row in sources}) for at, name in enumerate(_BY_SOURCE, 3)}
    groups = database.rows(f"""
        SELECT status, CASE WHEN status = 'written' THEN split END, count(*),
            sum(source_bytes + {_OBJECT_BYTES} * len(labels)),
            min((height, width)), max((height, width)), max(len(labels)),
            sum(('0x' || content_xxh3[:16])::UBIGINT), sum(('0x' || content_xxh3[17:])::UBIGINT)
        FROM samples GROUP BY ALL ORDER BY 2
    """)
    statuses, splits = Counter[str](), {}
    for status, split, count, size, least, most, objects, *halves in groups:
        statuses[status] += count
        if split is not None:
            digest = "".join(f"{half % (1 << 64):016x}" for half in halves)
            splits[split] = SplitCount(count, size, least if least == most else None, objects, digest)
    listed: dict[str, Counter[Any]] = defaultdict(Counter)
    for kind, source, value, split, count in database.rows("""
        SELECT *, count(*) FROM (
            SELECT 'objects', source, unnest(labels), split FROM samples WHERE status = 'written'
            UNION ALL SELECT 'poses', NULL, unnest(poses), NULL FROM examined
            UNION ALL SELECT 'exclusions', source, unnest(exclusions), NULL FROM examined
            UNION ALL SELECT 'ignored', NULL, unnest(ignored_labels), NULL FROM examined
            UNION ALL SELECT 'excluded', split_part(sample_id, '/', 1), NULL, NULL FROM examined_findings
            WHERE rule = 'excluded'
        ) GROUP BY ALL
    """):
        listed[kind][source, value, split] = count
    return Totals(
        by_source=by_source | {"excluded": Counter({key[0]: count for key, count in listed["excluded"].items()})},
        splits=splits,
        statuses=statuses,
        objects=listed["objects"],
        leaks=count_leaks(database),
        pixel_ranges={row[0]: tuple(row[1]) for row in sources if row[1]},
        keypoints=max((row[2] for row in sources), default=0),
        poses=[msgspec.json.decode(text, type=PoseUse) for _, text, _ in listed["poses"]],
        exclusions={(entry, source) for source, entry, _ in listed["exclusions"]},
        ignored_labels=Counter({key[1]: count for key, count in listed["ignored"].items()}),
    )
