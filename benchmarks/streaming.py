"""The PyTorch loader beside LitData and WebDataset, with the same JPEGs, decoding and resizing.

`python streaming.py pack FOLDER` copies the version in FOLDER/shardsmith to the formats of the other two.
`python streaming.py NAME FOLDER CACHE` prints the seconds to the first batch, and those of two epochs, as JSON.
"""

import io
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import litdata
import numpy as np
import psutil
import torch
import webdataset
from litdata.streaming.downloader import GCPDownloader
from measure import resident_sizes
from obstore.store import HTTPStore
from PIL import Image

import shardsmith

SIZE, BATCH, WORKERS, SHARDS = (224, 224), 64, 2, 16


def decoded(sample: dict[str, Any]) -> dict[str, Any]:
    image = Image.open(io.BytesIO(sample["jpg"])).convert("RGB").resize(SIZE, Image.Resampling.BILINEAR)
    return {"image": torch.from_numpy(np.array(image)).movedim(-1, 0).contiguous()}


def pictures(folder: str) -> Iterator[dict[str, bytes]]:
    for sample in shardsmith.open(f"{folder}/shardsmith").samples("train", encoded=True):
        yield {"jpg": sample["image"]}


def pack(folder: str) -> None:
    litdata.optimize(pictures, [folder], output_dir=f"{folder}/litdata", chunk_bytes="64MB", num_workers=1)
    os.mkdir(f"{folder}/webdataset")
    tars = [webdataset.TarWriter(f"{folder}/webdataset/{number}.tar") for number in range(SHARDS)]
    for number, sample in enumerate(pictures(folder)):
        tars[number % SHARDS].write({"__key__": str(number), **sample})
    for tar in tars:
        tar.close()


def emulated(bucket: str) -> str:
    return f"{os.environ['STORAGE_EMULATOR_HOST']}/download/storage/v1/b/{bucket}/o"


def emulated_store(_: GCPDownloader, bucket: str) -> HTTPStore:
    return HTTPStore.from_url(emulated(bucket), client_options={"allow_http": True})


def loader_of(name: str, folder: str, cache: str) -> Any:
    """Each shuffles, and keeps what it reads from a bucket in `cache`."""
    uri, is_remote = f"{folder}/{name}", folder.startswith("gs://")
    if name == "shardsmith":
        dataset = shardsmith.open(uri, cache=cache)
        return dataset.torch_loader("train", BATCH, image_size=SIZE, shuffle=True, num_workers=WORKERS)
    if name == "litdata":
        GCPDownloader._get_store = emulated_store  # Its prefetching client does not know of emulators.
        chunks = litdata.StreamingDataset(uri, cache if is_remote else None, shuffle=True, transform=decoded)
        return litdata.StreamingDataLoader(chunks, batch_size=BATCH, num_workers=WORKERS)
    pattern = (emulated("data") + "/webdataset" if is_remote else uri) + "/{}.tar"
    tars = webdataset.WebDataset(
        [pattern.format(number) for number in range(SHARDS)],
        shardshuffle=SHARDS,
        cache_dir=cache if is_remote else None,
    )
    return torch.utils.data.DataLoader(tars.shuffle(1000).map(decoded), BATCH, num_workers=WORKERS)


def timed(name: str, folder: str, cache: str) -> dict[str, float]:
    start, found = time.perf_counter(), {}
    loader = loader_of(name, folder, cache)
    for epoch in ("first epoch", "second epoch"):
        found["images"] = 0.0
        for step, batch in enumerate(loader):
            found.setdefault("first batch", time.perf_counter() - start)
            found["images"] += len(batch["image"])
            if step % 20 == 19:
                found["GB"] = max(found.get("GB", 0), sum(resident_sizes(psutil.Process())) / 1e9)
        found[epoch], start = time.perf_counter() - start, time.perf_counter()
    return found


if __name__ == "__main__":
    if sys.argv[1] == "pack":
        pack(sys.argv[2])
    else:
        print(json.dumps(timed(*sys.argv[1:])))
