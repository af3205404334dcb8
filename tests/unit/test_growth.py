"""Four times the folders, files, classes or boxes take about four times the work, which is counted and never timed."""

import json
import sys
import zlib

import numpy as np
import pytest
from drawing import Folder, annotation, saved, scene, thing
from harness import judged
from masking import grey

pytestmark = pytest.mark.slow
SIZE = (8, 8)
FRAMES = ("000", "001")
MASK = grey(np.tri(*SIZE, dtype=np.uint8))
ROW = "0 0.5 0.5 0.5 0.5\n"


def picture(raw, path, kind="JPEG"):
    raw.put(path, saved(scene(path, None, SIZE), kind))


def word(number):
    return f"{zlib.crc32(bytes(number)):x}w"


def coco_file(images, classes=("fox",), used=(1,)):
    boxes = [{"image_id": at, "category_id": one, "bbox": [1, 1, 4, 4]} for at in range(len(images)) for one in used]
    return json.dumps(
        {
            "images": [{"id": at, "file_name": name, "width": 8, "height": 8} for at, name in enumerate(images)],
            "annotations": boxes,
            "categories": [{"id": at, "name": name} for at, name in enumerate(classes, 1)],
        }
    )


def files_for_each_frame(image, label, content, beside=None):
    """`beside` gives the other files of each clip."""

    def write(raw, count):
        for clip in range(count):
            for frame in FRAMES:
                picture(raw, image.format(clip, frame), "BMP" if image.endswith("bmp") else "JPEG")
                raw.put(label.format(clip, frame), content)
            for path, text in (beside or {}).items():
                raw.put(path.format(clip), text.format(clip))
        return {"task": "segmentation"} if content is MASK else {}, 2 * count

    return write


def file_for_each_clip(image, label, name, own_class=False):
    def write(raw, count):
        for clip in range(count):
            split, listed = ("train", "val")[clip % 2], [name.format(clip, frame) for frame in FRAMES]
            for frame in FRAMES:
                picture(raw, image.format(clip, frame))
            table = "filename,label,xmin,ymin,xmax,ymax\n" + "".join(f"{one},fox,1,1,5,5\n" for one in listed)
            document = coco_file(listed, [word(clip) if own_class else "fox"])
            raw.put(label.format(clip, split), table if label.endswith("csv") else document)

    return write


def with_some_files_of_no_split(raw, count):
    for clip in range(count):
        for frame in FRAMES:
            picture(raw, f"c{clip}/{frame}.jpg")
        raw.put(f"c{clip}/{('train', 'boxes')[clip % 2]}.json", coco_file([f"{frame}.jpg" for frame in FRAMES]))
        raw.put(f"c{clip}/camera.json", "{}")


def with_lines_from_other_folders(raw, count):
    files_for_each_frame("JPEGImages/c{}/{}.jpg", "Annotations/c{}/{}.xml", XML)(raw, count)
    lines = (f"/old/{at}{clip}/{frame}.jpg\n" for at in "cd" for clip in range(count) for frame in FRAMES)
    raw.put("train.txt", "".join(lines))


def with_unknown_labels(raw, count):
    for number in range(2 * count):
        picture(raw, f"{number}.jpg")
    labels = [word(number) for number in range(5 * count)]
    rows = [f"{number},{label},1,1,5,5\n" for number, label in enumerate(labels[: 2 * count])]
    rows += [f"0,{label}x,1,1,5,5\n" for label in labels]
    text = "".join(row.replace(",", ".jpg,", 1) for row in rows)
    raw.put("labels.csv", "filename,label,xmin,ymin,xmax,ymax\n" + text)
    return {"labels": {"classes": labels}}, 2 * count - 1


def with_class_folders(raw, count):
    for number in range(count):
        for split in ("train", "val"):
            picture(raw, f"{split}/{word(number)}/a.jpg")


def with_many_yolo_classes(raw, count):
    files_for_each_frame("images/{}_{}.jpg", "labels/{}_{}.txt", ROW)(raw, count)
    raw.put("classes.txt", "\n".join(map(word, range(10 * count))))


def with_many_boxes(raw, count):
    picture(raw, "a.jpg")
    things = [thing(word(at % 7), (1, 1, 5 + at / 1e4, 5)) for at in range(15 * count)]
    raw.put("a.xml", annotation("a.jpg", things, SIZE))
    return {}, 1


XML = annotation("", [thing(box=(1, 1, 5, 5))], SIZE)
SOURCES = {
    "mirrored masks": files_for_each_frame("JPEGImages/c{}/{}.jpg", "Annotations/c{}/{}.png", MASK),
    "masks in each clip": files_for_each_frame("c{}/images/{}.jpg", "c{}/masks/{}.png", MASK),
    "masks beside images": files_for_each_frame("c{}/{}.jpg", "c{}/{}_mask.png", MASK),
    "masks of one folder of images": files_for_each_frame("images/{}_{}.jpg", "masks/c{0}/{0}_{1}.png", MASK),
    "masks with tables": files_for_each_frame(
        "c{}/images/{}.jpg", "c{}/masks/{}.png", MASK, {"c{}/classes.txt": "background\nfox"}
    ),
    "mirrored voc": files_for_each_frame("JPEGImages/c{}/{}.jpg", "Annotations/c{}/{}.xml", XML),
    "voc with lists": files_for_each_frame("c{}/img/{}.jpg", "c{}/xml/{}.xml", XML, {"c{}/train.txt": "000\n001"}),
    "yolo projects": files_for_each_frame(
        "c{}/images/{}.bmp", "c{}/labels/{}.txt", ROW, {"c{}/data.yaml": "names: [fox]\ntrain: images"}
    ),
    "coco in each clip": file_for_each_clip("c{}/images/{}.jpg", "c{}/boxes.json", "{1}.jpg"),
    "coco with unique names": file_for_each_clip("c{0}/{0}_{1}.jpg", "c{}/instances_{}.json", "{}_{}.jpg"),
    "coco with its own classes": file_for_each_clip("c{}/{}.jpg", "c{}/{}.json", "{1}.jpg", own_class=True),
    "coco in one folder": file_for_each_clip("images/c{}/{}.jpg", "annotations/c{}.json", "c{}/{}.jpg"),
    "coco of one folder of images": file_for_each_clip("images/{}_{}.jpg", "annotations/c{}_{}.json", "{}_{}.jpg"),
    "coco with and without splits": with_some_files_of_no_split,
    "csv in each clip": file_for_each_clip("c{}/{}.jpg", "c{}/{}.csv", "{1}.jpg"),
    "lines from other folders": with_lines_from_other_folders,
    "unknown labels": with_unknown_labels,
    "class folders": with_class_folders,
    "yolo classes": with_many_yolo_classes,
    "boxes in one image": with_many_boxes,
}


def counting_lines(function, *arguments, **options):
    """The function's result, and the number of lines of Python that it ran."""
    lines, before = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    sys.settrace(trace)
    try:
        return function(*arguments, **options), lines
    finally:
        sys.settrace(before)


@pytest.mark.parametrize("name", SOURCES)
def test_work_grows_in_step_with_the_source(tmp_path, name):
    work = []
    for count in (2, 40, 160):  # The first run imports modules and builds the graph.
        raw = Folder(tmp_path / f"{count}/raw")
        settings, written = SOURCES[name](raw, count) or ({}, 2 * count)
        found, lines = counting_lines(judged, raw.root, **settings)
        assert len(found.objects) == written
        assert not {"filename-mismatch", "image-ambiguous"} & {one.rule for s in found.samples for one in s.findings}
        work.append(lines)
    assert work[2] < 4.4 * work[1]


def test_each_of_many_clips_gets_its_own_masks(tmp_path):
    raw = Folder(tmp_path / "raw")
    for clip in (f"site{site}/cam{cam}" for site in range(35) for cam in range(3)):
        picture(raw, f"images/{clip}/0.jpg")
        raw.put(f"masks/{clip}/0.png", MASK)
    pairs = {one.filename: one.annotation_file for one in judged(raw.root, task="segmentation").samples}
    assert len(pairs) == 105
    assert all(mask == image.replace("images", "masks").replace("jpg", "png") for image, mask in pairs.items())
