"""What is particular to each format."""

import base64
import json
import shutil

import exporting
import pytest
from drawing import SPOT, Folder, photo, saved, scene
from exporting import detection_example, example, write_records
from harness import boxes_of, build, judged

from shardsmith.errors import ConfigError, DataError
from shardsmith.records import order

FOX = [("fox", SPOT)]
BBOX = [8, 12, 32, 24]
ROW = "0.25 0.375 0.333333333333 0.375"
FRACTIONS = exporting.fractions(SPOT, (96, 64))


@pytest.fixture
def raw(tmp_path):
    return Folder(tmp_path / "raw")


def with_images(raw, *paths):
    for path in paths:
        raw.put(path, photo(path))
    return raw


def put_coco(raw, path, annotations_by_name, categories=({"id": 1, "name": "fox"},), extra=()):
    images = [{"id": n, "file_name": name, "width": 96, "height": 64} for n, name in enumerate(annotations_by_name)]
    annotations = [
        {"image_id": n, "category_id": 1, "bbox": BBOX, **changes}
        for n, listed in enumerate(annotations_by_name.values())
        for changes in listed
    ]
    raw.put(path, json.dumps({"annotations": [*annotations, *extra], "images": images, "categories": list(categories)}))


def test_coco_faults_spoil_only_their_own_image(raw):
    cases = {
        "text.jpg": ([{"image_id": "0", "category_id": 1.0, "bbox": list(map(str, BBOX))}], ("written",)),
        "nan.jpg": ([{"bbox": [8, float("nan"), 1, 1]}], ("quarantined", "object-unreadable")),
        "three.jpg": ([{"bbox": [1, 2, 3]}], ("quarantined", "object-unreadable")),
        "flat.jpg": ([{"bbox": [], "segmentation": [8, 12, 40, 12, 40, 36]}], ("written", "box-from-polygon")),
        "runs.jpg": (
            [
                {
                    "bbox": None,
                    "segmentation": {"size": [64, 96], "counts": [8 * 64 + 12, *[24, 40] * 31, 24, 56 * 64 + 28]},
                }
            ],
            ("written", "box-from-polygon"),
        ),
        "stranger.jpg": ([{"category_id": 9}], ("quarantined", "label-unknown")),
        "C:\\up\\far.jpg": ([{}], ("written", "filename-mismatch")),
    }
    with_images(raw, *(f"pics/{name.split(chr(92))[-1]}" for name in cases), "pics/extra.jpg")
    put_coco(
        raw,
        "export.json",
        {name: listed for name, (listed, _) in cases.items()},
        extra=[{"image_id": 77, "category_id": 1}],
    )
    found = judged(raw.root)
    assert found.outcomes == {
        **{f"pics/{name.split(chr(92))[-1]}": outcome for name, (_, outcome) in cases.items()},
        "pics/extra.jpg": ("skipped", "annotation-missing"),
    }
    assert list(found.objects.values()) == [FOX] * 4
    built = build(raw.root)
    [orphan] = [row for row in built.table("findings") if row["rule"] == "annotation-orphan"]
    assert (orphan["sample_id"], orphan["file"], orphan["location"]) == (None, "export.json", "annotations[7]")


def test_coco_keeps_its_ids_joins_classes_by_name_and_notes_an_absent_split(raw):
    root = {"id": 0, "name": "animals", "supercategory": "none"}
    with_images(raw, "train/a.jpg", "valid/a.jpg")
    put_coco(
        raw, "train/_annotations.coco.json", {"a.jpg": [{}]}, [root, {"id": 1, "name": "fox"}, {"id": 7, "name": "owl"}]
    )
    put_coco(raw, "valid/_annotations.coco.json", {"a.jpg": [{}]}, [{"id": 1, "name": "owl"}, {"id": 7, "name": "bat"}])
    put_coco(raw, "test/_annotations.coco.json", {"a.jpg": [{}]})
    found = judged(raw.root)
    assert found.class_ids == {"fox": 1, "owl": 7, "bat": 8}
    assert found.objects == {"train/a.jpg": FOX, "valid/a.jpg": [("owl", SPOT)]}
    assert [(finding.rule, finding.file) for finding in found.findings] == [
        ("split-missing", "test/_annotations.coco.json")
    ]


def test_coco_file_that_repeats_the_splits_is_ignored_and_a_second_copy_is_not(raw):
    with_images(raw, "images/a.jpg", "images/b.jpg")
    for path, names in {"train.json": "a", "val.json": "b", "everything.json": "ab"}.items():
        put_coco(raw, path, {f"{name}.jpg": [{}] for name in names})
    assert judged(raw.root).splits == {"images/a.jpg": "train", "images/b.jpg": "val"}
    put_coco(raw, "train_v2.json", {"a.jpg": [{"bbox": [1, 1, 5, 5]}]})
    with pytest.raises(ConfigError, match=r"(?s)differently.*train\.json.*train_v2\.json"):
        judged(raw.root)
    assert judged(raw.root, source={"annotations": [f"{raw.root}/*_v2.json"]}).objects == {
        "images/a.jpg": [("fox", (1, 1, 6, 6))]
    }


def test_coco_in_fractions_is_refused_until_the_units_are_given(raw):
    put_coco(with_images(raw, "a.jpg"), "a.json", {"a.jpg": [{"bbox": [0.25, 0.25, 0.5, 0.5]}]})
    with pytest.raises(DataError, match="units: fractions"):
        judged(raw.root)
    assert judged(raw.root, source={"units": "fractions"}).objects == {"a.jpg": [("fox", (24, 16, 72, 48))]}


def test_native_source_ids_must_be_unique(raw):
    put_coco(with_images(raw, "train/a.jpg", "train/b.jpg", "val/c.jpg"), "train.json", {"a.jpg": [{}], "b.jpg": [{}]})
    built = build(raw.root, output={"source_id": "native"})
    assert built.records["train/b.jpg"]["image/source_id"] == [b"1"]
    put_coco(raw, "val.json", {"c.jpg": [{}]})
    assert (
        "main/train/a.jpg and main/val/c.jpg share the image id '0'"
        in build(raw.root, output={"source_id": "native"}).error
    )


@pytest.mark.parametrize("kind", ["hash", "int32"])
def test_source_ids_stay_unique_and_never_change_when_other_samples_come_or_go(voc, monkeypatch, kind):
    monkeypatch.setitem(order.USUAL_IDS, kind, 13)
    ids = {}
    for names in (range(9, 14), range(14), range(0, 14, 2)):
        shutil.rmtree(voc.root, ignore_errors=True)
        for number in names:
            voc.add(f"n{number:02}")
        rows = build(voc.root, output={"source_id": kind}).table("samples")
        assert [ids.setdefault(row["sample_id"], row["source_id"]) for row in rows] == [
            row["source_id"] for row in rows
        ]
    assert (len(set(ids.values())), 13 <= max(ids.values()) < 26) == (14, True)


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("p.json", {"annotations": [{"image_id": 0, "segments_info": [{"category_id": 1, "bbox": BBOX}]}]}, "panoptic"),
        ("annotations.xml", '<annotations><track id="0"><box frame="0"/></track></annotations>', "video tracks"),
        ("SegmentationClass/a.png", saved(scene("mask"), "PNG"), "seems to hold masks"),
    ],
    ids=range(3),
)
def test_what_is_out_of_scope_is_refused_by_name(raw, path, content, words):
    is_coco = isinstance(content, dict)
    with_images(raw, "JPEGImages/a.jpg").put(
        path, json.dumps({"images": [{"id": 0, "file_name": "a.jpg"}], **content}) if is_coco else content
    )
    with pytest.raises(ConfigError, match=words):
        judged(raw.root)


def test_yolo_rows(raw):
    cases = {
        "score": (f"0 {ROW} 0.9\n", ("written",)),
        "commas": (f"0\t{ROW.replace('.', ',')}\r\n", ("written",)),
        "polygon": ("0 {0} {1} {2} {1} {2} {3}".format(*FRACTIONS), ("written",)),
        "pixels": ("0 24 24 32 24", ("quarantined", "box-in-pixels")),
        "stranger": (f"5 {ROW}", ("quarantined", "label-unknown")),
        "short": ("0 0.1 0.2", ("quarantined", "object-unreadable")),
        "pose": (f"0 {ROW} 0.1 0.1 2", ("quarantined", "object-unreadable")),
        "even_pose": (f"0 {ROW} 0.1 0.1 2 0.2 0.2 1", ("quarantined", "object-unreadable")),
        "unlabelled": (None, ("written", "annotation-missing")),
    }
    for stem, (rows, _) in cases.items():
        with_images(raw, f"obj/{stem}.jpg")
        if rows:
            raw.put(f"obj/{stem}.txt", rows)
    with_images(raw, "runs/plot.jpg").put("obj/classes.txt", "fox\nowl\n")
    raw.put("obj/notes.txt", "label the night shots next")
    found = judged(raw.root)
    assert found.outcomes == {f"obj/{stem}.jpg": outcome for stem, (_, outcome) in cases.items()} | {
        "runs/plot.jpg": ("skipped", "annotation-missing")
    }
    assert sorted(found.objects.values()) == [[], FOX, FOX, FOX]
    assert found.class_ids == {"fox": 1, "owl": 2}


def test_yolo_splits_from_another_machine(raw):
    for folder in ("day", "night", "dusk", "spare"):
        with_images(raw, f"images/{folder}/1.jpg").put(f"labels/{folder}/1.txt", f"0 {ROW}")
    raw.put("chosen.txt", "/home/me/set/images/dusk/1.jpg\n")
    raw.put(
        "data.yaml",
        "path: D:\\s\ntrain: [../images/day, /old/images/night]\nval: chosen.txt\ntest: images/test\nnames: {0: no}\n",
    )
    found = judged(raw.root)
    assert found.splits == {"images/day/1.jpg": "train", "images/night/1.jpg": "train", "images/dusk/1.jpg": "val"}
    assert found.outcomes["images/spare/1.jpg"] == ("skipped", "not-in-split")
    assert ([finding.rule for finding in found.findings], found.class_ids) == (["split-missing"], {"no": 1})


def test_darknet_and_yolo_with_no_names(raw):
    for stem, index in (("a", 2), ("b", 10)):
        with_images(raw, f"obj/{stem}.jpg").put(f"obj/{stem}.txt", f"{index} {ROW}")
    raw.put("obj.data", "classes = 11\ntrain = data/first.txt\nvalid = data/second.txt\n")
    raw.put("first.txt", "data/obj/a.jpg\n")
    raw.put("second.txt", "data/obj/b.jpg\n")
    found = judged(raw.root)
    assert (found.splits, found.class_ids["2"], found.class_ids["10"]) == (
        {"obj/a.jpg": "train", "obj/b.jpg": "val"},
        3,
        11,
    )
    assert judged(raw.root, labels={"classes": ["ant", "bat", "fox"]}).objects == {"obj/a.jpg": FOX}


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("sep=;\r\nMy labels;;\r\n\r\nYMax;Class;XMin;YMin;XMax;FileName\r\n;;;\r\n36,0;fox;8;12;40;a.jpg\r\n", {}),
        (",file,species,x1,y1,x2,y2\n0,a.jpg,fox,8,12,40,36\n", {}),
        ("image\tlabel\tx\ty\twidth\theight\na.jpg\tfox\t8\t12\t32\t24\n", {}),
        (
            "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\nfox,8,12,32,24,a.jpg,96,64",
            {},
        ),
        ("path,class,x_center,y_center,w,h\npics\\a.jpg,fox," + ROW.replace(" ", ","), {}),
        ("pics/a.jpg,8,12,40,36,fox\n", {}),
        ("File:,export.xlsx,,,,\nfile,class,x0,y0,x1,y1,w,h\n./a.jpg,fox,8,12,40,36,32,24\na.jpg,,,,,,,\n", {}),
        (
            "ImageID,LabelName,Confidence,XMin,YMin,XMax,YMax\na,owl,0,0,0,1,1\na,fox,1,{},{},{},{}".format(*FRACTIONS),
            {},
        ),
        (
            "shot,who,by,l,t,r,b\na.jpg,fox,me,8,12,40,36\n",
            {"columns": {"label": "who", "xmin": "l", "ymin": "t", "xmax": "r", "ymax": "b"}},
        ),
    ],
    ids=range(9),
)
def test_csv_columns_are_found_by_name(raw, text, settings):
    with_images(raw, "pics/a.jpg").put("labels.csv", text)
    found = judged(raw.root, source=settings)
    assert (found.objects, found.outcomes) == ({"pics/a.jpg": FOX}, {"pics/a.jpg": ("written",)})


@pytest.mark.parametrize(("other", "outcome"), [("2,5", (1.234, 2.5)), ("2.5", (96, 2.5)), ("2", None)])
def test_csv_number_that_could_be_read_two_ways_is_decided_by_the_others_or_named(raw, other, outcome):
    with_images(raw, "a.jpg").put("labels.csv", f"file;class;xmin;ymin;xmax;ymax\na.jpg;fox;0;0;1,234;{other}\n")
    found = judged(raw.root)
    assert found.objects == ({"a.jpg": [("fox", (0, 0, *outcome))]} if outcome else {})
    assert outcome or "xmax is '1,234'" in found.message("a.jpg")


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ('file,class,bbox\na.jpg,fox,"[1, 2, 3, 4]"\n', ConfigError, "`box_layout`"),
        ("file,class,x,y,w,h\na.jpg,fox,0.5,0.5,0.2,0.2\n", ConfigError, "`box_layout`"),
        ("file,class,p,q,r,s\na.jpg,fox,1,2,3,4\n", ConfigError, "give the box"),
        ('file,class\na.jpg,"fox\na.jpg,owl\n', DataError, "labels.csv:2: a quote is not closed"),
    ],
)
def test_csv_that_cannot_be_understood_is_not_taken_for_image_labels(raw, text, error, words):
    with_images(raw, "a.jpg").put("labels.csv", text)
    with pytest.raises(error, match=words):
        judged(raw.root)


def test_csv_of_image_labels(raw):
    with_images(raw, *(f"{stem}.jpg" for stem in "abcd"))
    raw.put("labels.csv", "id,label,split\na,007,Validation\na,007,Validation\nb,7,train\nb,8,train\nc,,train\nd,NA,\n")
    found = judged(raw.root)
    assert (found.objects, found.splits) == ({"a.jpg": ["007"], "d.jpg": ["NA"]}, {"a.jpg": "val", "d.jpg": "train"})
    assert found.outcomes["b.jpg"] == ("quarantined", "label-conflict")
    assert found.outcomes["c.jpg"] == ("skipped", "annotation-missing")


def test_labelme_shapes_and_embedded_images(raw):
    def put(stem, *shapes, data=None):
        listed = [
            {"label": "fox", "shape_type": kind, "points": points, "group_id": group} for kind, points, group in shapes
        ]
        raw.put(f"{stem}.json", json.dumps({"shapes": listed, "imagePath": f"..\\{stem}.jpg", "imageData": data}))

    box = ("rectangle", [[40, 36], [8, 12]], None)
    with_images(raw, "circle.jpg", "group.jpg", "line.jpg", "both.jpg")
    put("circle", ("circle", [[30, 30], [33, 34]], None))
    put("group", ("polygon", [[8, 12], [9, 12], [9, 20]], 0), ("polygon", [[30, 30], [40, 30], [40, 36]], 0))
    put("line", box, ("linestrip", [[0, 0], [9, 9]], None))
    put("both", box, data=base64.b64encode(photo("stale")).decode())
    put("inside", box, data=base64.b64encode(photo("inside")).decode())
    built = build(raw.root)
    assert {name: boxes_of(record) for name, record in built.records.items()} == {
        "circle.jpg": [("fox", (25, 25, 35, 35))],
        **dict.fromkeys(("group.jpg", "line.jpg", "both.jpg", "inside.jpg"), FOX),
    }
    assert built.summary["findings"] == {"shape-unsupported": 1}
    assert built.records["both.jpg"]["image/encoded"] == [photo("both.jpg")]
    assert built.records["inside.jpg"]["image/encoded"] == [photo("inside")]


@pytest.mark.parametrize(
    ("shape", "objects"),
    [
        ('<box label="fox" xtl="12" ytl="8" xbr="36" ybr="40" rotation="90"/><tag label="day"/>', FOX),
        ('<ellipse label="fox" cx="24" cy="24" rx="12" ry="16" rotation="270"/>', FOX),
        ('<polygon label="fox" points="8,12;40,20;20,36"/><points label="day" points="1,1"/>', FOX),
        ('<mask label="fox" rle="1, 2, 3" left="7" top="12" width="3" height="2"/>', [("fox", (8, 12, 10, 13))]),
        ('<tag label="day"/>', ["day"]),
    ],
)
def test_cvat_shapes(raw, shape, objects):
    meta = "<meta><task><labels><label><name>day</name></label><label><name>fox</name></label></labels></task></meta>"
    with_images(raw, "images/a & b.jpg").put(
        "x.xml", f'<annotations>{meta}<image name="a &amp; b.jpg">{shape}</image></annotations>'
    )
    assert judged(raw.root).objects == {"images/a & b.jpg": objects}


def test_cvat_name_in_another_encoding_names_the_setting(raw):
    box = '<box label="fox" xtl="8" ytl="12" xbr="40" ybr="36"/>'
    content = f'<annotations><image name="é.jpg">{box}</image></annotations>'
    with_images(raw, "é.jpg").put("x.xml", content.encode("cp1252"))
    assert "`encoding:`" in build(raw.root).error
    assert judged(raw.root, source={"encoding": "cp1252"}).objects == {"é.jpg": FOX}
    content = content.replace("</annotations>", '<image name="e.jpg"/></annotations>')
    with_images(raw, "e.jpg").put("x.xml", content.encode("cp1252"))
    assert "x.xml:1: the image's name or subset is not in the expected encoding" in build(raw.root).error


def test_kitti_score_dontcare_and_lists(raw):
    for stem in ("0", "1"):
        with_images(raw, f"training/image_2/{stem}.jpg", f"training/image_3/{stem}.jpg", f"testing/image_2/{stem}.jpg")
        raw.put(f"training/label_2/{stem}.txt", "fox 0.4 0 0 8 12 40 36 1 1 1 1 1 1 1 0.9\nDontCare" + " -1" * 14)
    for split, stem in (("train", "0"), ("val", "1"), ("test", "0")):
        raw.put(f"ImageSets/{split}.txt", stem)
    found = judged(raw.root)
    assert found.splits == {"training/image_2/0.jpg": "train", "training/image_2/1.jpg": "val"}
    assert list(found.objects.values()) == [FOX, FOX]
    assert found.samples[0].objects[0].truncated


@pytest.mark.parametrize(
    "wanted",
    [
        {
            "set/boat/deep/1.jpg": ("train", "boat"),
            "set/train/1.jpg": ("train", "train"),
            "set/car/1.jpg": ("train", "car"),
        },
        {
            "Training/ant/1.jpg": ("train", "ant"),
            "Training/bee/1.jpg": ("train", "bee"),
            "valid/bee/1.jpg": ("val", "bee"),
        },
        {"seg_train/seg_train/ant/1.jpg": ("train", "ant"), "seg_test/seg_test/bee/1.jpg": ("test", "bee")},
    ],
)
def test_class_folders(raw, wanted):
    with_images(raw, *wanted).put("README.txt", "hello")
    found = judged(raw.root)
    assert {path: (split, *found.objects[path]) for path, split in found.splits.items()} == wanted


@pytest.mark.parametrize(
    "paths",
    [
        ("only/1.jpg",),
        ("train/1.jpg", "test/2.jpg"),
        ("images/1.jpg", "masks/1.jpg"),
        ("a/1.jpg", "b/1.jpg", "boxes.json"),
    ],
)
def test_folders_are_not_taken_for_classes_where_there_is_doubt(raw, paths):
    with pytest.raises(ConfigError, match=r"found no labelled dataset|may hold the real labels"):
        judged(with_images(raw, *paths).root)


def test_records_under_any_name_are_mended(raw):
    def record(name, box, **more):
        return detection_example(name, photo(name), (96, 64), [("fox", box)], ["owl", "fox"], **more)

    records = [
        record("past.jpg", (0.5, 0.5, 1.002, 1)),
        record("pixels.jpg", SPOT),
        record("uneven.jpg", FRACTIONS, object__bbox__xmax=[0.5, 0.6]),
        record("cut.jpg", FRACTIONS, encoded=[photo("cut")[:900]]),
        record("flipped.jpg", FRACTIONS),
    ]
    file = write_records(raw.root / "label_map.pbtxt", records)
    file.write_bytes(file.read_bytes().replace(b"flipped.jpg", b"flopped.jpg"))
    built = build(file, raw.root.with_name("out"))
    assert built.outcomes == {
        "past.jpg": ("written", "box-outside-image"),
        "pixels.jpg": ("written", "box-in-pixels"),
        "uneven.jpg": ("quarantined", "object-unreadable"),
        "cut.jpg": ("quarantined", "image-undecodable"),
        "label_map.pbtxt#4": ("quarantined", "annotation-unreadable"),
    }
    assert (boxes_of(built.records["pixels.jpg"]), built.classes) == (FOX, {"fox": 2})
    assert built.records["past.jpg"]["image/sample_id"] == [b"main/label_map.pbtxt#0"]
    assert built.records["past.jpg"]["image/encoded"] == [photo("past.jpg")]


def test_records_with_no_pixels_or_no_names(raw):
    edges = {
        f"object__bbox__{edge}": [value]
        for edge, value in zip(("xmin", "ymin", "xmax", "ymax"), FRACTIONS, strict=True)
    }
    records = [
        example(filename=["a.jpg"], encoded=[b""], object__class__label=[1], object__class__text=["fox"], **edges),
        example(encoded=[photo("ssd")], object__bbox__label=[1], object__bbox__difficult=[1], **edges),
    ]
    write_records(raw.root / "set_val.tfrecord", records)
    with_images(raw, "pics/a.jpg").put("label_map.pbtxt", 'item { id: 1 name: "owl" }')
    found = judged(raw.root)
    assert found.objects == {"a.jpg": FOX, "set_val.tfrecord#1": [("owl", SPOT)]}
    assert set(found.splits.values()) == {"val"}
    assert [one.stored_filename for one in found.samples if one.objects[0].difficult] == ["set_val.tfrecord#1"]


def test_classification_records(raw):
    write_records(
        raw.root / "a.tfrecord", [example(encoded=[photo("a")], class__label=[3], class__text=["fox"])], "GZIP"
    )
    found = judged(raw.root)
    assert (found.objects, found.class_ids) == ({"a.tfrecord#0": ["fox"]}, {"fox": 3})


def test_records_cut_short_refuse_the_build(raw):
    file = write_records(raw.root / "a.tfrecord", [example(encoded=[photo("a")], class__label=[3])] * 2)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(DataError, match=r"a\.tfrecord: record 2, at byte [\d,]+, is cut short"):
        judged(raw.root)


def test_label_file_is_read_whatever_its_name_and_however_rare_or_broken_in_its_folder(raw):
    for stem in ("license_plate_1", "train_2014", "test", "classes_of_fish"):
        with_images(raw, f"train/images/{stem}.jpg").put(f"train/labels/{stem}.txt", f"0 {ROW}")
    for number in range(60):
        with_images(raw, f"valid/images/{number}.jpg").put(f"valid/labels/{number}.txt", f"0 {ROW}" * (number == 59))
    with_images(raw, "test/images/a.jpg").put("test/labels/a.txt", f"fox {ROW}")
    raw.put("train/labels/classes.txt", "fox")
    raw.put("classes.txt", "fox")
    found = judged(raw.root)
    assert (len(found.samples), list(found.objects.values()).count(FOX)) == (65, 5)
    assert found.outcomes["test/images/a.jpg"][0] == "quarantined"


@pytest.mark.parametrize("name", ["coco", "csv"])
def test_empty_file_of_a_split_refuses_the_build(raw, name):
    exporting.DETECTION[name](raw, [exporting.Shot("a", split, (96, 64), FOX) for split in ("train", "val")])
    [file] = [
        file for file in raw.root.rglob("*.*") if "val" in str(file.relative_to(raw.root)) and file.suffix != ".jpg"
    ]
    file.write_text("")
    with pytest.raises(DataError, match=file.name):
        judged(raw.root)


def test_file_named_as_the_splits_are_is_a_split(raw):
    for name in ("Train", "holdout", "eval"):
        put_coco(with_images(raw, f"images/{name}.jpg"), f"instances_{name}.json", {f"{name}.jpg": [{}]})
    assert sorted(judged(raw.root).splits.values()) == ["holdout", "train", "val"]


def test_competition_files_without_labels_are_left_unused(raw):
    with_images(raw, "train/a.jpg", "test/b.jpg").put("train.csv", "id,age,label\na,30,fox\n")
    raw.put("test.csv", "id,age\nb,45\n")
    raw.put("sample_submission.csv", "id,label\nb,0\n")
    found = judged(raw.root)
    assert found.objects == {"train/a.jpg": ["fox"]}
    assert "sample_submission.csv" in " ".join(found.layout.notes)


def test_two_idx_datasets_are_never_mixed(raw):
    for name in ("digits", "clothes"):
        exporting.idx(Folder(raw.root / name), [exporting.Shot(name, "train", (8, 8), ["1"])])
    with pytest.raises(ConfigError, match="several IDX datasets"):
        judged(raw.root)


def test_yolo_image_whose_labels_may_be_astray_is_not_taken_for_background(raw):
    with_images(raw, "train/images/a.jpg", "val/images/a.jpg", "val/images/b.jpg")
    for path in ("train/labels/a.txt", "train/labels/b.txt", "val/labels/a.txt"):
        raw.put(path, f"0 {ROW}")
    assert judged(raw.root).outcomes["val/images/b.jpg"] == ("skipped", "annotation-missing")


def test_gzip_bomb_is_refused_at_the_limit(raw):
    write_records(raw.root / "a.tfrecord", [example(encoded=[bytes(3_000_000)], class__label=[1])], "GZIP")
    with pytest.raises(DataError, match=r"a\.tfrecord expands more than 50 times"):
        judged(raw.root, limits={"archive_expansion": 50})
