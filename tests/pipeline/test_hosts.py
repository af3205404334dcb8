"""TensorFlow's loader on several hosts, with and without a `tf.distribute` strategy."""

import json
import os
import subprocess
import sys

import parts
import pytest
import tensorflow as tf
from tensorflow.python.distribute.input_ops import auto_shard_dataset

import shardsmith

pytestmark = pytest.mark.slow


def epoch_of(batches):
    """The ids of each step, without the padding."""
    return [batch["sample_id"][batch["valid"]].tolist() for batch in batches.as_numpy_iterator()]


def assert_each_once(epochs, count):
    seen = [name for epoch in epochs for step in epoch for name in step]
    assert (len(seen), len(set(seen))) == (count, count)


@pytest.mark.parametrize("remainder", ["keep", "pad"])
@pytest.mark.parametrize(
    ("name", "split", "hosts", "batch_size"),
    [
        ("detection", "val", 2, 43),
        ("shapes", "train", 6, 2),
        ("segmentation", "train", 2, 3),
        ("multilabel", "train", 2, 1),
    ],
)
def test_hosts_take_equal_steps_and_a_strategy_loses_no_record(request, name, split, hosts, batch_size, remainder):
    dataset = shardsmith.open(request.getfixturevalue(name).folder)
    options = {"remainder": remainder, "shuffle": True, "num_hosts": hosts}
    loaders = [dataset.tf_dataset(split, batch_size, host_index=host, **options) for host in range(hosts)]
    epochs = [epoch_of(auto_shard_dataset(loader, hosts, host, hosts)) for host, loader in enumerate(loaders)]
    assert_each_once(epochs, dataset.splits[split])
    assert len({*map(len, epochs), *map(len, loaders)}) == 1


def test_padding_among_images_of_several_sizes_is_an_image(detection):
    *_, last = shardsmith.open(detection.folder).tf_dataset("train", 1, num_hosts=2, host_index=1)
    assert (last["valid"].numpy().tolist(), last["image"].shape) == ([False], (1, 1024, 1024, 3))


@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_strategy_divides_two_shards_among_three_workers_whose_global_seeds_differ(detection, remainder):
    workers = []
    for worker in range(3):
        tf.random.set_seed(worker)
        loader = shardsmith.open(detection.folder).tf_dataset("val", 8, shuffle=True, remainder=remainder)
        workers.append(auto_shard_dataset(loader, 3, worker, 3))
    tf.random.set_seed(None)
    first, second = (list(map(epoch_of, workers)) for _ in range(2))
    assert_each_once(first, 87)
    assert_each_once(second, 87)
    assert first != second


def test_repeat_gives_each_epoch_another_order(detection):
    first, second = epoch_of(shardsmith.open(detection.folder).tf_dataset("val", 87, shuffle=True).repeat(2))
    assert (sorted(first) == sorted(second), first == second) == (True, False)


WORKER = """
import json, sys
import shardsmith, tensorflow as tf
from keras.src.backend.tensorflow.trainer import TFEpochIterator

strategy = tf.distribute.MultiWorkerMirroredStrategy()
dataset, own = shardsmith.open(sys.argv[1]), {"num_hosts": 2, "host_index": strategy.cluster_resolver.task_id}

def loader(batch_size, **hosts):
    return dataset.tf_dataset("val", batch_size, shuffle=True, **hosts)

def as_fit_reads(batches):
    steps = TFEpochIterator(x=batches, distribute_strategy=strategy)
    with steps.catch_stop_iteration():
        for *_, iterator in steps:
            yield next(iterator)

def step(batch):
    strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), None)  # It waits for the other worker.
    [batch] = strategy.experimental_local_results(batch)
    return [name.decode() for name in batch["sample_id"].numpy()[batch["valid"].numpy()]]

ways = [
    strategy.experimental_distribute_dataset(loader(16)),
    strategy.experimental_distribute_dataset(loader(43, **own)),
    strategy.distribute_datasets_from_function(lambda _: loader(43, **own)),
    as_fit_reads(loader(16)),
    as_fit_reads(loader(16, **own)),
]
print(json.dumps([list(map(step, way)) for way in ways]))
"""


def test_two_real_workers_see_each_record_once(detection):
    cluster = {"worker": [f"127.0.0.1:{parts.free_port()}" for _ in range(2)]}
    settings = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2))
    command = [sys.executable, "-c", WORKER, detection.folder]
    workers = [
        subprocess.Popen(command, env=os.environ | {"TF_CONFIG": one, "no_proxy": "127.0.0.1"}, stdout=subprocess.PIPE)
        for one in settings
    ]
    try:
        results = [json.loads(worker.communicate(timeout=180)[0]) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert len(results[0]) == 5
    for first, second in zip(*results, strict=True):
        assert_each_once([first, second], 87)
        assert len(first) == len(second)
