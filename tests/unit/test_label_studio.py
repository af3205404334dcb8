"""Label Studio: which annotation, control and image a label comes from."""

import base64
import json

import numpy as np
import pytest
from drawing import SPOT, Folder, photo, saved
from harness import judged
from masking import ids
from PIL import Image

from shardsmith.config.model import Source
from shardsmith.errors import ConfigError
from shardsmith.formats import label_studio
from shardsmith.formats.layout import AmbiguousError

SIZE = {"original_width": 96, "original_height": 64}
PLACE = {"x": 25, "y": 25, "width": 50, "height": 25}
BOX = (24, 16, 72, 32)


@pytest.fixture
def read(tmp_path):
    raw = Folder(tmp_path / "raw")
    for name in "abc":
        raw.put(f"{name}.jpg", photo(name))

    def reading(*tasks, **settings):
        raw.put("export.json", json.dumps([{"id": at, **one} for at, one in enumerate(tasks, 1)]))
        return judged(raw.root, **settings)

    return reading


@pytest.fixture
def offered(read, monkeypatch):
    """The settings of each choice with which the reader stops."""

    def settings_of(*tasks):
        choices = []

        def find(*arguments):
            try:
                return label_studio.find(*arguments)
            except AmbiguousError as error:
                choices.extend(choice.settings for choice in error.choices)
                raise

        with monkeypatch.context() as patch:
            patch.setattr("shardsmith.formats.readings.FORMATS", {"label-studio": find})
            with pytest.raises(ConfigError):
                read(*tasks)
        assert all(one.keys() <= {"task", *Source.model_fields} for one in choices)
        return choices

    return settings_of


def result(control, value, **more):
    return {"id": "r", "from_name": control, "to_name": "image", "value": value, **SIZE, **more}


def box(label, **more):
    return result("label", PLACE | {"rectanglelabels": [label]}, **{"id": label, **more})


def task(*results, image="a.jpg", data=None):
    return {"data": data or {"image": image}, "annotations": [{"result": list(results)}]}


def flat(image="a.jpg", **fields):
    return {"image": image, "annotation_id": 1, **fields}


def test_ground_truth_wins_over_a_later_annotation(read):
    first, later = {"result": [box("fox")], "updated_at": "2026-01"}, {"result": [box("owl")], "updated_at": "2026-02"}
    found = read(task() | {"annotations": [first | {"ground_truth": True}, later]})
    assert (found.objects, found.layout.notes) == ({"a.jpg": [("fox", BOX)]}, ())
    found = read(task() | {"annotations": [first, later]})
    assert found.objects == {"a.jpg": [("owl", BOX)]}
    assert "latest annotation of 1 task" in found.layout.notes[0]


def test_each_image_of_a_task_gets_its_own_regions_and_a_thumbnail_is_not_background(read):
    data = {"day": "a.jpg", "night": "b.jpg", "thumbnail": "c.jpg"}
    found = read(task(box("fox", to_name="day"), box("owl", to_name="night"), data=data))
    assert found.objects == {"a.jpg": [("fox", BOX)], "b.jpg": [("owl", BOX)]}


def test_list_of_images_is_labelled_by_index(read):
    data = {"pages": ["a.jpg", "b.jpg"]}
    assert read(task(box("fox", item_index=1), data=data)).objects == {"a.jpg": [], "b.jpg": [("fox", BOX)]}
    assert "an image that the task does not have" in read(task(box("fox", item_index=2), data=data)).message("a.jpg")
    assert read(task(result("kind", {"choices": ["map"]}), data=data)).objects == {"a.jpg": ["map"], "b.jpg": ["map"]}
    with pytest.raises(ConfigError, match="as JSON"):
        read(flat(["a.jpg", "b.jpg"], label=[box("fox")["value"]]))


def test_images_that_no_name_ties_to_their_tags_stop_with_each_pairing(read, offered):
    both = task(box("fox", to_name="left"), box("owl", to_name="right"), data={"one": "a.jpg", "two": "b.jpg"})
    straight, crossed = (read(both, source=settings).objects for settings in offered(both)[:2])
    assert straight["a.jpg"] == crossed["b.jpg"] == [("fox", BOX)]
    assert straight["b.jpg"] == crossed["a.jpg"] == [("owl", BOX)]


def test_field_with_the_original_name_is_no_second_image(read):
    item = flat("/data/upload/1/0badf00d-a.jpg", original="a.jpg", label=[box("fox")["value"]])
    assert read(item).objects == {"a.jpg": [("fox", BOX)]}


def test_two_controls_on_a_region_stop_with_a_choice_for_each(read, offered):
    labels = {"age": PLACE | {"labels": ["young"]}, "species": PLACE | {"taxonomy": [["mammal", "fox"]]}}
    full = task(result("box", PLACE), *(result(*one) for one in labels.items()))
    for item in (full, flat(box=[PLACE], **{control: [value] for control, value in labels.items()})):
        found = [read(item, source=settings).objects["a.jpg"] for settings in offered(item)]
        assert found == [[("young", BOX)], [("fox", BOX)]]


def test_choices_of_a_region_are_its_class_only_if_it_has_no_other(read):
    pose = result("pose", PLACE | {"choices": ["sitting"]}, id="fox")
    found = read(task(box("fox"), pose, result("remark", {"text": ["blurred"]})))
    assert found.objects == {"a.jpg": [("fox", BOX)]}
    fields = (*found.samples[0].objects[0].fields, *found.samples[0].fields)
    assert {one.name: one.text for one in fields} == {"pose": "sitting", "remark": "blurred"}
    assert read(task(result("box", PLACE, id="fox"), pose)).objects == {"a.jpg": [("sitting", BOX)]}


@pytest.mark.parametrize(
    "item",
    [
        lambda image, path: task(result("kind", {"taxonomy": [path]}), image=image),
        lambda image, path: task(result("kind", {"choices": [path[:1], path]}), image=image),
        lambda image, path: flat(image, kind=[{"taxonomy": [path]}]),
        lambda image, path: flat(image, kind=path),
    ],
)
def test_equal_leaves_stay_apart(read, item):
    found = read(item("a.jpg", ["bird", "other"]), item("b.jpg", ["boat", "Other"]), item("c.jpg", ["bird", "owl"]))
    assert found.objects == {"a.jpg": ["bird/other"], "b.jpg": ["boat/Other"], "c.jpg": ["owl"]}


def test_answers_to_several_questions_keep_their_questions(read, offered):
    answers = {"has_fox": "yes", "has_owl": "no", "near": "red", "far": "red", "weather": "fog"}
    item = task(*(result(control, {"choices": [answer]}) for control, answer in answers.items()))
    assert read(item, **offered(item)[-1]).objects == {
        "a.jpg": ["has_fox/yes", "has_owl/no", "near/red", "far/red", "fog"]
    }


def test_bitmask_gives_its_pixels_or_a_finding(read):
    def bitmask(alpha):
        picture = saved(Image.fromarray(np.dstack([alpha * 0] * 3 + [alpha])), "PNG")
        return {"imageDataURL": f"data:image/png;base64,{base64.b64encode(picture).decode()}", "bitmasklabels": ["owl"]}

    value = bitmask(ids((255, SPOT)))
    for item in (task(result("paint", value)), flat(paint=[value | SIZE])):
        assert read(item, task="segmentation").masks == {"a.jpg": ids((1, SPOT)).tolist()}
    assert "is not a bitmask of 96x64" in read(task(result("paint", bitmask(ids((255, SPOT))[1:])))).message("a.jpg")


def test_keypoints_belong_to_their_parent_or_to_the_box_of_their_relation(read):
    def point(name, x, **more):
        return result("points", {"x": x, "y": 25, "width": 1, "keypointlabels": [name]}, id=name, **more)

    link = {"type": "relation", "from_id": "fox", "to_id": "tail"}
    found = read(task(point("nose", 25, parentID="fox"), box("fox"), point("tail", 50), link, point("stray", 5)))
    [[fox]] = [one.kept_objects for one in found.samples if one.objects]
    assert (fox.keypoint_names, fox.keypoints) == (("nose", "tail"), (24, 16, 2, 48, 16, 2))
    assert found.outcomes["a.jpg"] == ("written", "shape-unsupported")
