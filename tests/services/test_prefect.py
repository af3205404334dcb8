"""Schedules, artifacts and processes, with a real Prefect server."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import httpx
import pytest
from emulators import Reply, Server
from harness import COMMAND, current, run
from serving import Project, eventually
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

SECRET = "runner: {options: {service_token: hunter2}}"


@pytest.fixture(scope="module")
def on_demand(tmp_path_factory, prefect_home):
    """A `serve` whose schedules do not come due, and that finds its port taken."""
    project = Project(tmp_path_factory.mktemp("on demand"), prefect_home)
    project.dataset("slow")
    project.dataset("edited", more=SECRET)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve = project.start("serve", "slow.yaml", "edited.yaml", PREFECT_SERVER_API_PORT=str(taken.getsockname()[1]))
        try:
            serve.line("Ctrl-C")
            yield project, serve
        finally:
            project.clear_up()


def test_schedule_publishes_finds_nothing_new_and_respects_a_rollback_beside_a_broken_dataset(project):
    raw = project.dataset("good", "* * * * * */15")  # A sixth field gives seconds.
    project.dataset("broken", "* * * * * */30").add("c", image=b"")
    out = project.folder / "out/good"
    serve = project.start("serve", "good.yaml", "broken.yaml")
    assert "*/15 (UTC)" in serve.line("good", "next", "run")

    first = serve.line("good", "published").split()[-1]
    assert serve.line("good", "unchanged").split()[-1] == first == current(out)
    assert "max_quarantined: 1 of 3" in serve.line("broken", "refused")
    serve.post(f"deployments/{serve.deployment('broken')['id']}/pause_deployment")

    raw.add("c")
    eventually(lambda: len(serve.runs("good", "Published")) == 2)
    assert run("rollback", out).returncode == 0
    assert serve.line("good", "held").split()[-1] == first == current(out)

    for dataset, state, kind, words in [
        ("good", "Published", "COMPLETED", "1 added"),
        ("good", "Unchanged", "COMPLETED", "| written | 2 |"),
        ("good", "Held", "COMPLETED", "shardsmith resume"),
        ("broken", "Refused", "FAILED", "JPEGImages/c.jpg"),
    ]:
        ended = serve.runs(dataset, state)[-1 if state == "Published" else 0]
        assert (ended["name"], ended["state_type"], ended["run_count"]) == (dataset, kind, 1)
        assert words in serve.artifact(ended)

    os.killpg(serve.process.pid, signal.SIGINT)  # As a terminal does.
    assert serve.process.wait(90) == 0
    eventually(lambda: not project.processes(), 5)
    *ends, last = serve.output.partition("Ctrl-C stops the schedules.\n")[2].splitlines()
    assert last == "Stopped."
    assert {line.split()[3] for line in ends} == {"good", "broken"}


def test_killed_serve_leaves_no_process_and_the_schedule_goes_on_at_the_next_start(project):
    project.dataset("often", "* * * * * */3")
    serve = project.start("serve", "often.yaml")
    eventually(lambda: project.processes("beam_jobs.child"))
    soon = datetime.now(UTC) + timedelta(seconds=12)  # Prefect takes up a run ten seconds before its time.
    due = {one["id"]: datetime.fromisoformat(one["expected_start_time"]) for one in serve.runs("often", "Scheduled")}
    missed = [key for key, time in due.items() if time > soon][:3]
    serve.process.kill()
    eventually(lambda: not project.processes(), 30)
    assert not (project.folder / "out/often/catalog.json").exists()

    eventually(lambda: datetime.now(UTC) > due[missed[2]])
    serve = project.start("serve", "often.yaml")
    assert "ended during this run" in serve.line("often", "crashed")
    assert serve.line("often", "published").split()[-1] == current(project.folder / "out/often")
    assert serve.post("flow_runs/filter", flow_runs={"id": {"any_": missed[:2]}}) == []


@pytest.mark.parametrize("moment", ["flows.server_process", "beam_jobs.child"])
def test_killed_build_leaves_no_process(project, moment):
    project.dataset("once")
    build = project.start("build", "once.yaml")
    eventually(lambda: project.processes(moment))
    assert project.processes("flows.server_process")
    build.process.kill()
    eventually(lambda: not project.processes(), 30)
    assert not (project.folder / "out/once/catalog.json").exists()


def test_ui_answers_and_everything_listens_on_loopback_only(on_demand):
    project, serve = on_demand
    page = httpx.get(serve.ui, headers={"Accept": "text/html"}, follow_redirects=True, trust_env=False)
    assert (page.status_code, "<title>Prefect" in page.text) == (200, True)
    assert project.listening() == {"127.0.0.1"}


def test_server_refuses_requests_and_websockets_without_its_password(on_demand):
    serve = on_demand[1]
    for auth in (None, ("shardsmith", "guess")):
        for path in (f"deployments/{serve.deployment('slow')['id']}/create_flow_run", "logs/filter", "health"):
            assert httpx.post(f"{serve.ui}/api/{path}", json={}, auth=auth, trust_env=False).status_code == 401
    for path in ("events/in", "events/out", "logs/out", "task_runs/subscriptions/scheduled"):
        with connect(f"ws{serve.ui[4:]}/api/{path}", subprotocols=["prefect"], proxy=None) as stream:
            stream.send(json.dumps({"type": "auth", "token": "guess"}))
            with pytest.raises(ConnectionClosed, match="Invalid token"):
                stream.recv(60)


def test_password_is_for_the_owner_alone_and_serves_prefects_own_commands(on_demand):
    project, serve = on_demand
    shown = [serve.output, httpx.get(f"{serve.ui}/ui-settings", trust_env=False).text]
    assert serve.password not in str(shown + [one.cmdline() for one in project.processes()])
    home = Path(project.environment["PREFECT_HOME"])
    private = [serve.password_file, serve.password_file.parent, home / "prefect.db", *home.glob("prefect.db-*")]
    assert {one.stat().st_mode & 0o077 for one in private} == {0}
    command = [Path(sys.executable).with_name("prefect"), "deployment", "inspect", "shardsmith-build/slow"]
    assert "slow.yaml" in subprocess.check_output(command, env=os.environ | serve.client_settings, text=True).replace(
        "\n", ""
    )


@pytest.mark.parametrize("variable", ["PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING"])
def test_own_password_is_kept(project, variable):
    project.dataset("own")
    serve = project.start("serve", "own.yaml", **{variable: "me:mine"})
    serve.line("Password", "settings")
    replies = [httpx.get(f"{serve.ui}/api/hello", auth=auth, trust_env=False) for auth in (None, ("me", "mine"))]
    assert [reply.status_code for reply in replies] == [401, 200]


@pytest.mark.parametrize("caller", ["command", "script"])
def test_server_of_a_single_build_has_a_password_too(project, caller):
    project.dataset("once")
    script = "from flows.build import build_dataset; assert build_dataset('once.yaml').status == 'published'"
    command = [COMMAND, "build", "once.yaml"] if caller == "command" else [sys.executable, "-P", "-c", script]
    with subprocess.Popen(command, cwd=project.folder, env=project.environment) as build:
        eventually(lambda: project.processes("beam_jobs.child"))
        [(host, port)] = project.ports()
        assert httpx.get(f"http://{host}:{port}/api/hello", timeout=60, trust_env=False).status_code == 401
    assert build.returncode == 0


def test_runs_do_not_overlap_and_cancelling_one_stops_its_beam_jobs(on_demand):
    project, serve = on_demand
    first = serve.trigger("slow")
    jobs = eventually(lambda: len(found := project.processes("beam_jobs.child")) >= 2 and found)
    for job in jobs:
        job.suspend()  # So that it cannot end by itself.
    second = serve.trigger("slow")
    eventually(lambda: [one["id"] for one in serve.runs("slow", "Cancelled")] == [second])

    assert serve.deployment("slow")["global_concurrency_limit"] is None  # A restart of the server would lose its lease.

    serve.post(f"flow_runs/{first}/set_state", state={"type": "CANCELLING"})
    serve.line("slow", "cancelled")
    assert project.processes("beam_jobs.child") == []
    assert not (project.folder / "out/slow/catalog.json").exists()


def test_each_run_reads_its_config_afresh_and_prefect_holds_only_the_path(on_demand):
    project, serve = on_demand
    config = project.folder / "edited.yaml"
    assert serve.deployment("edited")["parameters"] == {"config": str(config)}
    config.write_text(config.read_text().replace("sources:", "sorces:"))
    serve.trigger("edited")
    assert "Did you mean `sources`?" in serve.line("edited", "failed")
    assert "sorces" in serve.artifact(serve.runs("edited", "Failed")[0])

    project.dataset("edited")
    serve.trigger("edited")
    assert serve.line("edited", "published").split()[-1] == current(project.folder / "out/edited")


def test_second_serve_of_a_dataset_is_turned_down(on_demand):
    second = on_demand[0].start("serve", "slow.yaml")
    assert (second.process.wait(60), "another `shardsmith serve` runs" in second.output) == (2, True)


def test_second_serve_on_a_shared_server_is_turned_down_and_changes_nothing(on_demand, project, tmp_path):
    host = on_demand[1]
    project.dataset("slow")
    before = eventually(lambda: (found := host.deployment("slow"))["last_polled"] and found)
    second = project.start("serve", "slow.yaml", **host.client_settings, PREFECT_HOME=str(tmp_path / "home"))
    assert (second.process.wait(120), "another `shardsmith serve` runs" in second.output) == (2, True)
    assert host.deployment("slow")["parameters"] == before["parameters"]


def test_webhook_hears_of_a_run_that_is_skipped_or_killed(on_demand, project):
    class Webhook(Server):
        def answer(self, request):
            texts.append(json.loads(request.body)["text"])
            return Reply(200)

    host, texts = on_demand[1], []
    project.dataset("hungry", more="notify: {webhook_env: HOOK}")
    flow = host.post("flows/", name="shardsmith-build")["id"]
    host.post("deployments/", name="hungry", flow_id=flow, concurrency_limit=1)  # As release 0.2 has left it.
    with Webhook() as webhook:
        project.start("serve", "hungry.yaml", **host.client_settings, HOOK=f"http://127.0.0.1:{webhook.port}").line(
            "Ctrl-C"
        )
        assert host.deployment("hungry")["global_concurrency_limit"] is None
        host.trigger("hungry")
        job = eventually(lambda: project.processes("beam_jobs.child"))[0]
        flow_process = next(one for one in job.parents() if one not in project.processes("beam_jobs.child"))
        flow_process.suspend()
        host.trigger("hungry")
        eventually(lambda: texts)
        flow_process.kill()  # As the kernel does when memory runs out.
        eventually(lambda: texts[1:])
    assert [text.splitlines()[0] for text in texts] == ["hungry: the build was skipped", "hungry: the build crashed"]


def test_named_server_is_used_and_sigterm_pauses_the_schedule(on_demand, project):
    host = on_demand[1]
    project.dataset("guest", "0 2 * * *", zone="Asia/Tokyo")
    serve = project.start("serve", "guest.yaml", **host.client_settings)
    assert serve.ui == host.ui
    assert serve.line("guest", "next").endswith("02:00 JST")
    assert "T17:00:00" in eventually(lambda: host.runs("guest", "Scheduled"))[0]["expected_start_time"]
    assert project.processes("flows.server_process") == []
    serve.process.terminate()
    assert (serve.process.wait(60), host.deployment("guest")["paused"]) == (0, True)


def test_build_leaves_an_artifact_and_no_secret(on_demand, project):
    host = on_demand[1]
    project.dataset("secretive", more=SECRET)
    assert project.start("build", "secretive.yaml", **host.client_settings).process.wait(240) == 2
    [ended] = host.post("flow_runs/filter", flow_runs={"name": {"any_": ["secretive"]}})
    assert "service_token" in host.artifact(ended)
    assert "hunter2" not in json.dumps(ended) + host.artifact(ended)


def test_long_exclude_list_does_not_pass_prefects_limit_on_parameters(on_demand, project):
    host = on_demand[1]
    project.dataset("choosy", more=f"exclude: {json.dumps([f'{number:064x}' for number in range(9000)])}")
    assert project.start("build", "choosy.yaml", **host.client_settings).process.wait(240) == 0
    [ended] = host.post("flow_runs/filter", flow_runs={"name": {"any_": ["choosy"]}})
    assert ended["parameters"]["config"]["exclude"] == "9,000 items"


def test_serve_says_when_builds_may_have_to_wait(on_demand, project):
    for name in ("first", "second"):
        project.dataset(name)
    variables = {**on_demand[1].client_settings, "PREFECT_RUNNER_PROCESS_LIMIT": "1"}
    serve = project.start("serve", "first.yaml", "second.yaml", **variables)
    serve.line("Ctrl-C")
    assert "Builds run 1 at a time, and the others wait" in serve.output


def test_storage_error_is_retried_with_back_off_and_a_lost_artifact_fails_nothing(on_demand, project):
    script = """
        import json, sys, time
        from flows import build, sequence
        from shardsmith.io import storage
        from shardsmith.errors import TransientStorageError

        tries, walk = [], storage.walk
        def fail_thrice(*arguments):
            tries.append(time.monotonic())
            if len(tries) > 3:
                storage.walk = walk
                return walk(*arguments)
            raise TransientStorageError("a passing fault")
        def refuse(*_):
            raise OSError("no room")
        storage.walk, build.create_markdown_artifact, sequence.RETRY_DELAYS = fail_thrice, refuse, (0.5, 1.5, 3)
        print(json.dumps([build.build_dataset("flaky.yaml").status, tries]))
    """
    project.dataset("flaky")
    result = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(script)],
        cwd=project.folder,
        env={**project.environment, **on_demand[1].client_settings},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "artifact was not stored: no room" in result.stderr, result.stderr
    status, tries = json.loads(result.stdout)
    assert status == "published"
    assert all(after - before >= delay for (before, after), delay in zip(pairwise(tries), (0.5, 1.5, 3), strict=True))


def test_served_runs_that_are_stuck_fail_at_the_time_out_and_leave_no_process(project):
    stuck = {
        "thread": "ThreadPoolExecutor().submit(time.sleep, 900).result()",
        "deaf": "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]); threading.Event().wait()",
    }
    site = f"""
        import os, signal, threading, time
        from concurrent.futures import ThreadPoolExecutor

        def scandir(path=".", real=os.scandir):
            if str(path).endswith("/JPEGImages"):
                exec({stuck!r}[path.split("/")[-2]])
            return real(path)

        os.scandir = scandir
    """
    for name in stuck:
        voc = project.dataset(name, more="runner: {timeout: 10s}")
    folder = voc.put("../../site/sitecustomize.py", textwrap.dedent(site)).parent
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    serve = project.start("serve", "thread.yaml", "deaf.yaml", PYTHONPATH=path)
    serve.line("Ctrl-C")
    idle = len(project.processes())
    for name in stuck:
        serve.trigger(name)
    for name in stuck:
        assert "runner.timeout" in serve.line(name, "failed", "list-sources")
    eventually(lambda: len(project.processes()) <= idle + len(project.processes("from multiprocessing.resource")))


def test_serve_ends_with_a_message_when_its_server_dies(project):
    project.dataset("orphan")
    serve = project.start("serve", "orphan.yaml")
    serve.line("Ctrl-C")
    project.processes("flows.server_process")[0].kill()
    assert (serve.process.wait(90), "The schedules have stopped" in serve.output) == (3, True)
    eventually(lambda: not project.processes(), 5)
