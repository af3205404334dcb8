"""Label Studio, VGG Image Annotator, Create ML and Hugging Face, beyond what every format owes."""

import io
import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from drawing import SPOT, Folder, landscape, photo, saved
from harness import judged
from masking import TWO, grey, ids

from shardsmith.errors import ConfigError, DataError

SIZE = {"original_width": 96, "original_height": 64}
RECTANGLE = {"x": 25, "y": 25, "width": 50, "height": 25}
XYWH = {"box_layout": "xywh"}
FOX = [("fox", (24, 16, 72, 32))]


@pytest.fixture
def read(tmp_path):
    raw = Folder(tmp_path / "raw")
    raw.put("a.jpg", photo("a"))

    def reading(document, file="export.json", **settings):
        raw.put(file, document if isinstance(document, str) else json.dumps(document))
        return judged(raw.root, **settings)

    reading.raw = raw
    return reading


def task(*values, image="/data/upload/1/a.jpg"):
    results = [{"id": "same" if "labels" in one or one == RECTANGLE else "", "value": one, **SIZE} for one in values]
    return {"id": 1, "annotations": [{"result": results}], "data": {"image": image}}


def brush(mask):
    """Packs RGBA pixels as Label Studio does, with single values in runs that do not repeat."""
    bits = f"{mask.size * 4:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    flat = np.dstack([mask * 0, mask * 0, mask * 0, mask * 255]).ravel().tolist()
    for value, run in itertools.groupby(flat):
        length = len(list(run))
        bits += f"000000{value:08b}" if length == 1 else f"111{length - 1:016b}{value:08b}"
    return [int(bits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(bits), 8)]


def test_label_studio_shapes(read):
    found = read(
        [
            task(
                RECTANGLE,
                RECTANGLE | {"labels": ["fox"]},
                {"x": 50, "y": 50, "radiusX": 25, "radiusY": 12.5, "ellipselabels": ["egg"]},
                {"format": "rle", "rle": brush(ids((1, SPOT))), "brushlabels": ["owl"]},
                {"x": 5, "y": 5, "width": 1, "keypointlabels": ["eye"]},
                {"choices": ["sunny"]},
            )
        ]
    )
    assert found.objects == {"a.jpg": [*FOX, ("egg", (24, 24, 72, 40)), ("owl", SPOT)]}
    assert found.outcomes == {"a.jpg": ("written", "shape-unsupported")}


def test_label_studio_brush_gives_its_pixels_or_a_finding(read):
    rle = brush(ids((1, SPOT)))
    assert read([task({"rle": rle, "brushlabels": ["owl"]})], task="segmentation").masks == {
        "a.jpg": ids((1, SPOT)).tolist()
    }
    for broken in (rle[:-9], [255] * 40, [300], "x"):
        assert "is not a mask of 96x64" in read([task({"rle": broken, "brushlabels": ["owl"]})]).message("a.jpg")


def test_label_studio_json_min_takes_the_latest_annotation(read):
    def item(label, day):
        regions = [RECTANGLE | SIZE | {"rectanglelabels": [label]}]
        return {
            "image": "s3://b/a.jpg",
            "id": 1,
            "label": regions,
            "annotation_id": day,
            "updated_at": f"2026-01-0{day}",
        }

    assert read([item("fox", 2), item("owl", 1)]).objects == {"a.jpg": FOX}
    choices = {"image": "a.jpg", "id": 1, "annotation_id": 1, "weather": {"choices": ["rain", "fog"]}, "site": "north"}
    with pytest.raises(ConfigError, match="not clear which field is the class, of 'site', 'weather'"):
        read([choices])
    found = read([choices], task="multilabel", source={"columns": {"label": "weather"}})
    assert found.objects == {"a.jpg": ["rain", "fog"]}


def test_label_studio_names_that_keep_their_prefix_or_repeat(read):
    names = ("day/0badf00d-b.jpg", "night/0badf00d-b.jpg")
    for name in names:
        read.raw.put(name, photo(name))
    tasks = [task(RECTANGLE | {"rectanglelabels": [name[:3]]}, image=f"https://host/x/{name}?sig=1") for name in names]
    assert read(tasks).objects == {name: [(name[:3], FOX[0][1])] for name in names}


def test_broken_export_refuses_unless_the_source_built_without_it(read):
    cut = json.dumps([task(RECTANGLE | {"rectanglelabels": ["fox"]})])[:-3]
    with pytest.raises(DataError, match=r"export\.json: not valid JSON"):
        read(cut)
    found = read("filename,label\na.jpg,fox\n", "labels.csv")
    assert (found.objects, "export.json: not valid JSON" in found.layout.notes[0]) == ({"a.jpg": ["fox"]}, True)


def via(*attributes, shape=None):
    shape = shape or {"name": "rect", "x": 24, "y": 16, "width": 48, "height": 16}
    regions = {str(at): {"shape_attributes": shape, "region_attributes": one} for at, one in enumerate(attributes)}
    return {"a.jpg1": {"filename": "a.jpg", "regions": regions}}


def test_via_class_is_the_one_attribute_or_is_asked_for(read):
    assert read(via({"kind": {"fox": True, "owl": False}, "note": ""})).objects == {"a.jpg": FOX}
    assert read(via({}, shape={"name": "circle", "cx": 20, "cy": 20, "r": 5})).objects == {
        "a.jpg": [("object", (15, 15, 25, 25))]
    }
    with pytest.raises(ConfigError, match="which region attribute is the class, of 'age', 'kind'"):
        read(both := via({"kind": "fox", "age": "young"}))
    assert read(both, source={"columns": {"label": "kind"}}).objects == {"a.jpg": FOX}


def test_via_csv(read):
    header = "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes\n"
    row = 'a.jpg,1,"{}",1,0,"{""name"":""rect"",""x"":24,""y"":16,""width"":48,""height"":16}","{""kind"":""fox""}"\n'
    assert read(header + row, "via.csv").objects == {"a.jpg": FOX}


def test_create_ml_with_a_file_for_each_image(read):
    box = {"label": "fox", "coordinates": {"x": 48, "y": 24, "width": 48, "height": 16}}
    assert read([{"image": "a.jpg", "verified": False, "annotations": [box]}], "a.json").objects == {"a.jpg": FOX}


def test_hugging_face_metadata_as_csv_and_with_several_labels(read):
    cell = "\"{'bbox': [[24, 16, 48, 16]], 'category': ['fox']}\""
    assert read(f"file_name,objects\na.jpg,{cell}\n", "metadata.csv", source=XYWH).objects == {"a.jpg": FOX}
    (read.raw.root / "metadata.csv").unlink()
    found = read(
        {"file_name": "a.jpg", "labels": [1, 0]},
        "metadata.jsonl",
        task="multilabel",
        labels={"classes": ["fox", "owl"]},
    )
    assert found.objects == {"a.jpg": ["owl", "fox"]}


def parquet(tmp_path, features=None, **columns):
    count = len(next(iter(columns.values())))
    table = pa.table({"image": [{"bytes": photo(str(at)), "path": f"{at}.jpg"} for at in range(count)], **columns})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features or {}}})})
    pq.write_table(table, content := io.BytesIO())
    return Folder(tmp_path / "raw").put("data/validation-00000-of-00001.parquet", content.getvalue())


NAMES = {"_type": "ClassLabel", "names": ["owl", "fox"]}


def test_hugging_face_parquet_for_each_task(tmp_path):
    root = parquet(tmp_path, {"label": NAMES}, label=[1, -1, 7]).parents[1]
    found = judged(root)
    assert (found.objects, found.splits, found.class_ids) == (
        {"0.jpg": ["fox"]},
        {"0.jpg": "val"},
        {"owl": 0, "fox": 1},
    )
    assert [found.outcomes[name] for name in ("1.jpg", "2.jpg")] == [
        ("skipped", "annotation-missing"),
        ("quarantined", "label-unknown"),
    ]
    objects = [{"bbox": [[24, 16, 48, 16]], "category": [1]}, {"bbox": [], "category": []}]
    parquet(tmp_path, {"objects": {"category": {"_type": "List", "feature": NAMES}}}, objects=objects, image_id=[1, 2])
    assert judged(root, source=XYWH).objects == {"0.jpg": FOX, "1.jpg": []}
    file = parquet(tmp_path, annotation=[{"bytes": grey(TWO), "path": "m.png"}])
    assert judged(root).masks == judged(file).masks == {"0.jpg": TWO.tolist()}
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(DataError, match="is not a whole Parquet file"):
        judged(root)


def test_label_studio_address_means_the_file_with_its_longest_ending(read):
    addresses = {
        "cam1/images/0.jpg": "/data/local-files/?d=ds/cam1/images/0.jpg",
        "cam2/images/1.jpg": "/data/local-files/?d=ds/cam2/images/1.jpg",
        "cam1/images/20240101-b.jpg": "/data/local-files/?d=ds/cam1/images/20240101-b.jpg",
        "my cat (1).jpg": "/data/upload/1/0badf00d-my_cat_1.jpg",
    }
    for name in (*addresses, "cam1/images/1.jpg"):
        read.raw.put(name, photo(name))
    tasks = [task(RECTANGLE | {"rectanglelabels": ["fox"]}, image=address) for address in addresses.values()]
    assert read(tasks).objects == dict.fromkeys(addresses, FOX)


def test_label_studio_json_min_has_one_object_for_a_region_of_several_controls(read):
    regions = {"bbox": [RECTANGLE | SIZE], "label": [RECTANGLE | SIZE | {"labels": ["fox"]}]}
    assert read([{"image": "a.jpg", "id": 1, "annotation_id": 1, **regions}]).objects == {"a.jpg": FOX}


def test_hugging_face_columns_of_boxes_of_flags_and_of_captions(read):
    def row(**columns):
        return {"file_name": "a.jpg", **columns}, "metadata.jsonl"

    assert read(*row(bbox=[[24, 16, 48, 16]], category=["fox"]), source=XYWH).objects == {"a.jpg": FOX}
    assert read(*row(bbox=[24, 16, 48, 16], category="fox"), source=XYWH).objects == {"a.jpg": FOX}
    tagged = read(*row(labels=[1, 0, 1]), task="multilabel", labels={"classes": ["fox", "owl", "bat"]})
    assert tagged.objects == {"a.jpg": ["fox", "bat"]}
    assert read(*row(prompt="A fox that sits on a wall")).samples[0].objects[0].text == "A fox that sits on a wall"


def test_hugging_face_parquet_keeps_its_numbers_and_tells_a_photograph_from_a_mask(tmp_path):
    def pictures(count):
        return [{"bytes": saved(landscape(f"crop{at}")), "path": None} for at in range(count)]

    file = parquet(tmp_path, crop=pictures(2), label=[10, 2])
    pq.write_table(pa.table({"image": pictures(1)}), file.with_name("test-00000-of-00001.parquet"))
    assert judged(file.parents[1]).class_ids == {"2": 2, "10": 10}
