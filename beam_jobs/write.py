"""The write job's graph: the samples that have changed go to their parts, and each part is written."""

from collections.abc import Iterator

import apache_beam as beam

from beam_jobs import progress
from beam_jobs.parcels import Batch, Group, grouped, in_batches
from beam_jobs.transforms import spread
from shardsmith.report.material import Figures
from shardsmith.write import stage
from shardsmith.write.samples import changed_samples
from shardsmith.write.spec import WriteSpec, Written


def graph(pipeline: beam.Pipeline, spec: WriteSpec) -> None:
    (
        pipeline
        | beam.Impulse()
        | "Pages" >> beam.FlatMap(lambda _, spec: [*spec.plan.shards.changed.numbers(), None], spec)
        | spread()
        | "Send" >> beam.FlatMap(_send, spec)
        | "ByPart" >> grouped()
        | "Write" >> beam.Map(_write, spec)
        | "Total" >> beam.CombineGlobally(stage.merged)
        | "Finish" >> beam.Map(stage.finish, spec)
    )


def _send(page: int | None, spec: WriteSpec) -> Iterator[Batch]:
    """Batches of the changed samples in a page, each sample keyed by the part that it goes to.

    If `page` is None, it gives the placeholder `(part, None)` for every part, so that a part without changed samples is
    written too.
    """
    if page is None:
        return in_batches((part, None) for part in spec.plan.shards.decisions.numbers())
    return in_batches(changed_samples(page, spec))


def _write(part: tuple[int, Group], spec: WriteSpec) -> tuple[Written, Figures]:
    result, decisions = stage.write_part(part[0], filter(None, part[1]), spec), spec.plan.shards.decisions
    progress.advance(progress.WRITE, decisions.rows / decisions.pages)
    return result
