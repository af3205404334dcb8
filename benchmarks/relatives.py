"""Prints how many near-duplicates are missed, and which originals are taken for relatives: `relatives.py FOLDER...`.

Each folder has the pictures of one dataset. For each kind of copy, a third of the pictures get one such copy.
"""

import io
import random
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageEnhance

from shardsmith.config.model import Limits
from shardsmith.decide import search
from shardsmith.decide.frames import frame_links
from shardsmith.decide.near_duplicates import near_duplicates
from shardsmith.decide.relatives import components
from shardsmith.images import signatures
from shardsmith.images.inspect import probe


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((max(16, round(image.width * factor)), max(16, round(image.height * factor))))


def cropped(image: Image.Image, share: float) -> Image.Image:
    return image.crop((round(image.width * share), round(image.height * share), image.width, image.height))


COPIES: dict[str, Callable[[Image.Image, random.Random], Image.Image]] = {
    "saved again": lambda image, _: image,
    "resized": lambda image, rng: scaled(image, rng.choice([0.25, 0.5, 0.8, 1.5])),
    "stretched": lambda image, _: image.resize((416, 416)),
    "mirrored or turned": lambda image, rng: image.transpose(rng.choice(list(Image.Transpose))),
    "brightened": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(0.75, 1.25)),
    "cropped by 2%": lambda image, _: cropped(image, 0.02),
    "cropped by 10%": lambda image, _: cropped(image, 0.1),
}


def signature_of_copy(file: Path, kind: str, rng: random.Random) -> bytes:
    COPIES[kind](Image.open(file).convert("RGB"), rng).save(buffer := io.BytesIO(), "JPEG", quality=rng.randint(50, 90))
    return probe(buffer.getvalue(), Limits()).signature


def near_pairs(found: Sequence[bytes]) -> list[tuple[int, int]]:
    page = pa.table({"picture": range(len(found)), "state": [search.State.NEW] * len(found), "signature": found})
    ordered = zip(*search.matches_among(page).sort_by("distance").to_pydict().values(), strict=True)
    return [pair[:2] for pair in near_duplicates(ordered, len(found)).pairs]


def measure(folder: Path) -> None:
    files = sorted(one for one in folder.rglob("*") if one.suffix.lower() in (".jpg", ".jpeg", ".png"))
    originals = [probe(file.read_bytes(), Limits()).signature for file in files]
    print(f"{folder.name}: {len(files)} pictures")
    frames = frame_links([signatures.array_of(pa.chunked_array([originals]))]).tolist()
    for relation, pairs in (("near-duplicates", near_pairs(originals)), ("frames", [(at, at + 1) for at in frames])):
        print(f"  {len(pairs)} pairs of {relation}", *(f"{files[a].name}={files[b].name}" for a, b in pairs[:20]))
    for kind in COPIES:
        rng = random.Random(kind)
        chosen = rng.sample(range(len(files)), len(files) // 3)
        found = [*originals, *(signature_of_copy(files[at], kind, rng) for at in chosen)]
        groups = components(np.array(near_pairs(found), np.int64).reshape(-1, 2).T, len(found))
        print(f"  {kind}: {np.count_nonzero(groups[chosen] != groups[len(files) :])} of {len(chosen)} missed")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        measure(Path(name))
