"""Reads one epoch with the PyTorch loader, for its caller to watch the memory: `python loader_memory.py OUT CACHE`.

It is apart from `streaming.py`, where the imports of the other loaders would count too.
"""

import sys

import shardsmith


def main(out: str, cache: str) -> None:
    dataset = shardsmith.open(out, cache=cache)
    loader = dataset.torch_loader("train", 64, image_size=(224, 224), shuffle=True, num_workers=2)
    assert sum(len(batch["image"]) for batch in loader) == dataset.splits["train"]


if __name__ == "__main__":
    main(*sys.argv[1:])
