"""One sample that passes a limit is quarantined, and the build goes on."""

import io
import json
import tarfile
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from drawing import HEIGHT, SPOT, WIDTH, Folder, landscape, photo, saved
from exporting import CLASSIFICATION, DETECTION, Shot, example, imagenet, write_records
from harness import build, judged
from masking import TWO, add, grey
from PIL import Image

from shardsmith.errors import ConfigError, DataError
from shardsmith.images import class_masks

HUGE = "A" * 200_000
SQUARE = [8, 12, 40, 12, 40, 36, 8, 36]
LARGE = (2100, 2100)
LARGE_MASK = saved(Image.new("L", LARGE, 1), "PNG")


@pytest.fixture
def raw(tmp_path):
    return Folder(tmp_path / "raw")


def shots(odd_objects, objects):
    return [
        Shot(stem, "train", (WIDTH, HEIGHT), odd_objects if stem == "odd" else objects) for stem in ("a", "odd", "z")
    ]


def coco(raw, odd=None, image=None, classes=("fox",), size=(WIDTH, HEIGHT), copies=1):
    """Two images with a square each. `odd` and `image` change the second."""
    square = {"category_id": 1, "bbox": [8, 12, 32, 24], "segmentation": [SQUARE], "keypoints": [9, 13, 2]}
    images = [{"id": name, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT} for name in ("a", "odd")]
    images[1] |= {"width": size[0], "height": size[1]} | (image or {})
    document = {
        "images": images,
        "annotations": [square | {"image_id": "a"}, *[square | {"image_id": images[1]["id"]} | (odd or {})] * copies],
        "categories": [{"id": at, "name": name} for at, name in enumerate(classes, 1)],
    }
    raw.put("a.jpg", photo("a"))
    raw.put("odd.jpg", saved(landscape("odd").convert("L").resize(size)))
    raw.put("boxes.json", json.dumps(document))


def assert_only_one_is_quarantined(built, cause):
    assert built.status == "published", built.error
    [sample] = [row for row in built.table("samples") if row["status"] == "quarantined"]
    assert cause in " ".join(
        row["message"] for row in built.table("findings") if row["sample_id"] == sample["sample_id"]
    )
    tables = [built.table(name) for name in ("samples", "objects", "findings")]
    assert "A" * 5000 not in str((tables, built.summary, (built.folder.parents[1] / "catalog.json").read_text()))


@pytest.mark.parametrize("name", DETECTION)
def test_huge_class_name_quarantines_its_sample_in_every_format(raw, name):
    DETECTION[name](raw, shots([(HUGE, SPOT)], [("fox", SPOT)]))
    built = build(raw.root)
    assert_only_one_is_quarantined(built, "limits.name_length")
    assert (list(built.classes), len(built.all_records)) == (["fox"], 2)


@pytest.mark.parametrize(("label", "usual"), [(HUGE, "fox"), ("7" * 200_000, "3")], ids=["name", "number"])
def test_huge_label_in_a_list_quarantines_its_sample(raw, label, usual):
    imagenet(raw, shots([label], [usual]))
    assert_only_one_is_quarantined(build(raw.root), "limits.name_length")


@pytest.mark.parametrize(
    ("file", "text"),
    [("classes.txt", "background\nfox\n{}\nowl"), ("classes.csv", "name,id\nbackground,0\nfox,1\n{},2\nowl,3")],
    ids=["list", "table"],
)
def test_huge_class_in_a_table_of_masks_quarantines_the_masks_that_have_it(raw, file, text):
    raw.put(file, text.format(HUGE))
    add(raw, "a", grey(np.minimum(TWO, 1)))
    add(raw, "odd", grey(TWO))
    built = build(raw.root)
    assert_only_one_is_quarantined(built, "limits.name_length")
    assert built.classes == {"background": 0, "fox": 1, "owl": 3}


@pytest.mark.parametrize(("length", "cause"), [(2000, "limits.name_length"), (200_000, "path is longer")])
def test_huge_class_folder_in_an_archive_quarantines_its_images(tmp_path, length, cause):
    with tarfile.open(tmp_path / "raw.tar", "w") as archive:
        for folder in ("fox", "owl", HUGE[:length]):
            member = tarfile.TarInfo(f"{folder}/a.jpg")
            member.size = len(content := photo(folder))
            archive.addfile(member, io.BytesIO(content))
    assert_only_one_is_quarantined(build(tmp_path / "raw.tar"), cause)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ({"id": HUGE}, "limits.name_length"),
        ({"file_name": f"{HUGE}.jpg"}, "there is no image"),
        ({"file_name": "A/" * 100_000 + "b.jpg"}, "there is no image"),
    ],
    ids=["id", "name", "folders"],
)
def test_huge_id_or_file_name_quarantines_its_sample(raw, image, cause):
    coco(raw, image=image)
    assert_only_one_is_quarantined(build(raw.root), cause)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("labels.csv", "filename,label,split\na.jpg,fox,train\nodd.jpg,fox,{}\n", "limits.name_length"),
        ("labels.csv", "filename,label\na.jpg,fox\n{}.jpg,fox\n", "there is no image"),
        (
            "annotations.xml",
            '<annotations><image name="a.jpg"><tag label="fox"/></image>'
            '<image name="odd.jpg" subset="{}"><tag label="fox"/></image></annotations>',
            "limits.name_length",
        ),
    ],
    ids=["csv split", "csv name", "cvat subset"],
)
def test_huge_cell_or_attribute_quarantines_its_sample(raw, file, text, cause):
    for name in ("a", "odd"):
        raw.put(f"{name}.jpg", photo(name))
    raw.put(file, text.format(HUGE))
    assert_only_one_is_quarantined(build(raw.root), cause)


@pytest.mark.parametrize("name", ["masks", "yolo"])
def test_file_of_classes_that_is_too_large_stops_the_build_by_name(raw, name):
    (DETECTION | CLASSIFICATION)[name](raw, shots(*[["1" if name == "masks" else ("fox", SPOT)]] * 2))
    raw.put("classes.txt", "fox\n" * 1_100_000)
    with pytest.raises((ConfigError, DataError), match=r"classes\.txt is larger than"):
        judged(raw.root)


def test_huge_line_of_a_split_list_is_one_missing_sample(voc):
    voc.add("a").split("train", "a", "A/" * 100_000 + "b")
    assert_only_one_is_quarantined(build(voc.root), "neither an image nor an annotation")


SHAPES = {
    "points": ({"segmentation": [[1, 1, 9, 9] * 100_000]}, "limits.points_per_object"),
    "polygons": ({"segmentation": [SQUARE] * 30_000}, "limits.points_per_object"),
    "zigzag": ({"segmentation": [[-900, 0, 900, 60] * 3000]}, "limits.outline_pixels"),
    "far corner": ({"segmentation": [[0, 0, 1e12, 0, 0, 1e12]]}, "far outside"),
}


@pytest.mark.parametrize("settings", [{"output": {"masks": True}}, {"task": "segmentation"}], ids=str)
@pytest.mark.parametrize("name", SHAPES)
def test_huge_outline_quarantines_its_sample(raw, name, settings):
    coco(raw, SHAPES[name][0])
    assert_only_one_is_quarantined(build(raw.root, **settings), SHAPES[name][1])


def test_outlines_count_together_even_if_their_class_is_ignored(raw):
    coco(raw, {"category_id": 2, "segmentation": [[-900, 0, 900, 60] * 1000]}, classes=("fox", "owl"), copies=3)
    built = build(raw.root, task="segmentation", labels={"ignore": ["owl"]})
    assert_only_one_is_quarantined(built, "limits.outline_pixels")


def test_huge_rle_and_huge_list_of_keypoints_quarantine_their_sample(raw, tmp_path):
    runs = {"size": [1100, 1000], "counts": "111" + "0" * 1_099_997}
    coco(raw, {"segmentation": runs}, size=(1000, 1100))
    assert_only_one_is_quarantined(build(raw.root, output={"masks": True}), "limits.runs_per_object")
    coco(raw, {"keypoints": [9, 13, 2] * 200_000})
    built = build(raw.root, tmp_path / "poses", output={"keypoints": True})
    assert_only_one_is_quarantined(built, "limits.keypoints_per_object")
    assert len(built.records["a.jpg"]["image/object/keypoint/x"]) == 1


def test_masks_that_no_record_could_hold_quarantine_their_sample(raw):
    coco(raw, size=(12_000, 12_000), copies=3500)
    found = judged(raw.root, output={"masks": True})
    assert (found.outcomes["odd.jpg"], found.outcomes["a.jpg"]) == (("quarantined", "shapes-too-large"), ("written",))


def test_corner_that_no_float_holds_quarantines_its_sample(raw):
    DETECTION["dota"](raw, shots([("fox", (1, 1, 1e60, 20))], [("fox", SPOT)]))
    assert_only_one_is_quarantined(build(raw.root, output={"oriented": True}), "a corner has a coordinate")


def test_names_and_shapes_at_the_limits_are_written(raw):
    outline = [8, 12, 40, 12] * 49_999 + [40, 36, 8, 36]
    coco(raw, {"segmentation": [outline], "keypoints": [9, 13, 2] * 2000}, classes=("狐" * 1000,))
    built = build(raw.root, output={"masks": True, "keypoints": True})
    assert built.outcomes == {"a.jpg": ("written",), "odd.jpg": ("written",)}


def in_folders(raw, pictures):
    for name, (image, mask) in pictures.items():
        raw.put(f"images/{name}.jpg", image)
        raw.put(f"masks/{name}.png", mask)


def in_records(raw, pictures):
    records = [
        example(encoded=[image], filename=[name], segmentation__class__encoded=[mask])
        for name, (image, mask) in pictures.items()
    ]
    write_records(raw.root / "train.tfrecord", records)


def in_parquet(raw, pictures):
    rows = [
        {"image": {"bytes": image, "path": name}, "mask": {"bytes": mask, "path": name}}
        for name, (image, mask) in pictures.items()
    ]
    pq.write_table(pa.Table.from_pylist(rows), raw.put("train.parquet", b""))


def as_panoptic(raw, pictures):
    segments = [{"id": 0x010101, "category_id": 1}, {"id": 0x020202, "category_id": 1}]
    document = {
        "images": [{"id": name, "file_name": f"{name}.jpg"} for name in pictures],
        "annotations": [{"image_id": name, "file_name": f"{name}.png", "segments_info": segments} for name in pictures],
        "categories": [{"id": 1, "name": "fox"}],
    }
    raw.put("panoptic.json", json.dumps(document))
    for name, (image, mask) in pictures.items():
        raw.put(f"images/{name}.jpg", image)
        raw.put(f"panoptic/{name}.png", mask)


@pytest.mark.parametrize("write", [in_folders, in_records, in_parquet, as_panoptic])
def test_large_mask_of_the_wrong_size_is_refused_by_its_header(raw, write):
    write(raw, {"a": (photo("a"), grey(TWO)), "odd": (photo("odd"), LARGE_MASK)})
    with mock.patch.object(class_masks, "decoded", wraps=class_masks.decoded) as decoded:
        found = judged(raw.root)
    assert sorted(found.outcomes.values()) == [("quarantined", "size-mismatch"), ("written",)]
    assert {call.args[0] == LARGE_MASK for call in decoded.call_args_list} == {False}


def test_large_mask_is_used_once_its_image_fits_or_if_it_is_rescaled(raw):
    in_folders(raw, {"odd": (photo("odd"), LARGE_MASK)})
    assert judged(raw.root).message("images/odd.jpg").startswith("the mask is 2100x2100, but the image is 96x64")
    raw.put("images/odd.jpg", saved(landscape("odd").convert("L").resize(LARGE)))
    assert judged(raw.root).objects == {"images/odd.jpg": ["1"]}
    raw.put("images/odd.jpg", photo("odd"))
    assert judged(raw.root, source={"on_size_mismatch": "rescale"}).objects == {"images/odd.jpg": ["1"]}
