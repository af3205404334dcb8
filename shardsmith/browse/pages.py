"""The pages with lists. Each function takes a URL's query parameters, and returns a template's name and its values."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from starlette.datastructures import QueryParams

from shardsmith.browse.index import SIZES
from shardsmith.browse.query import ORDERS, SAMPLES_PER_PAGE, WITHHELD, Page, Paging, Query, Selection
from shardsmith.browse.site import Site
from shardsmith.errors import ConfigError
from shardsmith.report.page import class_gaps
from shardsmith.versions.filters import filter_for
from shardsmith.versions.summary import ClassCount

_CROPS_PER_PAGE, _CLASSES_PER_PAGE = 120, 500


def samples(site: Site, parameters: QueryParams) -> Page:
    query, total, fault = Query.of(parameters), sum(site.version.summary.samples.values()), ""
    if query == Query() and not site.can_wait_for_index:
        table = site.version.table
        every = (
            (part, one)
            for part in site.version.parts
            for one in table("samples", part)["sample_id"][:SAMPLES_PER_PAGE].to_pylist()
        )
        places, paging = list(itertools.islice(every, SAMPLES_PER_PAGE)), Paging.of(query, total, SAMPLES_PER_PAGE)
        counts: Mapping[str, Mapping[str, int | None]] = _choices(site)
    else:
        try:
            selection = Selection(site.index, query)
        except ConfigError as error:  # The page keeps the wrong filter in its box, so that it can be mended.
            selection, fault = Selection(site.index, dataclasses.replace(query, q="false = true")), str(error)
        paging, counts = Paging.of(query, len(rows := selection.rows()), SAMPLES_PER_PAGE), selection.counts()
        places = [site.index.place(row) for row in rows[paging.items]]
    return "samples", {
        "query": query,
        "paging": paging,
        "options": _options(counts, query),
        "tiles": site.version.tiles(places),
        "lines": site.pending(places),
        "fault": fault,
        "orders": ORDERS,
        "sizes": SIZES,
    }


def classes(site: Site, parameters: QueryParams) -> Page:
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


def fields(site: Site, parameters: QueryParams) -> Page:
    return "fields", {"filter_for": filter_for}


def crops(site: Site, parameters: QueryParams) -> Page:
    query, index = Query.of(parameters), site.index
    paging = Paging.of(query, len(numbers := Selection(index, query).objects()), _CROPS_PER_PAGE)
    rows = index.object_rows[numbers[paging.items]]
    # An object's index within its sample is its distance from the sample's first object.
    places = zip(map(index.place, rows), numbers[paging.items] - np.searchsorted(index.object_rows, rows), strict=True)
    listed = [(*place, int(number)) for place, number in places]
    return "crops", {
        "query": query,
        "paging": paging,
        "crops": listed,
        "lines": site.pending(one[:2] for one in listed),
        "sizes": SIZES,
        "splits": [(split, split) for split in site.version.summary.splits],
    }


def _options(counts: Mapping[str, Mapping[str, int | None]], query: Query) -> dict[str, list[tuple[str, str]]]:
    """The value and the text of each filter's choices. A selected choice is listed even if no sample has it."""
    return {
        name: [
            (value, value if count is None else f"{value} ({count:,})")
            for value, count in sorted((dict.fromkeys(getattr(query, name), 0) | dict(found)).items())
            if value
        ]
        for name, found in counts.items()
    }


def _choices(site: Site) -> dict[str, dict[str, int | None]]:
    """The filters' choices as the summary has them, without their counts."""
    summary = site.version.summary
    choices: dict[str, Iterable[str]] = {
        "split": summary.splits,
        "status": [*+Counter(summary.samples), WITHHELD],
        "source": [one.name for one in summary.sources],
        "label": [one.name for one in summary.classes if one.objects],
        "rule": summary.findings,
        "action": [one.action for one in summary.rules],
    }
    return {name: dict.fromkeys(listed) for name, listed in choices.items()}
