"""What is wrong with a runner's options is found before any work, and with no request to any service."""

import os
from datetime import UTC, datetime

import pytest
from harness import invoke

from beam_jobs import dataflow, spark
from beam_jobs.request import JobSettings, Request
from shardsmith.config.model import Runner
from shardsmith.errors import ConfigError

DATAFLOW = {"project": "birds", "region": "europe-west1", "sdk_container_image": "images.example/worker:1"}


def check(module, options, out="gs://bucket/out"):
    runner = Runner(name=module.__name__.rpartition(".")[2], options=options)
    settings = JobSettings(runner, datetime(2100, 1, 1, tzinfo=UTC), "鳥 Birds", out, "20260101-020000-abcdef")
    module.check(Request("options", settings, None, 1))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"regoin": "x"}, "no option regoin. Did you mean region?"),
        ({"max_num_worker": 3}, "Did you mean max_num_workers?"),
        ({"max_num_workers": "many"}, "invalid int value: 'many'"),
        ({"region": ""}, "Dataflow needs region"),
        ({"sdk_container_image": "", "project": ""}, "needs project and sdk_container_image"),
        ({"project": "12345"}, "Invalid Project ID"),
        ({"temp_location": "/tmp/x"}, "Invalid GCS path"),
        ({"job_name": "My Job"}, "Invalid job_name"),
        ({"streaming": True}, "runs batch jobs to their end"),
        ({"use_public_ips": "perhaps"}, "true or false"),
    ],
)
def test_wrong_dataflow_option_is_named(options, words):
    check(dataflow, DATAFLOW)
    with pytest.raises(ConfigError) as caught:
        check(dataflow, DATAFLOW | options)
    assert words in str(caught.value)


def test_dataflow_needs_a_temporary_place_in_gcs():
    with pytest.raises(ConfigError, match="needs temp_location"):
        check(dataflow, DATAFLOW, out="s3://bucket/out")


def test_jars_are_not_run_from_a_folder_of_another_account(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(ConfigError, match="belongs to another account"):
        check(spark, {})


def test_spark_takes_a_master_or_a_job_server():
    check(spark, {"job_endpoint": "localhost:8099"})
    with pytest.raises(ConfigError, match="Remove spark_master_url or job_endpoint"):
        check(spark, {"job_endpoint": "localhost:8099", "spark_master_url": "local"})


@pytest.mark.parametrize("flags", [["dataflow"], ["spark", "--", "--spark_master_url=spark://cluster.example:7077"]])
def test_local_path_with_a_remote_runner_is_refused_at_once(voc, out, flags):
    code, said = invoke("build", voc.add("a").root, "--out", out, "--runner", *flags)
    assert (code, f"{voc.root} is on this machine" in said, out.exists()) == (2, True, False)


def test_misspelt_option_stops_the_command_before_the_listing(voc, out):
    code, said = invoke(
        "build", voc.add("a").root, "--out", out, "--no-prefect", "--runner", "spark", "--", "--spark_mastr=x"
    )
    assert (code, "no option spark_mastr" in said, "Listing" in said, out.exists()) == (2, True, False, False)


@pytest.mark.parametrize(
    ("defaults", "master", "words"),
    [
        ("spark.master  spark://site:7077", None, "sets spark.master to spark://site:7077"),
        ("\ufeffspark.submit.deployMode=cluster\r\n", "local", "sets spark.submit.deployMode"),
        ("# A comment\nspark.jars.packages : a:b:1,\\\n  c:d:2", "local", "sets spark.jars.packages"),
        ("spark.jars hdfs:///a.jar", "local", "hdfs:///a.jar in spark.jars"),
        ("", "yarn", "does not submit to YARN"),
    ],
)
def test_spark_setting_that_cannot_be_honoured_is_named(tmp_path, monkeypatch, defaults, master, words):
    (tmp_path / "spark-defaults.conf").write_bytes(defaults.encode())
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    with pytest.raises(ConfigError, match=words):
        check(spark, {"spark_master_url": master} if master else {})
