"""The embed job: each page of pictures and boxes becomes one file of the cache, so a killed job loses little."""

import itertools
from collections.abc import Iterator

import numpy as np

from shardsmith.audit.cache import EmbedSpec, save_embeddings
from shardsmith.audit.crops import square_of
from shardsmith.audit.network import network_of
from shardsmith.images import pixels
from shardsmith.io.parquet import rows_in
from shardsmith.records.lookup import records_at
from shardsmith.tfrecord.reading import image_in

_BATCH = 32


def embed_page(number: int, spec: EmbedSpec) -> Iterator[int]:
    """Embeds one page into the cache, and yields each batch's size. A page has records of one shard, in order."""
    page, network, found = spec.pages.page(number), network_of(spec.model), []
    boxes: dict[tuple[int, int, str], list[list[float] | None]] = {}
    for offset, length, xxh3, box in rows_in(page.select(["offset", "length", "record_xxh3", "box"])):
        boxes.setdefault((offset, length, xxh3), []).append(box)

    def pictures() -> Iterator[np.ndarray]:
        records = records_at(f"{spec.version}/{page['shard'][0].as_py()}", list(boxes))
        for record, own in zip(records, boxes.values(), strict=True):
            image = pixels.opened_record(image_in(record)).convert("RGB")
            yield from (square_of(image, box, network.side) for box in own)

    waiting = pictures()
    while batch := list(itertools.islice(waiting, _BATCH)):
        found.append(network.embeddings(batch))
        yield len(batch)
    save_embeddings(spec.cache, page["key"].to_numpy(), np.concatenate(found))
