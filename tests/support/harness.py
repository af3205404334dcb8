"""Runs builds, and reads what they stored as a user would."""

import importlib
import json
import os
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import in_memory
import psutil
import pyarrow.parquet as pq
import tensorflow as tf
from apache_beam.transforms import core as beam_core
from msgspec.structs import astuple
from typer.testing import CliRunner

from beam_jobs import direct
from beam_jobs.build import sample_graph
from beam_jobs.failures import error_in
from beam_jobs.launch import Job
from beam_jobs.parcels import unpacked
from beam_jobs.request import Request
from flows import attempt, checking, exporting, sequence, stages
from shardsmith import storage
from shardsmith.config.model import Config
from shardsmith.errors import ShardsmithError
from shardsmith.paths import scratch_folder
from shardsmith.pipeline.class_masks import stored_mask
from shardsmith.pipeline.plan import fault_findings
from shardsmith.pipeline.preflight import check_config
from shardsmith.pipeline.spec import list_sources, prepare
from shardsmith.pipeline.transit import decoded
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.classes import extended
from shardsmith.versions.opening import open_version
from shardsmith_cli.main import app

COMMAND = str(Path(sys.executable).with_name("shardsmith"))

_signature_of, _signatures = beam_core.get_function_args_defaults, {}


def _remembered_signature(function):
    """Beam inspects each method of a DoFn anew for every step, which is a third of a small build's time."""
    if (key := getattr(function, "__func__", None)) is None:
        return _signature_of(function)
    if key not in _signatures:
        _signatures[key] = _signature_of(function)
    return _signatures[key]


beam_core.get_function_args_defaults = _remembered_signature


class JobInThisProcess(Job):
    """Runs a job's graph, but spares each test the seconds that a new process takes to import TensorFlow.

    Beam's runner takes seconds too. So it is used only where a test asks for it, or with SHARDSMITH_ALWAYS_BEAM=1.
    """

    on_beam = bool(os.environ.get("SHARDSMITH_ALWAYS_BEAM"))

    def __enter__(self):
        return self

    def run(self, spec, workers, on_progress):
        if self.name == "options":
            return super().run(spec, workers, on_progress)
        graph = importlib.import_module(f"beam_jobs.{self.name}").graph
        try:
            if self.on_beam:
                direct.run(lambda pipeline: graph(pipeline, spec), Request(self.name, self._settings, spec, 1))
            else:
                in_memory.graph_for(graph, spec).run(spec)
        except Exception as error:
            raise error_in(traceback.format_exc(), self.name) from error
        return None


@contextmanager
def jobs_in_this_process(on_beam=False):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(JobInThisProcess, "on_beam", on_beam or JobInThisProcess.on_beam))
        for module in (attempt, checking, exporting, stages):
            stack.enter_context(mock.patch.object(module, "Job", JobInThisProcess))
        yield


def config_for(path, out=None, source=None, **settings):
    sources = [{"path": str(path), **(source or {})}]
    return Config.model_validate({"sources": sources, "out": str(out or Path(path).with_name("out")), **settings})


def build(path, out=None, *, force=True, allow=(), full=False, on_beam=False, **settings):
    """Builds, verifies and publishes. Gates are waived unless a test is about them."""
    with jobs_in_this_process(on_beam):
        try:
            summary = sequence.run_build(config_for(path, out, **settings), allow, force, full)
        except ShardsmithError as error:
            if error.summary is None:
                raise
            summary = error.summary
    return Built(summary.model_dump(mode="json"))


def validate(out, deep=False):
    with jobs_in_this_process():
        return stages.validate(open_version(str(out)), deep=deep)


def run(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def run_json(*arguments, **options):
    result = run(*arguments[:1], "--json", *arguments[1:], **options)
    return result, json.loads(result.stdout)


def invoke(*arguments):
    """Runs a command in this process. Returns its exit code, and what it printed."""
    result = _invoked(*arguments)
    return result.exit_code, result.output


def invoke_json(*arguments):
    return json.loads(_invoked(*arguments, "--json").stdout)


def _invoked(*arguments):
    # The command quietens Prefect through the environment, which later tests must not inherit.
    with mock.patch.dict(os.environ), jobs_in_this_process():
        return CliRunner().invoke(app, list(map(str, arguments)))


def current(out):
    return json.loads((out / "catalog.json").read_text())["current"]


def once_before(monkeypatch, module, name, action):
    original = getattr(module, name)

    def patched(*arguments):
        monkeypatch.setattr(module, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(module, name, patched)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def processes_with(variable, value):
    """The living processes that have inherited a variable, whoever their parent now is."""
    return [one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get(variable) == value]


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

    @property
    def version(self):
        return self.summary["version"]

    @property
    def files(self):
        """All that a version stores, but for the files that depend on when it was built."""
        assert self.status in ("published", "unchanged"), self.error
        stored = (
            file
            for file in self.folder.rglob("*")
            if file.is_file() and file.stem not in ("summary", "report", "verification")
        )
        return {str(file.relative_to(self.folder)): file.read_bytes() for file in stored}

    def gate(self, name):
        return next(gate for gate in self.summary["gates"] if gate["name"] == name)

    @cached_property
    def all_records(self):
        """In the order of the shards, each with its split under `split`."""
        return [
            values_of(payload) | {"split": shard.split("-")[0]}
            for shard in self.shards
            for payload in tf.data.TFRecordDataset(str(self.folder / shard)).as_numpy_iterator()
        ]

    @cached_property
    def records(self):
        return {record["image/filename"][0].decode(): record for record in self.all_records}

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


def judged(path, **settings):
    """Runs the build job's graph up to each sample's verdict, without a Beam runner. It takes milliseconds."""
    config = config_for(path, **settings)
    check_config(config)
    storage.remove(scratch_folder(config.out, "test"))
    spec = prepare(config, list_sources(config, config.out, "test"), read_catalog(config.out), config.out, "test")
    graph = in_memory.graph_for(sample_graph, spec)
    (read, checked), elements = graph.outputs, graph.run(spec)
    samples = [decoded(one) for parcels in checked.samples for parcel in elements[parcels] for one in unpacked(parcel)]
    layout = spec.sources["main"].layout
    findings = [one for parcel in elements[read.findings] for one in unpacked(parcel)]
    [classes], [read_counts], [check_counts] = (elements[one] for one in (read.classes, read.counts, checked.counts))
    return Judged(
        spec,
        samples,
        [*fault_findings(layout.faults, spec), *findings],
        layout,
        classes.ids,
        read_counts.images + check_counts.embedded_images,
        read_counts.files_opened + check_counts.files_opened,
    )


class Judged(NamedTuple):
    spec: object
    samples: list
    findings: list
    layout: object
    class_ids: dict
    input_images: int
    files_opened: int

    @property
    def outcomes(self):
        return {one.stored_filename: (one.status, *sorted(f.rule for f in one.findings)) for one in self.samples}

    @property
    def objects(self):
        """By file name, for the written samples: each object's class and, if it has one, its box."""
        return {
            one.stored_filename: [
                (item.label, tuple(round(edge, 3) for edge in astuple(item.box))) if item.box else item.label
                for item in one.kept_objects
            ]
            for one in self.samples
            if one.status == "written"
        }

    @property
    def masks(self):
        """By file name, for the written samples: the class mask as its record would hold it."""
        written = [one for one in self.samples if one.status == "written"]
        labels = sorted({item.label for one in written for item in one.kept_objects})
        ids = extended(self.class_ids, labels, self.spec.rules.task)
        return {
            one.stored_filename: tf.io.decode_png(stored_mask(one, ids, self.spec)).numpy()[..., 0].tolist()
            for one in written
        }

    @property
    def splits(self):
        return {one.stored_filename: one.split for one in self.samples if one.status == "written"}

    def message(self, filename):
        return " | ".join(f.message for one in self.samples if one.stored_filename == filename for f in one.findings)
