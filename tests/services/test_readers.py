"""Other people's readers, each in a process of its own: some cannot share one with TensorFlow."""

import os
import pickle
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import parts
import pytest
import versions
from clinic import Clinic
from drawing import Folder, photo
from harness import build, invoke, run
from infra_tools import from_conda
from masking import mask_of

import shardsmith

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def torch():
    return parts.torch()


@pytest.fixture(scope="module")
def tfds():
    return parts.tfds()


def result_of(script, packages, tmp_path, given, python=sys.executable):
    """Runs a script that has `given` and sets `result`."""
    (tmp_path / "given").write_bytes(pickle.dumps(given))
    program = f"""import pickle, sys
if __name__ == "__main__":
    given = pickle.load(open("given", "rb"))
{textwrap.indent(textwrap.dedent(script), "    ")}
    pickle.dump(result, open("result", "wb"))
"""
    (tmp_path / "script.py").write_text(program)
    # Importing TensorFlow here has set TF2_BEHAVIOR, which TensorFlow 1 would obey.
    environment = {name: value for name, value in os.environ.items() if name != "TF2_BEHAVIOR"} | {
        "PYTHONPATH": f"{packages}{os.pathsep}{ROOT}"
    }
    ended = subprocess.run(
        [python, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    assert ended.returncode == 0, ended.stderr
    return pickle.loads((tmp_path / "result").read_bytes())


def torch_epochs(torch, tmp_path, requests):
    """Two passes over the loader for each request, in the form that TensorFlow gives."""
    script = """
        import numpy as np, shardsmith
        def plain(batch):
            ids = np.array([name.encode() for name in batch.pop("sample_id")], object)
            batch["image"] = batch["image"].permute(0, 2, 3, 1)
            return {name: value.numpy().copy() for name, value in batch.items()} | {"sample_id": ids}
        result = []
        for out, options in given:
            loader = shardsmith.open(out).torch_loader(**{"num_workers": 2} | options)
            result.append([list(map(plain, loader)) for _ in range(2)])
            assert len(loader) == len(result[-1][0])
        assert "tensorflow" not in sys.modules
    """
    return result_of(script, torch, tmp_path, [(str(out), options) for out, options in requests])


def assert_same(batches, out, options):
    options = {name: value for name, value in options.items() if name != "multiprocessing_context"}
    wanted = list(shardsmith.open(out).tf_dataset(**options).as_numpy_iterator())
    assert len(batches) == len(wanted)
    for ours, theirs in zip(batches, wanted, strict=True):
        assert {name: (one.shape, one.dtype) for name, one in ours.items()} == {
            name: (one.shape, one.dtype) for name, one in theirs.items()
        }
        # The two decode and resize with different libraries.
        assert np.abs(ours["image"].astype(int) - theirs["image"]).mean() < 6
        assert ours["sample_id"].tolist() == theirs["sample_id"].tolist()
        for name in ours.keys() - {"image", "sample_id"}:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-6)


def ids_in(batches):
    return [name for batch in batches for name in batch["sample_id"][batch["valid"]]]


def test_torch_loader_with_two_workers_gives_the_batches_of_tensorflow(
    torch, tmp_path, detection, shapes, cifar, segmentation, multilabel
):
    val = {"split": "val", "batch_size": 32}
    resized = {"split": "train", "batch_size": 3, "image_size": (128, 192), "box_format": "xyxy"}
    requests = [
        *((detection.folder, val | {"remainder": remainder}) for remainder in ("keep", "drop", "pad")),
        (detection.folder, val | {"num_hosts": 2, "host_index": 1, "multiprocessing_context": "spawn"}),
        (detection.folder, {"split": "train", "batch_size": 1}),
        (shapes.folder, resized | {"remainder": "pad"}),
        (shapes.folder, resized | {"remainder": "pad", "num_hosts": 8, "host_index": 7}),
        (shapes.folder, resized | {"num_hosts": 8, "host_index": 7}),
        (detection.folder, {"split": "train", "batch_size": 1, "num_hosts": 2, "host_index": 1}),
        (detection.folder, val | {"shuffle": True, "seed": 3, "balance": "classes"}),
        (cifar.folder, {"split": "test", "batch_size": 64, "remainder": "pad"}),
        (segmentation.folder, resized | {"remainder": "pad"}),
        (multilabel.folder, {"split": "train", "batch_size": 2, "remainder": "pad"}),
    ]
    found = [epochs[0] for epochs in torch_epochs(torch, tmp_path, requests)]
    sizes = [[len(batch["valid"]) for batch in batches] for batches in found[:3]]
    assert (sizes, len(ids_in(found[2]))) == ([[32, 32, 23], [32, 32], [32, 32, 32]], 87)
    for batches, request in zip(found, requests, strict=True):
        assert_same(batches, *request)


def test_torch_hosts_share_each_shuffled_epoch(torch, tmp_path, detection):
    options = {"split": "val", "batch_size": 7, "remainder": "pad", "shuffle": True, "num_hosts": 4}
    *hosts, again = torch_epochs(
        torch, tmp_path, [(detection.folder, options | {"host_index": at % 4}) for at in range(5)]
    )
    for epoch in range(2):
        seen = [name for host in hosts for name in ids_in(host[epoch])]
        assert (len(seen), len(set(seen)), {len(host[epoch]) for host in hosts}) == (87, 87, {4})
    assert ids_in(hosts[0][0]) != ids_in(hosts[0][1]) == ids_in(again[1])


def test_torch_hosts_take_equal_steps_with_a_transform_and_with_fewer_records_than_hosts(
    torch, tmp_path, detection, shapes, segmentation
):
    script = """
        import shardsmith
        from torchvision.transforms import v2
        result = []
        for out, split, hosts, batch_size in given:
            crop = [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()] * (shardsmith.open(out).task == "detection")
            for remainder in ("keep", "pad"):
                for transform in (None, v2.Compose([*crop, v2.Resize((16, 16))])):
                    options = dict(num_hosts=hosts, remainder=remainder, transform=transform, shuffle=True)
                    options["num_workers"] = int(remainder == "keep" and hosts == 2)
                    loaders = [
                        shardsmith.open(out).torch_loader(split, batch_size, host_index=at, **options)
                        for at in range(hosts)
                    ]
                    epochs = list(map(list, loaders))
                    rows = [row for one in sum(epochs, []) for row in zip(one["sample_id"], one["valid"].tolist())]
                    result.append((len({*map(len, loaders), *map(len, epochs)}), [name for name, ok in rows if ok]))
    """
    cases = [(detection, "val", 2, 43), (shapes, "train", 6, 2), (segmentation, "train", 2, 3)]
    found = result_of(script, torch, tmp_path, [(str(built.folder), *rest) for built, *rest in cases])
    assert [(steps, len(ids), len(set(ids))) for steps, ids in found] == [
        (1, count, count) for count in (87, 5, 7) for _ in range(4)
    ]


def test_loaders_read_from_a_bucket(torch, tmp_path, store, detection):
    out = store.upload(detection.folder.parents[1], f"{store.bucket()}/out")
    options = {"split": "val", "batch_size": 32, "remainder": "pad"}
    [[batches, _]] = torch_epochs(torch, tmp_path, [(out, options)])
    assert_same(batches, out, options)
    assert_same(batches, detection.folder, options)
    dataset = shardsmith.open(out)
    assert (dataset.get("main/JPEGImages/v3.jpg")["num_objects"], dataset.table("samples").num_rows) == (2, 91)


def test_resumed_loader_keeps_its_place_after_a_look_at_one_batch(torch, tmp_path, cifar):
    script = """
        import io, itertools, numpy, shardsmith, torch

        def loader(**options):
            balance = {"main": numpy.float32(1)}
            return shardsmith.open(given).torch_loader("train", 50, shuffle=True, balance=balance, **options)

        def ids(batches):
            return [batch["sample_id"] for batch in batches]

        def refusal(call):
            try:
                call()
            except shardsmith.ConfigError as error:
                return str(error)

        torch.save(loader(epoch=2, step=5).state_dict(), file := io.BytesIO())
        resumed, fresh = loader(), loader()
        resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        iter(resumed), next(iter(resumed))
        passes = []
        for _ in range(2):
            resumed.set_epoch(2)
            passes.append(ids(resumed))
        result = {
            "epochs": [ids(loader(epoch=epoch)) for epoch in range(3)],
            "passes": passes,
            "pair": ids(next(zip(fresh, fresh))),
            "refusals": [
                refusal(lambda: loader(num_workers=2, in_order=False)),
                refusal(lambda: loader(drop_last=True)),
                refusal(lambda: fresh.load_state_dict({})),
            ],
        }
    """
    found = result_of(script, torch, tmp_path, str(cifar.folder))
    assert found["passes"] == [found["epochs"][2][5:], found["epochs"][2]]
    assert found["pair"] == [found["epochs"][0][0], found["epochs"][1][0]]
    for message, words in zip(found["refusals"], ("any order", 'remainder="drop"', "lacks"), strict=True):
        assert words in message


def test_worker_that_is_forked_during_a_read_of_an_index_reads_it_itself(torch, tmp_path, cifar):
    script = """
        import os, threading, shardsmith, torch
        from shardsmith.records import manifest

        read, parent, is_reading = manifest.read_part, os.getpid(), threading.Event()

        def stalled(*arguments):
            if os.getpid() == parent:
                is_reading.set()
                threading.Event().wait()
            return read(*arguments)

        samples = shardsmith.open(given).torch_dataset("train")
        manifest.read_part = stalled
        threading.Thread(target=samples.__getitem__, args=[0], daemon=True).start()
        is_reading.wait()
        result = len(next(iter(torch.utils.data.DataLoader(samples, 4, num_workers=1, timeout=60)))["image"])
    """
    assert result_of(script, torch, tmp_path, str(cifar.folder)) == 4


def test_torch_dataset_serves_a_plain_data_loader(torch, tmp_path, cifar):
    script = """
        import shardsmith, torch
        samples = shardsmith.open(given).torch_dataset("test")
        batches = list(torch.utils.data.DataLoader(samples, 50, num_workers=2))
        is_same = samples[-1]["sample_id"] == batches[1]["sample_id"][-1]
        result = len(list(samples)), is_same, tuple(batches[1]["image"].shape)
    """
    assert result_of(script, torch, tmp_path, str(cifar.folder)) == (70, True, (20, 3, 32, 32))


def test_torch_example_learns(torch, cifar):
    command = [sys.executable, ROOT / "examples/train_torch.py", cifar.folder, "4"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": f"{torch}{os.pathsep}{ROOT}"}, text=True)
    losses = [float(value) for value in re.findall(r"loss: (\S+)", output)]
    assert losses[3] < losses[0] / 2


def test_tfds_opens_slices_and_names_the_classes(tfds, tmp_path, detection, shapes, cifar):
    ssd = versions.detection(tmp_path, name="voc 2007", output={"profile": "ssd"})
    script = """
        import tensorflow_datasets as tfds
        result = []
        for folder, split, key in given:
            builder = tfds.builder_from_directory(folder)
            result.append((builder.info.features[key].names, list(tfds.as_numpy(builder.as_dataset(split)))))
    """
    key = "image/object/class/label"
    given = [
        (detection, "val[40:50]", key),
        (ssd, "val[:50%]", key),
        (shapes, "train", key),
        (cifar, "test", "image/class/label"),
    ]
    sliced, half, with_masks, labelled = result_of(
        script, tfds, tmp_path, [(str(one.folder), *rest) for one, *rest in given]
    )
    ids = [record["image/sample_id"][0] for record in detection.all_records if record["split"] == "val"]
    assert (sliced[0], {one["image/sample_id"] for one in sliced[1]}) == (
        ["(background)", "fox", "owl"],
        set(ids[40:50]),
    )
    assert (len(sliced[1]), len(half[1]), sliced[1][0]["image/encoded"].shape) == (10, 44, (64, 96, 3))
    assert (with_masks[0][3], with_masks[0][7]) == ("fox", 'owl, "é"')
    assert sorted(len(one["image/object/mask"]) for one in with_masks[1]) == [0, 1, 1, 2, 2]
    assert (labelled[0], len(labelled[1])) == (list(cifar.classes), 70)


def test_tfds_opens_masks_and_several_labels(tfds, tmp_path, segmentation, multilabel):
    script = """
        import tensorflow_datasets as tfds
        result = [list(tfds.as_numpy(tfds.builder_from_directory(one).as_dataset("train"))) for one in given]
    """
    masked, tagged = result_of(script, tfds, tmp_path, [str(segmentation.folder), str(multilabel.folder)])
    record = segmentation.records[masked[0]["image/filename"].decode()]
    assert masked[0]["image/segmentation/class/encoded"][..., 0].tolist() == mask_of(record).tolist()
    assert sorted(one["image/class/label"].tolist() for one in tagged) == [[], [0, 1], [1]]


def test_tfrecord_package_reads_by_the_index(tfds, tmp_path, detection):
    script = """
        from tfrecord.reader import tfrecord_loader
        halves = (tfrecord_loader(*given, {"image/sample_id": "byte"}, shard=(part, 2)) for part in range(2))
        result = [bytes(record["image/sample_id"]).decode() for half in halves for record in half]
    """
    given = [str(detection.folder / name) for name in ("val-00000-of-00002.tfrecord", "index/val-00000-of-00002.idx")]
    rows = [row["sample_id"] for row in detection.table("samples") if row["shard"] == "val-00000-of-00002.tfrecord"]
    assert result_of(script, tfds, tmp_path, given) == rows


def test_model_garden_decodes_records_and_its_label_map(tmp_path, shapes, segmentation):
    garden = parts.packages("model-garden-2.20.0", "--no-deps", "tf-models-official==2.20.0", "tf-keras~=2.20")
    script = """
        import glob, types, official, tensorflow as tf
        # Its own __init__ would load every model, and all that they depend on.
        sys.modules["official.vision"] = types.ModuleType("official.vision")
        sys.modules["official.vision"].__path__ = [official.__path__[0] + "/vision"]
        from official.vision.dataloaders import tf_example_decoder as by_id, tf_example_label_map_decoder as by_name
        given, masked = given
        decoders = by_id.TfExampleDecoder(include_mask=True), by_name.TfExampleDecoderLabelMap(given + "/label_map.csv")
        records = tf.data.TFRecordDataset(glob.glob(given + "/train*"))
        result = [list(records.map(decoder.decode).as_numpy_iterator()) for decoder in decoders]
        from unittest import mock
        for unused in ("official.vision.configs", "official.vision.ops"):  # Only its parser needs these.
            sys.modules[unused] = mock.MagicMock()
        from official.vision.dataloaders import segmentation_input
        decoder = segmentation_input.Decoder(types.SimpleNamespace(feature_name="image/encoded"))
        records = tf.data.TFRecordDataset(glob.glob(masked + "/val*")).map(decoder.decode)
        result.append([tf.io.decode_image(one["image/segmentation/class/encoded"], 1).numpy() for one in records])
    """
    by_id, by_name, masks = result_of(script, garden, tmp_path, [str(shapes.folder), str(segmentation.folder)])
    assert [((mask == 1).sum(), set(mask.flat)) for mask in masks] == [(32 * 24, {0, 1, 255})] * 3
    for found in (by_id, by_name):
        assert sorted(one["groundtruth_classes"].tolist() for one in found) == [[], [3], [3], [3, 7], [3, 7]]
    one = next(one for one in by_id if len(one["groundtruth_classes"]) == 1)
    assert one["groundtruth_boxes"][0] * [64, 96, 64, 96] == pytest.approx([12, 8, 36, 40])
    assert (one["groundtruth_instance_masks"].sum(), int(one["source_id"]) >= 0) == (32 * 24, True)


@pytest.fixture(scope="module")
def tensorflow_1():
    """The Python, and the folder of packages, of an environment as the Object Detection API and SSD-Tensorflow need."""
    python = from_conda("python=3.7", "pip") / "bin/python"

    def install(folder):
        wanted = ["tensorflow==1.15.5", "protobuf==3.20.3"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--target", folder, *wanted], check=True)

    return python, str(parts.installed("tensorflow-1.15.5", install))


def test_object_detection_api_decodes_records_and_masks(tensorflow_1, tmp_path, shapes):
    python, packages = tensorflow_1
    api = next(from_conda("tf_object_detection=2.6.0", flags=["--no-deps"]).rglob("object_detection")).parent
    script = """
        import glob, tensorflow as tf
        from object_detection.data_decoders.tf_example_decoder import TfExampleDecoder
        from object_detection.protos import input_reader_pb2 as reader
        records = [one for file in glob.glob(given + "/train*") for one in tf.io.tf_record_iterator(file)]
        def decoded(mask_type):
            record = tf.placeholder(tf.string)
            tensors = TfExampleDecoder(
                label_map_proto_file=given + "/label_map.pbtxt", load_instance_masks=True, instance_mask_type=mask_type
            ).decode(record)
            with tf.Session() as session:
                session.run(tf.tables_initializer())
                return [session.run(tensors, {record: one}) for one in records]
        names = ("groundtruth_classes", "groundtruth_boxes", "groundtruth_instance_masks")
        result = [[[one[name].tolist() for name in names] for one in decoded(reader.PNG_MASKS)]]
        try:
            decoded(reader.NUMERICAL_MASKS)
        except tf.errors.InvalidArgumentError as error:
            result.append(error.message)
    """
    found, without_png = result_of(script, f"{packages}{os.pathsep}{api}", tmp_path, str(shapes.folder), python)
    assert sorted(classes for classes, _, _ in found) == [[], [3], [3], [3, 7], [3, 7]]
    _, [box], masks = next(one for one in found if len(one[0]) == 1)
    assert (np.multiply(box, [64, 96, 64, 96]), np.sum(masks)) == (pytest.approx([12, 8, 36, 40]), 32 * 24)
    assert "Key: image/object/mask" in without_png
    assert "Data types don't match" in without_png


def test_slim_decoder_and_random_crop_take_the_ssd_profile_and_a_record_with_no_boxes(tensorflow_1, tmp_path):
    """SSD-Tensorflow is in no package. It gives these keys to TF-Slim's decoder, and then draws this crop."""
    built = versions.detection(tmp_path, name="voc_2007", output={"profile": "ssd"})
    script = """
        import glob, tensorflow as tf
        items, start, edges = tf.contrib.slim.tfexample_decoder, "image/object/bbox/", ["ymin", "xmin", "ymax", "xmax"]
        keys = {f"image/{name}": tf.FixedLenFeature((), tf.string) for name in ("encoded", "format")}
        for name, length in {"height": 1, "width": 1, "channels": 1, "shape": 3}.items():
            keys[f"image/{name}"] = tf.FixedLenFeature([length], tf.int64)
        keys.update({start + name: tf.VarLenFeature(tf.int64) for name in ("label", "difficult", "truncated")})
        keys.update({start + edge: tf.VarLenFeature(tf.float32) for edge in edges})
        handlers = {"image": items.Image(), "boxes": items.BoundingBox(edges, start)}
        handlers["labels"] = items.Tensor(start + "label")
        record = tf.placeholder(tf.string)
        image, boxes, labels = items.TFExampleDecoder(keys, handlers).decode(record, list(handlers))
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.shape(image), boxes[None], use_image_if_no_bounding_boxes=True
        )
        counts = tf.stack([tf.sign(tf.size(tf.slice(image, corner, size))), tf.shape(boxes)[0], tf.size(labels)])
        [file] = glob.glob(given + "/voc_2007_train_*.tfrecord")
        with tf.Session() as session:
            result = sorted(session.run(counts, {record: one}).tolist() for one in tf.io.tf_record_iterator(file))
    """
    python, packages = tensorflow_1
    assert result_of(script, packages, tmp_path, str(built.folder), python) == [[1, 0, 0], [1, 1, 1], [1, 1, 1]]


def test_doctor_names_a_real_protobuf_clash():
    old = parts.packages("protobuf-3.20.3", "protobuf==3.20.3")
    result = run("doctor", env=os.environ | {"PYTHONPATH": old})
    assert (result.returncode, "fault  TensorFlow" in result.stdout) == (3, True), result.stdout
    assert ("tensorflow needs" in result.stdout, "This is a protobuf clash" in result.stdout) == (True, True)


def test_torchvision_transforms_move_boxes_masks_and_points(torch, tmp_path, shapes, segmentation):
    script = """
        import shardsmith, torch
        from torchvision.transforms import v2
        shapes, masked = map(shardsmith.open, given)
        flip = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((32, 48)), v2.ToDtype(torch.float32, scale=True)])
        [batch] = shapes.torch_loader("train", 5, transform=flip, box_format="yxyx", num_workers=1)
        at = batch["sample_id"].index("main/1.jpg")
        result = {name: value[at].numpy() for name, value in batch.items() if name != "sample_id"}
        result["mask"] = masked.torch_dataset("val", transform=flip)[0]["mask"].numpy()
        crop = v2.Compose([v2.CenterCrop(4), v2.SanitizeBoundingBoxes()])
        cropped = shapes.torch_dataset("train", transform=crop)
        result["cropped"] = [len(one[name]) for one in cropped for name in ("boxes", "is_crowd", "keypoints", "masks")]
    """
    found = result_of(script, torch, tmp_path, [str(shapes.folder), str(segmentation.folder)])
    assert (found["boxes"].tolist(), found["keypoints"][0].tolist()) == (
        [[6, 28, 18, 44]] * 2,
        [[pytest.approx(36, abs=0.5), 8, 2], [0, 0, 0]],
    )
    assert (found["masks"][0, 6:18, 28:44].sum(), found["image"][:, 8:16, 30:42].min() > 0.8) == (192, True)
    assert (found["mask"].shape, set(found["mask"].flat), set(found["cropped"])) == ((32, 48), {0, 1, 255}, {0})


def exported(built, kind, tmp_path):
    to = tmp_path / f"{built.version}-{kind}"
    assert invoke("export", built.folder, "--format", kind, "--to", to)[0] == 0
    return str(to)


def test_image_folder_reads_class_folders(torch, tmp_path, cifar):
    script = """
        from torchvision.datasets import ImageFolder
        result = sorted(label for _, label in ImageFolder(given + "/test"))
    """
    assert result_of(script, torch, tmp_path, exported(cifar, "folders", tmp_path)) == sorted(list(range(10)) * 7)


def test_datasets_webdataset_and_grain_read_what_they_are_given(tmp_path, shapes, segmentation, multilabel, cifar):
    readers = parts.packages("readers", "datasets", "webdataset", "grain", "pillow")
    script = """
        import glob, os
        os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HOME=os.getcwd() + "/hub")
        import datasets, grain, numpy as np, shardsmith, webdataset
        boxes, masks, tags = (datasets.load_dataset(folder) for folder in given[:3])
        row = max(boxes["train"], key=lambda one: len(one["objects"]["bbox"]))
        feature = tags["train"].features["labels"].feature
        tars = webdataset.WebDataset(glob.glob(given[3] + "/test-*.tar"), shardshuffle=False).decode("rgb8")
        batches = grain.MapDataset.source(shardsmith.open(given[4]).samples("test")).shuffle(1).batch(10)
        result = [
            (row["image"].size, row["objects"]["bbox"][0], int(np.sum(row["objects"]["masks"][1]))),
            (masks.num_rows, sorted(set(np.ravel(masks["val"][0]["mask"]).tolist()))),
            sorted(feature.int2str(one) for one in tags["train"]["labels"]),
            sorted((one["png"].shape, one["cls"]) for one in tars),
            [one["image"].shape for one in batches],
        ]
    """
    given = [exported(one, "huggingface", tmp_path) for one in (shapes, segmentation, multilabel)]
    assert result_of(
        script, readers, tmp_path, [*given, exported(cifar, "webdataset", tmp_path), str(cifar.folder)]
    ) == [
        ((96, 64), [8, 12, 32, 24], 768),
        ({"train": 7, "val": 3}, [0, 1, 255]),
        [[], ["fox"], ["owl", "fox"]],
        sorted(((32, 32, 3), number % 10) for number in range(70)),
        [(10, 32, 32, 3)] * 7,
    ]


@pytest.mark.skipif(not os.environ.get("SHARDSMITH_ULTRALYTICS"), reason="it is AGPL: set SHARDSMITH_ULTRALYTICS=1")
def test_ultralytics_trains_on_each_kind_of_shape(torch, tmp_path, shapes):
    needs = (
        "ultralytics",
        "opencv-python-headless",
        "matplotlib",
        "polars",
        "scipy",
        "ultralytics-thop",
        "cloudpickle",
    )
    ultralytics = parts.packages(
        "ultralytics",
        "--no-deps",
        *needs,
        "contourpy",
        "cycler",
        "fonttools",
        "kiwisolver",
        "pyparsing",
        "polars-runtime-32",
    )
    given = {}
    for model, option in {"": None, "-seg": "masks", "-pose": "keypoints", "-obb": "oriented"}.items():
        settings = {"output": {option: True} if option else {}, "splits": {"train": 0.6, "val": 0.4}, "stratify": True}
        given[model] = exported(
            build(shapes.folder.parents[2] / "raw", tmp_path / f"out{model}", **settings), "yolo", tmp_path
        )
    script = """
        import os
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=os.getcwd())
        import ultralytics.data.utils
        ultralytics.data.utils.check_font = lambda *_: None  # It would download one.
        result = []
        for kind, folder in given.items():
            model = ultralytics.YOLO(f"yolo11n{kind}.yaml")
            model.train(data=folder + "/data.yaml", epochs=1, imgsz=64, workers=0, plots=False, amp=False)
            labels = [*model.trainer.train_loader.dataset.labels, *model.trainer.test_loader.dataset.labels]
            result.append((len(labels), sum(len(one["cls"]) for one in labels)))
    """
    assert result_of(script, f"{torch}:{ultralytics}", tmp_path, given) == [(5, 6)] * 4


def test_torch_gives_fields_and_captions_of_what_passes_a_filter(torch, tmp_path):
    clinic = Clinic(tmp_path / "fields/raw").fill(6)
    clinic.boxes.append(clinic.boxes[0] | {"bbox": [90, 2, 3, 3], "attributes": {"occluded": False, "by": "hand"}})
    raw = Folder(tmp_path / "captions/raw")
    raw.put("a.jpg", photo("a"))
    raw.put("a.txt", "A heron stands in the reeds.\nA grey bird waits for a fish.")
    script = """
        import shardsmith
        from torchvision.transforms import v2
        options = {"remainder": "pad", "num_workers": 1, "transform": v2.SanitizeBoundingBoxes(min_size=5)}
        wanted = {"where": "patient = '000' AND site = 'north'", "fields": ["patient", "occluded", "by"]}
        [fields] = shardsmith.open(given[0]).torch_loader("train", 3, **wanted, **options)
        [captions] = shardsmith.open(given[1]).torch_loader("train", 2, remainder="pad", transform=v2.Resize(32))
        fields = {name: one if isinstance(one, list) else one.tolist() for name, one in fields.items()}
        result = fields, captions["captions"]
    """
    fields, captions = result_of(
        script, torch, tmp_path, [str(one.folder) for one in (clinic.build(), build(raw.root))]
    )
    assert (fields["patient"], fields["by"], sorted(fields["occluded"])) == (
        *(["000", "000", ""], [[""], [""], []], [[False, False], [False, False], [True, False]]),
    )
    assert fields["labelled"] == [[True] * 3, [True] * 3, [False] * 3]
    assert captions == [["A heron stands in the reeds.", "A grey bird waits for a fish."], []]
