"""Small pieces of Beam that both jobs use."""

import gc
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import apache_beam as beam

if TYPE_CHECKING:  # The verify job has no use for the readers and the rules that it loads.
    from shardsmith.pipeline.spec import BuildSpec

# Beam would choose coders from the core's type annotations, and it cannot follow their unions.
beam.typehints.disable_type_annotations()

# A job makes millions of small objects and no cycles. So it has little use for the garbage collector.
gc.set_threshold(50_000)

tagged = beam.pvalue.TaggedOutput


def all_tagged(tag: str, values: Iterable[Any]) -> Iterator[Any]:
    return (tagged(tag, value) for value in values)


class Step(beam.PTransform):  # type: ignore[misc]
    """A step of the build job. Beam's graph shows it under the name of its class."""

    def __init__(self, spec: "BuildSpec") -> None:
        super().__init__()
        self.spec = spec


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def spread(items: beam.PCollection) -> beam.PCollection:
    """Spreads distinct items over the workers. With Reshuffle's random keys, a retry could drop or repeat one."""
    return items | beam.Map(lambda item: (repr(item), item)) | beam.GroupByKey() | beam.FlatMap(lambda group: group[1])
