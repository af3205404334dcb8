"""Chooses the samples of a trial, which is a build with `limit`."""

import heapq
from collections.abc import Iterable

from msgspec.structs import replace

from shardsmith.records import order
from shardsmith.rules.base import RuleSettings
from shardsmith.samples import PairedSample


def trial_keys(samples: Iterable[PairedSample], rules: RuleSettings) -> list[int]:
    """A trial takes the samples with the least of these keys, of those that are likely to be written."""
    return [
        order.trial_key(one.id)
        for one in samples
        if one.image and (one.annotation or one.is_background) and (one.splits or not one.needs_list)
        if one.id not in rules.exclude
    ]


def least_keys(batches: Iterable[list[int]], limit: int) -> list[int]:
    return heapq.nsmallest(limit, (key for batch in batches for key in batch))


def within_limit(samples: Iterable[PairedSample], taken: list[int]) -> list[PairedSample]:
    last = taken[-1] if taken else 1 << 64
    return [replace(one, is_beyond_limit=True) if order.trial_key(one.id) > last else one for one in samples]
