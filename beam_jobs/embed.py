"""The embed job: the pictures and the objects that an audit's cache lacks go through a pretrained model."""

import apache_beam as beam

from beam_jobs import progress
from beam_jobs.transforms import page_numbers
from shardsmith.audit.cache import EmbedSpec
from shardsmith.audit.embed import embed_page


def graph(pipeline: beam.Pipeline, spec: EmbedSpec) -> None:
    pipeline | "Pages" >> page_numbers(lambda spec: spec.pages, spec) | "Embed" >> beam.Map(_embed, spec)


def _embed(number: int, spec: EmbedSpec) -> None:
    for count in embed_page(number, spec):
        progress.advance(progress.EMBED, count)
