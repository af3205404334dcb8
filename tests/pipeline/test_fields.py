"""Fields are kept with their types, joined from side tables, used for splits, and shown when they change."""

import json
from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from albums import TWO, Album, moves
from clinic import Clinic, fields_of
from drawing import Folder, photo, thing
from harness import build, config_for, invoke, invoke_json

import shardsmith
from shardsmith.errors import ConfigError
from shardsmith.prepare.preflight import check_config


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path / "raw").fill(12)


def test_fields_are_typed_counted_and_lose_nothing(clinic):
    clinic.images[0] |= {"age": 7, "dose": 1, "code": 5, "camera": {"model": "A7"}, "tags": ["a"], "big": 1 << 70}
    clinic.images[1] |= {"Age": 8, "dose": 1.5, "code": "05", "annotator": "someone@example.org", "empty": ""}
    built = clinic.build()
    assert fields_of(built)["0"] == {
        "site": "north",
        "patient": "000",
        "Age": 7,
        "dose": 1.0,
        "code": "5",
        "camera.model": "A7",
        "tags": '["a"]',
        "big": str(1 << 70),
    }
    assert fields_of(built)["1"] == {"site": "south", "patient": "000", "Age": 8, "dose": 1.5, "code": "05"}
    assert Counter(row["fields"]["occluded"] for row in built.table("objects")) == {True: 3, False: 9}
    [site] = (one for one in built.summary["fields"] if one["name"] == "site")
    assert (site["type"], site["values"]) == ("text", {"north": {"train": 6}, "south": {"train": 6}})
    assert "<b>site</b>" in (built.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", "-3"], [1, None, -3]),
        (["007", "8", "NA"], ["007", "8", "NA"]),
        (["1.50", "2", "1e-05"], [1.5, 2.0, 1e-5]),
        (["1.1", "1.10", "2"], ["1.1", "1.10", "2"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["1e5", "2", "3"], ["1e5", "2", "3"]),
        (["9007199254740993", "0.5", "1"], ["9007199254740993", "0.5", "1"]),
    ],
)
def test_text_of_a_table_is_a_number_only_if_nothing_is_lost(tmp_path, cells, values):
    raw = Folder(tmp_path / "raw")
    raw.put("labels.csv", "filename,label,x_y\n" + "".join(f"{at}.jpg,fox,{one}\n" for at, one in enumerate(cells)))
    for number in range(3):
        raw.put(f"{number}.jpg", photo(str(number)))
    found = [own.get("x_y") for _, own in sorted(fields_of(build(raw.root)).items())]
    assert list(map(repr, found)) == list(map(repr, values))


def test_type_widens_and_does_not_narrow_again(clinic):
    types = []
    for code, full in ((1, False), ("A", False), (2, False), (3, True)):
        clinic.images[0]["code"], clinic.images[1]["code"] = code, 5
        types.append(fields_of(clinic.build(full=full))["1"]["code"])
    assert types == [5, "5", "5", 5]


def test_change_of_fields_alone_rewrites_no_shard_and_is_in_the_diff(clinic, out):
    first = clinic.build()
    clinic.images[3]["site"], clinic.boxes[4]["attributes"] = "east", {"occluded": True, "truncation": 0.5}
    last = clinic.build(force=False)
    assert (last.summary["work"]["shards_written"], last.shards) == (0, first.shards)
    printed = invoke("diff", out)[1]
    assert 'site: "south" to "east"' in printed
    assert "occluded of cat: false to true" in printed
    assert last.summary["changes"]["examples"] == invoke_json("diff", out)["samples"]
    clinic.images[5]["site"] = "west"
    clean = build(clinic.save().root, out.with_name("clean"))
    assert clinic.build().files == clean.files


def test_dropped_field_leaves_the_cache_and_is_stored_nowhere(clinic, out):
    clinic.images[0] |= {
        "person": {"name": "s3cret"},
        "Person": {"Name": "s3cret"},
        "PERSON": "s3cret",
        "PErson": "s3cret",
    }
    clinic.build()
    last = clinic.build(fields={"drop": ["Person", "occluded"]}, retention={"keep_last": 1, "min_age": "0s"})
    assert [one["name"] for one in last.summary["fields"]] == ["patient", "site"]
    for file in (one for one in out.rglob("*") if one.is_file()):
        assert "s3cret" not in str(pq.read_table(file).to_pydict() if file.suffix == ".parquet" else file.read_bytes())


def test_limits_on_fields_are_named(clinic):
    clinic.images[0]["note"] = "x" * 10_001
    built = clinic.build()
    assert (built.outcomes["images/0.jpg"], "note" in fields_of(built)["0"]) == (("written", "field-too-long"), False)
    assert "limits.fields is 1" in clinic.build(limits={"fields": 1}).error


def test_voc_keeps_further_tags_and_leaves_out_its_owner(voc):
    voc.add(
        "a", [thing(extra="<pose>Left</pose><occluded>1</occluded>"), thing("owl", extra="<pose>Unspecified</pose>")]
    )
    file = voc.root / "Annotations/a.xml"
    further = "<owner><name>x</name></owner><weather>rain</weather><segmented>0</segmented>"
    file.write_text(file.read_text().replace("</annotation>", f"{further}</annotation>"))
    built = build(voc.root)
    assert fields_of(built) == {"a": {"weather": "rain"}}
    assert [row["fields"] for row in built.table("objects")] == [
        *({"occluded": 1, "pose": "Left"}, {"occluded": None, "pose": None})
    ]


LABEL_STUDIO = [
    {
        "id": 1,
        "data": {"image": "/data/upload/1/a.jpg", "site": "north"},
        "annotations": [
            {
                "completed_by": {"email": "someone@example.org"},
                "result": [
                    {
                        "id": "r",
                        "from_name": name,
                        "to_name": "image",
                        "value": {"x": 1, "y": 1, "width": 9, "height": 9} | own,
                    }
                    for name, own in (("kind", {"rectanglelabels": ["fox"]}), ("pose", {"choices": ["left"]}))
                ],
            }
        ],
    }
]
RECTANGLE = {"label": "fox", "points": [[1, 1], [9, 9]], "shape_type": "rectangle", "flags": {"pose": "left"}}
REGION = {"name": "rect", "x": 1, "y": 1, "width": 9, "height": 9}
VIA = {"filename": "a.jpg", "size": 1, "file_attributes": {"site": "north"}}
TOOLS = {
    "annotations.xml": '<annotations><image name="a.jpg" width="96" height="64"><box label="fox" xtl="1" ytl="1" '
    'xbr="9" ybr="9"><attribute name="pose">left</attribute></box><tag label="seen">'
    '<attribute name="site">north</attribute></tag></image></annotations>',
    "a.json": json.dumps({"shapes": [RECTANGLE], "imagePath": "a.jpg", "version": "5", "site": "north"}),
    "tasks.json": json.dumps(LABEL_STUDIO),
    "via.json": json.dumps(
        {"a": VIA | {"regions": [{"shape_attributes": REGION, "region_attributes": {"label": "fox", "pose": "left"}}]}}
    ),
    "boxes.csv": "filename,class,xmin,ymin,xmax,ymax,pose,site,annotator\na.jpg,fox,1,1,9,9,left,north,someone\n",
    "metadata.jsonl": json.dumps(
        {"file_name": "a.jpg", "site": "north", "objects": {"bbox": [[1, 1, 9, 9]], "label": ["fox"], "pose": ["left"]}}
    ),
}


@pytest.mark.parametrize("name", TOOLS)
def test_each_tool_gives_its_attributes(tmp_path, name):
    raw = Folder(tmp_path / "raw")
    raw.put("a.jpg", photo("a"))
    raw.put(name, TOOLS[name])
    own = {"via.json": {"columns": {"label": "label"}}, "metadata.jsonl": {"box_layout": "xywh"}}.get(name)
    built = build(raw.root, source=own)
    assert fields_of(built)["a"] == {"site": "north"} | ({"seen": True} if name.endswith("xml") else {})
    assert [(row["label"], row["fields"]) for row in built.table("objects")] == [("fox", {"pose": "left"})]


ROWS = [("n0.jpg", "007", "1.5", "Zürich, old town"), ("n1.jpg", "008", "20", "Bern")]


def table(delimiter=",", decimal=".", name="{}", head="", end="\n", heading="filename"):
    lines = [(heading, "patient", "dose", "town")]
    lines += [
        (name.format(one), code, f'"{dose.replace(".", decimal)}"', f'"{town}"') for one, code, dose, town in ROWS
    ]
    return head + "".join(delimiter.join(line) + end for line in lines)


SAVED = {
    "plain": table().encode(),
    "Excel in German": table(";", ",", end="\r\n", head="sep=;\r\n").encode("utf-8-sig"),
    "Unicode text": table("\t", end="\r\n").encode("utf-16"),
    "old Mac, with a title": table(head="Name:,a study,of,owls\r,,,\r", end="\r").encode() + b",,,\r",
    "another machine": table(name="C:\\data\\shots\\{}", heading="Image Path").encode(),
    "no extension": table(heading="image_id").replace(".jpg", "").encode(),
    "pandas": "".join(f"{at - 1 if at else ''},{line}\n" for at, line in enumerate(table().splitlines())).encode(),
    "guarded zeros": table().replace(",007,", ',="007",').encode(),
    "JSON lines": "\n".join(
        json.dumps({"file": one, "patient": code, "dose": float(dose), "town": town}) for one, code, dose, town in ROWS
    ).encode(),
}


@pytest.mark.parametrize("way", [*SAVED, "Parquet"])
def test_side_table_is_read_however_it_was_saved(tmp_path, way):
    album = Album(tmp_path / "raw").fill(range(2))
    if way == "Parquet":
        rows = list(map(json.loads, SAVED["JSON lines"].splitlines()))
        pq.write_table(pa.Table.from_pylist(rows), album.root / "side.csv")
    else:
        album.put("side.csv", SAVED[way])
    built = album.publish(source={"metadata": str(album.root / "side.csv")})
    assert (built.summary["findings"], built.summary["notes"][1:]) == ({}, [])
    assert fields_of(built) == {
        "n0": {"patient": "007", "dose": 1.5, "town": "Zürich, old town"},
        "n1": {"patient": "008", "dose": 20.0, "town": "Bern"},
    }


def test_side_table_counts_what_has_no_partner_and_stops_where_it_is_unclear(tmp_path):
    album = Album(tmp_path / "raw").fill([0, 1], "train/").add("val/n0", photo("other"))

    def with_rows(*rows):
        (tmp_path / "side.csv").write_text("\n".join(["file,site", *rows]))
        return album.build(source={"metadata": str(tmp_path / "side.csv")})

    built = with_rows("train/n0.jpg,north", "val/n1.jpg,south", "val/n0.jpg,east")
    assert built.summary["findings"] == {"metadata-missing": 1, "metadata-orphan": 1}
    assert built.outcomes["images/train/n1.jpg"] == ("written", "metadata-missing")
    assert with_rows("train/n0.jpg,west", "n1.jpg,south", "val/n0.jpg,east").summary["changes"]["changed"] == 2
    assert with_rows("train/n0.jpg,west", "other/n1.jpg,south").summary["findings"]["metadata-orphan"] == 1
    assert "side.csv:2: 'n0.jpg' may mean several images" in with_rows("n0.jpg,north").error
    assert "side.csv:3: 'n1.jpg' also has the row at 2" in with_rows("n1.jpg,north", "n1.jpg,south").error
    assert "no row names an image" in with_rows("x.jpg,north").error
    assert "side.csv:2: a quote is not closed" in with_rows('n1.jpg,"north', "val/n0.jpg,east").error
    with pytest.raises(ConfigError, match="there is no file"):
        check_config(config_for(album.root, source={"metadata": str(tmp_path / "lost.csv")}))


def test_patient_stays_in_one_split_even_after_all_its_images_have_gone(tmp_path):
    clinic, settings = Clinic(tmp_path / "raw").fill(45), {"splits": TWO, "split_group": {"field": "patient"}}
    first, splits = clinic.build(**settings), defaultdict(set)
    for name, split in first.placed.items():
        splits[int(name) // 3].add(split)
    assert sorted(set(map(frozenset, splits.values())), key=min) == [{"train"}, {"val"}]
    clinic = Clinic(tmp_path / "raw").fill(45, "later")
    last = clinic.build(**settings | {"splits": {"train": 0.1, "val": 0.9}})
    assert {name.removeprefix("later"): split for name, split in last.placed.items()} == first.placed
    assert "Did you mean 'patient'?" in clinic.build(splits=TWO, split_group={"field": "patent"}).error


def test_stratify_evens_out_a_field(tmp_path):
    clinic = Clinic(tmp_path / "raw").fill(40)
    for number, image in enumerate(clinic.images):
        image["camera"] = number // 10
    built = clinic.build(splits=TWO, stratify={"field": "camera"})
    [camera] = (one for one in built.summary["fields"] if one["name"] == "camera")
    assert list(camera["values"].values()) == [{"train": 7, "val": 3}] * 4
    assert moves(built, clinic.build(splits=TWO, stratify="camera", full=True)) == {}


def test_manifests_without_fields_can_be_joined_whole(voc):
    dataset = shardsmith.open(build(voc.add("a", [thing()]).root).folder)
    joined = dataset.table("objects").join(dataset.table("samples").select(["sample_id", "split"]), "sample_id")
    assert joined.select(["label", "split", "fields"]).to_pylist() == [
        {"label": "fox", "split": "train", "fields": None}
    ]
