"""What differs between two lists of an image's objects, as rows of the manifest."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from shardsmith.model import geometry
from shardsmith.model.samples import FLAGS, Box
from shardsmith.records import outlines
from shardsmith.records.manifest import EDGES
from shardsmith.strings.text import quoted
from shardsmith.versions.summary import ValueChange

Row = dict[str, Any]
_MOST_PAIRS = 10_000  # With more, a box that has moved counts as removed and added.


def differences(old: Sequence[Row], new: Sequence[Row]) -> Iterator[ValueChange]:
    pairs, removed, added = _matched(old, new)
    for before, after in pairs:
        if before["label"] != after["label"]:
            yield ValueChange(field="label", old=before["label"], new=after["label"])
        if before.get("text") != after.get("text"):
            yield ValueChange(field="caption", old=before["text"], new=after["text"])
        yield from field_differences(before.get("fields"), after.get("fields"), after["label"])
        if box_of(before) != box_of(after):
            yield ValueChange(field="box", of=after["label"], old=box_of(before), new=box_of(after))
        if before.get("outline") != after.get("outline"):  # Rows that are made from a record have none.
            was, now = (row["outline"] and outlines.described(row["outline"]) for row in (before, after))
            yield ValueChange(field="outline", of=after["label"], old=was, new=now)
        has_areas = not box_of(after) and None not in (before["area"], after["area"])
        for field in (field for field in (*FLAGS, *["area"] * has_areas) if before[field] != after[field]):
            yield ValueChange(field=field, of=after["label"], old=before[field], new=after[field])
    yield from (ValueChange(field="object", of=_name(row), old=box_of(row) or _name(row)) for row in removed)
    yield from (ValueChange(field="object", of=_name(row), new=box_of(row) or _name(row)) for row in added)


def field_differences(old: Row | None, new: Row | None, label: str = "") -> Iterator[ValueChange]:
    """A number that has become text with its field has not changed."""
    old, new = old or {}, new or {}
    for name in dict.fromkeys([*old, *new]):
        before, after = old.get(name), new.get(name)
        if before != after and (
            type(before) is type(after) or None in (before, after) or f"{before}".lower() != f"{after}".lower()
        ):
            yield ValueChange(field=f"fields.{name}", of=label, old=before, new=after)


def _name(row: Row) -> str:
    return quoted(row["text"]) if row.get("text") else str(row["label"])


def box_of(row: Row) -> list[float] | None:
    return None if row["xmin"] is None else [round(row[edge], 4) for edge in EDGES]


def _matched(old: Sequence[Row], new: Sequence[Row]) -> tuple[list[tuple[Row, Row]], list[Row], list[Row]]:
    """Pairs the objects that are the same, then those with the same box, then those of one class that overlap."""
    pairs, removed, added = [], list(old), list(new)
    keys: list[Callable[[Row], Hashable]] = [lambda row: (row["label"], str(box_of(row))), lambda row: str(box_of(row))]
    keys.insert(0, lambda row: (row["label"], str(box_of(row)), row.get("outline"), row.get("text")))
    for key in keys[: 2 + (len(old) == len(new) == 1 or any(map(box_of, new)))]:
        waiting: dict[Hashable, list[Row]] = defaultdict(list)
        for row in removed:
            waiting[key(row)].append(row)
        found = [(waiting[key(row)].pop() if waiting[key(row)] else None, row) for row in added]
        pairs += [(before, after) for before, after in found if before]
        removed, added = (
            [row for rows in waiting.values() for row in rows],
            [row for before, row in found if not before],
        )
    for after in list(added) if len(added) * len(removed) <= _MOST_PAIRS else ():
        overlap, at = max(((_overlap(before, after), at) for at, before in enumerate(removed)), default=(0, 0))
        if overlap > 0:
            pairs.append((removed.pop(at), after))
            added.remove(after)
    return pairs, removed, added


def _overlap(before: Row, after: Row) -> float:
    one, other = box_of(before), box_of(after)
    return geometry.overlap(Box(*one), Box(*other)) if one and other and before["label"] == after["label"] else 0
