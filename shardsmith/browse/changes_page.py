"""The page of what differs between two builds."""

from typing import Any

import pyarrow.compute as pc
from msgspec.structs import replace
from starlette.datastructures import QueryParams

from shardsmith.browse.query import Page, Paging, Query
from shardsmith.browse.site import Site
from shardsmith.model.samples import Status
from shardsmith.pictures.comparison import compare, with_changed_pixels
from shardsmith.pictures.scene import Scene
from shardsmith.pictures.states import Caps, SampleStates
from shardsmith.versions.summary import Change

_PER_PAGE = 20
_CAPS = Caps(1200, 200_000, 1000)
_FRAME = ("source_sha256", "width", "height")


def changes(site: Site, parameters: QueryParams) -> Page:
    builds, query, kind = site.builds(), Query.of(parameters), parameters.get("kind", "")
    new = site.for_version(parameters.get("new", ""))
    summary = new.version.summary
    earlier = [name for name in builds if name < str(summary.version) and builds[name] == "published"]
    since = summary.changes.since if summary.changes and summary.changes.since in builds else ""
    values: dict[str, Any] = {
        "builds": [(name, f"{name} ({status})") for name, status in builds.items()],
        "new": summary.version,
        "kind": kind,
        "counts": {},
        "changes": [],
        "unpublished": [],
    }
    if not (name := parameters.get("old") or since or next(iter(earlier), "")):
        return "changes", values | {"old": "", "paging": Paging.of(query, 0, 1)}
    old, table = site.for_version(name), site.changes(name, str(summary.version))
    counts = {one["values"]: one["counts"] for one in pc.value_counts(table["kind"]).to_pylist()}
    table = table.filter(pc.equal(table["kind"], kind)) if kind else table
    paging = Paging.of(query, len(table), _PER_PAGE)
    return "changes", values | {
        "old": name,
        "counts": counts,
        "paging": paging,
        "changes": [_shown(row, site, old, new) for row in table[paging.items].to_pylist()],
        "unpublished": [one.version.summary for one in (old, new) if one.version.summary.status != "published"],
    }


def _shown(row: dict[str, Any], site: Site, old: Site, new: Site) -> dict[str, Any]:
    change = Change.model_validate_json(row["change"])
    before, after = (
        site.sample(change.sample_id, part, own) if part else None
        for own, part in ((old, row["old_part"]), (new, row["new_part"]))
    )
    withheld = [one for one in (before, after) if one and one.states.row["status"] != Status.WRITTEN]
    written = [one.states for one in (before, after) if one and one.states.row["status"] == Status.WRITTEN]
    is_hidden = any(one.is_excluded for one in withheld)
    is_hidden |= any(one.row["source_sha256"] in own.version.excluded_images for one in written for own in (old, new))
    return {
        "change": change,
        "version": (new if after else old).version.summary.version,
        "rules": {one["rule"]: one["message"] for own in withheld for one in own.findings if _withholds(one)},
        "scenes": [] if is_hidden else _scenes(written, new.version.schema.task.has_class_mask),
    }


def _scenes(states: list[SampleStates], has_class_mask: bool) -> list[Scene]:
    """The pictures of a change: one with both the old and the new labels, or two if the image itself differs."""
    scene = states[-1].current(_CAPS)
    if not states[1:]:
        return [scene]
    old, new = states
    if any(old.row[name] != new.row[name] for name in _FRAME):
        return [replace(old.current(_CAPS), title="Old"), replace(scene, title="New")]
    if has_class_mask:
        return [with_changed_pixels(scene, old.current(_CAPS))]
    return [compare(scene, old.labels(scene.size), new.labels(scene.size)).scene]


def _withholds(finding: dict[str, Any]) -> bool:
    return finding["action"] in (Status.QUARANTINED, Status.DUPLICATE, Status.SKIPPED)
