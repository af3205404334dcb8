"""ImageNet and its relatives, whose flat folders have their classes in a side file."""

import pytest
from drawing import Folder, photo
from harness import judged

FOX, OWL = "n02119022", "n01622779"
SIDE_FILES = {
    "LOC_val_solution.csv": f"ImageId,PredictionString\nv1,{FOX} 1 1 9 9 {FOX} 2 2 8 8\nv2,{OWL} 1 1 9 9\n",
    "val/val_annotations.txt": f"v1.JPEG\t{FOX}\t0\t0\t9\t9\nv2.JPEG\t{OWL}\t0\t0\t9\t9\n",
    "val.txt": "v1.JPEG 1\nv2.JPEG 0\n",
    "meta/val.txt": f"val/v1.JPEG {FOX}\nval/v2.JPEG {OWL}\n",
}


@pytest.fixture
def raw(tmp_path):
    return Folder(tmp_path / "raw")


@pytest.mark.parametrize("side_file", SIDE_FILES)
def test_flat_val_takes_its_classes_from_a_side_file(raw, side_file):
    level = "images/" * ("annotations" in side_file)  # Tiny ImageNet has one more level.
    wanted = {f"train/{FOX}/{level}a.JPEG": FOX, f"train/{OWL}/{level}b.JPEG": OWL}
    wanted |= {f"val/{level}v1.JPEG": FOX, f"val/{level}v2.JPEG": OWL}
    for path in wanted:
        raw.put(path, photo(path))
    if level:
        raw.put(f"train/{FOX}/{FOX}_boxes.txt", "a.JPEG\t0\t0\t9\t9\n")
        raw.put("wnids.txt", f"{FOX}\n{OWL}\n")
    raw.put(side_file, SIDE_FILES[side_file])
    found = judged(raw.root)
    assert found.objects == {path: [label] for path, label in wanted.items()}
    assert found.splits == {path: path.partition("/")[0] for path in wanted}


def test_lists_alone_label_images_and_a_class_that_no_list_declares_is_unknown(raw):
    for name in "abc":
        raw.put(f"images/{name}.jpg", photo(name))
    raw.put("classes.txt", "red fox\nowl\n")
    raw.put("train.txt", "images/a.jpg 0\nimages/c.jpg 7\n")
    raw.put("val.txt", "images/b.jpg 1\n")
    found = judged(raw.root)
    assert found.objects == {"images/a.jpg": ["red fox"], "images/b.jpg": ["owl"]}
    assert found.outcomes["images/c.jpg"] == ("quarantined", "label-unknown")
