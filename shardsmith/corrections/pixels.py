"""Applies an image's corrections to its class mask. A line is about a whole class, or its pixels in an outline."""

from collections.abc import Callable, Mapping

import numpy as np

from shardsmith.corrections.lines import APPLIED, DONE, STALE, Correction, Result
from shardsmith.images import class_masks, masks, strokes
from shardsmith.model.samples import Polygon, RleMask
from shardsmith.model.vocabulary import ClassGuesser
from shardsmith.strings.text import quoted

NO_CLASS = -1


class MaskEditor:
    """Applies corrections to one class mask.

    Each of the `pixels` is an index into `names`, or else `NO_CLASS`. `size` is that of the source's image.
    """

    def __init__(
        self, pixels: np.ndarray, names: list[str], size: tuple[int, int], class_of: Callable[[str], str | None] = str
    ) -> None:
        self.pixels, self.names, self._size, self._class_of = pixels, names, size, class_of
        self.touched: dict[str, str] = {}  # The classes that have gained or lost pixels, each with the last action.

    @classmethod
    def of(
        cls,
        ids: np.ndarray,
        names: Mapping[int, str],
        size: tuple[int, int],
        class_of: Callable[[str], str | None] = str,
    ) -> "MaskEditor":
        """An editor for a mask of class ids, as a record holds it."""
        table = np.full(256, NO_CLASS, np.int16)
        table[list(names)] = range(len(names))
        return cls(table[ids], list(names.values()), size, class_of)

    def apply(self, line: Correction) -> Result:
        if line.action in ("exclude", "note", "accept"):
            return Result(APPLIED)
        if line.box or line.text or (line.object and line.object.box) or not (line.object or line.outline):
            return Result(STALE, "in a class mask, a line names a class or an `outline`, and no box")
        if any(not isinstance(part, RleMask) and masks.drawing_fault([part], self._size) for part in line.mask):
            return Result(STALE, "its outline lies far outside the image")
        name = line.object.label if line.object else ""
        slip = ClassGuesser(self.names).class_for(name) if name and self._class_of(name) not in self.names else ""
        if slip not in ("", line.label):
            return Result(STALE, f"the mask has no {line.object}; the nearest class is {quoted(slip)}")
        old, new = self.number_of(name), self.number_of(line.label)
        region = bitmap_of(line.mask, self._size, self.pixels.shape[::-1]) if line.outline else np.True_
        if old == new or not (changed := region & (self.pixels == old)).any():
            is_done = (self.pixels[region] == new).all() if line.outline else new == NO_CLASS or new in self.pixels
            return Result(DONE) if is_done else Result(STALE, f"the mask has no such pixels of {line.object or 'none'}")
        if new == NO_CLASS and (changed | (self.pixels == NO_CLASS)).all():
            return Result(STALE, "it would leave no pixel with a class; exclude the image")
        self.pixels = np.where(changed, np.int16(new), self.pixels)
        self.touched |= {self.names[number]: line.action for number in (old, new) if number != NO_CLASS}
        return Result(APPLIED)

    def number_of(self, name: str) -> int:
        if not (name and (found := self._class_of(name))):
            return NO_CLASS
        self.names += [found] * (found not in self.names)
        return self.names.index(found)


def bitmap_of(parts: tuple[Polygon | RleMask, ...], drawn_on: tuple[int, int], size: tuple[int, ...]) -> np.ndarray:
    """A boolean bitmap of what the parts cover, scaled from the size `drawn_on` to `size`.

    A mask of a whole image has its own size, which replaces `drawn_on`.
    """
    if isinstance(parts[0], RleMask) and parts[0].origin is None:
        drawn_on = parts[0].width, parts[0].height
    canvas = np.zeros(drawn_on[::-1], np.uint8, order="F")
    strokes.paint(canvas, masks.strokes_of(parts, *drawn_on), 1)
    return class_masks.nearest(canvas, (size[0], size[1])) > 0
