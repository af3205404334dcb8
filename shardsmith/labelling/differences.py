"""The corrections that turn the labels that were sent into those that have come back."""

import bisect
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import astuple, replace

from shardsmith.corrections.lines import APPLIED, Correction, Result, Target, as_outline
from shardsmith.corrections.objects import ObjectEditor, edges_of
from shardsmith.corrections.pixels import NO_CLASS, MaskEditor, bitmap_of
from shardsmith.corrections.stored import as_row
from shardsmith.images import masks
from shardsmith.labelling.sent import Returned, Sent, as_text
from shardsmith.model import geometry
from shardsmith.model.samples import Box, Object, Polygon, RleMask
from shardsmith.model.units import scaled
from shardsmith.records import outlines
from shardsmith.versions.differences import Row, changed_pairs

_UNTOUCHED = 0.26  # A labelling tool's rounding moves a coordinate by less than this many pixels.


def corrections_for(returned: Returned, earlier: Sequence[Correction]) -> list[tuple[Correction, Result]]:
    """The corrections for one returned image, each with the result of applying it.

    `earlier` are the lines already imported for this image of the job. They count as part of what was sent.
    """
    sent = returned.sent
    blank = Correction(image=sent.image, sample_id=sent.sample_id, action="note", job=sent.key)
    names = {as_text(name): name for one in sent.labels for name in (one.label, one.text)}
    objects = [
        replace(item, label=names.get(item.label, item.label), text=names.get(text := as_text(item.text), text))
        for item in returned.objects
    ]
    if sent.task.has_class_mask:
        return [(line, Result(APPLIED)) for line in _of_mask(sent, objects, earlier, blank)]
    return list(_of_objects(sent, objects, earlier, blank))


def _of_objects(
    sent: Sent, returned: list[Object], earlier: Sequence[Correction], blank: Correction
) -> Iterator[tuple[Correction, Result]]:
    editor = ObjectEditor((one.as_object for one in sent.labels), sent.source_size, sent.task)
    for line in earlier:
        editor.apply(line)
    before = {at: item for at, item in enumerate(editor.objects) if not item.dropped}
    after = [_in_source(item, sent) for item in returned]
    old = sorted((_row(item, sent) | {"at": at} for at, item in before.items()), key=lambda row: row["xmin"] or 0)
    new = [_snapped(_row(item, sent) | {"at": at}, old, sent) for at, item in enumerate(after)]
    lines: list[Correction] = []
    # The last label of an image can be removed only once another has been added.
    for one, other in sorted(changed_pairs(old, new), key=lambda pair: pair.after is None):
        is_outline_lost = one and other and before[one["at"]].mask and not after[other["at"]].mask
        if one and other and not is_outline_lost:
            is_moved = one["shape"] is not other["shape"]
            lines += _changes(editor.target(one["at"]), before[one["at"]], after[other["at"]], is_moved, blank)
        else:
            lines += [_removal(editor, one["at"], blank)] if one else []
            lines += [_addition(after[other["at"]], blank)] if other else []
    if sent.task.has_one_label and any(one.action == "add" for one in lines):  # A single label changes by `relabel`.
        first, *others = before
        lines = [_removal(editor, at, blank) for at in others]
        lines.append(replace(blank, action="relabel", object=editor.target(first), label=after[0].label))
    for line in lines:
        if sent.task.has_boxes and line.action in ("add", "remove"):
            line = replace(line, count=editor.count(line.object.label if line.object else line.label))
        yield line, editor.apply(line)


def _removal(editor: ObjectEditor, at: int, blank: Correction) -> Correction:
    return replace(blank, action="remove", object=editor.target(at))


def _addition(item: Object, blank: Correction) -> Correction:
    return _with_shape(replace(blank, action="add", label=item.label, text=item.text), item)


def _changes(target: Target, old: Object, new: Object, is_moved: bool, blank: Correction) -> Iterator[Correction]:
    if (old.label, old.text) != (new.label, new.text):
        yield replace(blank, action="relabel", object=target, label=new.label, text=new.text)
        target = replace(target, label=new.label, text=new.text)
    if is_moved and new.box:
        if old.corners and not old.mask:  # A turned box was sent as a polygon, and stays a turned box.
            corners = geometry.smallest_rectangle(part for part in _parts(new) if isinstance(part, tuple))
            new = replace(new, mask=(), corners=corners or geometry.corners(new.box))
        yield _with_shape(replace(blank, action="move", object=target), new)


def _with_shape(line: Correction, item: Object) -> Correction:
    corners = tuple(round(value, 2) for value in item.corners)
    return replace(line, box=edges_of(item), corners=corners, outline=as_outline(item.mask))


def _in_source(item: Object, sent: Sent) -> Object:
    """A returned object in pixels of the source's image, except that a mask keeps the size that was sent."""
    if not sent.task.has_boxes:
        return replace(item, box=None, mask=(), corners=())
    # Corners are kept only if the dataset has them, since one turned box would give every record corners.
    item = replace(
        item, corners=item.corners * sent.has_corners, mask=item.mask * (sent.has_outlines or sent.has_corners)
    )
    if any(isinstance(part, RleMask) for part in item.mask):
        item = replace(item, mask=(masks.resized(item.mask, sent.size, sent.size),))
    item = scaled(item, *(source / side for source, side in zip(sent.source_size, sent.size, strict=True)))
    return replace(item, box=item.box and item.box.ordered())


def _parts(item: Object) -> tuple[Polygon | RleMask, ...]:
    return item.mask or ((item.corners,) if item.corners else ())


def _row(item: Object, sent: Sent) -> Row:
    """The object as a row to compare. Its box is the one that the labeller sees: for an outline, the envelope."""
    parts, box = _parts(item), item.box
    if parts and isinstance(parts[0], RleMask):
        parts = (runs := masks.rle_of(bitmap_of(parts, sent.source_size, sent.size)),)
        across, down = (source / side for source, side in zip(sent.source_size, sent.size, strict=True))
        box = scaled(Object("", "", box=masks.envelope_of(runs)), across, down).box
    elif parts:
        box = geometry.envelope(part for part in parts if isinstance(part, tuple))
    outline = outlines.encoded(parts, sent.size) if parts else None
    return as_row(replace(item, box=box)) | {"outline": outline, "shape": [box, *parts]}


def _snapped(row: Row, old: list[Row], sent: Sent) -> Row:
    """The row, with the shape that was sent in place of its own if they differ only by the tool's rounding."""
    leeway, left = _UNTOUCHED * sent.source_size[0] / sent.size[0], row["xmin"] or 0
    start, end = (bisect.bisect(old, edge, key=lambda one: one["xmin"] or 0) for edge in (left - leeway, left + leeway))
    gap = functools.partial(_gap, row["shape"])
    near = [one for one in old[start:end] if gap(one["shape"]) <= leeway]
    if not (same := min(near, key=lambda one: (one["label"] != row["label"], gap(one["shape"])), default=None)):
        return row
    return same | {name: row[name] for name in ("label", "text", "at")}


def _gap(one: list[Box | Polygon | RleMask | None], other: list[Box | Polygon | RleMask | None]) -> float:
    def gap(first: Box | Polygon | RleMask | None, second: Box | Polygon | RleMask | None) -> float:
        first, second = (astuple(part) if isinstance(part, Box) else part for part in (first, second))
        if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
            return float(np.abs(np.subtract(first, second)).max())
        return 0 if first == second else np.inf

    return max(map(gap, one, other)) if len(one) == len(other) else np.inf


def _of_mask(
    sent: Sent, returned: list[Object], earlier: Sequence[Correction], blank: Correction
) -> Iterator[Correction]:
    """The corrections that turn the class mask that was sent into the returned shapes.

    Where shapes overlap, the one that differs from what was sent wins. What no shape covers becomes background.
    """
    editor = MaskEditor(np.full(sent.size[::-1], NO_CLASS, np.int16), [], sent.source_size)
    for label in sent.labels:
        editor.pixels[bitmap_of(label.as_object.mask, sent.size, sent.size)] = editor.number_of(label.label)
    first = editor.pixels.copy()
    pixels = np.where(first == NO_CLASS, NO_CLASS, editor.number_of(sent.background))
    drawn = [
        (editor.number_of(item.label), bitmap_of(_parts(item) or (geometry.corners(item.box),), sent.size, sent.size))
        for item in sorted(returned, key=lambda item: item.layer)
        if item.box
    ]
    for is_new in (False, True):
        for number, covered in drawn:
            pixels[covered & ((first != number) == is_new)] = number
    for line in earlier:
        editor.apply(line)
    is_changed = editor.pixels != pixels
    for old, new in np.unique(np.stack([editor.pixels[is_changed], pixels[is_changed]], 1), axis=0).tolist():
        yield replace(
            blank,
            action="add" if old == NO_CLASS else "remove" if new == NO_CLASS else "relabel",
            object=None if old == NO_CLASS else Target(editor.names[old]),
            label="" if new == NO_CLASS else editor.names[new],
            outline=as_outline([masks.rle_of((editor.pixels == old) & (pixels == new))]),
        )
