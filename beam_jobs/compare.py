"""The compare job's graph: pictures' signatures go to a bucket of each search tree, and are compared within it."""

import apache_beam as beam

from beam_jobs.transforms import page_numbers
from shardsmith.decide.search import Matches, SearchSpec, by_bucket, save_matches
from shardsmith.io.scratch import save_result


def graph(pipeline: beam.Pipeline, spec: SearchSpec) -> None:
    (
        pipeline
        | "Pages" >> page_numbers(lambda spec: spec.pictures, spec)
        | "Send" >> beam.FlatMap(lambda number, spec: by_bucket(number, spec.pictures), spec)
        | "ByBucket" >> beam.GroupByKey()
        | "Compare" >> beam.Map(lambda bucket, spec: save_matches(bucket[0], bucket[1], spec), spec)
        | "Total" >> beam.CombineGlobally(Matches.merged)
        | "Finish" >> beam.Map(lambda found, spec: save_result(found, spec.folder), spec)
    )
