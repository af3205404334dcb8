"""Settles the order of each class's keypoints. Like a class id, a keypoint's place stays once it is published."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from shardsmith.model.keypoints import distinct_names, keypoint_names
from shardsmith.model.samples import Object, Pose

_UNLABELLED = (0.0, 0.0, 0.0)

PoseUse = tuple[str, Pose | None, tuple[str, ...]]
"""A class with the pose that a source declares for it, or else with the names of one object's keypoints."""


def settled(uses: Collection[PoseUse], published: Mapping[str, Pose]) -> dict[str, Pose]:
    """Each class's pose. Its published names come first, then those that a source orders, and then all others.

    The classes for which no source declares an order share one, so that a name has the same place in all of them.
    """
    declared: dict[str, list[Pose]] = defaultdict(list)
    loose_names = {(label, name, at) for label, _, names in uses for at, name in enumerate(names)}
    for label, pose in sorted(
        {(label, pose) for label, pose, _ in uses if pose}, key=lambda one: (-len(one[1].names), one)
    ):
        declared[label].append(replace(pose, names=distinct_names(pose.names)))
    # A source may leave out the points that are not seen, so a name's last place is the likeliest to be its own.
    places = {name: at for _, name, at in sorted(loose_names, key=lambda one: one[2])}
    named: dict[str, list[str]] = defaultdict(list)
    for label, name, _ in sorted(loose_names, key=lambda one: (places[one[1]], one)):
        named[label].append(name)
    loose = {name for label in named.keys() - declared.keys() for name in named[label]}
    earlier = (published[label].names for label in sorted(published) if not loose.isdisjoint(published[label].names))
    shared = _joined(*earlier, sorted(loose, key=lambda name: (places[name], name)))
    poses, orders = {}, {frozenset(pose.names): pose.names for _, pose in sorted(published.items())}
    for label in sorted({*declared, *named}):
        own = _joined(*(pose.names for pose in declared[label]), named[label]) if label in declared else shared
        own = orders.setdefault(frozenset(own), own)  # Classes with the same names have them in the same order.
        names = _joined(published.get(label, Pose()).names, own) if own else ()
        moved = [_in_order(pose, names) for pose in declared.get(label, ())]
        skeleton = next((pose.skeleton for pose in moved if pose.skeleton), ())
        poses[label] = Pose(names, skeleton, next((pose.flip_idx for pose in moved if pose.flip_idx), ()))
    # A class that has no keypoints in this build finds its order again when they return.
    return {label: Pose(pose.names) for label, pose in published.items() if pose.names} | poses


def in_order(item: Object, poses: Mapping[str, Pose]) -> Object:
    """The object with its keypoints in the order of its class. Those that have no names stay as they are."""
    if item.dropped or not (names := keypoint_names(item)) or names == poses[item.label].names:
        return item
    points = {name: item.keypoints[3 * at : 3 * at + 3] for at, name in enumerate(names)}
    ordered = tuple(value for name in poses[item.label].names for value in points.get(name, _UNLABELLED))
    return replace(item, keypoints=ordered, keypoint_names=poses[item.label].names, pose=None)


def _in_order(pose: Pose, names: Sequence[str]) -> Pose:
    """The pose with its skeleton and `flip_idx` renumbered for keypoints in the order of `names`."""
    if not pose.names:
        return pose
    place_of = {name: at for at, name in enumerate(names)}
    moved = [place_of[name] for name in pose.names]
    skeleton = tuple((moved[one - 1] + 1, moved[other - 1] + 1) for one, other in pose.skeleton)
    flips = {moved[at]: moved[other] for at, other in enumerate(pose.flip_idx)}
    return Pose(tuple(names), skeleton, tuple(flips.get(at, at) for at in range(len(names))) if flips else ())


def _joined(*lists: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for names in lists for name in names))
