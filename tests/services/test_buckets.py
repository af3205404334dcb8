"""Sources and output on fake-gcs-server and on moto's S3."""

import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import yaml
from browsing import Browser
from drawing import annotation, photo, thing
from emulators import Reply, Request, shards_in
from failing import visible_files
from harness import build, invoke, invoke_json, once_before, run, run_json, validate

from flows import stages
from shardsmith.errors import MissingFileError, SourceChangedError, StorageError, TransientStorageError
from shardsmith.io import storage
from shardsmith.io.stores.s3 import S3
from shardsmith.versions import cleanup
from shardsmith.write import stage as write


def is_listing(request):
    return request.method == "GET" and "prefix=" in request.path


def reads_of(store, folder):
    return [one.path for one in store.requests if f"/{folder}/" in one.path and not is_listing(one)]


def is_commit(request):
    return request.method in ("PUT", "POST") and b"catalog.json" in request.path.encode() + request.body


@pytest.mark.ci
def test_three_nights_in_a_bucket_give_the_shards_of_a_disk(store, large, tmp_path):
    bucket = store.bucket()
    config = {"out": f"{bucket}/out", "sources": [{"path": store.upload(large.voc.root, f"{bucket}/raw")}]}
    (tmp_path / "dataset.yaml").write_text(yaml.safe_dump(config | large.settings))

    def night():
        store.requests.clear()
        return run_json("build", tmp_path / "dataset.yaml", "--no-prefect", "--", "--direct_num_workers=2")[1]

    first = night()
    assert shards_in(first) == large.on_disk.shards
    assert first["samples"] == large.on_disk.summary["samples"]
    assert any("token=" in one.path.lower() and "prefix=raw/" in one.path for one in store.requests)

    assert (night()["status"], reads_of(store, "raw")) == ("unchanged", [])

    store.put(f"{bucket}/raw/Annotations/n0.xml", annotation("n0.jpg", [thing("owl")]).encode())
    third = night()
    assert (third["changes"]["changed"], third["work"]["shards_written"]) == (1, 1)
    [image] = [path for path in reads_of(store, "raw") if ".jpg" in path]
    assert "/cut.jpg" in image  # It is in no shard, and the report pictures it.
    copies = [one for one in store.requests if "rewriteTo" in one.path or "x-amz-copy-source" in one.headers]
    assert len(copies) == third["work"]["shards_reused"] == len(large.on_disk.shards) - 1
    assert validate(f"{bucket}/out", deep=True).problems == []


def test_history_works_in_a_bucket(store, voc):
    out = f"{store.bucket()}/out"
    first, second = build(voc.add("a").root, out), build(voc.add("b").root, out)
    assert invoke_json("diff", out)["added"] == 1
    assert invoke("rollback", out)[0] == 0
    assert (invoke_json("info", out)["version"], build(voc.root, out).status) == (first.version, "held")
    assert invoke("gc", out, "--containing", "main/JPEGImages/b.jpg")[0] == 0
    assert list(storage.walk(second.summary["path"])) == []
    assert validate(out).problems == []


def test_of_two_racing_builds_one_publishes(store, voc, monkeypatch):
    out, rival = f"{store.bucket()}/out", []
    build(voc.add("a").root, out)
    once_before(monkeypatch, stages, "publish", lambda: rival.append(build(voc.root, out)))
    loser = build(voc.add("b").root, out)
    assert (rival[0].status, loser.status, "Another build published" in loser.error) == ("published", "failed", True)
    assert invoke_json("info", out)["version"] == rival[0].version


@pytest.mark.parametrize("before", [None, b"before"])
@pytest.mark.ci
def test_conditional_write_has_one_winner_when_all_have_read_the_same(store, before):
    uri, all_have_read, in_turn = f"{store.bucket()}/catalog.json", threading.Barrier(4, timeout=60), threading.Lock()
    if before:
        store.put(uri, before)

    def hold_back(request):
        if is_commit(request):
            all_have_read.wait()
        with in_turn:  # The emulators check and write in two steps.
            return store.forward(request)

    with store.meddling(hold_back), ThreadPoolExecutor(4) as pool:
        won = list(pool.map(lambda number: storage.replace_if(uri, b"%d" % number, before), range(4)))
    assert (won.count(True), storage.read(uri)) == (1, b"%d" % won.index(True))


@pytest.mark.parametrize("instead", [None, Reply(503)], ids=["hang-up", "503"])
def test_commit_whose_reply_was_lost_is_recognised(store, voc, no_waiting, instead):
    out, lost = f"{store.bucket()}/out", []
    build(voc.add("a").root, out)

    def lose_one(request):
        reply = store.forward(request)
        if is_commit(request) and not lost:
            lost.append(reply.status)
            return instead
        return reply

    with store.meddling(lose_one):
        built = build(voc.add("b").root, out)
    assert (lost, built.status) == ([200], "published")
    assert [one["id"] for one in invoke_json("versions", out)["versions"]].count(built.version) == 1


def test_passing_faults_quarantine_nothing(store, small, no_waiting):
    bucket, spoiled = store.bucket(), set()

    def spoil(request):
        name = next((name for name in ("n1.jpg", "n2.jpg", "n3.xml") if name in request.path), None)
        reply = store.forward(request)
        if name is None or name in spoiled:
            return reply
        spoiled.add(name)
        return {"n1.jpg": Reply(503), "n2.jpg": reply._replace(body=reply.body[:500]), "n3.xml": None}[name]

    with store.meddling(spoil):
        built = build(store.upload(small.voc.root, f"{bucket}/raw"), f"{bucket}/out", **small.settings)
    assert (len(spoiled), shards_in(built.summary)) == (3, small.on_disk.shards)


def test_image_replaced_during_the_build_causes_a_fresh_listing(store, voc, monkeypatch):
    bucket = store.bucket()
    raw = store.upload(voc.add("a").root, f"{bucket}/raw")
    once_before(monkeypatch, write, "write_part", lambda: store.put(f"{raw}/JPEGImages/a.jpg", photo("new")))
    [shard] = shards_in(build(raw, f"{bucket}/out").summary).values()
    assert photo("new") in shard


@pytest.mark.ci
def test_objects_are_written_listed_read_and_removed(store):
    root = store.bucket()
    names = ["a/b [1]*.bin", "a/c/é+%20#?", "a.txt", "ab/c"]
    for name in [*names, "skipped/e"]:
        storage.write(f"{root}/{name}", [b"01", b"234"])
    store.put(f"{root}/a/marked/", b"")
    listed = storage.walk(root, lambda uri: uri.endswith("skipped"))
    assert sorted((one.uri, one.size) for one in listed) == sorted((f"{root}/{name}", 5) for name in names)
    assert storage.folders(root) == ["a", "ab", "skipped"]
    for name in names:
        assert [storage.read(f"{root}/{name}", *span) for span in ((1, 3), (3, 9), (5, 1))] == [b"123", b"34", b""]
        storage.link(f"{root}/{name}", f"{root}/copy/{name}")
        with storage.local_copy(f"{root}/copy/{name}") as path, open(path, "rb") as file:
            assert file.read() == b"01234"
    storage.remove(f"{root}/a")
    assert (storage.is_folder(f"{root}/a"), storage.read(f"{root}/ab/c")) == (False, b"01234")
    with pytest.raises(MissingFileError, match=r"a/b \[1\]"):
        storage.read(f"{root}/{names[0]}")


@pytest.mark.parametrize("size", [10, 110 << 20], ids=["one request", "several"])
def test_object_appears_whole_or_not_at_all_and_is_created_once(store, size):
    uri, content = f"{store.bucket()}/shard", os.urandom(size)

    def cut_short():
        yield content
        raise SourceChangedError

    with pytest.raises(SourceChangedError):
        storage.create(uri, cut_short())
    assert storage.find(uri) is None
    assert storage.create(uri, [content]) == storage.create(uri, [content]) == storage.digest_of(uri)
    with pytest.raises(SourceChangedError):
        storage.create(uri, [content[::-1]])
    assert storage.read(uri, size - 5) == content[-5:]


def test_listing_jumps_over_a_large_skipped_folder(store, monkeypatch):
    root, page = store.bucket(), type(storage._store(f"{store.scheme}://")).page
    for name in ["a", *(f"out/versions/{number}" for number in range(40)), "z"]:
        store.put(f"{root}/{name}", b"x")
    monkeypatch.setattr(
        type(storage._store(root)), "page", lambda *given, **query: page(*given, **query | {"limit": 5})
    )
    store.requests.clear()
    assert [one.uri for one in storage.walk(root, lambda uri: uri.endswith("/out"))] == [f"{root}/a", f"{root}/z"]
    assert len(store.requests) == 2


def test_missing_bucket_is_named(store, voc):
    for source, out in (
        (f"{store.scheme}://nowhere/raw", voc.root),
        (voc.add("a").root, f"{store.scheme}://nowhere/o"),
    ):
        code, said = invoke("build", source, "--out", out, "--no-prefect")
        assert (code, "://nowhere/" in said, "there is no such bucket" in said) == (3, True, True)


def test_denied_request_names_the_permissions_and_is_not_repeated(store):
    gcs = json.dumps({"error": {"code": 403, "message": "The caller does not have storage.objects.get access."}})
    s3 = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
    body, out = (gcs if store.scheme == "gs" else s3).encode(), f"{store.bucket()}/out"
    store.requests.clear()
    with store.meddling(lambda request: Reply(403, b"" if request.method == "HEAD" else body)):
        code, said = invoke("info", out)
    assert (code, "was denied. The account needs" in said, len(store.requests)) == (3, True, 1)


def test_missing_credentials_say_how_to_sign_in(store):
    body = json.dumps({"error": {"code": 401, "message": "Anonymous caller does not have storage.objects.get access."}})
    without = {name: value for name, value in os.environ.items() if not name.endswith(("_KEY_ID", "_ACCESS_KEY"))}
    out = f"{store.bucket()}/out"
    with store.meddling(lambda _: Reply(401, body.encode())):
        result = run("info", out, env=without)
    assert (result.returncode, result.stderr.count("\n")) == (3, 1)
    assert "no credentials were found. Run `" in result.stderr


def test_export_to_a_bucket_equals_one_to_a_disk_and_replaces_its_own_files(store, detection, tmp_path):
    to = f"{store.bucket()}/export"
    for place in (to, tmp_path / "export"):
        for kind in ("coco", "yolo"):
            assert invoke("export", detection.folder, "--format", kind, "--to", place)[0] == 0
    stored = [visible_files(place) for place in (to, tmp_path / "export")]
    assert (stored[0], len(stored[0])) == (stored[1], 2 * 90 + 2)
    assert invoke("export", detection.folder, "--format", "coco", "--to", f"{to}/images")[0] == 2


@pytest.mark.ci
def test_version_and_its_source_are_browsed_in_a_bucket(store, voc):
    bucket = store.bucket()
    build(store.upload(voc.add("a").add("cut", image=photo("cut")[:900]).root, f"{bucket}/raw"), f"{bucket}/out")
    assert [len(one.xpath("//image")) for one in Browser(f"{bucket}/out").pictures()] == [1, 1]


def gcs_error(status, message):
    return Reply(status, json.dumps({"error": {"code": status, "message": message}}).encode())


def s3_error(status, code, message=""):
    return Reply(status, f"<Error><Code>{code}</Code><Message>{message or code}</Message></Error>".encode())


@pytest.mark.ci
@pytest.mark.parametrize(
    "message",
    [
        "The billing account for the owning project is disabled in state closed",
        "Object 'b/a' is subject to bucket's retention policy and cannot be deleted or overwritten until 2031-01-01",
    ],
)
def test_gcs_refusal_that_is_not_about_roles_is_passed_on(gcs, message):
    with gcs.meddling(lambda _: gcs_error(403, message)), pytest.raises(StorageError) as caught:
        storage.write("gs://b/a", [b"x"])
    assert (type(caught.value), message in str(caught.value), "roles/" in str(caught.value)) == (
        StorageError,
        True,
        False,
    )


@pytest.mark.ci
def test_requester_pays_bucket_is_used_only_if_the_address_says_so(store, voc):
    bucket = store.bucket()
    store.upload(voc.add("a").root, f"{bucket}/raw")

    def charge(request):
        if "userProject=birds" in request.path or request.headers.get("x-amz-request-payer") == "requester":
            return store.forward(request)
        if store.scheme == "gs":
            return gcs_error(400, "Bucket is a requester pays bucket but no user project provided.")
        return Reply(403) if request.method == "HEAD" else s3_error(403, "AccessDenied")

    paid = bucket.replace("://", "://birds@" if store.scheme == "gs" else "://requester@")
    with store.meddling(charge):
        with pytest.raises(StorageError, match="@BUCKET/PATH") as caught:
            storage.is_folder(f"{bucket}/raw")
        built = build(f"{paid}/raw", f"{paid}/out")
    assert (type(caught.value), built.summary["splits"]) == (StorageError, {"train": 1})


@pytest.mark.ci
def test_s3_conflict_on_a_conditional_write_is_tried_again(s3, monkeypatch):
    monkeypatch.setattr("shardsmith.io.stores.s3._RETRY_DELAYS", (0, 0))
    uri, conflicts = f"{s3.bucket()}/catalog.json", []

    def conflict(request):
        return conflicts.pop() if conflicts and request.method == "PUT" else s3.forward(request)

    with s3.meddling(conflict):
        for content, before in ((b"first", None), (b"second", b"first")):
            conflicts[:] = [s3_error(409, "ConditionalRequestConflict")] * 2
            assert (storage.replace_if(uri, content, before), storage.read(uri)) == (True, content)
        conflicts[:] = [s3_error(409, "ConditionalRequestConflict")] * 3
        with pytest.raises(TransientStorageError):
            storage.replace_if(uri, b"third", b"second")


@pytest.mark.ci
def test_gc_aborts_the_s3_uploads_of_a_killed_build_and_no_others(s3, voc):
    bucket, dead = s3.bucket(), "20200101-000000-abcdef"
    build(voc.add("a").root, f"{bucket}/out")
    cleanup.claim(f"{bucket}/out", dead, datetime(2020, 1, 2, tzinfo=UTC))

    def ask(method, path):
        return s3.forward(Request(method, f"{bucket[4:]}{path}", {"authorization": "AWS testing:unsigned"}, b"")).body

    def begun_just_now(request):
        """moto gives every upload one date, long ago."""
        reply, now = s3.forward(request), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z").encode()
        return reply._replace(body=re.sub(rb"(?<=<Initiated>)[^<]{24}", now, reply.body))

    keys = [f"out/versions/{dead}/train-00000-of-00001.tfrecord", "out/cache/archives/running", "theirs"]
    for key in keys:
        ask("POST", f"/{key}?uploads")
    with s3.meddling(begun_just_now):
        assert invoke_json("gc", f"{bucket}/out")["removed"].keys() == {dead}
    assert re.findall("<Key>(.*?)</Key>", ask("GET", "?uploads").decode()) == keys[1:]
    invoke_json("gc", f"{bucket}/out")
    assert re.findall("<Key>(.*?)</Key>", ask("GET", "?uploads").decode()) == keys[2:]


def test_s3_lost_race_stays_harmless_when_its_upload_may_not_be_aborted(s3, tmp_path):
    def meddle(request):
        if "uploadId" in request.path and request.method != "PUT":
            return s3_error(403, "AccessDenied") if request.method == "DELETE" else s3_error(412, "PreconditionFailed")
        return Reply(200, b"", [("ETag", '"a"')]) if "partNumber" in request.path else s3.forward(request)

    uri = f"{s3.bucket()}/shard"
    with (draft := tmp_path / "draft").open("wb") as file:
        file.truncate(101 << 20)  # s3fs uploads a file of this size in parts.
    with s3.meddling(meddle):
        assert S3("").upload_if(str(draft), uri, None) is False
    assert s3.requests[-1].method == "DELETE"


def test_s3_refusal_by_kms_keeps_its_reason(s3):
    reason, uri = (
        "User: builder is not authorized to perform: kms:GenerateDataKey on resource: key/1",
        f"{s3.bucket()}/a",
    )
    with s3.meddling(lambda _: s3_error(403, "AccessDenied", reason)), pytest.raises(StorageError, match=reason):
        storage.write(uri, [b"a"])


def test_s3_directory_bucket_is_refused_by_name(s3, tmp_path):
    code, said = invoke("check", "s3://birds--use1-az4--x-s3/raw")
    assert (code, "is a directory bucket" in " ".join(said.split())) == (2, True)


def test_gcs_is_reached_through_the_proxy_of_the_environment(gcs, voc, tmp_path):
    source = gcs.upload(voc.add("a").root, f"{gcs.bucket()}/raw")
    (tmp_path / "netrc").write_text("default login me password mine\n")
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    # Nothing listens at that address of loopback, so only the proxy can answer.
    environment |= {"STORAGE_EMULATOR_HOST": f"http://127.0.0.2:{gcs.port}", "http_proxy": f"127.0.0.1:{gcs.port}"}
    script = "import sys; from shardsmith.io import storage; print(storage.folders(sys.argv[1]))"
    found = subprocess.check_output(
        [sys.executable, "-c", script, source], env=environment | {"NETRC": str(tmp_path / "netrc")}
    )
    assert b"JPEGImages" in found
