"""Public datasets, from `shared/data` beside the checkout. Their photographs may not be copied into it."""

import io
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from drawing import Folder, saved
from harness import build, decided, judged
from masking import mask_of
from PIL import Image
from pycocotools.coco import COCO

import shardsmith

DATA = Path(__file__).parents[3] / "shared/data"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA.is_dir(), reason="there is no shared/data folder beside the checkout"),
]


@pytest.mark.parametrize(
    ("folder", "source", "splits", "objects"),
    [
        ("bccd/BCCD", {}, {"train": 205, "val": 87, "test": 72}, 4886),
        ("raccoon", {}, {"train": 160, "test": 40}, 217),
        ("raccoon", {"format": "voc"}, {"train": 200}, 217),
        ("raccoon/data/test.record", {}, {"test": 40}, 44),
        ("labelme_fruit", {}, {"train": 5}, 52),
        ("oracle_mnist", {}, {"test": 3000}, 3000),
    ],
)
def test_counts_are_the_published_ones(tmp_path, folder, source, splits, objects):
    found = judged(DATA / folder, out=tmp_path, source=source)
    assert Counter(sample.split for sample in found.samples if sample.status == "written") == splits
    assert sum(len(sample.kept_objects) for sample in found.samples) == objects


def test_one_dataset_in_nine_forms_gives_the_same_boxes(tmp_path):
    root = DATA / "voc100_multiformat"

    def objects(copy):
        found = judged(root, out=tmp_path, source={"annotations": [str(copy)], "images": str(root / "images")})
        return {Path(name).name: sorted(listed) for name, listed in found.objects.items()}

    wanted = objects(root / "gts/pascalvoc_format")
    assert sum(map(len, wanted.values())) == 273
    for copy in (root / "gts").iterdir():
        found = objects(copy)
        assert len(found) == (10 if "labelme" in copy.name else 100)
        for name, listed in found.items():
            rounded = sorted((label, tuple(map(round, box))) for label, box in listed)
            assert rounded == wanted[name], copy.name


def test_masks_equal_what_pycocotools_decodes(tmp_path):
    built = build(DATA / "tiny_coco", tmp_path, force=False, output={"masks": True})
    assert (built.summary["splits"], built.summary["findings"], built.classes["toothbrush"]) == (
        {"train": 50, "val": 50},
        {"box-conflict": 2, "box-tiny": 1, "image-dark": 1},
        90,
    )
    for split in ("train", "val"):
        truth = COCO(DATA / f"tiny_coco/annotations/instances_{split}2017.json")
        for number, image in truth.imgs.items():
            stored = built.records[f"{split}2017/{image['file_name']}"]["image/object/mask"]
            for png, annotation in zip(stored, truth.imgToAnns[number], strict=True):
                assert np.array_equal(Image.open(io.BytesIO(png)), truth.annToMask(annotation))


def test_copies_of_photographs_share_their_split(tmp_path):
    rng, raw = random.Random(0), Folder(tmp_path / "raw")
    for number, file in enumerate(sorted((DATA / "voc100_multiformat/images").glob("*.jpg"))):
        image, scale = Image.open(file), rng.uniform(0.3, 0.9)
        copy = image.resize([round(side * scale) for side in image.size]).transpose(rng.choice(list(Image.Transpose)))
        raw.put(f"fox/a{number}.jpg", file.read_bytes())
        raw.put(f"owl/b{number}.jpg", saved(copy, quality=rng.randint(50, 90)))
    splits = decided(raw.root, splits={"train": 0.5, "val": 0.5}).splits
    assert [number for number in range(100) if splits[f"fox/a{number}.jpg"] != splits[f"owl/b{number}.jpg"]] == []
    assert 70 < list(splits.values()).count("val") < 130


@pytest.mark.parametrize("name", ["bccd/BCCD", "coal_rock_vocseg", "tiny_coco"])
def test_sound_dataset_passes_the_gate_on_relatives(name, tmp_path):
    assert build(DATA / name, tmp_path, force=False).status == "published"


def test_last_batch_of_bccd_is_kept_dropped_or_padded(tmp_path):
    dataset = shardsmith.open(build(DATA / "bccd/BCCD", tmp_path).folder)
    for remainder, sizes, valid in (("keep", [32, 32, 23], 87), ("drop", [32, 32], 64), ("pad", [32] * 3, 87)):
        flags = [batch["valid"].numpy() for batch in dataset.tf_dataset("val", 32, remainder=remainder)]
        assert (list(map(len, flags)), sum(map(sum, flags))) == (sizes, valid)


def test_class_masks_equal_their_sources(tmp_path):
    built = build(DATA / "coal_rock_vocseg", tmp_path / "voc", force=False)
    assert built.summary["splits"] == {"train": 31, "val": 4}
    for name, record in built.records.items():
        source = DATA / "coal_rock_vocseg" / name.replace("JPEGImages", "SegmentationClass").replace(".jpg", ".png")
        assert np.array_equal(mask_of(record), Image.open(source))

    root = DATA / "coco_panoptic_sample/sample_data"
    built = build(root.parent, tmp_path / "panoptic", force=False, task="segmentation")
    for annotation in json.loads((root / "panoptic_examples.json").read_text())["annotations"]:
        segments = np.asarray(Image.open(root / "panoptic_examples" / annotation["file_name"])) @ (1, 256, 65536)
        wanted = np.full(segments.shape, 255)
        for segment in annotation["segments_info"]:
            wanted[segments == segment["id"]] = segment["category_id"]
        record = built.records[f"sample_data/input_images/{annotation['file_name'][:-4]}.jpg"]
        assert np.array_equal(mask_of(record), wanted)


def test_tiny_coco_builds_with_its_captions(tmp_path):
    built = build(DATA / "tiny_coco", tmp_path, force=False, task="captions")
    assert (built.summary["splits"], built.summary["texts"]) == ({"train": 50, "val": 50}, {"train": 250, "val": 250})
