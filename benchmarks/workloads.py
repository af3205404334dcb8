"""Makes the benchmark's sources out of a folder of photographs. Each is made once, and kept."""

import functools
import json
import os
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

VOC_SIZE = (500, 375)
_MOST_PHOTOGRAPHS = 200


@functools.cache
def _photographs(folder: Path) -> list[Image.Image]:
    files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
    opened = (Image.open(file).convert("RGB") for file in files[:_MOST_PHOTOGRAPHS])
    found = [
        one if min(one.size) <= 600 else one.reduce(min(one.size) // 375) for one in opened if min(one.size) >= 250
    ]
    if not found:
        raise SystemExit(f"{folder} holds no JPEG or PNG of 250 pixels a side or more. Name a folder of photographs.")
    return found


def _collage(photos: Path, seed: int, size: tuple[int, int]) -> Image.Image:
    """Four pieces of photographs, so that no two pictures are alike."""
    rng, picture = random.Random(seed), Image.new("RGB", size)
    width, height = (-(-side // 2) for side in size)
    scale = max(1, 120 // width)  # A small picture is a reduced one, and so has the detail of a real thumbnail.
    for corner in ((0, 0), (width, 0), (0, height), (width, height)):
        photo = rng.choice(_photographs(photos))
        left, top = rng.randint(0, photo.width - width * scale), rng.randint(0, photo.height - height * scale)
        picture.paste(photo.crop((left, top, left + width * scale, top + height * scale)).reduce(scale), corner)
    return picture


def _boxes(number: int, size: tuple[int, int]) -> Iterator[tuple[int, tuple[int, int, int, int]]]:
    rng = random.Random(-number)
    for _ in range(rng.randint(1, 5)):
        (xmin, xmax), (ymin, ymax) = (sorted(rng.sample(range(side), 2)) for side in size)
        yield rng.randrange(20), (xmin, ymin, xmax, ymax)


def _annotate(root: Path, number: int, size: tuple[int, int]) -> None:
    objects = (
        f"  <object><name>kind{kind}</name><pose>Frontal</pose><truncated>0</truncated>"
        f"<difficult>0</difficult><bndbox><xmin>{xmin}</xmin><ymin>{ymin}</ymin><xmax>{xmax}</xmax>"
        f"<ymax>{ymax}</ymax></bndbox></object>\n"
        for kind, (xmin, ymin, xmax, ymax) in _boxes(number, size)
    )
    (root / f"Annotations/{number:07}.xml").write_text(
        f"<annotation>\n  <filename>{number:07}.jpg</filename>\n"
        f"  <size><width>{size[0]}</width><height>{size[1]}</height><depth>3</depth></size>\n"
        f"{''.join(objects)}</annotation>\n"
    )


def _photograph(photos: Path, root: Path, number: int) -> None:
    _collage(photos, number, VOC_SIZE).save(root / f"JPEGImages/{number:07}.jpg", quality=95)
    _annotate(root, number, VOC_SIZE)


def _mask(photos: Path, root: Path, number: int) -> None:
    """A palette PNG as VOC has them: an ellipse in each of the photograph's boxes, with a rim that is ignored."""
    mask = Image.new("P", VOC_SIZE)
    mask.putpalette(bytes(at * step % 256 for at in range(256) for step in (37, 91, 151)))
    for kind, box in _boxes(number, VOC_SIZE):
        ImageDraw.Draw(mask).ellipse(box, 1 + kind, 255, 3)
    mask.save(root / f"SegmentationClass/{number:07}.png")


def _small(photos: Path, root: Path, number: int) -> None:
    """Every tenth is one and the same scene with a speck of its own: the worst case for the near-duplicate search."""
    picture = _collage(photos, number if number % 10 else 0, (64, 64))
    picture.paste(
        tuple(number.to_bytes(3)),
        (number // 10 % 61, number // 610 % 61, number // 10 % 61 + 2, number // 610 % 61 + 2),
    )
    picture.save(root / f"JPEGImages/{number:07}.jpg", quality=90)
    _annotate(root, number, (64, 64))


def _alike(photos: Path, root: Path, number: int) -> None:
    """A fixed camera: one scene, with a small piece of another picture somewhere in it."""
    picture, rng = _collage(photos, 0, (64, 64)), random.Random(number)
    picture.paste(_collage(photos, number, (12, 12)), (rng.randrange(52), rng.randrange(52)))
    picture.save(root / f"JPEGImages/{number:07}.jpg", quality=90)
    _annotate(root, number, (64, 64))


def _tiny(photos: Path, root: Path, number: int) -> None:
    folder = root / ("train" if number % 6 else "test") / f"kind{number // 6 % 10}"
    folder.mkdir(parents=True, exist_ok=True)
    _collage(photos, number, (32, 32)).save(folder / f"{number:07}.png")


def _coarse(photos: Path, root: Path, number: int) -> None:
    """An enlarged grey thumbnail. It is quick to decode, so that the time goes to the annotations."""
    _collage(photos, number, (32, 24)).convert("L").resize(VOC_SIZE).save(root / f"images/{number:07}.jpg", quality=30)


def _in_parallel(draw: Callable[[Path, Path, int], None], photos: Path, root: Path, numbers: range) -> None:
    with ProcessPoolExecutor() as pool:
        list(pool.map(functools.partial(draw, photos, root), numbers, chunksize=200))


def _once(make: Callable[[Path, Path, range], None]) -> Callable[[Path, Path, range], Path]:
    def made(photos: Path, work: Path, numbers: range) -> Path:
        root = work / f"{make.__name__}-{numbers.start}-{numbers.stop}"
        if not root.exists():
            shutil.rmtree(draft := root.with_suffix(".draft"), ignore_errors=True)
            draft.mkdir(parents=True)
            make(photos, draft, numbers)
            draft.rename(root)
        return root

    return made


def _voc(draw: Callable[[Path, Path, int], None], photos: Path, root: Path, numbers: range) -> None:
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    _in_parallel(draw, photos, root, numbers)
    write_lists(root, numbers)


def write_lists(root: Path, numbers: Sequence[int]) -> None:
    for split in ("train", "val"):
        lines = (f"{number:07}\n" for number in numbers if (number % 7 == 0) == (split == "val"))
        (root / f"ImageSets/Main/{split}.txt").write_text("".join(lines))


@_once
def photographs(photos: Path, root: Path, numbers: range) -> None:
    _voc(_photograph, photos, root, numbers)


@_once
def masked(photos: Path, root: Path, numbers: range) -> None:
    """The same photographs, with masks in place of their boxes."""
    same = photographs(photos, root.parent, numbers)
    shutil.copytree(same, root, ignore=shutil.ignore_patterns("Annotations"), copy_function=os.link, dirs_exist_ok=True)
    (root / "SegmentationClass").mkdir()
    _in_parallel(_mask, photos, root, numbers)


@_once
def small(photos: Path, root: Path, numbers: range) -> None:
    _voc(_small, photos, root, numbers)


@_once
def alike(photos: Path, root: Path, numbers: range) -> None:
    _voc(_alike, photos, root, numbers)


@_once
def tiny_files(photos: Path, root: Path, numbers: range) -> None:
    _in_parallel(_tiny, photos, root, numbers)


@_once
def tiny_batches(photos: Path, root: Path, numbers: range) -> None:
    """Binary CIFAR-10."""
    for at, name in enumerate([*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]):
        with open(root / f"{name}.bin", "wb") as file:
            for number in numbers[at::6]:
                planes = np.asarray(_collage(photos, number, (32, 32))).transpose(2, 0, 1)
                file.write(bytes([number // 6 % 10]) + planes.tobytes())


@_once
def crowded(photos: Path, root: Path, numbers: range) -> None:
    """One COCO file with 100 boxes an image, at about 120 bytes each."""
    (root / "images").mkdir()
    _in_parallel(_coarse, photos, root, numbers)
    images = [{"id": at, "file_name": f"{at:07}.jpg", "width": VOC_SIZE[0], "height": VOC_SIZE[1]} for at in numbers]
    categories, rng = [{"id": at, "name": f"kind{at}"} for at in range(1, 81)], random.Random(0)
    with open(root / "instances.json", "w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        for at in range(100 * len(numbers)):
            box = [round(rng.uniform(4, side), 2) for side in (350, 250, 140, 120)]
            fields = {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}
            annotation = {"id": at, "image_id": numbers[at // 100], "category_id": rng.randint(1, 80), **fields}
            file.write("," * bool(at) + json.dumps(annotation))
        file.write("]}")
