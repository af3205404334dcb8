"""One filter serves the config, the exports, the findings, the loaders and `browse`; and it can do nothing else."""

import csv
import io
import json
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from clinic import Clinic, fields_of
from harness import build, invoke, invoke_json
from starlette.testclient import TestClient

import shardsmith
from shardsmith.browse import server
from shardsmith.io import sandbox, storage
from shardsmith.versions.opening import open_version

pytestmark = pytest.mark.slow

NORTH = "site = 'north' AND patient < '005'"
IN_NORTH = [0, 2, 4, 6, 8, 10, 12, 14]
OCCLUDED = "EXISTS (FROM unnest(objects) AS t(o) WHERE o.label = 'cat' AND o.occluded)"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    clinic = Clinic(tmp_path_factory.mktemp("filters") / "raw").fill(70)
    clinic.images[0] |= {"note": "=1+1 <b>", "age": 41, "source": "drone"}
    clinic.boxes[2]["bbox"] = clinic.boxes[3]["bbox"] = [80, 12, 17, 24]
    assert clinic.build(output={"shard_size": "100kB"}).summary["shards"] == {"train": 2}
    return clinic.root.with_name("out")


def numbers(ids):
    return sorted(int(str(one).rpartition("/")[2].partition(".")[0]) for one in ids)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (NORTH, IN_NORTH),
        (OCCLUDED, [0, 10, 20, 30, 40, 50, 60]),
        ("'dog' IN labels AND filename LIKE '%/6_.jpg' -- a comment", [61, 63, 65, 67, 69]),
        ("fields.source = 'drone' AND source = 'main' AND age > 40", [0]),
        ("site = 'nowhere'", []),
    ],
)
def test_filter_names_fields_columns_and_objects(out, where, expected):
    assert numbers(one["sample_id"] for one in shardsmith.open(out).samples("train", where=where)) == expected


def test_loader_reads_only_what_passes_and_gives_the_fields(out, monkeypatch):
    read, original = [], storage.read
    monkeypatch.setattr(storage, "read", lambda *place: read.append(place) or original(*place))
    dataset, options = shardsmith.open(out), {"where": NORTH, "fields": ["patient", "age", "occluded"]}
    [batch] = dataset.tf_dataset("train", 10, remainder="pad", **options).as_numpy_iterator()
    lengths = [
        row["length"] for row in dataset.table("samples").to_pylist() if numbers([row["filename"]])[0] in IN_NORTH
    ]
    assert sum(place[2] for place in read if place[0].endswith(".tfrecord")) == sum(lengths)
    assert numbers(one.decode() for one in batch["sample_id"][:8]) == IN_NORTH
    for row, sample in enumerate(dataset.samples("train", **options)):
        assert batch["patient"][row].decode() == sample["patient"]
        for name in ("age", "has_age", "occluded", "has_occluded", "labelled"):
            np.testing.assert_array_equal(batch[name][row], sample[name], strict=True)
    assert (batch["age"].sum(), batch["has_age"].sum(), batch["occluded"].sum()) == (41, 1, 2)
    assert dataset.get("main/images/21.jpg", fields=["patient"])["patient"] == "007"
    hosts = [dataset.tf_dataset("train", 4, where=NORTH, num_hosts=2, host_index=at, shuffle=True) for at in (0, 1)]
    assert numbers(one.decode() for host in hosts for one in next(iter(host))["sample_id"].numpy()) == IN_NORTH


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("sitte = 'north'", "Did you mean 'site'?"),
        ("fields.sitte = 'north'", "Did you mean 'site'?"),
        ("occluded", "belongs to each object"),
        ("site = ", "syntax error"),
        ("age", "has to be true or false"),
        ("true; COPY samples TO 'copy.csv'", "no second statement"),
        ("true) UNION ALL (SELECT 1", "syntax error"),
        ("true FROM samples", "one expression"),
        ("site IN (SELECT site FROM 'other.csv')", "reads no table and no file"),
        ("site IN (FROM read_text('other.csv'))", "cannot call read_text"),
        ("random() < 0.5", "other samples each time"),
    ],
)
def test_wrong_filter_is_exit_2_with_its_cause(out, tmp_path, where, words):
    code, printed = invoke("export", out, "--format", "coco", "--to", tmp_path / "coco", "--where", where)
    assert (code, words in printed, (tmp_path / "coco").exists()) == (2, True, False), printed


def test_filter_is_stopped_at_its_limits(out, monkeypatch):
    dataset = shardsmith.open(out)
    monkeypatch.setattr(sandbox, "SECONDS", 0.5)
    with pytest.raises(shardsmith.ConfigError, match=r"longer than the limit of 0\.5 seconds"):
        dataset.samples("train", where="levenshtein(repeat(site, 20000), repeat(patient, 20000)) > 0")
    monkeypatch.setattr(sandbox, "SECONDS", 60)
    monkeypatch.setattr(sandbox, "MEMORY_BYTES", 50 << 20)
    with pytest.raises(shardsmith.ConfigError, match="of memory"):
        dataset.samples("train", where="len(repeat(site, 20000000)) > 0")


def test_exports_take_the_filter_and_carry_the_fields(out, tmp_path):
    def export(kind, where=NORTH):
        return invoke_json("export", out, "--format", kind, "--to", tmp_path / kind, "--where", where)

    assert export("coco", "true")["splits"] == {"train": 70}
    assert (export("coco")["splits"], len(list(tmp_path.glob("coco/train/*")))) == ({"train": 8}, 8)
    export("huggingface")
    original = fields_of(build(out.with_name("raw"), tmp_path / "same"))
    for kind in ("coco", "huggingface"):
        again = build(tmp_path / kind, tmp_path / f"from-{kind}")
        assert fields_of(again) == {str(number): original[str(number)] for number in IN_NORTH}
        assert sum(row["fields"]["occluded"] for row in again.table("objects")) == 2
    export("webdataset", "age = 41")
    with tarfile.open(next(tmp_path.glob("webdataset/*.tar"))) as tar:
        labels = json.load(tar.extractfile(tar.getmembers()[1]))
    assert (labels["fields"]["age"], labels["object_fields"]) == (41, {"occluded": [True]})
    assert "cannot hold fields" in export("yolo")["notes"][0]
    assert "No record of train passes" in export("yolo", "false")["error"]


def test_findings_and_query(out):
    assert invoke("findings", out, "--where", "site = 'south'")[1].splitlines()[1:] == ["1 finding."]
    sql = "SELECT site, count(*) AS n, sum(age) AS age, max(note) AS note FROM samples GROUP BY site ORDER BY site"
    assert invoke_json("query", out, sql)[0] == {"site": "north", "n": 35, "age": 41, "note": "=1+1 <b>"}
    assert list(csv.reader(io.StringIO(invoke("query", out, sql, "--csv")[1])))[1] == ["north", "35", "41", "'=1+1 <b>"]
    assert invoke_json("query", out, "SELECT 1 AS a, 2 AS a, 'infinity'::DATE AS b")[0].keys() == {"a", "a#2", "b"}
    assert "14" in invoke("query", out, "SELECT count(*) FROM objects WHERE occluded")[1]
    for sql in (
        "DROP TABLE samples",
        "SELECT 1; SELECT 2",
        f"FROM '{out}/catalog.json'",
        "FROM glob('*')",
        "LOAD httpfs",
    ):
        assert invoke("query", out, sql)[0] == 2


def test_browse_searches_by_a_filter_and_shows_fields_as_text(out):
    client = TestClient(server.application(open_version(str(out)), "token"), base_url="http://127.0.0.1")
    client.get("/?token=token")
    assert "8 samples" in client.get("/", params={"q": NORTH}).text
    assert "Did you mean" in client.get("/", params={"q": "sitte = 1"}).text
    for page in (client.get("/sample?id=main/images/0.jpg").text, client.get("/fields").text):
        assert ("=1+1 &lt;b&gt;" in page, "occluded" in page) == (True, True)


def test_config_skips_what_fails_and_the_gates_excuse_only_its_change(tmp_path):
    clinic = Clinic(tmp_path / "raw").fill(30)
    clinic.build()
    built = clinic.build(force=False, where=NORTH)
    assert (built.status, numbers(built.placed), built.summary["findings"]) == (
        "published",
        IN_NORTH,
        {"filtered-out": 22},
    )
    assert numbers(clinic.build(force=False, where=OCCLUDED).placed) == [0, 10, 20]
    assert clinic.build(force=False, where="site != 'east'").status == "published"
    for image in clinic.images[:10]:
        image["site"] = "east"
    assert "max_shrink" in clinic.build(force=False, where="site != 'east'").failed
    assert clinic.build(where="sitte = 1").summary["exit_code"] == 2


def test_sample_says_which_classes_its_source_labels(tmp_path):
    sources = [
        {"name": name, "path": str(Clinic(tmp_path / name, classes).fill(1).root)}
        for name, classes in (("pets", ("cat", "dog")), ("birds", ("owl",)))
    ]
    built = build(tmp_path / "pets", sources=sources)
    dataset = shardsmith.open(built.folder)
    [batch] = dataset.tf_dataset("train", 2).as_numpy_iterator()
    assert dict(zip(batch["sample_id"], batch["labelled"].tolist(), strict=True)) == {
        b"pets/images/0.jpg": [True, True, True, False],
        b"birds/images/0.jpg": [True, False, False, True],
    }
    assert "not labelled" in invoke("info", built.folder)[1]
    for kind, is_lost in (("coco", True), ("huggingface", False)):
        notes = invoke_json("export", built.folder, "--format", kind, "--to", tmp_path / kind)["notes"]
        assert any("each source labels" in note for note in notes) == is_lost
    assert sorted(pq.read_table(tmp_path / "huggingface/data")["labelled"].to_pylist()) == [[0, 1], [2]]
    last = build(tmp_path / "pets", sources=[sources[0], sources[1] | {"labelled": ["owl", "cat"]}])
    assert shardsmith.open(last.folder).get("birds/images/0.jpg")["labelled"].tolist() == [True, True, False, True]
    assert (
        "Did you mean 'owl'?"
        in build(tmp_path / "pets", sources=[sources[0], sources[1] | {"labelled": ["owls"]}]).error
    )
