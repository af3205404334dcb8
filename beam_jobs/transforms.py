"""Small pieces of Beam that both jobs use."""

import apache_beam as beam

# The core's annotations are for mypy. Beam would take them for coders, and cannot follow their unions.
beam.typehints.disable_type_annotations()

tagged = beam.pvalue.TaggedOutput


def batched(size: int) -> beam.PTransform:
    return beam.BatchElements(min_batch_size=size, max_batch_size=size)
