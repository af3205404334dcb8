"""The page of one sample: its picture, its objects, its twins and its corrections."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from msgspec.structs import astuple, replace
from starlette.datastructures import QueryParams

from shardsmith.browse import assessed
from shardsmith.browse.query import SAMPLES_PER_PAGE, Page, Query, Selection, local_address
from shardsmith.browse.review import Reviewed
from shardsmith.browse.site import Site
from shardsmith.browse.version import Sample
from shardsmith.corrections.objects import rounded
from shardsmith.corrections.stored import as_row, sizes_of, stored_objects
from shardsmith.model.samples import Object
from shardsmith.pictures.comparison import Comparison, compare, with_changed_pixels
from shardsmith.pictures.scene import Mark, Scene
from shardsmith.pictures.states import FULL, Caps, Row
from shardsmith.records.manifest import SCHEMAS

_COMPARED = Caps(1400, 400_000, 2000)
_MOST_TWINS = 48


class Twin(NamedTuple):
    sample_id: str
    split: str
    comparison: Comparison


def sample(site: Site, parameters: QueryParams) -> Page:
    query, sample_id, shown = Query.of(parameters), parameters.get("id", ""), site
    site = shown.for_version(parameters.get("version", ""))
    found = shown.sample(sample_id, parameters.get("part"), site)
    scene, row = found.states.current(FULL), found.states.row
    reviewed = site.review.of(found, site.version) if site.review and not site.review.fault else None
    run, outcomes = parameters.get("run"), list[Row]()
    if run:
        scene, outcomes = assessed.with_predictions(site, scene, row, found.part, run)
    elif reviewed and reviewed.pending:
        scene = _with_pending(scene, found, reviewed)
    twins = list(itertools.islice(_twins(site, found), _MOST_TWINS))
    chosen = next((one for one in twins if one[1] == parameters.get("twin")), twins[0] if twins else None)
    return "sample", assessed.about_sample(site, found.part, sample_id, row["split"]) | {
        **_neighbours(site, query, sample_id, parameters.get("back", "")),
        "summary": site.version.summary,
        "review": site.review,
        "run": run,
        "outcomes": outcomes,
        "part": found.part,
        "query": query,
        "row": row,
        "source_size": sizes_of(row)[1],
        "objects": list(_objects(found, reviewed)),
        "findings": found.findings,
        "reviewed": reviewed,
        "scene": scene,
        "repair": _repair(found),
        "twins": twins,
        "twin": chosen and _compared_with(found, shown.sample(chosen[1], chosen[0], site), site),
    }


def _neighbours(site: Site, query: Query, sample_id: str, back: str) -> dict[str, Any]:
    """The previous and the next sample in the grid, and the link back to this one's place there."""
    neighbours, page = {}, query.page
    if site.can_wait_for_index and not back:
        rows = Selection(site.index, query).rows()
        for at in np.flatnonzero(rows == site.index.row_of(sample_id))[:1]:
            steps, page = (("previous", at - 1), ("next", at + 1)), str(1 + at // SAMPLES_PER_PAGE)
            neighbours = {name: site.index.place(rows[other]) for name, other in steps if 0 <= other < len(rows)}
    grid = f"/?{query.text(page='' if page == '1' else page)}#{quote(sample_id)}"
    return {"neighbours": neighbours, "back": local_address(back) if back else grid}


def _objects(found: Sample, reviewed: Reviewed | None) -> Iterator[Row]:
    """The manifest's rows of objects, and one for each pending addition. `now` is the object after pending lines."""
    rows = found.states.objects
    items = reviewed.editor.objects if reviewed else stored_objects(found.states.row, rows)
    blank = dict.fromkeys(SCHEMAS["objects"].names)
    for at, item in enumerate(items):
        row = rows[at] if at < len(rows) else blank | {"object_index": at, "label": item.label, "text": item.text}
        yield row | {"now": item, "edges": item.box and rounded(astuple(item.box.ordered()))}


def _with_pending(scene: Scene, found: Sample, reviewed: Reviewed) -> Scene:
    row = found.states.row
    scale = [side / source for side, source in zip(scene.size, sizes_of(row)[1], strict=True)]

    def rows(items: list[Object]) -> list[Row]:
        return [as_row(item, *scale) for item in items if not item.dropped]

    marked = compare(scene, rows(stored_objects(row, found.states.objects)), rows(reviewed.editor.objects)).scene
    changes = [mark for mark in marked.marks if mark.kind in ("before", "after")]

    def is_replaced(mark: Mark) -> bool:
        return any(np.allclose(mark.edges, other.edges, atol=1e-3) for other in changes)

    return replace(scene, marks=(*itertools.filterfalse(is_replaced, scene.marks), *changes))


def _repair(found: Sample) -> list[Scene]:
    """The sample as its source has it, and as it is written, if a rule or a correction has changed it."""
    states = found.states
    if not (states.is_image_repaired or states.repaired_objects):
        return []
    scene = states.current(_COMPARED)
    title = "As written" if states.record else "As it would be written"
    return [states.before(scene, _COMPARED, states.repaired_objects), replace(scene, title=title)]


def _twins(site: Site, found: Sample) -> Iterator[tuple[str, str]]:
    """The part and the id of each twin. Only one of two twins has the finding, so they are looked up in the index."""
    if site.can_wait_for_index or found.twins:
        return map(site.index.place, site.index.twins_of(found.states.row["sample_id"]))
    return iter(())


def _compared_with(found: Sample, other: Sample, site: Site) -> Twin:
    """A twin with its picture. If it is an exact copy, its labels are marked where they differ from this sample's."""
    ours, theirs = found.states, other.states
    comparison = Comparison(scene := theirs.current(FULL), [], 0)
    if ours.row["source_sha256"] == theirs.row["source_sha256"]:
        comparison = compare(scene, ours.labels(scene.size), theirs.labels(scene.size))
        if site.version.schema.task.has_class_mask:
            comparison = comparison._replace(scene=with_changed_pixels(scene, ours.current(FULL)))
    return Twin(theirs.row["sample_id"], theirs.row["split"] or "", comparison)
