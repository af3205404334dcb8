"""A source of each kind of label, and the commands that send it to labellers and take it back."""

import json

from drawing import SPOT, photo
from harness import invoke, invoke_json
from masking import CORNER, TWO, add, grey, ids
from mending import OWL

TRIANGLE = [8, 12, 40, 12, 8, 36]


def send(project, tool, *options):
    code, printed = invoke(
        "export", project.out, "--format", tool, "--to", job := project.out.with_name(tool), *options
    )
    assert code == 0, printed
    return job


def take(project, folder):
    return invoke_json("corrections", project.config, "--from", folder)["added"]


def outlines(project):
    runs = {"size": [64, 96], "counts": [64 * 50 + 4, 30, 34, 30, 64 * 45 - 34]}
    shapes = [[TRIANGLE], [TRIANGLE, [60, 40, 90, 40, 90, 60]], runs]
    boxes = [[8, 12, 32, 24], [8, 12, 82, 48], [50, 4, 2, 30]]
    images = [{"id": at, "file_name": f"{name}.jpg", "width": 96, "height": 64} for at, name in enumerate("abc")]
    objects = [{"image_id": at, "category_id": 1, "bbox": boxes[at], "segmentation": shapes[at]} for at in range(3)]
    project.put(
        "coco.json", json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1, "name": "fox"}]})
    )
    for name in "abc":
        project.put(f"{name}.jpg", photo(name))


def class_masks(project):
    project.put("classes.txt", "background\nfox\nowl\n")
    for name in "ab":
        add(project, name, grey(ids((255, (0, 0, 96, 2)), (1, SPOT), (2, CORNER)) if name == "a" else TWO))


def turned(project):
    project.put("images/a.jpg", photo("a"))
    project.put("labelTxt/a.txt", "20 10 60 20 55 40 15 30 fox 0\n")


def tags(project):
    for name, folder in zip("abc", ("fox", "fox", "owl & <bat>"), strict=True):
        project.put(f"{folder}/{name}.jpg", photo(name))


def captions(project):
    project.put("a.jpg", photo("a"))
    project.put("a.txt", "A fox sits in the <reeds>.\nIt waits for the night to come.")


def boxes(project):
    project.draw("ab", [("fox", (8.123, 12, 140, 36)), ("owl", OWL), ("owl", OWL), ("fox", (5, 5, 5, 9))])


SOURCES = [boxes, outlines, class_masks, turned, tags, captions]
