"""Built versions that the tests of the loaders, the readers and the examples share."""

import json

import numpy as np
from drawing import Folder, Voc, photo, saved, scene, thing
from harness import build
from masking import ids, paletted

SPOTS = {"fox": (8, 12, 40, 36), "owl": (50, 4, 90, 60)}


def detection(folder, **settings):
    """87 records in val, in two shards and all of one size. Those in train differ in size, and one has no object."""
    voc, names = Voc(folder / "raw"), [f"v{number}" for number in range(87)]
    for number, name in enumerate(names):
        voc.add(name, [thing(extra="<difficult>1</difficult>"), *[thing("owl", SPOTS["owl"])] * (number % 3 == 0)])
    voc.add("grey", image=saved(scene("grey").convert("L"))).add("empty", []).add("cut", image=photo("cut")[:900])
    voc.add(
        "wide",
        [thing(box=(8, 12, 201, 36))],
        image=saved(scene("wide", size=(200, 50)), "PNG"),
        size=(200, 50),
        extension="png",
    )
    voc.split("val", *names).split("train", "grey", "empty", "wide", "cut")
    return build(voc.root, on_beam=True, **settings | {"output": {"shard_size": "100kB", **settings.get("output", {})}})


def shapes(folder):
    """Masks, corners and keypoints, and class ids with gaps. Each object is its image's white patch."""
    raw, outline = Folder(folder / "raw"), [8, 12, 40, 12, 40, 36, 8, 36]
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 96, "height": 64} for n in range(5)]
    fields = {"bbox": [8, 12, 32, 24], "segmentation": [outline], "keypoints": [24, 16, 2, 0, 0, 0]}
    objects = [{"image_id": n, "category_id": category, **fields} for n in range(4) for category in (3, 7)[: 1 + n % 2]]
    for image in images:
        raw.put(image["file_name"], photo(image["file_name"]))
    categories = [{"id": 3, "name": "fox"}, {"id": 7, "name": 'owl, "é"'}]
    raw.put("coco.json", json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return build(raw.root, on_beam=True, output={"masks": True, "keypoints": True, "oriented": True})


def cifar(folder):
    """Binary CIFAR-10 that can be learned: a class has its own colour, under noise."""
    raw, rng = Folder(folder / "raw"), np.random.default_rng(0)
    colours = rng.integers(0, 180, (10, 3, 1))
    for name, count in (("data_batch_1", 400), ("test_batch", 70)):
        labels = np.arange(count) % 10
        pixels = colours[labels] + rng.integers(0, 60, (count, 3, 1024))
        raw.put(f"{name}.bin", np.hstack([labels[:, None], pixels.reshape(count, -1)]).astype(np.uint8).tobytes())
    return build(raw.root, on_beam=True)


def segmentation(folder):
    """Masks that can be learned: class 1 is the white patch, with a rim that is ignored."""
    raw = Folder(folder / "raw")
    raw.put("classes.txt", "ground\npatch\nunused\n")
    for number in range(10):
        spot, split = (8 + 4 * number, 12, 40 + 4 * number, 36), "val" if number < 3 else "train"
        raw.put(f"images/{split}/{number}.jpg", saved(scene(str(number), spot)))
        raw.put(f"masks/{split}/{number}.png", paletted(ids((255, (spot[0] - 1, 11, spot[2] + 1, 37)), (1, spot))))
    return build(raw.root, on_beam=True)


def multilabel(folder):
    raw = Folder(folder / "raw")
    raw.put("labels.csv", "filename,owl,fox,bat\nboth.jpg,1,1,0\none.jpg,0,1,0\nnone.jpg,0,0,0\n")
    for name in ("both.jpg", "one.jpg", "none.jpg"):
        raw.put(name, photo(name))
    return build(raw.root, on_beam=True, task="multilabel")
