"""Makes objects of the shapes that a labelling tool has grouped: parts become one, and points become its keypoints."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from shardsmith.formats import values
from shardsmith.formats.layout import ReaderContext
from shardsmith.model import geometry
from shardsmith.model.samples import Box, Object, Pose

SKELETON = "skeleton"
UNLABELLED, HIDDEN, VISIBLE = 0, 1, 2


def points(label: str, location: str, kind: str, given: Sequence[float], visibility: int = VISIBLE) -> Object:
    """A shape of one or more points, which is of use only in a group. Several points are numbered from 1."""
    pairs = list(zip(given[::2], given[1::2], strict=False)) if label else []
    names = (label,) if len(pairs) == 1 else tuple(f"{label}_{number}" for number in range(1, len(pairs) + 1))
    keypoints = tuple(value for pair in pairs for value in (*pair, visibility))
    return Object(label, location, no_area=kind, keypoints=keypoints, keypoint_names=names)


def skeleton(
    label: str, location: str, nodes: Sequence[tuple[str, Sequence[float], int]], pose: Pose | None, **fields: Any
) -> Object:
    """A shape of named points, each with its position and its visibility. `pose` is what its label declares."""
    given = {node[0]: node for node in nodes}
    if pose and len(given) == len(nodes) and given.keys() <= set(pose.names):
        nodes = [given.get(name, (name, (), UNLABELLED)) for name in pose.names]
    else:
        pose = None
    names, keypoints = tuple(name for name, _, _ in nodes), list[float]()
    for _, position, visibility in nodes:
        if visibility and len(position) != 2:
            return values.boxed(label, location, None, "a point of the skeleton is not a pair of numbers")
        keypoints += (*position, visibility) if visibility else (0, 0, UNLABELLED)
    if not all(names) or len(set(names)) < len(names):
        return values.boxed(label, location, None, "the points of the skeleton do not each have a name of their own")
    item = values.boxed(label, location, None, **fields)
    return replace(item, no_area=SKELETON, keypoints=tuple(keypoints), keypoint_names=names, pose=pose)


def flags_of(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The flags and the score of an Object, taken from a tool's custom attributes that have the usual names."""
    given = {name.lower().replace("_", ""): value for name, value in attributes.items()}
    score = values.number(given.get("score", given.get("confidence")))
    return {
        "difficult": values.flag(given.get("difficult")),
        "truncated": values.flag(given.get("truncated")),
        "is_crowd": values.flag(given.get("iscrowd")),
        "score": score if score is not None and 0 <= score <= 1 else None,
    }


def objects_of(shapes: Iterable[tuple[str, Object]], context: ReaderContext) -> tuple[Object, ...]:
    """The objects of an image, in their order. Each shape comes with its group, which is "" if it has none."""
    listed = list(shapes)
    items, groups = dict(enumerate(item for _, item in listed)), defaultdict[str, list[int]](list)
    for at, (group, item) in enumerate(listed):
        if group and not (item.fault or item.ignored):
            groups[group].append(at)
    # In a class mask, each part keeps its own place in the order of drawing.
    is_drawn = bool(context.task and context.task.has_class_mask)
    for members in groups.values():
        parts = defaultdict(list)
        for at in (at for at in members if items[at].box):
            parts[items[at].label, is_drawn and items[at].layer].append(at)
        for first, *others in parts.values():
            items[first] = _joined([items[first], *map(items.pop, others)])
        marks = [at for at in members if at in items and items[at].keypoints]
        _attach(marks, [same[0] for same in parts.values()], items)
    needs_masks = is_drawn or context.output.masks
    return tuple(_alone(item, needs_masks) if item.no_area else item for item in items.values())


def _joined(parts: list[Object]) -> Object:
    """One object made of several parts.

    A plain box that overlaps the outlined parts is taken as their box. Any other plain box is a part with no outline,
    and then the whole object has none.
    """
    if len(parts) == 1:
        return parts[0]
    box, outlined = _around(parts), _around([part for part in parts if part.has_outline])
    plain = [part.box.ordered() for part in parts if part.box and not part.has_outline]
    has_outline = outlined is not None and all(geometry.overlap(one, outlined) for one in plain)
    return replace(
        parts[0],
        raw=box,
        box=box,
        has_outline=has_outline,
        mask=tuple(piece for part in parts for piece in part.mask) if has_outline else (),
        corners=(),
        **{flag: any(getattr(part, flag) for part in parts) for flag in ("difficult", "truncated", "is_crowd")},
    )


def _around(parts: list[Object]) -> Box | None:
    return geometry.envelope(geometry.corners(part.box) for part in parts if part.box)


def _attach(marks: list[int], owners: list[int], items: dict[int, Object]) -> None:
    """Gives a group's points to its only object, or to the only one that holds them all. Repeated names are skipped."""
    uses = Counter(name for at in marks for name in items[at].keypoint_names)
    marks = [at for at in marks if all(uses[name] == 1 for name in items[at].keypoint_names)]
    keypoints = tuple(value for at in marks for value in items[at].keypoints)
    if len(owners) > 1 and (spread := _envelope(keypoints)):
        owners = [at for at in owners if _holds(items[at], spread)]
    if marks and len(owners) == 1:
        pose = items[marks[0]].pose if len(marks) == 1 else None
        names = tuple(name for at in marks for name in items.pop(at).keypoint_names)
        items[owners[0]] = replace(items[owners[0]], keypoints=keypoints, keypoint_names=names, pose=pose)


def _holds(item: Object, inner: Box) -> bool:
    box = item.box and item.box.ordered()
    return box is not None and geometry.envelope(map(geometry.corners, (box, inner))) == box


def _envelope(keypoints: tuple[float, ...]) -> Box | None:
    return geometry.envelope(keypoints[at : at + 2] for at in range(0, len(keypoints), 3) if keypoints[at + 2])


def _alone(item: Object, needs_masks: bool) -> Object:
    """Gives a skeleton with no box the box around its points. Any other shape without area loses its keypoints."""
    if item.no_area == SKELETON and not needs_masks and (box := _envelope(item.keypoints)):
        return replace(item, raw=box, box=box, no_area="")
    return replace(item, keypoints=(), keypoint_names=(), pose=None)
