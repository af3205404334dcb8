"""Verification fails on each way in which a version can be wrong."""

import hashlib
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import xxhash
from drawing import Voc, saved, scene, thing
from exporting import detection_example, write_records
from harness import build, run_json, validate

from shardsmith.records import manifest
from shardsmith.tfrecord import framing

PART = "train-00000-of-00001"
SHARD = f"{PART}.tfrecord"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    voc = Voc(tmp_path_factory.mktemp("verify") / "raw").add("broken", image=b"").add("negative", [])
    for number in range(5):
        voc.add(f"n{number}", [thing(), thing("owl")])
    return build(voc.root)


@pytest.fixture
def version(published, tmp_path):
    return shutil.copytree(published.folder, tmp_path / "copy")


def problems(version, deep=False):
    return [str(problem) for problem in validate(version, deep).problems]


def edit_table(version, table, change, part=PART):
    file = version / "manifest" / table / f"{part}.parquet"
    stored = pq.read_table(file)
    pq.write_table(pa.Table.from_pylist(change(stored.to_pylist()), stored.schema), file)


def forge(version, change):
    """Edits the records, and then makes the checksums, manifest and index agree, as a bug in the build would."""
    examples = [
        tf.train.Example.FromString(raw) for raw in tf.data.TFRecordDataset(str(version / SHARD)).as_numpy_iterator()
    ]
    change([one.features.feature for one in examples])
    facts, offset = [], 0
    with tf.io.TFRecordWriter(str(version / SHARD)) as writer:
        for one in examples:
            payload, features = one.SerializeToString(), one.features.feature
            writer.write(payload)
            image = features["image/encoded"].bytes_list.value[0]
            facts.append(
                {
                    "sample_id": features["image/sample_id"].bytes_list.value[0].decode(),
                    **dict.fromkeys(
                        ("sha256", "source_sha256"), features["image/key/sha256"].bytes_list.value[0].decode()
                    ),
                    "xxh3": xxhash.xxh3_128_hexdigest(image),
                    "record_xxh3": xxhash.xxh3_128_hexdigest(payload),
                    "offset": offset,
                    "length": len(payload) + 16,
                }
            )
            offset += len(payload) + 16
    digest = xxhash.xxh3_128_hexdigest((version / SHARD).read_bytes())
    edit_table(version, "samples", lambda rows: [row | fact for row, fact in zip(rows, facts, strict=True)])
    edit_table(version, "shards", lambda rows: [rows[0] | {"bytes": offset, "xxh3": digest}])
    (version / f"index/{PART}.idx").write_text("".join(f"{fact['offset']} {fact['length']}\n" for fact in facts))
    content = manifest.content_digest({"train": sum(int(fact["record_xxh3"], 16) for fact in facts)})
    summary = json.loads((version / "summary.json").read_text())
    (version / "summary.json").write_text(json.dumps(summary | {"content_digest": content}))


def with_objects(records):
    return [record for record in records if record["image/object/area"].float_list.value]


def set_value(key, value):
    def change(records):
        feature = with_objects(records)[-1][key]
        getattr(feature, feature.WhichOneof("kind")).value[0] = value

    return change


def test_copy_of_a_version_is_valid_anywhere_and_so_is_an_honest_rewrite(version):
    assert problems(version) == []
    forge(version, lambda records: None)
    report = validate(version, deep=True)
    assert (report.problems, report.decoded, report.records) == ([], 6, {"train": 6})


def test_flipped_byte(version, published):
    row = max((row for row in published.table("samples") if row["shard"]), key=lambda row: row["offset"])
    content = bytearray((version / SHARD).read_bytes())
    content[row["offset"] + 900] ^= 1
    (version / SHARD).write_bytes(content)
    wanted = (
        f"{SHARD}, record 6 ({row['sample_id']}): TensorFlow cannot read it: it is cut short, or fails its checksum"
    )
    assert wanted in problems(version)


@pytest.mark.parametrize("extra", [1, 11, 12, 40])
def test_bytes_after_the_last_record(version, extra):
    shard = version / SHARD
    shard.write_bytes(shard.read_bytes() + bytes(extra))
    assert "it is not what the manifest says" in str(problems(version))


def test_shard_cut_on_a_record_boundary(version):
    last = int((version / f"index/{PART}.idx").read_text().split()[-2])
    (version / SHARD).write_bytes((version / SHARD).read_bytes()[:last])
    assert len(list(tf.data.TFRecordDataset(str(version / SHARD)))) == 5
    assert any(problem.startswith(SHARD) and "records is 5, not 6" in problem for problem in problems(version))


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (SHARD, "the shard is missing"),
        (f"index/{PART}.idx", "the index is missing"),
        (f"manifest/objects/{PART}.parquet", "this part of the manifest is missing"),
        ("label_map.csv", "it is missing"),
    ],
)
def test_missing_file(version, file, words):
    (version / file).unlink()
    assert any(problem.startswith(f"{file}: {words}") for problem in problems(version))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (set_value("image/object/bbox/xmax", 1.002), "1.002, 0.5625) is outside [0, 1]"),
        (set_value("image/object/bbox/ymin", float("nan")), "is outside [0, 1]"),
        (set_value("image/object/bbox/xmin", 0.9), "swapped corners"),
        (set_value("image/object/class/label", 3), "the label map lacks class id 3"),
        (set_value("image/object/class/text", b"owl"), "class id 1 is 'fox' in the label map, but 'owl' here"),
        (set_value("image/source_id", b"n1.jpg"), "not a decimal"),
        (set_value("image/format", b"png"), "image/format says"),
        (lambda records: with_objects(records)[0]["image/object/difficult"].int64_list.value.pop(), "differ in length"),
        (lambda records: records[0].pop("image/height"), "image/height has 0 values"),
        (lambda records: records[2]["image/height"].float_list.value.append(64), "TensorFlow cannot parse it"),
        (
            lambda records: [r.pop("image/object/group_of") for r in records if r not in with_objects(records)],
            "group_of is missing",
        ),
    ],
)
def test_record_outside_the_contract_is_found_though_every_digest_agrees(version, change, words):
    forge(version, change)
    assert any(words in problem and ", record " in problem for problem in problems(version))


def test_repeated_record(version):
    def repeat(records):
        first, *_, last = with_objects(records)
        for key in first:
            last[key].CopyFrom(first[key])

    forge(version, repeat)
    [problem] = problems(version)
    assert "repeats the image/source_id" in problem


def test_class_removed_from_a_label_map(version):
    (version / "label_map.pbtxt").write_text('item { id: 1 name: "fox" }')
    assert problems(version) == ["label_map.pbtxt: the label map lacks class id 2, 'owl'"]


def test_deep_decodes_what_a_sample_may_pass_over(version):
    def cut(records):
        image = records[3]["image/encoded"].bytes_list.value[0][:-900]
        records[3]["image/encoded"].bytes_list.value[0] = image
        records[3]["image/key/sha256"].bytes_list.value[0] = hashlib.sha256(image).hexdigest().encode()

    forge(version, cut)
    assert problems(version) == []
    assert "TensorFlow rejects it" in problems(version, deep=True)[0]


def test_every_png_from_elsewhere_is_decoded_but_only_a_sample_of_those_made_here(tmp_path, cifar):
    images = {f"{name}.png": saved(scene(name), "PNG") for name in "abcde"}
    records = [detection_example(*one, (96, 64), [("fox", (0.1, 0.1, 0.5, 0.5))], ["fox"]) for one in images.items()]
    built = build(write_records(tmp_path / "train.record", records))
    assert (validate(built.folder).decoded, validate(cifar.folder).decoded) == (5, 10)


def test_lost_input_and_stray_shard(version):
    edit_table(version, "samples", lambda rows: [], part="not-written-00000-of-00001")
    shutil.copy(version / SHARD, version / "train-old.tfrecord")
    assert problems(version) == [
        "summary.json: it counts 1 samples (quarantined), but 0 were found",
        "summary.json: it counts 7 input images, but 6 were found",
        "train-old.tfrecord: the manifest does not list this shard",
    ]


def test_validate_command_exits_1_and_names_the_problem(version):
    (version / SHARD).unlink()
    result, document = run_json("validate", version)
    assert (result.returncode, document["valid"]) == (1, False)
    assert {"file": SHARD, "record": 0, "sample_id": "", "message": "the shard is missing"} in document["problems"]


def test_build_that_fails_verification_is_not_published_even_when_forced(voc, monkeypatch):
    first = build(voc.add("a").root)
    framed = framing.framed
    monkeypatch.setattr(framing, "framed", lambda record: (*framed(record)[:2], bytes(4)))
    second = build(voc.add("b").root, force=True)
    assert (second.status, second.summary["exit_code"]) == ("failed", 3)
    assert "fails its checksum" in second.error
    assert first.summary["version"] in (voc.root.with_name("out") / "catalog.json").read_text()
    assert second.summary["version"] not in (voc.root.with_name("out") / "catalog.json").read_text()
