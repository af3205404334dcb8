"""What was released keeps working: the public names, and an output of each stored format."""

import inspect
import json
import shutil
from pathlib import Path

import generate
import keys
import pytest
import typer
from harness import build, invoke_json, validate

import shardsmith
from shardsmith.config.model import Config
from shardsmith.model.samples import Action, Status
from shardsmith.records import manifest
from shardsmith.rules.reference import all_rules
from shardsmith.versions.catalog import Catalog
from shardsmith.versions.summary import Summary
from shardsmith_cli.main import app

HERE = Path(__file__).parent
LISTED = set((HERE / "contract.txt").read_text().splitlines())
RELEASED = {line for line in LISTED if not line.startswith("json ")}


def public_names():
    yield from (f"command {flag}" for one in typer.main.get_command(app).params for flag in one.opts)
    for name, command in generate.commands().items():
        yield f"command {name}"
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        yield from (f"command {name} argument {at} {one.metavar}" for at, one in enumerate(arguments))
        yield from (f"command {name} {flag}" for one in command.params if one not in arguments for flag in one.opts)
    for kind, model in (("setting", Config), ("summary", Summary), ("catalog", Catalog)):
        for name, field in generate.fields(model):
            yield f"{kind} {name}"
            yield from (f"{kind} {name} {choice}" for choice in generate.choices(field.annotation))
    yield from (f"rule {rule.name} {choice}" for rule in all_rules() for choice in rule.choices)
    yield from (f"{kind.__name__.lower()} {one}" for kind in (Status, Action) for one in kind)
    yield from (f"table {name} {one.name} {one.type}" for name, table in manifest.SCHEMAS.items() for one in table)
    for group in (*keys.PER_IMAGE.values(), *keys.PER_OBJECT.values(), keys.OPTIONAL, keys.SSD):
        yield from (f"record {key} {kind}" for key, kind in group.items())
    yield from (f"python shardsmith.{name}" for name in shardsmith.__all__)
    for name, member in generate.callables().items():
        yield f"python {name}"
        for at, one in enumerate(inspect.signature(member).parameters.values() if callable(member) else ()):
            place = at if one.kind is one.POSITIONAL_OR_KEYWORD else "keyword"
            yield f"python {name} {place} {one.replace(annotation=one.empty)}"


def test_no_released_name_is_gone():
    assert sorted(RELEASED - set(public_names())) == []


def test_every_public_name_is_on_the_list():
    assert sorted(set(public_names()) - RELEASED) == [], "Add these lines to tests/contract.txt."


@pytest.fixture
def released(tmp_path):
    """Two versions, of which the first is pinned; and their source, from which `cut.jpg` is withheld."""
    return Path(shutil.copytree(HERE / "format-1", tmp_path / "elsewhere"))


def test_json_documents_have_the_listed_fields(released, monkeypatch):
    monkeypatch.chdir(released)
    shard = Path(shardsmith.open("out").shards("train")[0])
    Path("cut.tfrecord").write_bytes(shard.read_bytes()[:-1])
    shard.unlink()
    found = set()
    for line in (
        *(
            "export out --format coco --to coco --split val",
            "path out",
            "report out",
            "versions out",
            "diff out",
            "pin out --name a",
            "unpin out --name a",
        ),
        *("validate out", "validate cut.tfrecord", "inspect cut.tfrecord", "explain", "explain box-empty"),
        *("rollback out", "resume out", "gc out", "doctor", "init raw --file new.yaml", "path nowhere"),
    ):
        for key, value in invoke_json(*line.split()).items():
            members = value[0] if isinstance(value, list) and value and key != "records" else {}
            names = [key, *(f"{key}.{member}" for member in (members if isinstance(members, dict) else ()))]
            found |= {f"json {line.partition(' --')[0]}: {name}" for name in names}
    assert found == LISTED - RELEASED
    reference = (HERE.parent / "docs/reference.md").read_text()
    assert [line for line in found if f"`{line.rpartition(' ')[2].rpartition('.')[2]}`" not in reference] == []


def test_format_1_opens_whole(released):
    dataset = shardsmith.open(released / "out")
    assert (dataset.splits, dataset.classes) == ({"train": 2, "val": 1}, {1: "owl", 2: "fox"})
    assert dataset.get("main/JPEGImages/edge.jpg", box_format="xyxy")["boxes"].tolist() == [[48, 16, 96, 32]]
    [batch] = dataset.tf_dataset("train", 4, remainder="pad")
    assert batch["valid"].numpy().tolist() == [True, True, False, False]
    rows = {name: dataset.table(name).num_rows for name in ("samples", "objects", "findings", "shards")}
    assert rows == {"samples": 4, "objects": 4, "findings": 2, "shards": 2}
    assert invoke_json("diff", released / "out")["added"] == 1


def test_format_1_validates(released):
    for version in json.loads((released / "out/catalog.json").read_text())["versions"]:
        report = validate(f"{released}/out@{version['id']}", deep=True)
        assert (report.problems, report.records) == ([], version["splits"])


def test_format_1_is_built_upon(released):
    out, before = released / "out", shardsmith.open(released / "out").version
    annotation = released / "raw/Annotations/plain.xml"
    annotation.write_text(annotation.read_text().replace("owl", "ant"))
    built = build(released / "raw", out)
    assert built.classes == {"owl": 1, "fox": 2, "ant": 3}
    changes = built.summary["changes"]
    assert built.summary["format_version"] == 3
    assert [changes[key] for key in ("since", "added", "removed", "changed")] == [before, 0, 0, 1]
    assert changes["examples"][0]["detail"] == "label"
    assert invoke_json("gc", out, "--keep-last", "1", "--min-age", "0s")["removed"].keys() == {before}
    first = json.loads((out / "catalog.json").read_text())["pins"]["paper"]["version"]
    assert invoke_json("rollback", out, first)["current"] == shardsmith.open(out).version == first


def test_format_2_opens_whole_validates_and_is_built_upon(tmp_path):
    """Its second version has a shard that was appended."""
    released = Path(shutil.copytree(HERE / "format-2", tmp_path / "elsewhere"))
    dataset = shardsmith.open(out := released / "out")
    assert (dataset.splits, len(dataset.shards("train"))) == ({"train": 4, "val": 1}, 2)
    assert [dataset.get(f"main/JPEGImages/{name}.jpg")["num_objects"] for name in ("plain", "later")] == [1, 1]
    assert sum(len(batch["image"]) for batch in dataset.tf_dataset("train", 3)) == 4
    assert (invoke_json("diff", out)["added"], validate(out, deep=True).problems) == (1, [])
    (released / "raw/Annotations/later.xml").unlink()
    assert build(released / "raw", out).summary["changes"]["removed"] == 1
    assert invoke_json("rollback", out)["current"] == shardsmith.open(out).version == dataset.version
    assert shardsmith.open(out).splits == {"train": 4, "val": 1}


def test_format_3_opens_whole_validates_and_is_built_upon(tmp_path, monkeypatch):
    """It has fields, a correction, a memory of assigned splits, a pin, a scored run and an export."""
    monkeypatch.chdir(shutil.copytree(HERE / "format-3", tmp_path / "elsewhere"))
    dataset = shardsmith.open("out")
    assert (dataset.splits, shardsmith.open("out@paper").splits) == ({"train": 5, "val": 4}, {"train": 5, "val": 3})
    corrected = dataset.get("main/JPEGImages/p0.jpg", fields=["patient"])
    assert dataset.classes[corrected["labels"][0]] == "fox"
    assert (corrected["patient"], corrected["split"]) == ("000", "train")
    assert validate("out", deep=True).problems == []
    assert [run["name"] for run in invoke_json("runs", "out")] == ["first"]

    # These shares would give any picture to val, if the memory did not know it.
    config = Path("dataset.yaml")
    config.write_text(config.read_text().replace("train: 0.6, val: 0.4", "train: 0.01, val: 0.99"))
    Path("raw/JPEGImages/p1.jpg").rename("raw/JPEGImages/again.jpg")
    annotation = Path("raw/Annotations/p1.xml").rename("raw/Annotations/again.xml")
    annotation.write_text(annotation.read_text().replace("p1.jpg", "again.jpg"))
    assert invoke_json("build", config, "--no-prefect")["status"] == "published"
    assert shardsmith.open("out").get("main/JPEGImages/again.jpg")["split"] == "train"
    invoke_json("export", "out", "--format", "yolo", "--to", "yolo")
    assert {file.stem for file in Path("yolo/labels/train").iterdir()} == {"p0", "again", "p2", "p3", "p7"}
    assert invoke_json("rollback", "out")["current"] == dataset.version
