"""Beam's Spark runner: on this machine, on a standalone cluster, and through a job server that is running."""

import os
import shutil
import signal
import threading
import time
from contextlib import ExitStack

import grpc
import httpx
import parts
import pytest
import yaml
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_grpc
from emulators import shards_in
from serving import eventually

from beam_jobs import spark_server


def start(project, dataset, *options, source=None, out="out", **environment):
    config = {"out": out, "sources": [{"path": source or str(dataset.voc.root)}], **dataset.settings}
    (project.folder / "dataset.yaml").write_text(yaml.safe_dump(config))
    flags = ("--json", "--no-prefect", "--runner", "spark")
    return project.start("build", "dataset.yaml", *flags, "--", *options, **environment)


class Cluster:
    """A master and two workers of one core each."""

    def __init__(self, folder, stack):
        self._folder, self._stack, self.home = folder, stack, parts.spark_home()
        port, self._ui = parts.free_port(), parts.free_port()
        self.url = f"spark://127.0.0.1:{port}"
        self._start("master.Master", port, self._ui)
        self.workers = [self._worker(), self._worker()]
        eventually(lambda: self.state()["aliveworkers"] == 2)

    def state(self):
        return httpx.get(f"http://127.0.0.1:{self._ui}/json/", trust_env=False, timeout=60).json()

    def _worker(self):
        port = parts.free_port()
        flags = ("--cores", 1, "--memory", "2g", "--work-dir", self._folder / f"work-{port}", self.url)
        return self._start("worker.Worker", port, parts.free_port(), *flags)

    def _start(self, role, port, ui, *flags):
        command = [self.home / "bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", "127.0.0.1"]
        # Beam's part of an executor would listen on every interface.
        confined = " ".join([*spark_server.JAVA_FLAGS, f"-javaagent:{spark_server.install().agent}"])
        return self._stack.enter_context(
            parts.running(
                [*command, "--port", port, "--webui-port", ui, *flags],
                ui,
                self._folder / f"{port}.log",
                SPARK_HOME=str(self.home),
                SPARK_LOCAL_IP="127.0.0.1",
                SPARK_LOCAL_DIRS=str(self._folder / f"local-{port}"),
                JAVA_TOOL_OPTIONS=confined,
            )
        )


@pytest.fixture
def cluster(tmp_path_factory, gcs):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("spark"), stack)


def test_spark_alone_starts_what_it_needs_on_loopback_and_gives_the_same_shards(project, small, tmp_path):
    """The site's settings ask for an event log, in which Spark notes its own and Hadoop's settings."""
    site, events = tmp_path / "site", tmp_path / "the events"
    for folder in (site, events):
        folder.mkdir()
    (site / "spark-defaults.conf").write_text(
        f"spark.eventLog.enabled true\nspark.eventLog.dir={events.as_uri()}\nspark.driver.memory 2gb\n"
        'spark.driver.extraJavaOptions -Dspark.team="bird watchers"\n'
    )
    (tmp_path / "core-site.xml").write_text(
        "<configuration><property><name>site.name</name><value>aviary</value></property></configuration>"
    )
    build = start(project, small, SPARK_CONF_DIR=str(site), HADOOP_CONF_DIR=str(tmp_path))
    addresses, is_spark_seen = set(), False
    while build.process.poll() is None:
        addresses |= project.listening()
        is_spark_seen |= bool(project.processes("org.apache.beam.runners.spark.SparkJobServerDriver"))
        time.sleep(1)
    assert shards_in(build.summary) == small.on_disk.shards
    assert (is_spark_seen, {one.removeprefix("::ffff:") for one in addresses}) == (True, {"127.0.0.1"})
    eventually(lambda: not project.processes(), 10)
    logged = "".join(file.read_text() for file in events.glob("local-*"))
    assert '"spark.authenticate":"true"' in logged
    assert ('"spark.team":"bird watchers"' in logged, '"site.name":"aviary"' in logged) == (True, True)


@pytest.mark.parametrize("loses_a_worker", [False, True])
def test_cluster_runs_all_jobs_and_gives_the_same_shards(project, cluster, gcs, large, loses_a_worker):
    bucket, first_shard = gcs.bucket(), threading.Lock()

    def kill_a_worker(request):
        # By then it holds half of every shuffle, which has to be made again.
        if loses_a_worker and b".tfrecord" in request.body[:2000] and first_shard.acquire(blocking=False):
            os.killpg(cluster.workers[0].pid, signal.SIGKILL)
        return gcs.forward(request)

    places = {"source": gcs.upload(large.voc.root, f"{bucket}/raw"), "out": f"{bucket}/out"}
    with gcs.meddling(kill_a_worker):
        build = start(project, large, f"--spark_master_url={cluster.url}", SPARK_HOME=str(cluster.home), **places)
        assert shards_in(build.summary) == large.on_disk.shards
    assert [build.summary[key] for key in ("samples", "findings")] == [
        large.on_disk.summary[key] for key in ("samples", "findings")
    ]
    state = eventually(lambda: not (now := cluster.state())["activeapps"] and now)
    assert (len(state["completedapps"]), state["aliveworkers"]) == (5, 2 - loses_a_worker)


def test_running_job_server_is_used_and_passes_a_refusal_on(project, small, tmp_path):
    port = parts.free_port()
    command = spark_server.install().server_command(
        "local[2]", port, parts.free_port(), [f"-Djava.io.tmpdir={tmp_path}"]
    )
    with parts.running(command, port, tmp_path / "server.log", SPARK_LOCAL_IP="127.0.0.1"):
        assert shards_in(start(project, small, f"--job_endpoint=127.0.0.1:{port}").summary) == small.on_disk.shards
        broken = shutil.copytree(small.voc.root, tmp_path / "broken")
        (broken / "ImageSets/Main/val.txt").write_bytes(b"caf\xe9\n")
        summary = start(project, small, f"--job_endpoint=127.0.0.1:{port}", source=str(broken)).summary
    assert (summary["exit_code"], "val.txt:1: not utf-8" in summary["error"]) == (1, True)


def test_job_servers_ports_refuse_a_call_without_the_token(project, small):
    """Each of Beam's services is asked an empty question, on each port of the job server that this test started."""
    start(project, small)
    worker, *_ = eventually(lambda: project.processes("--provision_endpoint"))
    worker.suspend()  # So that the job cannot end.
    methods = [
        "job_management.v1.JobService/GetJobs",
        "job_management.v1.ArtifactStagingService/ReverseArtifactRetrievalService",
        "job_management.v1.ArtifactRetrievalService/ResolveArtifacts",
        "fn_execution.v1.ProvisionService/GetProvisionInfo",
        "fn_execution.v1.BeamFnControl/GetProcessBundleDescriptor",
        "fn_execution.v1.BeamFnLogging/Logging",
        "fn_execution.v1.BeamFnData/Data",
        "fn_execution.v1.BeamFnState/State",
    ]
    refused, others = [], set()
    for host, port in project.ports():
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            codes = [channel.unary_unary(f"/org.apache.beam.model.{one}").future(b"", 10).code() for one in methods]
        refused += [one for one, code in zip(methods, codes, strict=True) if code == grpc.StatusCode.UNAUTHENTICATED]
        if grpc.StatusCode.UNAUTHENTICATED not in codes:
            others.add((host, port))
    assert (sorted(refused), len(others)) == (sorted(methods), 2)  # Spark's driver and its block manager.


def test_killed_command_cancels_its_job_on_a_running_job_server(project, small, tmp_path):
    port = parts.free_port()
    command = spark_server.install().server_command("local", port, parts.free_port(), [f"-Djava.io.tmpdir={tmp_path}"])
    with (
        parts.running(command, port, tmp_path / "server.log", SPARK_LOCAL_IP="127.0.0.1"),
        grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        build, files = start(project, small, f"--job_endpoint=127.0.0.1:{port}"), project.folder / "out/cache/jobs"
        [job] = eventually(lambda: job_grpc.JobServiceStub(channel).GetJobs(job_api.GetJobsRequest()).job_info)
        [file] = eventually(lambda: list(files.glob("*.json")))
        assert job.job_name == f"shardsmith-out-read-{file.name.removesuffix('-read.json')}"
        build.process.kill()
        eventually(lambda: not project.processes(), 60)
        state = job_grpc.JobServiceStub(channel).GetState(job_api.GetJobStateRequest(job_id=job.job_id)).state
    assert (job_api.JobState.Enum.Name(state), file.exists()) == ("CANCELLED", False)


def test_killed_command_leaves_no_java_and_no_worker(project, small):
    build = start(project, small)
    eventually(lambda: project.processes("--provision_endpoint"))
    build.process.kill()
    eventually(lambda: not project.processes(), 30)
    assert not (project.folder / "out/catalog.json").exists()
