"""Small pieces of Beam that the jobs share."""

import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardsmith.io.scratch import Pages

# Beam would choose coders from the core's type annotations, and it cannot follow their unions.
beam.typehints.disable_type_annotations()
# A job makes millions of small objects and no cycles. So it has little use for the garbage collector.
gc.set_threshold(50_000)

tagged = beam.pvalue.TaggedOutput


def all_tagged(tag: str, values: Iterable[Any]) -> Iterator[Any]:
    return (tagged(tag, value) for value in values)


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def spread(items: beam.PCollection) -> beam.PCollection:
    """Spreads distinct items over the workers. With Reshuffle's random keys, a retry could drop or repeat one."""
    return items | beam.Map(lambda item: (repr(item), item)) | beam.GroupByKey() | beam.FlatMap(lambda group: group[1])


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def page_numbers(pipeline: beam.Pipeline, pages_of: Callable[[Any], Pages], spec: object) -> beam.PCollection:
    """The numbers of the pages that `pages_of` picks from a job's spec, spread over the workers."""
    return pipeline | beam.Impulse() | beam.FlatMap(lambda _, spec: pages_of(spec).numbers(), spec) | spread()
