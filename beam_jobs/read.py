"""The read job's graph: each page of files becomes entries in the cache."""

import apache_beam as beam

from beam_jobs import progress
from beam_jobs.transforms import page_numbers
from shardsmith.examine.cache import DeltaFiles
from shardsmith.examine.read import ReadSpec, read_page
from shardsmith.io.scratch import save_result


def graph(pipeline: beam.Pipeline, spec: ReadSpec) -> None:
    (
        pipeline
        | "Pages" >> page_numbers(lambda spec: spec.files, spec)
        | "Read" >> beam.Map(_read, spec)
        | "Total" >> beam.CombineGlobally(DeltaFiles.merged)
        | "Finish" >> beam.Map(lambda stored, spec: save_result(stored, spec.files.folder), spec)
    )


def _read(number: int, spec: ReadSpec) -> DeltaFiles:
    stored = read_page(number, spec)
    progress.advance(progress.READ, spec.files.rows / spec.files.pages)
    return stored
