"""Runs builds, and reads what they stored as a user would."""

import importlib
import itertools
import json
import os
import subprocess
import sys
import time
import traceback
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import in_memory
import psutil
import pyarrow.parquet as pq
import tensorflow as tf
from apache_beam.transforms import core as beam_core
from msgspec.structs import astuple, replace
from typer.testing import CliRunner

from beam_jobs import direct
from beam_jobs.failures import error_in
from beam_jobs.launch import JobProcess
from beam_jobs.request import JobSettings, Request
from flows import attempt, checking, exporting, sequence, stages
from shardsmith.config.model import Config
from shardsmith.decide.gates import GateInputs
from shardsmith.errors import ShardsmithError
from shardsmith.examine import pair
from shardsmith.examine.cache import find_deltas
from shardsmith.examine.check import Estimates, check_samples
from shardsmith.examine.class_masks import stored_mask
from shardsmith.examine.entries import restored
from shardsmith.examine.groups import second_round, with_own_labels
from shardsmith.examine.labels import DeclaredClass, LabelCounts, LabelTotal, own_labels, settle_labels
from shardsmith.examine.read import entries_by_file, reading_key
from shardsmith.examine.tables import encoded
from shardsmith.formats.limits import within_limits
from shardsmith.io import paths, storage
from shardsmith.model.samples import NO_ANNOTATION, ClassTable, Finding, ListedSample, SourceFault
from shardsmith.prepare import summarize
from shardsmith.prepare.preflight import check_config
from shardsmith.prepare.spec import list_sources, prepare
from shardsmith.rules.apply import fault_finding
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.classes import extended
from shardsmith.versions.opening import open_version
from shardsmith.write.part import Part
from shardsmith.write.spec import WriteSpec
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


class JobInThisProcess(JobProcess):
    """Runs a job's graph, but spares each test the seconds that a new process takes to import TensorFlow.

    Beam's runner takes seconds too. So it is used only where a test asks for it, or with SHARDSMITH_ALWAYS_BEAM=1.
    """

    on_beam = bool(os.environ.get("SHARDSMITH_ALWAYS_BEAM"))

    def __enter__(self):
        return self

    def run(self, name, spec, workers, on_progress):
        if name == "options":
            return super().run(name, spec, workers, on_progress)
        graph = importlib.import_module(f"beam_jobs.{name}").graph
        try:
            if self.on_beam:
                direct.run(lambda pipeline: graph(pipeline, spec), Request(name, self._settings, spec, 1))
            else:
                in_memory.graph_for(graph, spec).run(spec)
        except Exception as error:
            raise error_in(traceback.format_exc(), name) from error
        return None


@contextmanager
def jobs_in_this_process(on_beam=False):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(JobInThisProcess, "on_beam", on_beam or JobInThisProcess.on_beam))
        for module in (attempt, checking, exporting, stages):
            stack.enter_context(mock.patch.object(module, "JobProcess", JobInThisProcess))
        yield


def config_for(path, out=None, source=None, **settings):
    sources = [{"path": str(path), **(source or {})}]
    return Config.model_validate({"sources": sources, "out": str(out or Path(path).with_name("out")), **settings})


def build(path, out=None, *, force=True, allow=(), full=False, redeal=False, on_beam=False, **settings):
    """Builds, verifies and publishes. Gates are waived unless a test is about them."""
    with jobs_in_this_process(on_beam):
        try:
            summary = sequence.run_build(config_for(path, out, **settings), allow, force, full, redeal)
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

    @property
    def failed(self):
        return {gate["name"] for gate in self.summary["gates"] if not gate["passed"]}

    @cached_property
    def placed(self):
        """The split of each written sample, by its file's stem."""
        rows = self.table("samples")
        return {Path(row["filename"]).stem: row["split"] for row in rows if row["status"] == "written"}

    def members(self, split):
        return sorted(name for name, own in self.placed.items() if own == split)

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


def _prepared(path, settings, version):
    config = config_for(path, **settings)
    check_config(config)
    storage.remove(paths.scratch_folder(config.out, version))
    return config, prepare(
        config, list_sources(config, config.out, version), read_catalog(config.out), config.out, version
    )


def judged(path, **settings):
    """Calls the functions of `examine` on a whole source, with no cache or query between them. It takes milliseconds.

    A sample with no split is in `train`. Use `decided` for `splits`, `limit`, copies, deep images and the cache.
    """
    _, spec = _prepared(path, settings, "test")
    groups, totals, declared, faults, images = defaultdict(list), [], [], [], 0
    for name, source in spec.sources.items():
        layout, counts = source.layout, LabelCounts()
        files = [file for file in source.listing.files() if reading_key(file, layout, "", 0)[0]]
        faults += layout.faults
        for given in itertools.chain.from_iterable(entries_by_file(files, layout, False)):
            if isinstance(entry := within_limits(given, spec.rules.limits), ClassTable):
                declared += [DeclaredClass(name, entry.file, *one) for one in entry.names.items()]
            elif isinstance(entry, SourceFault):
                faults.append(entry)
            else:
                entry = restored(encoded(entry), None, None)
                images += getattr(entry, "image", None) is not None and isinstance(entry, ListedSample)
                counts.add(getattr(entry, "annotation", None) or NO_ANNOTATION)
                groups[pair.pairing_key(entry)].append(with_own_labels(entry, own_labels(layout)))
        totals += [LabelTotal(name, *row[:3], row[3:] if row[1] else None) for row in counts.rows()]
    labels = settle_labels(totals, declared, spec)
    first = [one for group in groups.values() for one in pair.pair_by_path(group)]
    paired = [(0, one) for one in first if not isinstance(one, pair.Leftover)]
    paired += second_round(one for one in first if isinstance(one, pair.Leftover))
    verdicts = check_samples(paired, spec, labels.vocabulary, Estimates(spec.pixel_ranges, None))
    samples = [replace(one.sample, splits=one.sample.splits or ("train",) * one.needs_image) for one in verdicts]
    images += sum(
        one.sample.image is not None and one.sample.image == one.context.annotation.embedded for one in verdicts
    )
    return Judged(
        spec, samples, list(map(fault_finding, faults)), spec.sources["main"].layout, labels.ids, images, None
    )


def decided(path, **settings):
    """Runs the stages `examine` and `decide`, and gives the samples as `write` would get them."""
    config, spec = _prepared(path, settings, f"test{time.time_ns()}")
    process = JobInThisProcess(JobSettings(config.runner, datetime.max.replace(tzinfo=UTC)))
    examined = stages.examine(process, spec, find_deltas(config.out))
    stages.sweep_cache(config, examined, spec.version)
    begun = summarize.with_sources(summarize.begun(config, datetime.now(UTC)), spec)
    summary, plan = stages.decide(
        process, examined, spec, begun, GateInputs(config, (), read_catalog(config.out), None)
    )
    parts = [Part(number, (), WriteSpec(spec, plan)) for number in plan.shards.decisions.numbers()]
    samples = [part.sample(position) for part in parts for position in range(len(part.decisions))]
    rows = [row for number in plan.faults.numbers() for row in plan.faults.page(number).to_pylist()]
    findings = [Finding(row["file"], row["location"] or "", row["rule"], row["action"], row["message"]) for row in rows]
    layout = spec.sources["main"].layout
    return Judged(spec, samples, findings, layout, plan.schema.class_ids, summary.input_images, examined.files_opened)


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
