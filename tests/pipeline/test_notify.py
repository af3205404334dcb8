"""The webhook, against a server on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from drawing import thing
from harness import build, config_for, run, run_json

from flows.notify import send_notification
from shardsmith.errors import ConfigError
from shardsmith.versions.summary import Summary

SECRET = "T000/B000/hush-hush"
NOTIFY = {"webhook_env": "TEST_WEBHOOK"}


@pytest.fixture
def slack(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Content-Type"] == "application/json"
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.messages.append(message.pop("text"))
            # As Google Chat does, it rejects a field that it does not know.
            self.send_response(400 if message else server.status, f"about {self.path}")
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.status = [], 200
        monkeypatch.setenv("TEST_WEBHOOK", f"http://127.0.0.1:{server.server_port}/{SECRET}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_new_version_refusal_and_failure_are_told_and_a_quiet_night_is_not(voc, slack):
    first = build(voc.add("a").root, notify=NOTIFY, name="foxes")
    build(voc.root, notify=NOTIFY, name="foxes")
    build(voc.add("b", [thing("<!channel> &")]).root, force=False, notify=NOTIFY, name="foxes")
    with pytest.raises(ConfigError):
        build(voc.root / "unmounted", notify=NOTIFY, name="foxes")
    published, refused, failed = slack.messages
    assert not any("No notification" in note for note in first.summary["notes"])
    assert published.startswith(f"foxes: published version {first.version}\nRecords: 1 train")
    assert refused.startswith("foxes: the build was refused\nmax_new_classes")
    assert ("&lt;!channel&gt; &amp;" in refused, "<" in refused, "1 added" in refused) == (True, False, True)
    assert failed.startswith(f"foxes: the build failed\n{voc.root}/unmounted: no such folder")


def test_url_is_in_no_log_or_file_and_a_failing_webhook_fails_no_build(voc, out, slack):
    slack.status = 500
    config = voc.add("a").put("../dataset.yaml", f"out: out\nsources: [{{path: raw}}]\nnotify: {json.dumps(NOTIFY)}")
    result, summary = run_json("build", config, "--no-prefect", "--verbose")
    assert (result.returncode, summary["status"], len(slack.messages)) == (0, "published", 1)
    assert summary["notes"][-1] == "No notification was sent: TEST_WEBHOOK answered with status 500."
    assert SECRET not in result.stdout + result.stderr
    assert not [file for file in out.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]

    config.write_text(f"out: out\nsources: [{{path: raw}}]\nnotify: {{webhook_env: '{os.environ['TEST_WEBHOOK']}'}}")
    result = run("build", config)
    assert (result.returncode, "environment variable" in result.stderr, SECRET in result.stderr) == (2, True, False)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("", "is not set"),
        (f"file:///{SECRET}", "does not hold an http or https URL"),
        ("{url} with a space", "could not be reached (InvalidURL)"),
        ("{url}", "answered with status 307"),
    ],
)
def test_fault_is_a_note_that_does_not_repeat_the_url(voc, slack, monkeypatch, url, words):
    slack.status = 307
    monkeypatch.setenv("TEST_WEBHOOK", url.format(url=os.environ["TEST_WEBHOOK"]))
    told = send_notification(config_for(voc.root, notify=NOTIFY), Summary(status="published"))
    assert (told.status, told.notes) == ("published", [f"No notification was sent: TEST_WEBHOOK {words}."])
    assert len(slack.messages) <= 1
