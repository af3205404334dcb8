"""The names of an object's keypoints."""

from collections import Counter

from shardsmith.model.samples import Object


def keypoint_names(item: Object) -> tuple[str, ...]:
    """The name of each of the object's keypoints. There are none if its source does not name them."""
    return distinct_names((item.pose.names if item.pose else item.keypoint_names)[: len(item.keypoints) // 3])


def distinct_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """The names made unique. A repeated name gets a number, as in `eye#2`, so that neither point is lost."""
    if len({*names}) == len(names):
        return names
    seen, distinct = Counter[str](), dict[str, None]()
    for name in names:
        free = name
        while free in distinct:
            seen[name] += 1
            free = f"{name}#{seen[name] + 1}"
        distinct[free] = None
    return tuple(distinct)
