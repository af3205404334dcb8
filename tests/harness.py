"""Runs builds, and reads what they stored as a user would."""

import importlib
import json
import subprocess
import sys
import traceback
from functools import cached_property
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq
import tensorflow as tf

from beam_jobs import runner
from beam_jobs.launch import error_in
from flows import sequence, stages
from shardsmith.config.model import Config
from shardsmith.versions.catalog import open_version

COMMAND = str(Path(sys.executable).with_name("shardsmith"))


class JobInThisProcess:
    """Runs the real Beam graph, but spares each test the seconds that a new process takes to import TensorFlow."""

    def __init__(self, name, settings):
        self.name, self.settings = name, settings

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def run(self, spec, workers, on_progress):
        graph = importlib.import_module(f"beam_jobs.{self.name}").graph
        try:
            runner.run(graph, spec, self.settings.options, 1, "in_memory")
        except Exception as error:
            raise error_in(traceback.format_exc(), self.name) from error


def config_for(path, out=None, source=None, **settings):
    sources = [{"path": str(path), **(source or {})}]
    return Config.model_validate({"sources": sources, "out": str(out or Path(path).with_name("out")), **settings})


def build(path, out=None, *, force=True, allow=(), **settings):
    """Builds, verifies and publishes. Gates are waived unless a test is about them."""
    with mock.patch.object(sequence, "Job", JobInThisProcess):
        try:
            summary = sequence.run_build(config_for(path, out, **settings), allow, force)
        except sequence.NotPublishedError as error:
            summary = error.summary
    return Built(summary.model_dump(mode="json"))


def validate(out, deep=False):
    with mock.patch.object(stages, "Job", JobInThisProcess):
        return stages.validate(open_version(str(out)), deep=deep)


def run(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def run_json(*arguments, **options):
    result = run(*arguments[:1], "--json", *arguments[1:], **options)
    return result, json.loads(result.stdout)


def values_of(payload):
    features = tf.train.Example.FromString(payload).features.feature
    return {key: list(getattr(one, one.WhichOneof("kind")).value) for key, one in features.items()}


def pixels_of(record):
    return tf.io.decode_image(record["image/encoded"][0], channels=3).numpy()


def boxes_of(record):
    """Each object's class and box, in pixels."""
    width, height = record["image/width"][0], record["image/height"][0]
    edges = [record[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")]
    return [
        (text.decode(), tuple(round(value * side, 3) for value, side in zip(box, (width, height) * 2, strict=True)))
        for text, *box in zip(record["image/object/class/text"], *edges, strict=True)
    ]


class Built:
    def __init__(self, summary):
        self.summary = summary
        self.status, self.error = summary["status"], summary["error"]

    @property
    def folder(self):
        assert self.summary["path"], self.error
        return Path(self.summary["path"])

    @property
    def classes(self):
        return {one["name"]: one["id"] for one in self.summary["classes"]}

    @property
    def shards(self):
        assert self.status == "published", self.error
        return {file.name: file.read_bytes() for file in sorted(self.folder.glob("*.tfrecord"))}

    @cached_property
    def records(self):
        """By file name, in the order of the shards, each with its split under `split`."""
        found = {}
        for shard in self.shards:
            for payload in tf.data.TFRecordDataset(str(self.folder / shard)).as_numpy_iterator():
                record = values_of(payload) | {"split": shard.split("-")[0]}
                found[record["image/filename"][0].decode()] = record
        return found

    def table(self, name):
        return pq.read_table(self.folder / "manifest" / name).to_pylist()

    @cached_property
    def outcomes(self):
        """By file name: the status, and then the rules that were broken."""
        findings = self.table("findings")
        return {
            row["filename"]: (row["status"], *sorted(f["rule"] for f in findings if f["sample_id"] == row["sample_id"]))
            for row in self.table("samples")
        }

    def message(self, filename):
        return " | ".join(row["message"] for row in self.table("findings") if row["sample_id"] == f"main/{filename}")
