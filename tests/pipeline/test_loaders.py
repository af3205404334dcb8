"""`shardsmith.open` and the TensorFlow loader. `services/test_readers.py` holds PyTorch's to the same batches."""

import os
import pickle
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tensorflow as tf
import versions
from drawing import saved, scene
from harness import boxes_of, build, invoke, invoke_json, pixels_of, run, validate
from PIL import Image, PngImagePlugin

import shardsmith
from shardsmith.io import storage


def batches(built, split, batch_size=32, **options):
    return list(shardsmith.open(built.folder).tf_dataset(split, batch_size, **options).as_numpy_iterator())


def ids_in(found):
    return [name.decode() for batch in found for name in batch["sample_id"][batch["valid"]]]


def val_ids(built):
    return [record["image/sample_id"][0].decode() for record in built.all_records if record["split"] == "val"]


def test_reading_leaves_pillows_guard_on_and_is_not_stopped_by_it(detection, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    dataset = shardsmith.open(detection.folder)
    shapes = [dataset.get(f"main/JPEGImages/{name}")["image"].shape for name in ("grey.jpg", "wide.png")]
    assert (shapes, Image.MAX_IMAGE_PIXELS) == ([(64, 96, 3), (50, 200, 3)], 10)


def test_open_describes_a_version_and_keeps_to_it(voc, out):
    first = build(voc.add("a").add("cut", image=b"").root)
    dataset = shardsmith.open(out)
    build(voc.add("b").root)
    assert (dataset.version, dataset.task, dataset.splits) == (first.version, "detection", {"train": 1})
    assert (dataset.classes, dataset.num_classes) == ({1: "fox"}, 2)
    assert dataset.shards("train") == [str(first.folder / name) for name in first.shards]
    assert sorted(dataset.table("samples")["status"].to_pylist()) == ["quarantined", "written"]
    assert (shardsmith.open(out).splits, shardsmith.open(f"{out}@{first.version}").splits) == (
        {"train": 2},
        {"train": 1},
    )


def test_get_reads_one_record_of_the_shards(detection, monkeypatch):
    dataset, reads, read = shardsmith.open(detection.folder), [], storage.read
    monkeypatch.setattr(storage, "read", lambda *given: reads.append(given) or read(*given))
    sample = dataset.get("main/JPEGImages/v3.jpg", box_format="xyxy")
    assert [size < 5000 for uri, *span in reads if uri.endswith(".tfrecord") for size in span[1:]] == [True]
    assert (sample["split"], sample["image"].shape, sample["labels"].tolist()) == ("val", (64, 96, 3), [1, 2])
    assert sample["boxes"] == pytest.approx(np.array(list(versions.SPOTS.values())))
    assert dataset.get("main/JPEGImages/empty.jpg")["boxes"].shape == (0, 4)
    with pytest.raises(KeyError, match="No record has the id"):
        dataset.get("main/JPEGImages/cut.jpg")


@pytest.mark.parametrize(
    ("remainder", "sizes", "valid"), [("keep", [32, 32, 23], 87), ("drop", [32, 32], 64), ("pad", [32, 32, 32], 87)]
)
def test_short_last_batch_is_kept_dropped_or_padded(detection, remainder, sizes, valid):
    found = batches(detection, "val", remainder=remainder)
    assert ([len(batch["image"]) for batch in found], ids_in(found)) == (sizes, val_ids(detection)[:valid])
    assert not any(np.any(value[~found[-1]["valid"]]) for value in found[-1].values())
    dataset = shardsmith.open(detection.folder).tf_dataset("val", 32, remainder=remainder)
    is_static = all(spec.shape.is_fully_defined() for spec in dataset.element_spec.values())
    assert (len(dataset), is_static) == (len(sizes), remainder != "keep")


def test_info_gives_the_steps_and_the_remainder(detection):
    found = invoke_json("info", detection.folder, "--batch-size", 32)["batches"]
    assert found["val"] == {"full_batches": 2, "remainder": 23, "steps": 3}
    assert ["val", "2", "23", "3"] in map(
        str.split, invoke("info", detection.folder, "--batch-size", 32)[1].splitlines()
    )


@pytest.mark.parametrize(("hosts", "remainder"), [(2, "keep"), (4, "pad"), (4, "drop")])
def test_hosts_share_an_epoch_and_take_the_same_number_of_steps(detection, hosts, remainder):
    options = {"remainder": remainder, "shuffle": True, "num_hosts": hosts}
    parts = [batches(detection, "val", 7, host_index=host, **options) for host in range(hosts)]
    seen = [name for part in parts for name in ids_in(part)]
    assert (
        (len(seen), len(set(seen))) == (84, 84) if remainder == "drop" else sorted(seen) == sorted(val_ids(detection))
    )
    assert len(set(map(len, parts))) == 1


def test_host_with_no_record_gets_padding(shapes):
    [batch] = batches(shapes, "train", 2, remainder="pad", num_hosts=8, host_index=7)
    assert (batch["valid"].tolist(), batch["masks"].shape) == ([False, False], (2, 2, 64, 96))


def test_shuffle_is_seeded_and_differs_from_epoch_to_epoch(detection):
    def two_epochs(seed):
        dataset = shardsmith.open(detection.folder).tf_dataset("val", 32, shuffle=True, seed=seed)
        return [ids_in(dataset.as_numpy_iterator()) for _ in range(2)]

    first, second = two_epochs(0)
    assert two_epochs(0) == [first, second]
    assert len({tuple(order) for order in (first, second, two_epochs(1)[0], val_ids(detection))}) == 4


def test_batch_holds_what_the_records_do(detection):
    for batch in batches(detection, "train", 1, box_format="xyxy"):
        record = detection.records[batch["sample_id"][0].decode().removeprefix("main/")]
        assert np.array_equal(batch["image"][0], pixels_of(record))
        assert batch["boxes"][0].ravel() == pytest.approx([edge for _, box in boxes_of(record) for edge in box])
        assert batch["labels"][0].tolist() == record["image/object/class/label"]


def test_boxes_masks_and_keypoints_follow_a_resize(shapes):
    [batch] = batches(shapes, "train", 8, image_size=(32, 192), box_format="yxyx", remainder="pad")
    assert sorted(batch["num_objects"][batch["valid"]]) == [0, 1, 1, 2, 2]
    patch = np.zeros((32, 192), np.uint8)
    patch[6:18, 16:80] = 1
    for row in np.flatnonzero(batch["num_objects"] == 1):
        single = shardsmith.open(shapes.folder).get(
            batch["sample_id"][row].decode(), image_size=(32, 192), box_format="yxyx"
        )
        for sample in (single, {name: value[row] for name, value in batch.items()}):
            assert sample["boxes"][0] == pytest.approx([6, 16, 18, 80])
            assert np.array_equal(sample["masks"][0], patch)
            assert np.mean((sample["image"].mean(2) > 160) == patch) > 0.98
            assert sample["keypoints"][0].ravel() == pytest.approx([48, 8, 2, 0, 0, 0])
            assert not any(sample[name][1:].any() for name in ("boxes", "labels", "masks", "keypoints"))


def test_classification_gives_a_label(cifar):
    found = batches(cifar, "test", 64, remainder="pad")
    assert (found[1]["image"].shape, set(found[1])) == (
        (64, 32, 32, 3),
        {"image", "label", "labelled", "sample_id", "valid"},
    )
    labels = np.concatenate([batch["label"][batch["valid"]] for batch in found])
    assert labels.tolist() == [int(name.rpartition("#")[2]) % 10 for name in ids_in(found)]


@pytest.mark.parametrize(
    ("split", "options", "words"),
    [
        ("train", {}, "differ in size"),
        ("tset", {}, "Its splits are: train, val"),
        ("val", {"remainder": "fill"}, "Choose from keep, drop, pad"),
        ("val", {"image_size": 300}, "Give (height, width)"),
        ("val", {"box_format": "xywh"}, "Choose from rel_yxyx"),
        ("val", {"num_hosts": 2, "host_index": 2}, "counts from 0"),
        ("val", {"num_hosts": 3, "remainder": "drop"}, "no batch of 32"),
        ("val", {"seed": 1.5}, "whole number"),
    ],
)
@pytest.mark.parametrize("loader", ["tf_dataset", "torch_loader"])
def test_mistake_fails_at_once(detection, loader, split, options, words):
    with pytest.raises(shardsmith.ConfigError) as caught:
        getattr(shardsmith.open(detection.folder), loader)(split, 32, **options)
    assert words in str(caught.value)


def test_shard_cut_between_two_records_is_an_error(detection, tmp_path):
    copy = Path(shutil.copytree(detection.folder, tmp_path / "copy"))
    last = (copy / "index/val-00000-of-00002.idx").read_text().splitlines()[-1]
    os.truncate(copy / "val-00000-of-00002.tfrecord", int(last.split()[0]))
    with pytest.raises(tf.errors.OpError, match=r"val-00000-of-00002\.tfrecord: the record"):
        list(shardsmith.open(copy).tf_dataset("val", 32))


@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_shard_that_is_cut_during_training_is_an_error(voc, remainder):
    built = build(voc.add("a").add("b").root)
    dataset = shardsmith.open(built.folder).tf_dataset("train", 1, remainder=remainder)
    os.truncate(built.folder / "train-00000-of-00001.tfrecord", max(row["offset"] for row in built.table("samples")))
    with pytest.raises(tf.errors.OpError, match="damaged, missing or replaced"):
        list(dataset)


def test_shard_replaced_by_a_sound_one_of_the_same_size_is_an_error(voc, tmp_path):
    built = build(voc.add("a").add("b").root)
    [(name, other)] = build(voc.root, tmp_path / "other", labels={"rename": {"fox": "cat"}}).shards.items()
    assert len(other) == len(built.shards[name])
    (built.folder / name).write_bytes(other)
    dataset = shardsmith.open(built.folder)
    for read in (lambda: dataset.samples("train")[0], lambda: dataset.get("main/JPEGImages/a.jpg")):
        with pytest.raises(shardsmith.DataError, match=name):
            read()
    with pytest.raises(tf.errors.OpError, match=name):
        list(dataset.tf_dataset("train", 1))


def test_description_that_lacks_records_is_an_error(voc):
    built = build(voc.add("a").add("b").root)
    described = built.folder / "dataset_info.json"
    described.write_text(described.read_text().replace('"2"', '"1"'))
    with pytest.raises(shardsmith.DataError, match="disagree about the split train"):
        shardsmith.open(built.folder).samples("train")


def test_pattern_of_a_split_matches_no_stray_file(voc):
    built = build(voc.add("a").root)
    for stray in ("train-aug-00000-of-00001", "train-00000-of-00004", "train-00000-of-00001 copy", "train-old"):
        (built.folder / f"{stray}.tfrecord").touch()
    pattern = invoke("path", built.folder, "--split", "train")[1].strip()
    assert tf.io.gfile.glob(pattern) == shardsmith.open(built.folder).shards("train")


def test_version_behind_fsspec_gives_the_same_batches(detection):
    for file in (file for file in detection.folder.rglob("*") if file.is_file()):
        fsspec.filesystem("memory").pipe(f"/loaded/{file.relative_to(detection.folder)}", file.read_bytes())
    options = {"shuffle": True, "num_hosts": 3, "host_index": 1}
    remote = shardsmith.open("memory://loaded").tf_dataset("val", 32, **options)
    np.testing.assert_equal(list(remote.as_numpy_iterator()), batches(detection, "val", **options))


def test_ssd_profile_has_its_own_names_and_keys(tmp_path):
    built = versions.detection(tmp_path, name="voc 2007", output={"profile": "ssd"})
    assert list(built.shards) == [f"voc_2007_{stem}.tfrecord" for stem in ("train_00000", "val_00000", "val_00001")]
    record = built.records["JPEGImages/v0.jpg"]
    added = [record[f"image/object/bbox/{key}"] for key in ("label", "label_text", "difficult", "truncated")]
    assert (record["image/shape"], record["image/channels"]) == ([64, 96, 3], [3])
    assert added == [[1, 2], [b"fox", b"owl"], [1, 0], [0, 0]]
    assert len(tf.io.gfile.glob(invoke("path", built.folder, "--split", "val")[1].strip())) == 2
    assert len(ids_in(batches(built, "val"))) == 87

    renamed = versions.detection(tmp_path, name="other", output={"profile": "ssd"})
    assert (renamed.summary["work"]["shards_reused"], validate(tmp_path / "out").problems) == (3, [])
    assert versions.detection(tmp_path).summary["changes"]["changed"] == 90
    assert invoke("gc", tmp_path / "out", "--keep-last", 1, "--min-age", "0s")[0] == 0
    assert (built.folder.exists(), renamed.folder.exists()) == (False, False)


def test_only_the_verifier_loads_tensorflow(voc, tmp_path):
    """Every Python process gets a `tensorflow` that notes who loads it."""
    spy = f"import sys\nprint(*sys.orig_argv, file=open({str(tmp_path / 'loaders')!r}, 'a'), flush=True)\n1 / 0"
    environment = os.environ | {"PYTHONPATH": str(voc.put("../spy/tensorflow.py", spy).parent)}
    voc.add("a").add("b")
    assert run("check", voc.root, env=environment).returncode == 0  # Which imports shardsmith.
    assert not (tmp_path / "loaders").exists()
    flags = ("--out", tmp_path / "out", "--no-prefect", "--", "--direct_num_workers=2")
    result = run("build", voc.root, *flags, env=environment)
    assert ("The verify job failed" in result.stderr, "2 written" in result.stdout) == (True, True)
    assert ["beam_jobs.child" in line for line in (tmp_path / "loaders").read_text().splitlines()] == [True]


def test_loaders_change_no_global_of_the_callers(voc):
    history = PngImagePlugin.PngInfo()
    history.add_text("history", "x" * 3_000_000, zip=True)  # More than Pillow takes by default.
    voc.add("a", image=saved(scene("a"), "PNG", pnginfo=history), extension="png")
    script = """
import os, sys, warnings
import tensorflow
from PIL import Image, ImageFile, PngImagePlugin

def settings():
    limits = {(one.__name__, name): value for one in (Image, ImageFile, PngImagePlugin)
              for name, value in vars(one).items() if name.startswith(("MAX_", "LOAD_"))}
    return limits | dict(os.environ)

before = settings()
import shardsmith
dataset = shardsmith.open(sys.argv[1])
assert dataset.get("main/JPEGImages/a.png")["image"].shape == (64, 96, 3)
assert len(list(dataset.tf_dataset("train", 1))) == 1
assert settings() == before, set(settings().items()) ^ set(before.items())
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run(
        [sys.executable, "-c", script, build(voc.root).folder], env=environment, capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="TensorFlow changes only glibc's allocator")
def test_freed_buffers_are_reused_once_the_loader_has_started(detection):
    script = """if True:
        import resource, sys, shardsmith
        next(iter(shardsmith.open(sys.argv[1]).tf_dataset("val", 2, image_size=(8, 8))))
        for _ in range(2):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            for _ in range(50):
                bytearray(20 << 20)
        print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
    """
    page_faults = int(subprocess.check_output([sys.executable, "-c", script, detection.folder]))
    assert page_faults < 50


def test_samples_is_a_sequence_that_can_be_pickled_and_can_give_the_bytes(detection):
    dataset = shardsmith.open(detection.folder)
    samples = pickle.loads(pickle.dumps(dataset.samples("val", encoded=True, box_format="xyxy")))
    records = [record for record in detection.all_records if record["split"] == "val"]
    assert [one["image"] for one in samples] == [record["image/encoded"][0] for record in records]
    assert (samples[-1]["boxes"][0].tolist(), len(samples[10:20]), repr(samples)) == (
        [8, 12, 40, 36],
        10,
        repr(dataset.samples("val")),
    )
    assert dataset.get(samples[3]["sample_id"], encoded=True)["image"] == samples[3]["image"]


def test_letterbox_keeps_the_shape_and_the_labels_follow(shapes, segmentation):
    options = {"image_size": (48, 48), "fit": "letterbox", "box_format": "xyxy"}
    for built, split, name in ((segmentation, "val", "main/images/val/0.jpg"), (shapes, "train", "main/0.jpg")):
        dataset = shardsmith.open(built.folder)
        sample, [batch] = dataset.get(name, **options), dataset.tf_dataset(split, 9, **options).as_numpy_iterator()
        at = batch["sample_id"].tolist().index(name.encode())
        for key in sample.keys() - {"image", "sample_id", "split", "num_objects"}:
            np.testing.assert_allclose(batch[key][at][: len(sample[key])], sample[key], atol=1e-4)
        for image in (sample["image"], batch["image"][at]):
            assert (image[:8].max(), image[40:].max(), image[16:24, 6:18].min() > 200) == (0, 0, True)
        if built is segmentation:
            assert (set(sample["mask"][:8].flat), set(sample["mask"][14:26, 4:20].flat)) == ({255}, {1})
    np.testing.assert_allclose(sample["boxes"], [[4, 14, 20, 26]], atol=1e-4)
    np.testing.assert_allclose(sample["keypoints"], [[[12, 16, 2], [0, 0, 0]]], atol=1e-4)
    assert sample["masks"][0, 14:26, 4:20].sum() == sample["masks"].sum() == 192
