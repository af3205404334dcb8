"""Supervisely's shapes, tags and datasets."""

import base64
import json
import math
import zlib

import pytest
from drawing import SPOT, Folder, photo, saved
from harness import judged
from masking import CORNER, ids
from PIL import Image

from shardsmith.errors import ConfigError

FOX = {"classTitle": "fox", "geometryType": "rectangle", "points": {"exterior": [[8, 12], [39, 35]]}}


@pytest.fixture
def raw(tmp_path):
    return Folder(tmp_path / "raw")


def put(raw, dataset, name, *objects, tags=()):
    raw.put(f"{dataset}/img/{name}", photo(dataset + name))
    document = {"size": {"width": 96, "height": 64}, "tags": tags, "objects": objects}
    raw.put(f"{dataset}/ann/{name}.json", json.dumps(document))


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def bitmap(pack=zlib.compress):
    image = Image.new("P", (30, 20), 1)
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.putpixel((0, 0), 0)
    data = base64.b64encode(pack(saved(image, "PNG", transparency=0))).decode()
    return {"classTitle": "owl", "geometryType": "bitmap", "bitmap": {"origin": [60, 40], "data": data}}


@pytest.mark.parametrize("pack", [zlib.compress, bytes])
def test_holes_and_bitmaps_give_their_pixels(raw, pack):
    hole = (16, 20, 32, 30)
    points = {"exterior": ring(*SPOT), "interior": [ring(*hole)]}
    put(raw, "ds", "a.jpg", FOX | {"geometryType": "polygon", "points": points}, bitmap(pack))
    wanted = ids((1, SPOT), (0, hole), (2, CORNER), (0, (60, 40, 61, 41)))
    assert judged(raw.root, task="segmentation").masks == {"ds/img/a.jpg": wanted.tolist()}


def test_meta_gives_the_classes_and_the_names_of_a_graphs_nodes(raw):
    graph = {"title": "pose", "shape": "graph", "geometry_config": {"nodes": {"1": {"label": "nose"}}}}
    raw.put("meta.json", json.dumps({"classes": [{"title": "owl"}, {"title": "fox", "shape": "rectangle"}, graph]}))
    nodes = {"classTitle": "pose", "nodes": {"1": {"loc": [10, 14]}}, "instance": "x"}
    turned = {
        "classTitle": "owl",
        "geometryType": "oriented_bbox",
        "points": [[50, 20], [69, 29]],
        "angle": math.pi / 2,
    }
    put(raw, "ds", "a.jpg", FOX | {"instance": "x", "tags": [{"name": "confidence", "value": 0.99}]}, nodes, turned)
    put(raw, "ds", "b.jpg", FOX | {"geometryType": "blob"})
    found = judged(raw.root)
    assert found.objects == {"ds/img/a.jpg": [("fox", SPOT), ("owl", (55, 15, 65, 35))]}
    [fox] = [item for one in found.samples for item in one.objects if item.keypoints]
    assert (fox.keypoint_names, fox.keypoints, fox.score) == (("nose",), (10, 14, 2), 0.99)
    assert (found.class_ids["owl"], found.class_ids["fox"], found.layout.side_files) == (1, 2, {"meta.json"})
    assert "'blob' is not a known shape" in found.message("ds/img/b.jpg")


@pytest.mark.parametrize(
    "wanted",
    [
        {"Training": "train", "val/datasets/north": "val"},
        {"foxes_train": "train", "foxes_test": "test"},
        {"ds0": "train", "test_tubes": "train"},
    ],
)
def test_datasets_are_splits_where_their_names_say_so(raw, wanted):
    for dataset in wanted:
        put(raw, dataset, "a.jpg", FOX)
    assert judged(raw.root).splits == {f"{dataset}/img/a.jpg": split for dataset, split in wanted.items()}


def test_tags_give_splits_and_labels(raw):
    raw.put("meta.json", json.dumps({"classes": [], "tags": [{"name": name} for name in ("train", "val", "kind")]}))
    put(raw, "ds", "a.jpg", tags=[{"name": "val"}, {"name": "kind", "value": "train"}])
    found = judged(raw.root)
    assert (found.objects, found.splits) == ({"ds/img/a.jpg": ["train"]}, {"ds/img/a.jpg": "val"})
    put(raw, "ds", "a.jpg", tags=[{"name": "night", "value": None}, {"name": "kind", "value": "fox"}])
    with pytest.raises(ConfigError, match="which tag is the class, of 'kind', 'tags'"):
        judged(raw.root)
    assert judged(raw.root, source={"columns": {"label": "tags"}}).objects == {"ds/img/a.jpg": ["night"]}
    assert judged(raw.root, task="multilabel").objects == {"ds/img/a.jpg": ["night", "kind/fox"]}


def test_one_object_among_many_tagged_images_is_not_overlooked(raw):
    for number in range(40):
        put(raw, "ds", f"{number}.jpg", *[FOX][: number == 7], tags=["day"])
    found = judged(raw.root)
    assert (found.objects["ds/img/7.jpg"], found.samples[0].fields[0].name) == ([("fox", SPOT)], "day")


def test_renamed_folders_are_paired_by_the_names_of_their_files(raw):
    put(raw, "ds", "a.jpg", FOX)
    (raw.root / "ds/img").rename(raw.root / "photos")
    (raw.root / "ds/ann").rename(raw.root / "labels")
    assert judged(raw.root).objects == {"photos/a.jpg": [("fox", SPOT)]}
