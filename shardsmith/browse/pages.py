"""The pages. Each function takes the parameters of an address, and gives a template's name and its values."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc
from msgspec.structs import replace

from shardsmith.browse import assessed
from shardsmith.browse.index import SIZES
from shardsmith.browse.pictures import source_mask
from shardsmith.browse.query import ORDERS, Page, Paging, Query, Selection
from shardsmith.browse.site import Site
from shardsmith.browse.version import NotFoundError, Sample
from shardsmith.errors import ConfigError
from shardsmith.model.samples import Status
from shardsmith.pictures.scene import Scene
from shardsmith.pictures.states import FULL, Caps
from shardsmith.records.manifest import EDGES
from shardsmith.report.page import class_gaps
from shardsmith.strings import names
from shardsmith.strings.text import quoted
from shardsmith.versions.differences import differences
from shardsmith.versions.filters import filter_for
from shardsmith.versions.summary import Change, ClassCount

_SAMPLES_PER_PAGE, _CROPS_PER_PAGE, _CLASSES_PER_PAGE, _CHANGES_PER_PAGE = 48, 120, 500, 20
_LARGE_VERSION = 4800  # With more samples, a page does not wait for the index.
_COMPARED = Caps(1400, 400_000, 2000)


def samples(site: Site, parameters: Mapping[str, str]) -> Page:
    query, summary, fault = Query.of(parameters), site.version.summary, ""
    if query == Query() and not site.has_index and (total := sum(summary.samples.values())) > _LARGE_VERSION:
        # The first page of a large version does not wait for the index.
        table = site.version.table
        every = (
            (part, one)
            for part in site.version.parts
            for one in table("samples", part)["sample_id"][:_SAMPLES_PER_PAGE].to_pylist()
        )
        places, paging = list(itertools.islice(every, _SAMPLES_PER_PAGE)), Paging.of(query, total, _SAMPLES_PER_PAGE)
        counts: Mapping[str, Mapping[str, int | None]] = _choices(site)
    else:
        try:
            selection = Selection(site.index, query)
        except ConfigError as error:  # The page keeps the wrong filter in its box, so that it can be mended.
            selection, fault = Selection(site.index, dataclasses.replace(query, q="false = true")), str(error)
        paging, counts = Paging.of(query, len(rows := selection.rows()), _SAMPLES_PER_PAGE), selection.counts()
        places = [site.index.place(row) for row in rows[paging.items]]
    return "samples", {
        "query": query,
        "paging": paging,
        "options": _options(counts, query),
        "tiles": site.version.tiles(places),
        "fault": fault,
        "orders": ORDERS,
        "sizes": SIZES,
    }


def sample(site: Site, parameters: Mapping[str, str]) -> Page:
    query, sample_id, neighbours = Query.of(parameters), parameters.get("id", ""), {}
    found = _sample(site, sample_id, parameters.get("part"))
    if site.has_index or sum(site.version.summary.samples.values()) <= _LARGE_VERSION:
        rows = Selection(site.index, query).rows()
        for at in np.flatnonzero(rows == site.index.row_of(sample_id))[:1]:
            steps = (("previous", at - 1), ("next", at + 1))
            neighbours = {name: site.index.place(rows[other]) for name, other in steps if 0 <= other < len(rows)}
    scene, row = found.states.current(FULL), found.states.row
    shown, outcomes = (
        assessed.with_predictions(site, scene, row, found.part, run) if (run := parameters.get("run")) else (scene, [])
    )
    return "sample", assessed.about_sample(site, found.part, sample_id, row["split"]) | {
        "run": run,
        "outcomes": outcomes,
        "part": found.part,
        "query": query,
        "row": row,
        "objects": found.states.objects,
        "findings": found.findings,
        "scene": shown,
        "pairs": list(_pairs(site, found, scene)),
        "neighbours": neighbours,
    }


def classes(site: Site, parameters: Mapping[str, str]) -> Page:
    query, summary = Query.of(parameters), site.version.summary
    order = query.sort.removeprefix("-") or "total"

    def key(one: ClassCount) -> Any:
        gaps = sum(not one.objects.get(split) for split in summary.splits) * bool(one.objects)
        keys = {"id": one.id, "name": one.name.casefold(), "total": -sum(one.objects.values()), "gaps": -gaps}
        return keys.get(order, -one.objects.get(order.removeprefix("in "), 0))

    listed = sorted(
        (one for one in summary.classes if query.q.casefold() in one.name.casefold()),
        key=key,
        reverse=query.sort.startswith("-"),
    )
    paging, most = (
        Paging.of(query, len(listed), _CLASSES_PER_PAGE),
        max((sum(one.objects.values()) for one in listed), default=0),
    )
    return "classes", {
        "query": query,
        "paging": paging,
        "classes": listed[paging.items],
        "most": most,
        "gaps": class_gaps(summary),
    }


def fields(site: Site, parameters: Mapping[str, str]) -> Page:
    return "fields", {"filter_for": filter_for}


def crops(site: Site, parameters: Mapping[str, str]) -> Page:
    query, index = Query.of(parameters), site.index
    paging = Paging.of(query, len(numbers := Selection(index, query).objects()), _CROPS_PER_PAGE)
    rows = index.object_rows[numbers[paging.items]]
    # An object's number in its sample counts from the sample's first.
    places = zip(map(index.place, rows), numbers[paging.items] - np.searchsorted(index.object_rows, rows), strict=True)
    return "crops", {
        "query": query,
        "paging": paging,
        "crops": [(*place, int(number)) for place, number in places],
        "sizes": SIZES,
        "splits": [(split, split) for split in site.version.summary.splits],
    }


def changes(site: Site, parameters: Mapping[str, str]) -> Page:
    builds, query, kind = site.builds(), Query.of(parameters), parameters.get("kind", "")
    new = site.version_named(parameters.get("new", ""))
    earlier = [name for name in builds if name < str(new.summary.version) and builds[name] == "published"]
    since = new.summary.changes.since if new.summary.changes and new.summary.changes.since in builds else ""
    choices = [(name, f"{name} ({status})") for name, status in builds.items()]
    values: dict[str, Any] = {
        "builds": choices,
        "new": new.summary.version,
        "kind": kind,
        "counts": {},
        "changes": [],
        "query": query,
    }
    if not (old := parameters.get("old") or since or next(iter(earlier), "")):
        return "changes", values | {"old": "", "paging": Paging.of(query, 0, 1)}
    table = site.changes(old, str(new.summary.version))
    counts = {one["values"]: one["counts"] for one in pc.value_counts(table["kind"]).to_pylist()}
    table = table.filter(pc.equal(table["kind"], kind)) if kind else table
    paging = Paging.of(query, len(table), _CHANGES_PER_PAGE)
    listed = [row | {"change": Change.model_validate_json(row["change"])} for row in table[paging.items].to_pylist()]
    return "changes", values | {"old": old, "counts": counts, "paging": paging, "changes": listed}


def _sample(site: Site, sample_id: str, part: str | None = None) -> Sample:
    if not part:
        if (row := site.index.row_of(sample_id)) is None:
            raise NotFoundError(f"This version has no sample {quoted(sample_id)}.")
        part = site.index.place(row)[0]
    return site.version.sample(part, sample_id)


def _pairs(site: Site, found: Sample, scene: Scene) -> Iterator[tuple[str, list[Scene], list[str]]]:
    """Each comparison: its title, its pictures, and what differs between them."""
    states = found.states
    if states.is_image_repaired or states.repaired_objects or found.twins or scene.sha256:
        scene = states.current(_COMPARED)
    if states.is_image_repaired or states.repaired_objects:
        yield (
            "Before and after",
            [states.before(scene, _COMPARED, states.repaired_objects), replace(scene, title="As written")],
            [],
        )
    path = states.row["annotation"] or ""
    if names.kind_of(path) == names.IMAGE and (found.findings or not states.record):
        yield (
            "Its mask",
            [
                replace(scene, title="As written" if states.record else "The image"),
                source_mask(site.version, states.row),
            ],
            [],
        )
    for twin_id, rule in found.twins.items():
        twin = _sample(site, twin_id).states
        ours, theirs = (
            [_as_labelled(one) for one in side.objects if not one["dropped"] or side.row["status"] != Status.WRITTEN]
            for side in (states, twin)
        )
        is_copy = states.row["source_sha256"] == twin.row["source_sha256"]
        listed = list(map(str, itertools.islice(differences(ours, theirs), 20))) if is_copy else []
        yield rule, [replace(scene, title="This sample"), replace(twin.current(_COMPARED), title="The other")], listed


def _as_labelled(item: dict[str, Any]) -> dict[str, Any]:
    return item | {edge: item[f"raw_{edge}"] for edge in EDGES}


def _options(counts: Mapping[str, Mapping[str, int | None]], query: Query) -> dict[str, list[tuple[str, str]]]:
    """The value and the text of each filter's choices. The present one stays, even if nothing has it."""
    return {
        name: [
            (value, value if count is None else f"{value} ({count:,})")
            for value, count in sorted({getattr(query, name): 0, **found}.items())
            if value
        ]
        for name, found in counts.items()
    }


def _choices(site: Site) -> dict[str, dict[str, int | None]]:
    """The filters' choices as the summary has them, without their counts."""
    summary = site.version.summary
    choices: dict[str, Iterable[str]] = {
        "split": summary.splits,
        "status": +Counter(summary.samples),
        "source": [one.name for one in summary.sources],
        "label": [one.name for one in summary.classes if one.objects],
        "rule": summary.findings,
        "action": [one.action for one in summary.rules],
    }
    return {name: dict.fromkeys(listed) for name, listed in choices.items()}
