"""Applies an image's corrections to its objects, in the order of their lines. Each sees what the earlier ones left."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import astuple, replace

from shardsmith.corrections.lines import APPLIED, DONE, STALE, Correction, Edges, Result, Target
from shardsmith.images import masks
from shardsmith.model import geometry
from shardsmith.model.samples import Box, Object, Polygon, RleMask
from shardsmith.model.vocabulary import ClassGuesser
from shardsmith.strings.text import quoted
from shardsmith.tasks.base import Task

# Formats round differently, and some count pixels from 1. So an edge may be off by this many pixels, or by this share
# of the box's shorter side.
_LEEWAY, _LEEWAY_SHARE = 1.5, 0.03
_EXACT = 0.1  # pixels
_PROBABLY_SAME, _POSSIBLY_SAME = 0.7, 0.5  # The intersection over the union.


class ObjectEditor:
    """Applies corrections to one image's objects.

    The objects are in pixels of the source's image, and are labelled with class names. Each keeps its index. `class_of`
    gives the class that a name in a line stands for, or None if that name is ignored.
    """

    def __init__(
        self, objects: Iterable[Object], size: tuple[int, int], task: Task, class_of: Callable[[str], str | None] = str
    ) -> None:
        self.objects, self._size, self._task = list(objects), size, task
        self._class_of = class_of if task.has_classes else str

    def apply_all(self, lines: Sequence[Correction]) -> list[Result]:
        results = list(map(self.apply, lines))
        # Drops an object that was added and then relabelled or moved, if the source now has it too.
        for at in [at for at in self._present() if self.objects[at].correction.startswith("add, ")]:
            if any(not self.objects[other].correction for other in self._near(self.target(at))):
                self.objects[at] = replace(self.objects[at], dropped=True, correction="add, remove")
                results = [Result(DONE) if one.object_index == at else one for one in results]
        # If the source has adopted a chain of lines, only the last one finds its result. The others are done too.
        reached: set[Target | None] = set()
        for at, line in reversed(list(enumerate(lines))):
            if results[at].outcome == STALE and line.action != "remove" and _result_of(line) in reached:
                results[at] = Result(DONE)
            if results[at].outcome == DONE and line.action in ("relabel", "move", "remove"):
                reached.add(line.object)
        return results

    def apply(self, line: Correction) -> Result:
        if line.action in ("exclude", "accept", "note") and not line.object:
            return Result(APPLIED)
        if line.action in ("accept", "note"):
            found = self._find(line.object)
            return Result(APPLIED, object_index=found[0]) if found else Result(DONE)
        if fault := self._misfit(line):
            return Result(STALE, fault)
        if line.action == "add":
            return self._add(line)
        found = self._find(line.object)
        if not found and (slip := self._slip(line)):
            return Result(STALE, f"the image has no {line.object}; the nearest class is {quoted(slip)}")
        if line.action == "remove":  # If a corrected object and one from the source both fit, the source's stays.
            found = [at for at in found if self.objects[at].correction] or found
        if len({self._identity(at) for at in found}) > 1:
            return Result(STALE, f"several objects fit {line.object or 'it'}")
        if line.action == "remove":
            return self._remove(line, found)
        return self._relabel(line, found) if line.action == "relabel" else self._move(line, found)

    def target(self, at: int) -> Target:
        """The `Target` by which a line would name the object at this index."""
        item = self.objects[at]
        return Target(item.label, item.text, edges_of(item))

    def count(self, name: str) -> int:
        return len({(self._identity(at), self.objects[at].correction) for at in self._named(name)})

    def _misfit(self, line: Correction) -> str:
        task = self._task
        if not task.has_boxes and (line.action == "move" or line.box or line.outline):
            return f"a dataset for {task.name} has no boxes or outlines"
        if line.text and task.has_classes:
            return f"a dataset for {task.name} has no captions"
        if task.has_boxes and line.outline and not line.box:
            return "an `outline` needs its `box`"
        if task.has_boxes and line.action == "add" and not line.box:
            return "a new object needs a `box`"
        if line.box and not Box(*line.box).clipped(self._size).area:
            return f"{Box(*line.box)} lies outside the image"
        return ""

    def _slip(self, line: Correction) -> str:
        """The class in the image of which the line's label may be a misspelling, or "".

        Without this check, a line with a misspelt label could count as done.
        """
        name, present = line.object.label if line.object else "", {self.objects[at].label for at in self._present()}
        guess = ClassGuesser(present).class_for(name) if name and not self._named(name) else ""
        return "" if guess == line.label else guess

    def _relabel(self, line: Correction, found: list[int]) -> Result:
        if not found:
            return Result(DONE) if self._find(_result_of(line)) else self._missing(line)
        if self._has_name(first := self.objects[found[0]], line.name):
            # If the config merges the two classes, the line is still needed for when it no longer does.
            is_merged = line.object and line.name not in (
                line.object.label or line.object.text,
                first.raw_label or first.label,
            )
            return Result(APPLIED if is_merged else DONE)
        for at in found:
            item = self.objects[at]
            is_mended = not item.label and (item.box or not self._task.has_boxes)
            item = replace(item, raw_label=item.raw_label or item.label, fault="" if is_mended else item.fault)
            if item.pose or item.keypoint_names:  # Named keypoints are those of the old class.
                item = replace(item, keypoints=(), keypoint_names=(), pose=None)
            self.objects[at] = _marked(self._with_name(item, line.name), line)
        return Result(APPLIED, object_index=found[0])

    def _move(self, line: Correction, found: list[int]) -> Result:
        assert line.object
        assert line.box
        there = self._find(_result_of(line), is_result=True)
        if there and (
            not found or self._distance(there[0], line.box, is_result=True) < self._distance(found[0], line.object.box)
        ):
            return Result(DONE)
        if not found:
            return self._missing(line)
        item = self.objects[found[0]]
        if item.corners and not (line.corners or line.outline or item.mask or geometry.is_upright(item.corners)):
            return Result(STALE, f"{line.object} is a turned box, so the line needs `corners`")
        shape = self._shape(line) or item.mask
        if self._distance(found[0], line.box, is_result=True) <= _EXACT and shape == item.mask and not line.corners:
            return Result(DONE)
        for at in found:
            item = replace(self.objects[at], box=Box(*line.box), corners=line.corners, mask=shape, no_area="")
            item = replace(item, wrong_units=False, fault=item.fault if item.raw or not item.label else "")
            if line.outline or not shape:
                item = replace(item, area=None, has_outline=bool(shape), outline_fault="", from_polygon=False)
            self.objects[at] = _marked(item, line)
        return Result(APPLIED, object_index=found[0])

    def _remove(self, line: Correction, found: list[int]) -> Result:
        assert line.object
        count = self.count(line.object.text or line.object.label)
        has_fewer = line.count is not None and count < line.count
        if not found:
            is_overlapped = any(self._overlap(at, line.object.box) >= _POSSIBLY_SAME for at in self._present())
            return Result(DONE) if (has_fewer or not count) and not is_overlapped else self._missing(line)
        if has_fewer and self._distance(found[0], line.object.box) > _EXACT and line.object.box:
            return Result(STALE, f"the source may have removed {line.object} already, and another object is near it")
        needs_label = self._task.has_one_label or not self._task.has_classes
        if needs_label and all(self.objects[at].dropped or at in found for at in self._present()):
            return Result(STALE, "it would leave the image with no label; relabel or exclude the image")
        for at in found:
            self.objects[at] = _marked(replace(self.objects[at], dropped=True, ignored=False), line)
        return Result(APPLIED, object_index=found[0])

    def _add(self, line: Correction) -> Result:
        may_be_there = line.count is None or self.count(line.name) > line.count
        if self._find(_result_of(line), is_result=True):
            return Result(DONE)
        least = _PROBABLY_SAME if line.count is None else _POSSIBLY_SAME
        for at in self._named(line.name) if may_be_there else ():
            if self._overlap(at, line.box) >= least and not self.objects[at].correction:
                return Result(STALE, f"the source has {self.target(at)}, which may be the same object")
        if self._task.has_one_label and any(not self.objects[at].dropped for at in self._present()):
            return Result(STALE, "the image has a label, and can have only one; relabel it")
        shape = self._shape(line)
        item = Object(
            "", "", box=line.box and Box(*line.box), corners=line.corners, mask=shape, has_outline=bool(shape)
        )
        self.objects.append(_marked(self._with_name(item, line.name), line))
        return Result(APPLIED, object_index=len(self.objects) - 1)

    def _find(self, target: Target | None, *, is_result: bool = False) -> list[int]:
        """The indexes of the objects that fit the target best. There are several if they are equally near."""
        if target is None:
            return [] if self._task.has_boxes else [at for at in self._present() if not self.objects[at].dropped]
        near = self._near(target, is_result=is_result)
        return [at for at, distance in near.items() if distance == min(near.values())]

    def _near(self, target: Target, *, is_result: bool = False) -> dict[int, float]:
        """The indexes of the objects that fit the target, each with its distance from it."""
        named = self._named(target.text or target.label)
        if not (target.box and self._task.has_boxes):
            return dict.fromkeys([at for at in named if not self.objects[at].box] or named, 0)
        box = Box(*target.box).ordered().clipped(self._size)
        leeway = max(_LEEWAY, _LEEWAY_SHARE * min(box.x_max - box.x_min, box.y_max - box.y_min))
        distances = {at: self._distance(at, target.box, is_result=is_result) for at in named}
        return {at: distance for at, distance in distances.items() if distance <= leeway}

    def _present(self) -> list[int]:
        return [at for at, item in enumerate(self.objects) if "remove" not in item.correction]

    def _named(self, name: str) -> list[int]:
        present = self._present()
        return [at for at in present if self._has_name(self.objects[at], name)] or [
            at for at in present if name and self.objects[at].raw_label == name and not self.objects[at].correction
        ]

    def _has_name(self, item: Object, name: str) -> bool:
        return (item.text.strip() or item.label) == (self._class_of(name) or name)

    def _with_name(self, item: Object, name: str) -> Object:
        if not self._task.has_classes:
            return replace(item, text=name)
        is_ignored = (label := self._class_of(name)) is None
        return replace(item, label=label or name, undeclared=False, ignored=is_ignored, dropped=is_ignored)

    def _identity(self, at: int) -> object:
        """A key for an object. Objects with equal keys are one object that the source lists twice."""
        item = self.objects[at]
        box = item.box and rounded(astuple(item.box.ordered().clipped(self._size)))
        return item.label, item.text.strip(), box, item.corners, item.mask, item.keypoints

    def _distance(self, at: int, edges: Edges | None, *, is_result: bool = False) -> float:
        """The largest difference between an edge of the object's box and the same one of `edges`, in pixels.

        The raw box is tried too, since a line may name an object by it, as a withheld sample has it.
        """
        item = self.objects[at]
        if edges is None:
            return 0 if item.box is None else float("inf")
        boxes = filter(None, (item.box, None if is_result or "move" in item.correction else item.raw))
        wanted = astuple(Box(*edges).ordered().clipped(self._size))
        gaps = (zip(astuple(box.ordered().clipped(self._size)), wanted, strict=True) for box in boxes)
        return min((max(abs(one - other) for one, other in gap) for gap in gaps), default=float("inf"))

    def _overlap(self, at: int, edges: Edges | None) -> float:
        box = self.objects[at].box
        return geometry.overlap(box.ordered(), Box(*edges).ordered()) if box and edges else 0

    def _shape(self, line: Correction) -> tuple[Polygon | RleMask, ...]:
        """The line's outline. A mask is resized to the image, since it may have been drawn on a smaller copy."""
        return tuple(
            masks.resized([part], (part.width, part.height), self._size) if isinstance(part, RleMask) else part
            for part in line.mask
        )

    def _missing(self, line: Correction) -> Result:
        return Result(STALE, f"the image has no {line.object}" if line.object else "it needs an `object`")


def rounded(edges: Iterable[float]) -> Edges:
    left, top, right, bottom = (round(float(edge), 2) for edge in edges)
    return left, top, right, bottom


def edges_of(item: Object) -> Edges | None:
    return rounded(astuple(item.box)) if item.box else None


def _result_of(line: Correction) -> Target:
    """The object as the line leaves it."""
    before = line.object or Target()
    label, text = (line.label, line.text) if line.name else (before.label, before.text)
    return Target(label, text, line.box or before.box)


def _marked(item: Object, line: Correction) -> Object:
    actions = dict.fromkeys([*filter(None, item.correction.split(", ")), line.action])
    return replace(item, correction=", ".join(actions))
