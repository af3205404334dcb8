"""What every format owes, tried on random datasets and on random damage. A new format needs one exporter."""

import json
import os
import random
import re
import typing

import pytest
from drawing import Folder
from exporting import CLASSIFICATION, DETECTION, random_shots, stem_of
from harness import boxes_of, build, judged

from shardsmith.config.values import Format
from shardsmith.errors import ConfigError, DataError
from shardsmith.formats.readings import FORMATS

EXPORTERS = DETECTION | CLASSIFICATION
DAMAGE_ROUNDS = int(os.environ.get("SHARDSMITH_DAMAGE_ROUNDS", "60"))
ODD_VALUES = [None, True, -1, 1e308, "", "x", "NaN", [], [[]], {}, {"a": 1}, [1, 2, 3], 10**30, 0.5]


def exported(name, root, seed=0):
    shots = random_shots(name, seed)
    EXPORTERS[name](Folder(root), shots)
    return shots


def text_files(root):
    return sorted(
        file for file in root.rglob("*") if file.suffix in (".xml", ".json", ".jsonl", ".txt", ".csv", ".yaml")
    )


def contents(found):
    return sorted(
        (
            one.split,
            stem_of(one.stored_filename),
            [(item.label, item.box and rounded(item.box)) for item in one.kept_objects],
        )
        for one in found.samples
    )


def rounded(box):
    return tuple(round(edge, 3) + 0 for edge in (box.x_min, box.y_min, box.x_max, box.y_max))


def assert_within_the_contract(found):
    assert len([one for one in found.samples if one.image]) == found.input_images
    for sample in found.samples:
        assert sample.status == "written" or sample.findings
        for item in sample.kept_objects if sample.status == "written" else ():
            assert item.label
            assert not item.fault
            if found.layout.label_kind == "shapes":
                assert 0 <= item.box.x_min < item.box.x_max <= sample.size[0]
                assert 0 <= item.box.y_min < item.box.y_max <= sample.size[1]


def test_every_format_is_held_to_the_contract():
    # The contract is about classes. `test_captions.py` has the format that has none.
    assert {*EXPORTERS, "captions"} == set(FORMATS) == set(typing.get_args(Format))


@pytest.mark.parametrize("name", EXPORTERS)
def test_dataset_is_detected_built_and_verified_with_no_config(tmp_path, name):
    shots = exported(name, tmp_path / "raw")
    built = build(tmp_path / "raw", force=False)
    assert (built.status, built.summary["sources"][0]["format"], built.summary["findings"].keys() - {"box-tiny"}) == (
        "published",
        name,
        set(),
    )
    assert built.summary["samples"]["written"] == len(built.table("samples")) == len(shots)
    key = "image/segmentation/class/text" if name == "masks" else "image/class/text"
    found = [
        (record["split"], boxes_of(record) if name in DETECTION else [record[key][0].decode()])
        for record in built.all_records
    ]
    assert sorted(found) == sorted((shot.split, shot.objects) for shot in shots)


@pytest.mark.parametrize("name", DETECTION)
def test_any_small_dataset_comes_back_the_same(tmp_path, name):
    for seed in range(1, 16):
        shots = exported(name, tmp_path / str(seed) / "raw", seed)
        found = judged(tmp_path / str(seed) / "raw")
        assert contents(found) == sorted((shot.split, shot.stem, shot.objects) for shot in shots), seed
        assert [finding for sample in found.samples for finding in sample.findings if finding.rule != "box-tiny"] == []


@pytest.mark.parametrize("name", [name for name in DETECTION if name != "tfrecord"])
@pytest.mark.parametrize(
    ("newline", "encoding"), [("\r\n", "utf-8-sig"), ("\r\n\r\n", "utf-16"), ("\r", "utf-8"), (" \n", "gb18030")]
)
def test_text_gives_the_same_however_it_was_saved(tmp_path, name, newline, encoding):
    exported(name, tmp_path / "raw", seed=3)
    wanted = contents(judged(tmp_path / "raw"))
    for file in text_files(tmp_path / "raw"):
        file.write_bytes((newline + file.read_text("utf-8").replace("\n", newline)).encode(encoding))
    assert contents(judged(tmp_path / "raw", source={"encoding": encoding} if encoding == "gb18030" else {})) == wanted


def with_odd_value(document, rng):
    """The JSON document, with one value at any depth replaced by one of another type."""
    if isinstance(document, dict | list) and document and rng.random() < 0.85:
        key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
        document[key] = with_odd_value(document[key], rng)
        return document
    return rng.choice(ODD_VALUES)


def damaged(content, suffix, rng):
    at, kind = rng.randrange(len(content) + 1), rng.choice(["cut", "bytes", "value", "value"])
    if kind == "value" and suffix == ".json":
        return json.dumps(with_odd_value(json.loads(content), rng)).encode()
    if kind == "value" and (words := list(re.finditer(rb"[\w.]+", content))):
        word = rng.choice(words)
        return content[: word.start()] + str(rng.choice(ODD_VALUES)).encode() + content[word.end() :]
    return content[:at] if kind == "cut" else content[:at] + rng.randbytes(rng.choice([1, 1, 9])) + content[at + 1 :]


@pytest.mark.parametrize("name", EXPORTERS)
def test_damage_gives_a_finding_or_a_named_refusal_and_never_a_bad_record(tmp_path, name):
    root, rng, noticed = tmp_path / "raw", random.Random(name), 0
    exported(name, root)
    files = sorted(file for file in root.rglob("*") if file.is_file() and (file.suffix != ".jpg" or name == "folders"))
    for _ in range(DAMAGE_ROUNDS):
        file = rng.choice(files)
        original = file.read_bytes()
        file.write_bytes(damaged(original, file.suffix, rng))
        try:
            found = judged(root)
        except (DataError, ConfigError) as error:
            found, refusal = None, str(error)
        file.write_bytes(original)
        if found is None:
            assert file.name in refusal or str(root) in refusal
        else:
            assert_within_the_contract(found)
        noticed += found is None or any(one.rule != "box-tiny" for sample in found.samples for one in sample.findings)
    assert noticed > DAMAGE_ROUNDS // 5
