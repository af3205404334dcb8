"""The pages of the audit's suspects and of the runs, and what they add to a sample's page."""

import operator
from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from starlette.datastructures import QueryParams

from shardsmith.browse.query import Page, Paging, Query
from shardsmith.browse.site import Site
from shardsmith.browse.version import NotFoundError
from shardsmith.corrections.objects import rounded
from shardsmith.corrections.stored import sizes_of
from shardsmith.pictures import rasters
from shardsmith.pictures.scene import Mark, Scene, colours_for
from shardsmith.pictures.states import Row
from shardsmith.records.manifest import EDGES, rows_for
from shardsmith.strings.text import quoted
from shardsmith.versions.assessments import Run, counts_by_rule

_PER_PAGE = 48
_MATRIX_CLASSES = 30
_MASK_SIDE = 800
# A box of the wrong class is both a false positive and a miss.
_OUTCOMES = {
    "false-positive": ("False positives", ("false-positive", "wrong-class")),
    "miss": ("Misses", ("miss", "wrong-class")),
    "wrong-class": ("Wrong classes", ("wrong-class",)),
    "hit": ("Right", ("hit",)),
}


class Matrix(NamedTuple):
    """The confusion matrix of the classes with the most mistakes. None stands for no object."""

    labels: list[str | None]
    predicted: list[str | None]
    counts: dict[tuple[str | None, str | None], int]
    totals: Counter[str | None]  # By label.
    left_out: int


def suspects(site: Site, parameters: QueryParams) -> Page:
    query, every = Query.of(parameters), site.assessments.suspects()
    found = every.filter(pc.is_in(every["rule"], pa.array(query.rule))) if query.rule else every
    found = found.filter(pc.is_in(found["label"], pa.array(query.label))) if query.label else found
    paging = Paging.of(query, len(found), _PER_PAGE)
    return "suspects", {
        "query": query,
        "paging": paging,
        "suspects": (listed := [_with_box(site, one) for one in found[paging.items].to_pylist()]),
        "lines": site.pending((one["part"], one["sample_id"]) for one in listed),
        "rules": [(rule, f"{rule} ({count:,})") for rule, count in counts_by_rule(every).items()],
        "labels": [(name, name) for name in sorted(every["label"].drop_null().unique().to_pylist())],
        "audit": site.assessments.audit(),
    }


def runs(site: Site, parameters: QueryParams) -> Page:
    """The page of one run, by default the newest.

    With `cell`, it lists one cell of the confusion matrix, and an empty `label` or `predicted` stands for no object.
    """
    every, query = site.assessments.runs(), Query.of(parameters)
    if not every:
        return "runs", {"run": None}
    run = _run_named(site, parameters["run"]) if parameters.get("run") else every[-1]
    found, outcome = site.outcomes(run), parameters.get("outcome", "")
    chosen = {name: parameters.get(name, "") for name in ("label", "predicted", "cell")}
    if outcome in _OUTCOMES:
        found = found.filter(pc.is_in(found["outcome"], pa.array(_OUTCOMES[outcome][1])))
    elif not chosen["cell"]:
        found = found.filter(pc.not_equal(found["outcome"], "hit"))
    for name in ("label", "predicted") if chosen["cell"] else ():
        found = found.filter(pc.equal(found[name].fill_null(""), chosen[name]))
    samples = found.group_by(["part", "sample_id"], use_threads=False).aggregate([([], "count_all")])
    samples = samples.sort_by([("count_all", "descending"), ("sample_id", "ascending")])
    paging = Paging.of(query, len(samples), _PER_PAGE)
    return "runs", {
        "run": run,
        "runs": [(one.key, f"{one.name}, on {one.split}") for one in every],
        "outcome": outcome,
        "outcomes": [(name, title) for name, (title, _) in _OUTCOMES.items()],
        "chosen": chosen,
        "address": "/runs?" + urlencode({"run": run.key, "outcome": outcome, **chosen}),
        "matrix": _matrix(run),
        "paging": paging,
        "samples": samples[paging.items].to_pylist(),
    }


def about_sample(site: Site, part: str, sample_id: str, split: str | None) -> dict[str, Any]:
    """A sample's suspects, the pictures that are most like it, and the runs that have predicted it."""
    stored = site.assessments
    is_audited = part in site.shard_parts and (audit := stored.audit()) and audit.pictures > 1
    return {
        "suspects": [_with_box(site, one) for one in rows_for(stored.suspects(), [sample_id])],
        "similar": rows_for(stored.table(f"audit/similar/{part}"), [sample_id]) if is_audited else [],
        "runs": [run for run in stored.runs() if run.split == split and part in site.shard_parts],
    }


def with_predictions(site: Site, scene: Scene, row: Row, part: str, key: str) -> tuple[Scene, list[Row]]:
    """The scene with a run's predictions drawn on it, and the sample's outcomes in that run.

    Boxes are green if they are right, and else red. A predicted mask replaces the labelled one.
    """
    run = _run_named(site, key)
    found = rows_for(site.outcomes(run), [row["sample_id"]])
    if found and site.version.schema.task.has_class_mask:
        [stored] = rows_for(site.assessments.table(f"runs/{run.key}/masks/{part}"), [row["sample_id"]])
        values, names = rasters.mask_pixels(stored["png"], _MASK_SIDE), site.version.summary.classes
        present = [one for one in names if one.id in np.unique(values)]
        colours = colours_for((one.id, one.name) for one in present) | scene.classes
        overlays = rasters.overlays({one.name: values == one.id for one in present}, colours)
        return replace(scene, classes=colours, overlays=tuple(overlays)), found
    marks = [
        Mark(
            "right" if one["outcome"] == "hit" else "wrong", box_in(one, row), f"{one['predicted']} {one['score']:.2f}"
        )
        for one in found
        if one["predicted"] and one["xmin"] is not None
    ]
    return replace(scene, marks=(*scene.marks, *marks)), found


def box_in(box: Row, sample: Row) -> tuple[float, ...]:
    """The box's edges, in fractions of the sample's picture."""
    return tuple(box[edge] / sample[side] for edge, side in zip(EDGES, ("width", "height") * 2, strict=True))


def _with_box(site: Site, suspect: Row) -> Row:
    """The suspect with a `box`: where a model found an unlabelled object, in pixels of the source's image, or None."""
    if suspect["object_index"] is not None or suspect["xmin"] is None:
        return suspect | {"box": None}
    row = site.sample(suspect["sample_id"], suspect["part"]).states.row
    return suspect | {"box": rounded(map(operator.mul, box_in(suspect, row), sizes_of(row)[1] * 2))}


def _run_named(site: Site, key: str) -> Run:
    if not (run := next((one for one in site.assessments.runs() if one.key == key), None)):
        raise NotFoundError(f"This version has no run {quoted(key)}.")
    return run


def _matrix(run: Run) -> Matrix:
    counts = {(one.label, one.predicted): one.count for one in run.confusion}
    mistakes, totals = Counter[str | None](), Counter[str | None]()
    for (label, predicted), count in counts.items():
        totals[label] += count
        for name in (label, predicted):
            mistakes[name] += count * (label != predicted)
    names = [name for name, _ in mistakes.most_common() if name is not None]
    shown: list[str | None] = [name for name in run.classes if name in names[:_MATRIX_CLASSES]]
    has_none = [any(pair[side] is None for pair in counts) for side in (0, 1)]
    return Matrix(shown + [None] * has_none[0], shown + [None] * has_none[1], counts, totals, len(names) - len(shown))
