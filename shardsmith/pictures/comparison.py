"""Draws two sets of an image's labels on one picture: for changes, twins, pending corrections and the report."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL import Image

from shardsmith.corrections.lines import parts_of
from shardsmith.corrections.pixels import bitmap_of
from shardsmith.pictures import rasters
from shardsmith.pictures.scene import AFTER, BEFORE, Mark, Scene
from shardsmith.records import outlines
from shardsmith.versions.differences import Pair, Row, box_of, changed_pairs, differences_in

_MASK_SIDE = 1400
_MOST_MARKED = 200
_ARROW = "\N{RIGHTWARDS ARROW}"


class Comparison(NamedTuple):
    scene: Scene
    differences: list[str]  # The first few, the gravest first.
    more: int


def compare(scene: Scene, old: Sequence[Row], new: Sequence[Row], most: int = 20) -> Comparison:
    """Marks on the scene how `new` differs from `old`. What is gone is red, and what is new is green.

    The rows are the manifest's, in pixels of `scene.size`.
    """
    pairs = changed_pairs(old, new)
    differences = [str(one) for pair in pairs for one in differences_in(pair)]
    changed = {id(after) for _, after in pairs}
    marks = [Mark("other", _edges(row, scene)) for row in new if box_of(row) and id(row) not in changed]
    marks = marks[:_MOST_MARKED] + [mark for pair in pairs[:_MOST_MARKED] for mark in _marks(pair, scene)]
    if pairs and marks:
        scene = _with_outlines(replace(scene, marks=tuple(marks), overlays=()), pairs[:most])
    return Comparison(scene, differences[:most], max(len(differences) - most, 0))


def with_changed_pixels(scene: Scene, old: Scene) -> Scene:
    """Marks where the class mask differs from `old`'s: red if a pixel has lost its class, green if it has a new one."""
    before, after = ({one.label: _bitmap(one.png) for one in own.overlays} for own in (old, scene))
    if len({one.shape for one in (*before.values(), *after.values())}) != 1 or not (before and after):
        return scene
    names = ["nothing", *sorted({*before, *after})]
    was, now = (sum(names.index(name) * one.astype(np.int32) for name, one in own.items()) for own in (before, after))
    is_changed, marks = np.asarray(was != now), []
    for code in np.unique(np.asarray(was * len(names) + now)[is_changed])[:_MOST_MARKED].tolist():
        first, second = divmod(code, len(names))
        rows, columns = np.nonzero((was == first) & (now == second))
        edges = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / (is_changed.shape[::-1] * 2)
        marks.append(Mark("after", tuple(edges.tolist()), f"{names[first]} {_ARROW} {names[second]}"))
    faint = [names.index(one.label) for one in scene.overlays if one.is_faint]
    is_lost = is_changed & np.isin(now, [0, *faint])
    masks = tuple(replace(one, is_faint=True) for one in scene.overlays)
    return replace(_tinted(replace(scene, overlays=masks), is_lost, is_changed & ~is_lost), marks=tuple(marks))


def _marks(pair: Pair, scene: Scene) -> Iterator[Mark]:
    before, after = (row if row and box_of(row) else None for row in pair)
    if before and not after:
        yield Mark("before", _edges(before, scene), f"removed {before['label']}")
    elif after and not before:
        yield Mark("after", _edges(after, scene), f"added {after['label']}")
    elif before and after:
        if is_moved := box_of(before) != box_of(after):
            yield Mark("before", _edges(before, scene))
        name = f"{'moved' if is_moved else 'changed'} {after['label']}"
        is_relabelled = before["label"] != after["label"]
        yield Mark(
            "after", _edges(after, scene), f"{before['label']} {_ARROW} {after['label']}" if is_relabelled else name
        )


def _with_outlines(scene: Scene, pairs: Sequence[Pair]) -> Scene:
    scale = min(1, _MASK_SIDE / max(scene.size))
    size = max(1, round(scene.size[0] * scale)), max(1, round(scene.size[1] * scale))
    lost, gained = (np.zeros(size[::-1], bool) for _ in range(2))
    for pair in pairs:
        texts = [row and row.get("outline") for row in pair]
        if texts[0] != texts[1]:
            shapes = (parts_of(outlines.decoded(text) if text else None) for text in texts)
            before, after = (bitmap_of(parts, scene.size, size) if parts else np.False_ for parts in shapes)
            lost, gained = lost | (before & ~after), gained | (after & ~before)
    return _tinted(scene, lost, gained)


def _tinted(scene: Scene, lost: np.ndarray, gained: np.ndarray) -> Scene:
    masks = {colour: mask for colour, mask in ((BEFORE, lost), (AFTER, gained)) if mask.any()}
    return replace(
        scene, overlays=(*scene.overlays, *(rasters.highlight(mask, colour) for colour, mask in masks.items()))
    )


def _edges(row: Row, scene: Scene) -> tuple[float, ...]:
    return tuple(edge / side for edge, side in zip(box_of(row) or (), scene.size * 2, strict=True))


def _bitmap(png: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(png))) > 0
