"""The skeletons that a CVAT file declares: the order of their points, and which of those are joined."""

import html
import re
from collections import defaultdict

from shardsmith.formats import xml
from shardsmith.model.samples import Pose
from shardsmith.strings.text import normal_name

_ELEMENT = re.compile(r"<(circle|line)\b([^<>]*)>")
_DATA = re.compile(r'data-([\w-]{1,20})="([^"]*)"')


def declared_poses(root: xml.Element) -> dict[str, Pose]:
    """The pose of each skeleton label. Each point is a label with a `parent`, whose `svg` draws the edges."""
    labels = list(root.iterfind("meta/*/labels/label"))
    points: dict[str, dict[str, None]] = defaultdict(dict)
    for label in labels:
        if parent := normal_name(label.findtext("parent") or ""):
            points[parent][normal_name(label.findtext("name") or "")] = None
    poses = {}
    for label in (one for one in labels if one.find("parent") is None):
        if names := tuple(points.get(name := normal_name(label.findtext("name") or ""), ())):
            poses[name] = Pose(names, _edges(label.findtext("svg") or "", names))
    return poses


def _edges(svg: str, names: tuple[str, ...]) -> tuple[tuple[int, int], ...]:
    elements = [(tag, dict(_DATA.findall(text))) for tag, text in _ELEMENT.findall(svg)]
    places = {name: place for place, name in enumerate(names, 1)}
    nodes = {
        data["node-id"]: place
        for tag, data in elements
        if tag == "circle"
        and "node-id" in data
        and (place := places.get(normal_name(html.unescape(data.get("label-name", "")))))
    }
    lines = ((data.get("node-from"), data.get("node-to")) for tag, data in elements if tag == "line")
    return tuple((nodes[start], nodes[end]) for start, end in lines if start in nodes and end in nodes)
