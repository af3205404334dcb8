"""Scores a detector: COCO's average precision by pycocotools, and each box's outcome, such as a hit or a miss."""

import contextlib
import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pycocotools import mask as overlap
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shardsmith.evaluation.detections import Detections, read_detections
from shardsmith.evaluation.plausibility import ImageBoxes, check_boxes
from shardsmith.evaluation.scoring import CONFIDENT, MATCH, Pairs
from shardsmith.evaluation.truth import Row, Truth
from shardsmith.records.manifest import EDGES
from shardsmith.strings.text import quoted
from shardsmith.versions.assessments import Measures

_COUNTED = 0.25  # A box with a lower score counts for average precision only.
_LOOSE_FROM, _LOOSE_BELOW = 0.25, 0.65
_NAMES = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)


class BoxScorer:
    def __init__(self, place: str, truth: Truth) -> None:
        found = self._given = read_detections(place, truth)
        pairs = zip(found.rows.tolist(), found.class_ids.tolist(), strict=True)
        is_labelled = np.array([class_id in truth.labelled[row] for row, class_id in pairs])
        self._place, self._truth = place, truth
        self._found = Detections(*(column[is_labelled] for column in found))
        self.outcomes: list[Row] = []
        self.suspects: list[Row] = []
        self.further_tables: Mapping[str, pa.Table] = {}
        for image in (_Image(truth, *one) for one in self._by_image(self._found)):
            self.outcomes += image.outcomes()
            self.suspects += image.suspects()
        self.confusion: Pairs = Counter((one.get("label"), one.get("predicted")) for one in self.outcomes)
        self._matched = self._match([True] * len(truth.objects))

    def check(self) -> None:
        images = []
        for row, objects, found in self._by_image(self._given):
            single = [one for one in objects if not one["is_crowd"]]
            labelled, labels = np.array(list(map(_box, single))), [one["label"] for one in single]
            classes = [self._truth.class_names[one] for one in found.class_ids.tolist()]
            images.append(ImageBoxes(self._truth.samples[row], labelled, labels, found.boxes, classes))
        check_boxes(images, self._place)

    def measures(self, samples: np.ndarray) -> tuple[Measures, dict[str, Measures]]:
        return self._summarized(self._matched, samples)

    def measures_of_objects(self, objects: Sequence[bool]) -> Measures:
        """The measures for the objects marked as true. Other objects are ignored, as are the boxes that match them."""
        found = self._summarized(self._match(objects), np.ones(len(self._truth.samples), bool))[0]
        return found | {
            "images": len({one["row"] for one, wanted in zip(self._truth.objects, objects, strict=True) if wanted})
        }

    def _by_image(self, found: Detections) -> Iterator[tuple[int, list[Row], Detections]]:
        objects, places = defaultdict(list), defaultdict(list)
        for one in self._truth.objects:
            objects[one["row"]].append(one)
        for at in np.argsort(-found.scores, kind="stable").tolist():
            places[int(found.rows[at])].append(at)
        for row in range(len(self._truth.samples)):
            yield row, objects[row], Detections(*(column[places[row]] for column in found))

    def _match(self, is_wanted: Sequence[bool]) -> Any:
        """Runs pycocotools' matching. Images keep their source ids, since it breaks ties between scores by id."""
        ids = [one["source_id"] for one in self._truth.samples]
        labels = [
            # pycocotools ignores an object with an area of -1, which is outside every range of sizes.
            (ids[one["row"]], one["class_id"], _box(one), _area(one) if wanted else -1, one["is_crowd"], 1)
            for one, wanted in zip(self._truth.objects, is_wanted, strict=True)
        ]
        boxes = [
            (ids[row], class_id, box, box[2] * box[3], False, score)
            for row, class_id, score, box in zip(*(column.tolist() for column in self._found), strict=True)
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            scores = COCOeval(self._as_coco(ids, labels), self._as_coco(ids, boxes), "bbox")
            scores.evaluate()
        return scores

    def _as_coco(self, images: list[int], annotations: Sequence[tuple[Any, ...]]) -> Any:
        keys, coco = ("id", "image_id", "category_id", "bbox", "area", "iscrowd", "score"), COCO()
        coco.dataset = {
            "images": [{"id": number} for number in images],
            "categories": [{"id": number} for number in self._truth.class_names],
            "annotations": [dict(zip(keys, (at, *one), strict=True)) for at, one in enumerate(annotations, 1)],
        }
        coco.createIndex()
        return coco

    def _summarized(self, scores: Any, samples: np.ndarray) -> tuple[Measures, dict[str, Measures]]:
        chosen, every = {self._truth.samples[row]["source_id"] for row in np.flatnonzero(samples)}, scores.evalImgs
        scores.evalImgs = [one if one and one["image_id"] in chosen else None for one in every]
        with contextlib.redirect_stdout(io.StringIO()):
            scores.accumulate()
            scores.summarize()
        scores.evalImgs = every
        counts = Counter(one["class_id"] for one in self._truth.objects if samples[one["row"]] and not one["is_crowd"])
        classes: dict[str, Measures] = {}
        for at, class_id in enumerate(scores.params.catIds):
            precision = scores.eval["precision"][:, :, at, 0, -1]  # By threshold and recall, for all sizes.
            means = {"AP": precision.mean(), "AP50": precision[0].mean(), "AP75": precision[5].mean()}
            classes[self._truth.class_names[class_id]] = _known(means) | {"objects": counts[class_id]}
        return _known(dict(zip(_NAMES, scores.stats, strict=True))), classes


class _Image:
    """Matches one image's predicted boxes to its labelled objects. The boxes are sorted by descending score."""

    def __init__(self, truth: Truth, row: int, objects: list[Row], found: Detections) -> None:
        self._place, self._objects = truth.place(row), objects
        self._boxes = [
            {
                "predicted": truth.class_names[class_id],
                "score": score,
                **dict(zip(EDGES, (x, y, x + w, y + h), strict=True)),
            }
            for _, class_id, score, (x, y, w, h) in zip(*(column.tolist() for column in found), strict=True)
        ]
        self._is_crowd = np.array([one["is_crowd"] for one in objects], bool)
        self._overlaps = np.zeros((len(self._boxes), len(objects)))
        if self._overlaps.size:
            self._overlaps = overlap.iou(
                found.boxes, np.array(list(map(_box, objects))), self._is_crowd.astype(np.uint8)
            )
        self._agrees = found.class_ids[:, None] == np.array([one["class_id"] for one in objects], np.int64)
        self._counted = np.flatnonzero(found.scores >= _COUNTED).tolist()
        self._matches: dict[int, int] = {}  # From a box's index to that of its matched object.
        is_free = ~self._is_crowd
        for is_allowed in (self._agrees, ~self._agrees) if objects else ():
            for box in (box for box in self._counted if box not in self._matches):
                if (fits := self._overlaps[box] * is_allowed[box] * is_free).max() >= MATCH:
                    self._matches[box], is_free[fits.argmax()] = int(fits.argmax()), False

    def outcomes(self) -> Iterator[Row]:
        for box in self._counted:
            if (at := self._matches.get(box)) is not None:
                outcome = "hit" if self._agrees[box, at] else "wrong-class"
                yield self._about(at) | self._boxes[box] | {"outcome": outcome}
            elif not (self._agrees[box] & self._is_crowd & (self._overlaps[box] >= MATCH)).any():
                yield self._place | self._boxes[box] | {"outcome": "false-positive"}
        for at in sorted(set(np.flatnonzero(~self._is_crowd).tolist()) - set(self._matches.values())):
            yield self._about(at) | {edge: self._objects[at][edge] for edge in EDGES} | {"outcome": "miss"}

    def suspects(self) -> Iterator[Row]:
        own = self._overlaps * self._agrees
        is_settled = self._is_crowd | (own[self._counted] >= _LOOSE_BELOW).any(axis=0)
        for box in (box for box in self._counted if self._boxes[box]["score"] >= CONFIDENT):
            found, at = self._boxes[box], self._matches.get(box)
            name, score = quoted(found["predicted"]), min(1, found["score"])
            suspect = found | {"score": score, "suggested_label": found["predicted"]}
            if at is not None and not self._agrees[box, at]:
                message = f"the model takes it for {name}"
                yield self._about(at) | suspect | {"rule": "label-suspect", "message": message}
            elif own[box].max(initial=0) < _LOOSE_FROM and self._overlaps[box].max(initial=0) < MATCH:
                message = f"the model finds {name} where nothing is labelled"
                yield self._place | suspect | {"rule": "object-missing", "message": message}
            elif _LOOSE_FROM <= own[box].max() < _LOOSE_BELOW and not is_settled[at := int(own[box].argmax())]:
                is_settled[at], message = True, f"the model's box overlaps it by only {own[box, at]:.0%}"
                yield self._about(at) | suspect | {"rule": "box-loose", "message": message, "suggested_label": None}

    def _about(self, at: int) -> Row:
        return self._place | {name: self._objects[at][name] for name in ("object_index", "label")}


def _box(item: Row) -> list[float]:
    return [item["xmin"], item["ymin"], item["xmax"] - item["xmin"], item["ymax"] - item["ymin"]]


def _area(item: Row) -> float:
    """The object's area, or else its box's, since stored format 1 has no areas."""
    return float(np.prod(_box(item)[2:]) if item["area"] is None else item["area"])


def _known(measures: Mapping[str, float]) -> Measures:
    """The measures, with None for the -1 that pycocotools gives where there is no object to find."""
    return {name: float(value) if value >= 0 else None for name, value in measures.items()}
