"""VOC annotations as people save them, and the rules on boxes and sizes. One build serves all the cases."""

import pytest
import tensorflow as tf
from drawing import SPOT, Voc, annotation, photo, saved, scene, thing
from harness import boxes_of, build

FOX = [("fox", SPOT)]
PLAIN = annotation("{}.jpg")
DOCTYPE = '<!DOCTYPE annotation [<!ENTITY e SYSTEM "file:///etc/hostname">]>\n'
BOMB = '<!DOCTYPE annotation [<!ENTITY e0 "ha">' + "".join(
    f'<!ENTITY e{n} "{f"&e{n - 1};" * 9}">' for n in range(1, 12)
)


def xml(*things, size=(96, 64)):
    return annotation("{}.jpg", things, size)


# Name: the XML and its encoding, the rules broken, and the boxes written. No boxes: the sample is quarantined.
CASES = {
    "clean": (PLAIN, "utf-8", [], FOX),
    "windows": (PLAIN.replace("\n", "\r\n"), "utf-8-sig", [], FOX),
    "old_mac": (PLAIN.replace("\n", "\r"), "utf-8", [], FOX),
    "notepad_unicode": ('<?xml version="1.0" encoding="utf-8"?>\n' + PLAIN, "utf-16", [], FOX),
    "blank_first_line": ('\n <?xml version="1.0"?>\n' + PLAIN, "utf-8", [], FOX),
    "blank_line_behind_a_mark": ('\r\n<?xml version="1.0"?>\n' + PLAIN, "utf-16", [], FOX),
    "declared_latin": (
        '<?xml version="1.0" encoding="ISO-8859-1"?>' + xml(thing("écureuil")),
        "latin-1",
        [],
        [("écureuil", SPOT)],
    ),
    "decomposed_label": (xml(thing("e\u0301cureuil")), "utf-8", [], [("écureuil", SPOT)]),
    "odd_bytes_unused": (PLAIN.replace("<size>", "<path>Ü</path><size>"), "cp1252", [], FOX),
    "namespace": (PLAIN.replace("<annotation>", '<annotation xmlns="urn:x">'), "utf-8", [], FOX),
    "capital_tags": (PLAIN.replace("object>", "Object>").replace("xmin>", "XMin>"), "utf-8", [], FOX),
    "wrapped_objects": (xml("<objects>", thing(), "</objects>"), "utf-8", [], FOX),
    "comment_in_name": (PLAIN.replace(">fox<", ">f<!-- ! -->ox<"), "utf-8", [], FOX),
    "part": (xml(thing(extra=thing("ear", (1, 1, 5, 5)).replace("object", "part"))), "utf-8", [], FOX),
    "numbers": (xml(thing("007", (" 8.0 ", "1.2e1", "+40", "36.25"))), "utf-8", [], [("007", (8, 12, 40, 36.25))]),
    "background": (xml(), "utf-8", [], []),
    "whole_frame": (xml(thing(box=(0, 0, 96, 64))), "utf-8", [], [("fox", (0, 0, 96, 64))]),
    "rounding": (xml(thing(box=(-0.0004, 0, 96.0004, 64))), "utf-8", [], [("fox", (0, 0, 96, 64))]),
    "outside": (xml(thing(box=(-3, 12, 97, 36))), "utf-8", ["box-outside-image"], [("fox", (0, 12, 96, 36))]),
    "huge": (xml(thing(box=(-1e308, 12, 1e308, 36))), "utf-8", ["box-outside-image"], [("fox", (0, 12, 96, 36))]),
    "swapped": (xml(thing(box=(40, 12, 8, 36))), "utf-8", ["box-corners-swapped"], FOX),
    "click": (xml(thing(), thing(box=(5, 5, 5, 9))), "utf-8", ["box-empty"], FOX),
    "beyond": (xml(thing(), thing(box=(100, 5, 120, 9))), "utf-8", ["box-empty"], FOX),
    "float32_sliver": (xml(thing(), thing(box=(50, 5, 50.0000001, 9))), "utf-8", ["box-empty"], FOX),
    "twice": (xml(thing(), thing("Fox")), "utf-8", ["box-duplicate", "label-variant"], FOX),
    "two_classes": (xml(thing(), thing("owl")), "utf-8", [], [*FOX, ("owl", SPOT)]),
    "crowded": (
        xml(*(thing(box=(n / 2, 0, 2 + n / 2, 9)) for n in range(101))),
        "utf-8",
        ["many-objects"],
        [("fox", (n / 2, 0, 2 + n / 2, 9)) for n in range(101)],
    ),
    "no_size": (xml(thing(), size=None), "utf-8", ["size-missing"], FOX),
    "negative_size": (xml(thing(), size=(-1, 64)), "utf-8", ["size-missing"], FOX),
    "size_nearly": (xml(thing(), size=(98, 62)), "utf-8", ["size-mismatch"], FOX),
    "size_wrong": (xml(thing(), size=(99, 64)), "utf-8", ["size-mismatch"], None),
    "size_transposed": (xml(thing(), size=(64, 96)), "utf-8", ["size-mismatch"], None),
    "only_a_click": (xml(thing(box=(5, 5, 5, 5))), "utf-8", ["box-empty", "no-objects-left"], None),
    "infinite": (xml(thing(), thing(box=(1, 1, "inf", 9))), "utf-8", ["object-unreadable"], None),
    "comma": (xml(thing(box=(1, 1, "1,234", 9))), "utf-8", ["object-unreadable"], None),
    "no_name": (xml(thing(" ")), "utf-8", ["object-unreadable"], None),
    "two_names": (xml(thing(extra="<name>owl</name>")), "utf-8", ["object-unreadable"], None),
    "attributes": (xml('<object name="fox" xmin="1"/>'), "utf-8", ["object-unreadable"], None),
    "nested_deep": (xml(thing(), "<a>" * 100, "</a>" * 100), "utf-8", ["annotation-unreadable"], None),
    "no_box": (xml("<object><name>fox</name></object>"), "utf-8", ["object-unreadable"], None),
    "undeclared_latin": (xml(thing("écureuil")), "latin-1", ["annotation-unreadable"], None),
    "cut": (PLAIN[:-20], "utf-8", ["annotation-unreadable"], None),
    "empty": ("", "utf-8", ["annotation-unreadable"], None),
    "bare_ampersand": (PLAIN.replace(">fox<", ">salt & pepper<"), "utf-8", ["annotation-unreadable"], None),
    "other_root": ("<doc><item/></doc>", "utf-8", ["annotation-unreadable"], None),
    "entity": (DOCTYPE + PLAIN.replace(">fox<", ">fox&e;<"), "utf-8", ["annotation-unreadable"], None),
    "entity_bomb": (BOMB + "]>" + PLAIN.replace(">fox<", ">&e11;<"), "utf-8", ["annotation-unreadable"], None),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    voc = Voc(tmp_path_factory.mktemp("annotations") / "raw")
    for name, (text, encoding, _, _) in CASES.items():
        voc.add(name, xml=text.replace("{}", name).encode(encoding))
    voc.add(
        "flags",
        [thing(extra="<difficult>1</difficult><truncated/>"), thing("owl", extra="<truncated>True</truncated>")],
    )
    return build(voc.root)


@pytest.mark.parametrize("name", CASES)
def test_annotation_gives_the_right_boxes_or_is_withheld(built, name):
    _, _, rules, boxes = CASES[name]
    filename = f"JPEGImages/{name}.jpg"
    assert built.outcomes[filename] == ("quarantined" if boxes is None else "written", *rules)
    assert (boxes_of(built.records[filename]) if filename in built.records else None) == boxes


def test_every_input_is_accounted_for(built):
    assert sum(built.summary["samples"].values()) == len(built.table("samples")) == len(CASES) + 1
    assert built.summary["samples"]["written"] == len(built.records)
    assert built.summary["work"]["source_files_opened"] == 2 * (len(CASES) + 1)


def test_good_image_passes_through_byte_for_byte(built):
    assert built.records["JPEGImages/outside.jpg"]["image/encoded"] == [photo("JPEGImages/outside")]


def test_flags_reach_the_record(built):
    record = built.records["JPEGImages/flags.jpg"]
    assert (record["image/object/difficult"], record["image/object/truncated"]) == ([1, 0], [0, 1])
    assert record["image/object/area"] == [32 * 24] * 2


def test_manifest_keeps_the_original_of_a_clipped_box(built):
    [row] = [row for row in built.table("objects") if row["sample_id"] == "main/JPEGImages/outside.jpg"]
    assert (row["raw_xmin"], row["raw_xmax"], row["xmin"], row["xmax"], row["dropped"]) == (-3, 97, 0, 96, False)


def test_finding_gives_the_file_the_line_and_the_values(built):
    [row] = [row for row in built.table("findings") if row["sample_id"] == "main/JPEGImages/outside.jpg"]
    assert (row["file"], row["location"], row["action"]) == ("Annotations/outside.xml", "4", "repaired")
    assert "xmax 97" in row["message"]
    assert "encoding:" in built.message("JPEGImages/undeclared_latin.jpg")


def test_tensorflow_rejects_a_box_at_1_002_and_accepts_all_that_is_built_from_it(voc):
    def crop(xmin, ymin, xmax, ymax):
        boxes = tf.transpose([[ymin, xmin, ymax, xmax]], [0, 2, 1])
        return tf.image.sample_distorted_bounding_box([64, 500, 3], boxes)

    for name, box in {"past": (400, 10, 501, 50), "inside": SPOT, "before": (-1, -1, 30, 30)}.items():
        voc.add(name, [thing(box=box)], image=saved(scene(name, size=(500, 64))), size=(500, 64))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"must be in \[0.0, 1.0\]: 1.002"):
        crop([400 / 500], [10 / 64], [501 / 500], [50 / 64])
    records = build(voc.root).records
    assert len(records) == 3
    for record in records.values():
        crop(*(record[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")))
    assert records["JPEGImages/past.jpg"]["image/object/bbox/xmax"] == [1.0]


@pytest.mark.parametrize(
    ("setting", "box"),
    [
        ({"on_size_mismatch": "rescale"}, (8, 6, 20, 18)),
        ({"on_size_mismatch": "trust-image"}, (16, 12, 40, 36)),
        ({"on_size_mismatch": "trust-image", "one_based": True}, (15, 11, 40, 36)),
    ],
)
def test_source_settings_move_the_boxes(voc, setting, box):
    voc.add("a", [thing(box=(16, 12, 40, 36))], size=(192, 128))
    assert boxes_of(build(voc.root, source=setting).records["JPEGImages/a.jpg"]) == [("fox", box)]


def test_encoding_setting_yields_to_a_declaration_or_a_byte_order_mark(voc):
    text = annotation("", [thing("狐狸")])
    voc.add("plain", xml=text.encode("gbk")).add("marked", xml=text.encode("utf-16"))
    voc.add("declared", xml='<?xml version="1.0" encoding="UTF-8"?>' + text).add("狸", xml=text.encode("gbk"))
    voc.put("ImageSets/Main/train.txt", "plain\nmarked\ndeclared\n狸\n".encode("gbk"))
    built = build(voc.root, source={"encoding": "GBK"})
    assert [boxes_of(record) for record in built.records.values()] == [[("狐狸", SPOT)]] * 4
    refused = build(voc.root)
    assert refused.status == "refused"
    assert "ImageSets/Main/train.txt" in refused.error
    assert "`encoding:`" in refused.error


def test_each_limit_is_refused_by_name(voc):
    voc.add("fine").add("wordy", xml=annotation("wordy.jpg") + " " * 2000)
    voc.add("crowded", [thing(box=(0, 0, n, n)) for n in range(1, 5)])
    voc.add("heavy", image=photo("heavy") + bytes(20_000)).add(
        "vast", image=saved(scene("vast", size=(200, 100)), quality=5)
    )
    limits = {"annotation_bytes": 1500, "objects_per_image": 3, "image_bytes": "15kB", "image_megapixels": 0.01}
    built = build(voc.root, limits=limits)
    assert list(built.records) == ["JPEGImages/fine.jpg"]
    for name, limit in zip(("wordy", "crowded", "heavy", "vast"), limits, strict=True):
        assert f"limits.{limit}" in built.message(f"JPEGImages/{name}.jpg")
