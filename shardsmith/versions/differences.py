"""What differs between two lists of an image's objects, as rows of the manifest."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from shardsmith.model import geometry
from shardsmith.model.samples import FLAGS, Box
from shardsmith.records import outlines
from shardsmith.records.manifest import EDGES
from shardsmith.strings.text import quoted
from shardsmith.versions.summary import ValueChange

Row = dict[str, Any]
_RELABELLED = 0.5
_MOST_PAIRS = 100_000  # With more, a box that has moved counts as removed and added.


class Pair(NamedTuple):
    """An object before and after. One that was added has no `before`, and one that was removed no `after`."""

    before: Row | None
    after: Row | None


def differences(old: Sequence[Row], new: Sequence[Row]) -> list[ValueChange]:
    return [one for pair in changed_pairs(old, new) for one in differences_in(pair)]


def changed_pairs(old: Sequence[Row], new: Sequence[Row]) -> list[Pair]:
    """The objects that differ: the removed, the added, the relabelled, then the rest. The lists' order is ignored."""
    pairs, removed, added = _matched(old, new)
    changed = [Pair(*pair) for pair in pairs if any(differences_in(Pair(*pair)))]
    changed.sort(key=lambda pair: len({row["label"] for row in pair if row}) == 1)
    return [*(Pair(row, None) for row in removed), *(Pair(None, row) for row in added), *changed]


def differences_in(pair: Pair) -> Iterator[ValueChange]:
    before, after = pair
    if before is None or after is None:
        old, new = (row and (box_of(row) or _name(row)) for row in pair)
        yield ValueChange(field="object", of=_name(before or after or {}), old=old, new=new)
        return
    if before["label"] != after["label"]:
        yield ValueChange(field="label", old=before["label"], new=after["label"])
    if before.get("text") != after.get("text"):
        yield ValueChange(field="caption", old=before["text"], new=after["text"])
    yield from field_differences(before.get("fields"), after.get("fields"), after["label"])
    if box_of(before) != box_of(after):
        yield ValueChange(field="box", of=after["label"], old=box_of(before), new=box_of(after))
    if before.get("outline") != after.get("outline"):
        was, now = (row.get("outline") and outlines.described(row["outline"]) for row in (before, after))
        yield ValueChange(field="outline", of=after["label"], old=was, new=now)
    for field in (field for field in FLAGS if before[field] != after[field]):
        yield ValueChange(field=field, of=after["label"], old=before[field], new=after[field])
    if not box_of(after) and None not in (before["area"], after["area"]) and before["area"] != after["area"]:
        yield ValueChange(field="area", of=after["label"], old=round(before["area"]), new=round(after["area"]))


def field_differences(old: Row | None, new: Row | None, label: str = "") -> Iterator[ValueChange]:
    """Yields the fields whose values differ. A value has not changed if only its field's type has, as from 1 to "1"."""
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
    """Pairs the objects that are the same, then those with the same box, then those that overlap most."""
    pairs, removed, added = [], list(old), list(new)
    keys: list[Callable[[Row], Hashable]] = [lambda row: (row["label"], str(box_of(row))), lambda row: str(box_of(row))]
    keys.insert(0, lambda row: str([box_of(row), *map(row.get, ("label", "outline", "text", "fields", *FLAGS))]))
    for key in keys[: 2 + (len(old) == len(new) == 1 or any(map(box_of, new)))]:
        waiting: dict[Hashable, deque[Row]] = defaultdict(deque)
        for row in removed:
            waiting[key(row)].append(row)
        found = [(waiting[key(row)].popleft() if waiting[key(row)] else None, row) for row in added]
        pairs += [(before, after) for before, after in found if before]
        removed, added = (
            [row for rows in waiting.values() for row in rows],
            [row for before, row in found if not before],
        )
    near = itertools.product(removed, added) if len(added) * len(removed) <= _MOST_PAIRS else ()
    taken: set[int] = set()
    for before, after in sorted((pair for pair in near if _overlap(*pair)), key=lambda pair: -_overlap(*pair)):
        if taken.isdisjoint((id(before), id(after))):
            pairs.append((before, after))
            taken.update((id(before), id(after)))
    return pairs, [row for row in removed if id(row) not in taken], [row for row in added if id(row) not in taken]


def _overlap(before: Row, after: Row) -> float:
    """The overlap of two objects' boxes. If their labels differ, it counts only if it is high, and is then halved."""
    one, other = box_of(before), box_of(after)
    overlap = geometry.overlap(Box(*one), Box(*other)) if one and other else 0
    return overlap if before["label"] == after["label"] else overlap * (overlap >= _RELABELLED) / 2
