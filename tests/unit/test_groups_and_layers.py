"""CVAT and LabelMe: groups, keypoints, the order of drawing, and LabelMe's special labels."""

import html
import json

import pytest
from drawing import SPOT, Folder, photo
from harness import judged
from masking import CORNER, ids

from shardsmith.errors import ConfigError

INNER = (16, 20, 32, 30)


def outline(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


@pytest.fixture
def raw(tmp_path):
    folder = Folder(tmp_path / "raw")
    folder.put("a.jpg", photo("a"))
    return folder


def cvat(raw, shapes, labels=("fox", "owl"), **settings):
    meta = "".join(f"<label><name>{label}</name></label>" for label in labels)
    image = f'<image name="a.jpg" width="96" height="64">{shapes}</image>'
    raw.put("annotations.xml", f"<annotations><meta><task><labels>{meta}</labels></task></meta>{image}</annotations>")
    return judged(raw.root, **settings)


def polygon(label, box, more=""):
    return f'<polygon label="{label}" points="{";".join(f"{x},{y}" for x, y in outline(box))}" {more}/>'


def skeleton(more=""):
    points = {"nose": 'points="10,14"', "ear": 'points="1,1" outside="1"', "tail": 'points="30,20" occluded="1"'}
    inside = "".join(f'<points label="{name}" {rest}/>' for name, rest in points.items())
    return f'<skeleton label="pose" {more}>{inside}</skeleton>'


def labelme(raw, *shapes, flags=None, **settings):
    listed = [
        {"label": label, "points": points, "shape_type": "polygon" if points[1:] else "point", "group_id": group}
        for label, points, group in ((*shape, None)[:3] for shape in shapes)
    ]
    raw.put("a.json", json.dumps({"flags": flags or {}, "shapes": listed, "imagePath": "a.jpg"}))
    return judged(raw.root, **settings)


def poses(found):
    return [(item.label, item.keypoint_names, item.keypoints) for item in found.samples[0].kept_objects]


def test_cvat_draws_by_z_order_even_within_a_group(raw):
    back, front = (polygon("fox", box, f'z_order="{z}" group_id="1"') for box, z in ((SPOT, -1), (CORNER, 2)))
    found = cvat(raw, back + front + polygon("owl", (20, 20, 70, 50)), task="segmentation")
    assert found.masks == {"a.jpg": ids((1, SPOT), (2, (20, 20, 70, 50)), (1, CORNER)).tolist()}


@pytest.mark.parametrize(
    ("second", "group", "wanted"),
    [
        ("fox", 3, [("fox", (8, 12, 90, 60))]),
        ("fox", 0, [("fox", SPOT), ("fox", CORNER)]),
        ("owl", 3, [("fox", SPOT), ("owl", CORNER)]),
    ],
)
def test_cvat_group_joins_the_parts_of_one_class(raw, second, group, wanted):
    shapes = polygon("fox", SPOT, f'group_id="{group}"') + polygon(second, CORNER, f'group_id="{group}"')
    assert cvat(raw, shapes).objects == {"a.jpg": wanted}


def test_cvat_box_and_outline_of_one_group_give_one_object_with_a_mask(raw):
    shapes = '<box label="fox" xtl="8" ytl="12" xbr="40" ybr="36" group_id="1"/>' + polygon(
        "fox", INNER, 'group_id="1"'
    )
    assert cvat(raw, shapes, output={"masks": True}).objects == {"a.jpg": [("fox", SPOT)]}


def test_cvat_skeleton_is_the_keypoints_of_its_box_or_an_object_itself(raw):
    pose = ("nose", "ear", "tail"), (10, 14, 2, 0, 0, 0, 30, 20, 1)
    found = cvat(raw, skeleton('group_id="1"') + polygon("fox", SPOT, 'group_id="1"'), ("pose", "fox"))
    assert (poses(found), found.class_ids) == ([("fox", *pose)], {"fox": 1})
    found = cvat(raw, skeleton(), ("pose",))
    assert (poses(found), found.objects) == ([("pose", *pose)], {"a.jpg": [("pose", (10, 14, 30, 20))]})


def test_cvat_keeps_the_tags_and_attributes_beside_shapes_as_fields(raw):
    attributes = '<attribute name="breed">red</attribute><attribute name="iscrowd">true</attribute>'
    found = cvat(raw, polygon("fox", SPOT).replace("/>", f">{attributes}</polygon>") + '<tag label="owl"/>')
    assert found.samples[0].objects[0].is_crowd
    owners = (found.samples[0], found.samples[0].objects[0])
    assert [[one.name for one in owner.fields] for owner in owners] == [["owl"], ["breed", "iscrowd"]]


def test_labelme_background_and_ignore_cover_only_earlier_shapes(raw):
    island, over = (20, 22, 24, 26), (50, 30, 70, 50)
    shapes = [("fox", SPOT), ("_background_", INNER), ("fox", island), ("__ignore__", CORNER), ("fox", over)]
    found = labelme(raw, *((label, outline(box)) for label, box in shapes), task="segmentation")
    assert found.masks == {"a.jpg": ids((1, SPOT), (0, INNER), (1, island), (255, CORNER), (1, over)).tolist()}


def test_labelme_special_labels_are_no_objects_and_a_cut_shrinks_a_box(raw):
    shapes = [("owl", (32, 14, 38, 20)), ("fox", SPOT), ("_background_", (30, 0, 96, 64)), ("__ignore__", CORNER)]
    found = labelme(raw, *((label, outline(box)) for label, box in shapes))
    assert found.objects == {"a.jpg": [("fox", (8, 12, 30, 36))]}
    assert found.outcomes == {"a.jpg": ("written", "shape-unsupported")}


def test_labelme_points_go_to_the_object_of_their_group_that_holds_them(raw):
    points = [("nose", [[20, 22]], 0), ("tail", [[10, 34]], 0), ("ear", [[9, 13]], 0), ("ear", [[12, 13]], 0)]
    found = labelme(raw, *points, ("head", outline(INNER), 0), ("fox", outline(SPOT), 0))
    assert poses(found) == [("head", (), ()), ("fox", ("nose", "tail"), (20, 22, 2, 10, 34, 2))]
    assert found.outcomes == {"a.jpg": ("written", "shape-unsupported", "shape-unsupported")}


def test_labelme_flags_are_the_labels_unless_there_are_shapes(raw):
    flags = {"__ignore__": False, "day": True, "night": False}
    assert labelme(raw, flags=flags).objects == {"a.jpg": ["day"]}
    found = labelme(raw, ("fox", outline(SPOT)), flags=flags)
    assert found.objects == {"a.jpg": [("fox", SPOT)]}
    assert {one.name: one.text for one in found.samples[0].fields}["day"] == "true"


def test_cvat_skeleton_has_the_order_and_the_edges_that_its_label_declares(raw):
    nodes = ("tail", "nose", "paw", "ear")
    svg = "".join(f'<circle data-node-id="{9 - at}" data-label-name="{name}"/>' for at, name in enumerate(nodes))
    svg += '<line data-type="edge" data-node-from="8" data-node-to="6"></line>'
    labels = [
        f"pose</name><svg>{html.escape(svg)}</svg><name>",
        *(f"{one}</name><parent>pose</parent><name>" for one in nodes),
    ]
    [item] = cvat(raw, skeleton(), labels).samples[0].kept_objects
    assert (item.pose.names, item.pose.skeleton) == (nodes, ((2, 4),))
    assert item.keypoints == (30, 20, 1, 10, 14, 2, 0, 0, 0, 0, 0, 0)


def test_cvat_file_with_points_alone_says_what_to_do(raw):
    with pytest.raises(ConfigError, match="group each object's points with a box"):
        cvat(raw, '<points label="fox" points="10,14;30,20"/>')
