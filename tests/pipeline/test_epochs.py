"""The order of an epoch: resuming it, dealing it to hosts, balancing it, and the cache behind it."""

import random
from collections import Counter
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
from drawing import Folder, annotation, photo, saved, scene, thing
from harness import build, invoke
from PIL import Image

import shardsmith
from shardsmith.errors import TransientStorageError
from shardsmith.io import storage
from shardsmith.loaders import records
from shardsmith.loaders.epochs import Epoch
from shardsmith.loaders.order import host_records


def steps_of(total, batch_size, hosts, host, *, number=0, step=0, shuffle=True, remainder="keep", record_bytes=100_000):
    """The record numbers of each step, for a split that exists only as its counts."""
    summary = SimpleNamespace(splits={"train": total}, shard_bytes={"train": total * record_bytes})
    epoch = Epoch(
        SimpleNamespace(summary=summary, image_size=(1, 1)), "train", batch_size, remainder, shuffle, 0, hosts, host
    )
    numbers = [number for group in host_records(epoch, number, step) for number in group.tolist()]
    assert len(numbers) <= (epoch.steps - step) * batch_size
    return [numbers[at * batch_size : (at + 1) * batch_size] for at in range(epoch.steps - step)]


def ids_in(batches):
    return [[name.decode() for name in one["sample_id"][one["valid"]]] for one in batches.as_numpy_iterator()]


@pytest.mark.parametrize("seed", range(40))
def test_any_hosts_resume_at_any_step_with_the_same_global_batches(seed):
    rng = random.Random(seed)
    total, size = rng.choice([24, 25, 191, 800, 9001, 20_000]), rng.choice([6, 12, 24])
    options = {"shuffle": seed % 4 > 0, "remainder": rng.choice(["keep", "drop", "pad"]), "number": rng.randrange(9)}
    whole = steps_of(total, size, 1, 0, **options)
    seen = [number for step in whole for number in step]
    assert len(seen) == len(set(seen)) == (total // size * size if options["remainder"] == "drop" else total)
    hosts, step = rng.choice([2, 3, 6]), rng.randint(0, len(whole))
    parts = [steps_of(total, size // hosts, hosts, host, step=step, **options) for host in range(hosts)]
    assert [sorted(np.concatenate(own)) for own in zip(*parts, strict=True)] == list(map(sorted, whole[step:]))


def test_order_is_pinned():
    assert steps_of(20_000, 4, 1, 0, number=3)[0] == [7696, 6206, 10886, 2996]


def test_batches_mix_appended_records_hosts_change_and_each_reads_whole_blocks():
    shares = [np.mean(np.array(step) >= 40_000) for step in steps_of(50_000, 64, 1, 0)[:-1]]
    assert np.std(shares) == pytest.approx((0.2 * 0.8 / 64) ** 0.5, rel=0.25)
    first, second = ({*np.concatenate(steps_of(50_000, 16, 4, 1, number=number))} for number in (0, 1))
    assert len(first & second) / len(first) == pytest.approx(0.25, abs=0.05)
    assert np.count_nonzero(np.diff(sorted(first)) > 1) < len(first) / 8


def test_tensorflow_resumes_and_a_named_epoch_is_the_same_in_every_pass(detection):
    dataset, options = shardsmith.open(detection.folder), {"shuffle": True, "seed": 5, "remainder": "pad"}
    counting = dataset.tf_dataset("val", 8, **options)
    first, second = ids_in(counting), ids_in(counting)
    resumed = dataset.tf_dataset("val", 8, epoch=1, step=7, **options)
    assert (ids_in(resumed), ids_in(resumed), len(resumed), first != second) == (second[7:], second[7:], 4, True)
    assert ids_in(dataset.tf_dataset("val", 8, epoch=1, step=11, **options)) == []
    with pytest.raises(shardsmith.ConfigError, match="an epoch has 11"):
        dataset.tf_dataset("val", 8, step=12, **options)


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Source `main` has 20 cats and 4 owls, of which 8 are from the north. Source `extra` has 3 cats."""
    raw, extra = (Folder(tmp_path_factory.mktemp(name)) for name in ("main", "extra"))
    rows = [
        f"{number}.jpg,{'owl' if number < 4 else 'cat'},{'north' if number % 3 == 0 else 'south'}"
        for number in range(24)
    ]
    raw.put("labels.csv", "\n".join(["filename,label,site", *rows]))
    extra.put("labels.csv", "filename,label\n24.jpg,cat\n25.jpg,cat\n26.jpg,cat\n")
    for number in range(27):
        (raw if number < 24 else extra).put(f"{number}.jpg", photo(str(number)))
    sources = [{"path": str(raw.root)}, {"path": str(extra.root), "name": "extra"}]
    return shardsmith.open(build(raw.root, tmp_path_factory.mktemp("out"), sources=sources).folder)


@pytest.mark.parametrize(
    ("options", "kind", "expected"),
    [
        ({"balance": "classes"}, lambda number: number < 4, {True: 23, False: 23}),
        ({"balance": "classes", "where": "site = 'north'"}, lambda number: number < 4, {True: 6, False: 6}),
        ({"balance": "site"}, lambda number: number % 3 == 0 if number < 24 else None, {True: 16, False: 16, None: 16}),
        ({"balance": {"main": 2, "extra": 1}}, lambda number: number < 24, {True: 24, False: 12}),
        ({"balance": {"main": 0, "extra": 1}}, lambda number: number < 24, {False: 3}),
    ],
)
def test_balance_repeats_the_rare_samples_and_resumes(skewed, options, kind, expected):
    whole, rest = (ids_in(skewed.tf_dataset("train", 2, shuffle=True, epoch=2, step=at, **options)) for at in (0, 1))
    numbers = [int(name.partition("/")[2][:-4]) for step in whole for name in step]
    assert (Counter(map(kind, numbers)), rest) == (expected, whole[1:])
    for one in expected:
        counts = Counter(number for number in numbers if kind(number) == one).values()
        assert max(counts) - min(counts) <= 1


def test_values_with_fractional_repeats_each_get_their_share_in_every_epoch(tmp_path):
    raw, labels = Folder(tmp_path / "raw"), ["ant"] * 9 + ["bee"] * 6 + ["cat"] * 6 + ["dog"] * 7
    for number, label in enumerate(labels):
        raw.put(f"{label}/{number}.jpg", photo(str(number)))
    batches = shardsmith.open(build(raw.root).folder).tf_dataset("train", 36, balance="classes")
    for _ in range(6):
        [batch] = batches.as_numpy_iterator()
        assert np.bincount(batch["label"]).tolist() == [9, 9, 9, 9]


def test_detection_is_balanced_by_repeat_factors(detection):
    [batch] = shardsmith.open(detection.folder).tf_dataset("val", 200, balance="classes").as_numpy_iterator()
    assert Counter(batch["num_objects"].tolist()) == {1: 58, 2: round(29 * 3**0.5)}


@pytest.mark.parametrize(("balance", "words"), [("class", "Did you mean 'classes'"), ({"main": 1}, "main, extra")])
def test_wrong_balance_fails_at_once(skewed, balance, words):
    with pytest.raises(shardsmith.ConfigError, match=words):
        skewed.tf_dataset("train", 2, balance=balance)


@pytest.fixture
def reads(monkeypatch):
    """The address and the size of each read."""
    found, read = [], storage.read

    def noted(uri, *span):
        content = read(uri, *span)
        found.append((uri, len(content)))
        return content

    monkeypatch.setattr(storage, "read", noted)
    return found


def remote(built):
    for file in (file for file in built.folder.rglob("*") if file.is_file()):
        fsspec.filesystem("memory").pipe(f"/{built.version}/{file.relative_to(built.folder)}", file.read_bytes())
    return f"memory://{built.version}"


def fetched(dataset, reads, split="val", epoch=0):
    """The bytes that one epoch reads from the store."""
    reads.clear()
    assert sum(map(len, ids_in(dataset.tf_dataset(split, 32, shuffle=True, epoch=epoch)))) == dataset.splits[split]
    return sum(size for uri, size in reads if uri.endswith(".tfrecord"))


def test_cache_spares_every_request_and_mends_itself(detection, reads, tmp_path):
    dataset, file = shardsmith.open(remote(detection), cache=tmp_path), tmp_path / "records.sqlite"
    whole = fetched(dataset, reads)
    assert (whole, fetched(dataset, reads, epoch=1), reads) == (detection.summary["shard_bytes"]["val"], 0, [])
    content = file.read_bytes()
    file.write_bytes(content.replace(b"main/JPEGImages/v3.jpg", b"main/JPEGImages/v4.jpg"))
    assert 0 < fetched(dataset, reads) < whole / 20
    version = detection.version.encode()
    for spoiled in (b"not a database" * 100, content.replace(version, b"\xff" + version[1:])):
        file.write_bytes(spoiled)
        assert (fetched(dataset, reads), fetched(dataset, reads)) == (whole, 0)


def test_small_cache_keeps_what_fits_and_gives_way_to_a_later_run(detection, cifar, reads, tmp_path):
    dataset = shardsmith.open(remote(detection), cache=tmp_path, cache_size="200kB")
    whole, second, third = (fetched(dataset, reads, epoch=epoch) for epoch in range(3))
    assert whole - second > 50_000  # A small record takes a whole page of the database.
    assert third <= second * 1.2
    later = shardsmith.open(remote(cifar), cache=tmp_path, cache_size="200kB")
    assert fetched(later, reads, "test") - fetched(later, reads, "test") > 100_000
    assert (tmp_path / "records.sqlite").stat().st_size <= 200_000


def test_records_that_two_versions_share_are_fetched_once(voc, reads, tmp_path):
    fetched(shardsmith.open(remote(build(voc.add("a").add("b").root)), cache=tmp_path / "cache"), reads, "train")
    built = build(voc.add("c").root)
    [length] = (row["length"] for row in built.table("samples") if row["filename"].endswith("c.jpg"))
    assert fetched(shardsmith.open(remote(built), cache=tmp_path / "cache"), reads, "train") == length


def test_cached_records_between_two_missing_ones_are_not_fetched_again(detection, reads, tmp_path):
    dataset = shardsmith.open(remote(detection), cache=tmp_path)
    dataset.samples("val")[1:-1]
    reads.clear()
    assert sum(map(len, ids_in(dataset.tf_dataset("val", 32)))) == 87
    assert 0 < sum(size for _, size in reads) < detection.summary["shard_bytes"]["val"] / 20


def test_transient_errors_are_outlasted(detection, monkeypatch):
    dataset, failures, read = shardsmith.open(remote(detection)), Counter(), storage.read

    def failing(*given):
        failures[given] += 1
        if failures[given] < 3:
            raise TransientStorageError("Try again.")
        return read(*given)

    monkeypatch.setattr(records, "RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(storage, "read", failing)
    assert sum(map(len, ids_in(dataset.tf_dataset("val", 32)))) == 87


def test_objects_export_as_crops_in_the_split_of_their_image(detection, tmp_path):
    assert invoke("export", detection.folder, "--format", "folders", "--to", tmp_path / "crops")[0] == 0
    counts = Counter(str(file.parent.relative_to(tmp_path / "crops")) for file in tmp_path.glob("crops/*/*/*.png"))
    assert counts == {"train/fox": 2, "val/fox": 87, "val/owl": 29}
    crop = np.asarray(Image.open(tmp_path / "crops/val/fox/v0-0.png"))
    assert np.array_equal(crop, shardsmith.open(detection.folder).get("main/JPEGImages/v0.jpg")["image"][12:36, 8:40])


def test_crop_of_whole_pixels_has_just_those_in_a_wide_image(voc, tmp_path):
    boxes = [thing(box=(left, 10, left + 20, 30)) for left in range(7, 20_000, 97)]
    voc.put("JPEGImages/a.jpg", saved(scene("a", size=(20_011, 64))))
    voc.put("Annotations/a.xml", annotation("a.jpg", boxes, (20_011, 64)))
    assert invoke("export", build(voc.root).folder, "--format", "folders", "--to", tmp_path / "crops")[0] == 0
    assert [Image.open(file).size for file in tmp_path.glob("crops/*/*/*.png")] == [(20, 20)] * len(boxes)
