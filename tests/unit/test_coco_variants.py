"""COCO files as tools and people really leave them."""

import base64
import json

import pytest
from drawing import SPOT, Folder, photo, saved, scene
from harness import judged
from PIL import Image

FOX = {"image_id": 1, "category_id": 1, "bbox": [8, 12, 32, 24]}


def document(names=("a.jpg",), annotations=(FOX,)):
    images = [{"id": at, "file_name": name, "width": 96, "height": 64} for at, name in enumerate(names, 1)]
    return {"images": images, "annotations": list(annotations), "categories": [{"id": 1, "name": "fox"}]}


@pytest.fixture
def read(tmp_path):
    raw = Folder(tmp_path / "raw")
    raw.put("a.jpg", photo("a"))

    def reading(content, **settings):
        raw.put("coco.json", json.dumps(content))
        return judged(raw.root, **settings)

    return reading


def test_sections_that_are_keyed_by_id(read):
    keyed = {key: {str(at): item for at, item in enumerate(items, 1)} for key, items in document().items()}
    assert read(keyed).objects == {"a.jpg": [("fox", SPOT)]}


def test_captions_among_the_boxes_are_left_unused(read):
    found = read(document(annotations=[FOX, {"image_id": 1, "caption": "A fox."}]))
    assert (found.objects, found.layout.notes) == (
        {"a.jpg": [("fox", SPOT)]},
        ("Left unused: the captions in coco.json. They are for --task captions.",),
    )


def test_lone_surrogate_does_not_refuse_the_file(read):
    assert read({"info": {"description": "cut \ud83d"}, **document()}).objects == {"a.jpg": [("fox", SPOT)]}


def test_box_that_cvat_has_turned_gives_its_envelope(read):
    turned = FOX | {"attributes": {"rotation": 90}}
    assert read(document(annotations=[turned])).objects == {"a.jpg": [("fox", (12, 8, 36, 40))]}


def test_keypoint_outside_the_image_becomes_unlabelled(read):
    found = read(document(annotations=[FOX | {"keypoints": [10, 20, 2, 120, 20, 2]}]), output={"keypoints": True})
    assert found.outcomes == {"a.jpg": ("written", "keypoint-outside-image")}
    assert found.samples[0].objects[0].keypoints == (10, 20, 2, 0, 0, 0)


def test_polygon_with_a_wild_corner_is_unreadable(read):
    found = read(document(annotations=[FOX | {"segmentation": [[8, 12, 40, 12, 4e9, 36]]}]), output={"masks": True})
    assert found.outcomes == {"a.jpg": ("quarantined", "mask-unreadable")}


def test_bare_names_in_two_folders_that_recur_among_masks(tmp_path):
    raw, names = Folder(tmp_path / "raw"), {"train": ["a.png", "b.png", "c.png"], "val": ["d.png", "e.png"]}
    wanted = {f"{split}_images/{name}": split for split in names for name in names[split]}
    for path in wanted:
        raw.put(path, saved(scene(path), "PNG"))
        raw.put(path.replace("images", "masks"), saved(Image.new("L", (96, 64)), "PNG"))
    every = [*names["train"], *names["val"]]
    raw.put("coco.json", json.dumps(document(every, [FOX | {"image_id": at} for at in range(1, 6)])))
    found = judged(raw.root)
    assert (found.splits, set(found.outcomes.values())) == (wanted, {("written",)})


def test_blank_labelme_mask_is_called_one(tmp_path):
    raw, blank = Folder(tmp_path / "raw"), base64.b64encode(saved(Image.new("L", (4, 4)), "PNG")).decode()
    raw.put("a.jpg", photo("a"))
    shape = {"label": "fox", "shape_type": "mask", "points": [[1, 1], [4, 4]], "mask": blank}
    raw.put("a.json", json.dumps({"shapes": [shape], "imagePath": "a.jpg"}))
    assert "a blank mask shape marks no area" in judged(raw.root).message("a.jpg")
