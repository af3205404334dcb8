"""Decides whether the four numbers of a box are a corner and a size, two corners, or a centre and a size."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from shardsmith.config.model import Source
from shardsmith.config.values import BoxLayout
from shardsmith.formats import values
from shardsmith.formats.layout import AmbiguousError, Choice
from shardsmith.images import pixels
from shardsmith.io.files import read_range
from shardsmith.model import geometry
from shardsmith.model.samples import Box, File, LabelKind, Size
from shardsmith.sources.tree import Tree
from shardsmith.strings import names

LAYOUTS: tuple[BoxLayout, ...] = get_args(BoxLayout)
MEANINGS: dict[BoxLayout, str] = {
    "xywh": "left, top, width and height",
    "xyxy": "left, top, right and bottom",
    "cxcywh": "the centre, width and height",
}
MOST_IMAGES = 1024
"""How many images are looked at, if the first few do not decide."""

_FEW_IMAGES = 128
_HEAD_BYTES = 256 << 10
_EXIF_ORIENTATION = 274
_KEYS = ("x y width height", "x y w h", "left top width height", "xmin ymin xmax ymax", "x1 y1 x2 y2")


class Numbers(NamedTuple):
    """A box whose layout is not known yet."""

    four: Sequence[float]
    area: float | None = None


Evidence = tuple[Sequence[Numbers], Size | None]
"""An image's boxes, and its size if that is known."""


def box_of(four: Sequence[float], layout: BoxLayout) -> Box:
    x, y, third, fourth = four
    if layout == "cxcywh":
        return geometry.centred(x, y, third, fourth)
    return Box(x, y, x + third, y + fourth) if layout == "xywh" else Box(x, y, third, fourth)


def four_numbers(given: Any) -> list[float] | None:
    """The numbers of one box, from a list, a mapping, or text such as `8 12 32 24`."""
    if isinstance(given, dict):
        keys = next((keys for keys in map(str.split, _KEYS) if given.keys() >= set(keys)), [])
        given = [given[key] for key in keys]
    elif isinstance(given, str):
        given = re.findall(r"[^\s,;()\[\]]+", given)
    found = values.numbers(list(given) if isinstance(given, tuple) else given)
    return found if found and len(found) == 4 else None


def each_box(given: Any) -> list[Any]:
    """The boxes of a value that holds one or several, whether or not they can be read."""
    if four_numbers(given):
        return [given]
    if isinstance(given, str):
        return [part for part in re.split(r"[;|]", given) if part.strip()]
    if isinstance(given, list | tuple) and (not given or any(isinstance(one, list | tuple | dict) for one in given)):
        return list(given)
    return [given]


def decide(
    images: Iterable[Evidence], layouts: Sequence[BoxLayout], source: Source, subject: str, labelled: int
) -> BoxLayout:
    """The box layout that fits the stated areas and the image sizes. The first of `layouts` is the usual one.

    Raises AmbiguousError if no layout clearly fits best.
    """
    if source.box_layout:
        return source.box_layout
    stream, seen = iter(images), list[Evidence]()
    for count in (_FEW_IMAGES, MOST_IMAGES):
        seen += itertools.islice(stream, count - len(seen))
        boxes = [(box, size) for listed, size in seen for box in listed]
        if not boxes:
            return layouts[0]
        in_fractions = are_fractions((box.four for box, _ in boxes), source)
        misfits = {
            layout: sum(not _fits(box_of(box.four, layout), size, in_fractions) for box, size in boxes)
            for layout in layouts
        }
        best, *rivals = sorted(_left_by_areas(boxes, layouts), key=misfits.__getitem__)
        # Real boxes also cross the image's edge at times, so a few misfits are no evidence for an unusual layout.
        margin = len(boxes) / 200 if best == layouts[0] else max(3, len(boxes) / 50)
        if all(misfits[rival] >= 4 * misfits[best] + margin for rival in rivals):
            return best
    remarks = {one: f"{MEANINGS[one]}; {len(boxes) - misfits[one]:,} of {len(boxes):,} boxes fit" for one in layouts}
    example = ", ".join(f"{number:g}" for number in boxes[0][0].four)
    raise AmbiguousError(
        f"{subject}, such as [{example}], can be read in several ways, and `box_layout` does not say which.",
        [Choice({"box_layout": layout}, remark) for layout, remark in remarks.items()],
        labelled,
        LabelKind.SHAPES,
    )


def are_fractions(boxes: Iterable[Sequence[float]], source: Source) -> bool:
    return source.units == "fractions" if source.units else values.are_fractions(Box(*four) for four in boxes)


def bounds_of(content: bytes) -> Size | None:
    """An image's size. If EXIF turns it, boxes may lie on either picture, so this is a square that holds both."""
    with suppress(*pixels.DAMAGE):
        picture = pixels.opened(content)
        is_turned = picture.format in ("JPEG", "MPO") and picture.getexif().get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
        return (max(picture.size), max(picture.size)) if is_turned else picture.size
    return None


def with_sizes(images: dict[str, Evidence], tree: Tree, scope: Collection[str]) -> Iterator[Evidence]:
    """Adds the sizes that a table does not give, from the headers of the images. The keys are the images' paths."""
    wanted = {_stem(names.name_of(path)) for path, (_, size) in images.items() if not size}
    by_path: dict[str, File] = {}
    by_name: dict[str, File | None] = {}  # None if several images have the name.
    for file in tree.listing.files() if wanted else ():
        is_wanted = names.kind_of(file.path) == names.IMAGE and (name := _stem(names.name_of(file.path))) in wanted
        if is_wanted and any(folder in scope for folder in names.lineage(names.folder_of(file.path))):
            by_path[_stem(file.path)], by_name[name] = file, None if name in by_name else file
    for path, (boxes, size) in images.items():
        found = None if size else by_path.get(_stem(path)) or by_name.get(_stem(names.name_of(path)))
        yield boxes, bounds_of(read_range(found, 0, _HEAD_BYTES)) if found and found.size else size


def _stem(path: str) -> str:
    return names.stem_of(path).casefold()


def _fits(box: Box, size: Size | None, in_fractions: bool) -> bool:
    (width, height), slack = ((1, 1), 0.005) if in_fractions else (size or (math.inf, math.inf), 1)
    return -slack <= box.x_min < box.x_max <= width + slack and -slack <= box.y_min < box.y_max <= height + slack


def _left_by_areas(boxes: Sequence[tuple[Numbers, Size | None]], layouts: Sequence[BoxLayout]) -> list[BoxLayout]:
    """The layouts that match the stated areas. If none does, the areas are of masks, and all layouts are returned."""
    stated = [(box.four, box.area, math.prod(size or ())) for box, size in boxes if box.area]
    matches = {
        layout: sum(
            any(math.isclose(box_of(four, layout).area * scale, area, rel_tol=0.02) for scale in (1, image_area))
            for four, area, image_area in stated
        )
        for layout in layouts
    }
    most = max(matches.values())
    return [layout for layout in layouts if 4 * most <= 3 * len(stated) or 2 * matches[layout] > most]
