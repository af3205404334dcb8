"""The check job's graph: two rounds of pairing, after each of which the samples are checked and stored."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_jobs import progress
from beam_jobs.parcels import Group, grouped, in_batches
from beam_jobs.transforms import all_tagged, page_numbers
from shardsmith.examine import groups
from shardsmith.examine.cache import DeltaFiles
from shardsmith.examine.groups import CheckSpec
from shardsmith.io.scratch import save_result
from shardsmith.model.samples import PairedSample


def graph(pipeline: beam.Pipeline, spec: CheckSpec) -> None:
    first = (
        pipeline
        | "Pages" >> page_numbers(lambda spec: spec.entries, spec)
        | "Send" >> beam.FlatMap(lambda number, spec: in_batches(groups.send_page(number, spec)), spec)
        | "ByPath" >> grouped()
        | "FirstRound" >> beam.FlatMap(_first_round, spec).with_outputs("leftovers", main="stored")
    )
    second = first.leftovers | "ByName" >> grouped() | "SecondRound" >> beam.Map(_second_round, spec)
    (
        [first.stored, second]
        | beam.Flatten()
        | "Total" >> beam.CombineGlobally(DeltaFiles.merged)
        | "Finish" >> beam.Map(lambda stored, spec: save_result(stored, spec.entries.folder), spec)
    )


def _first_round(bucket: tuple[int, Group], spec: CheckSpec) -> Iterator[Any]:
    paired, leftovers = groups.first_round(list(bucket[1]), spec)
    yield from all_tagged("leftovers", in_batches(groups.send_leftovers(leftovers, spec)))
    yield _checked(paired, 0, bucket[0], spec)


def _second_round(bucket: tuple[int, Group], spec: CheckSpec) -> DeltaFiles:
    return _checked(groups.second_round(bucket[1]), 1, bucket[0], spec)


def _checked(paired: list[tuple[int, PairedSample]], pairing_round: int, bucket: int, spec: CheckSpec) -> DeltaFiles:
    stored = groups.check_and_store(paired, pairing_round, bucket, spec)
    progress.advance(progress.CHECK, len({key for key, _ in paired}))
    return stored
