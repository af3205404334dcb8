"""Tells which of the pictures that are near one another are near-duplicates, and which only look alike.

Near pictures form chains. In a short chain, any two within `NEAR` are near-duplicates. A long one is a crowd of
look-alikes, such as slides, digits or the pictures of a fixed camera. There, some pictures are near-duplicates only if
they are twice as near to one another as to any other.
"""

from collections.abc import Iterable
from typing import NamedTuple

NEAR = 0.45
SAME = 0.12  # Nearer than this, two pictures are copies of one picture, rather than two shots of one scene.

_LONGEST_SHORT_CHAIN = 100
_LARGEST_SHARE = 0.25  # The largest share of all pictures that may be near-duplicates of one another.
_ALWAYS_FEW = 12
_GAP, _ROUNDING = 2, 0.02

Match = tuple[int, int, float]


class Verdict(NamedTuple):
    pairs: list[Match]  # They chain all the near-duplicates together.
    # For each picture in a crowd, the distance from its near-duplicates to the nearest other picture.
    spacings: dict[int, float]


class _Cluster(NamedTuple):
    """A picture, or two clusters with the shortest link between them."""

    picture: int
    size: int = 1
    link: Match = (0, 0, 0)
    parts: tuple["_Cluster", ...] = ()


def near_duplicates(matches: Iterable[Match], pictures: int) -> Verdict:
    """Picks the near-duplicates out of `matches`, which must come shortest first. `pictures` counts all pictures."""
    verdict, most = Verdict([], {}), max(_ALWAYS_FEW, _LARGEST_SHARE * pictures)
    for chain in _chains(matches):
        is_crowd = chain.size > min(most, _LONGEST_SHORT_CHAIN)
        waiting = [(chain, float("inf"), False)]
        while waiting:
            cluster, spacing, is_joined = waiting.pop()
            length = cluster.link[2]
            stands_apart = cluster.size <= most and length <= reach(spacing)
            is_joined |= length <= NEAR and (stands_apart or not is_crowd)
            if is_joined and cluster.parts:
                verdict.pairs.append(cluster.link)
            elif is_crowd and not cluster.parts:
                verdict.spacings[cluster.picture] = spacing
            waiting += [(part, spacing if is_joined else length, is_joined) for part in cluster.parts]
    return verdict


def reach(spacing: float) -> float:
    """The greatest distance to a near-duplicate, given the distance `spacing` to the nearest other picture."""
    return min(NEAR, (spacing - _ROUNDING) / _GAP)


def _chains(matches: Iterable[Match]) -> Iterable[_Cluster]:
    """Joins the clusters along the shortest links first, which is Kruskal's method."""
    parents: dict[int, int] = {}
    clusters: dict[int, _Cluster] = {}

    def cluster_of(picture: int) -> _Cluster:
        while picture in parents:
            picture = parents[picture]
        return clusters.get(picture) or _Cluster(picture)

    for link in matches:
        smaller, larger = sorted(map(cluster_of, link[:2]), key=lambda one: one.size)
        if smaller.picture != larger.picture:
            parents[smaller.picture] = larger.picture
            clusters.pop(smaller.picture, None)
            clusters[larger.picture] = _Cluster(larger.picture, smaller.size + larger.size, link, (smaller, larger))
    return clusters.values()
