"""A dataset of captions: its readers, its rules, its gates, its loaders and its exports."""

import json
import tarfile

import pytest
from albums import shot
from drawing import Folder
from harness import build, invoke, invoke_json, validate
from starlette.testclient import TestClient

import shardsmith
from shardsmith.browse import server
from shardsmith.versions.opening import open_version

TEXTS = {
    "a": ["A heron stands in the reeds, by a café.", "A grey bird <b>waits</b> for a fish."],
    "b": ["Two owls sit on a branch at dusk."],
}
PAIRS = [(name, text) for name in TEXTS for text in TEXTS[name]]
COCO = {
    "images": [{"id": at, "file_name": f"{name}.jpg", "width": 96, "height": 64} for at, name in enumerate(TEXTS)],
    "annotations": [{"image_id": "ab".index(name), "caption": text} for name, text in PAIRS],
}
SOURCES = {
    "text files": {f"{name}.txt": "\r\n".join(texts) for name, texts in TEXTS.items()},
    "coco": {"captions.json": json.dumps(COCO)},
    "table": {"rows.csv": "image,caption\n" + "".join(f'{name}.jpg,"{text}"\n' for name, text in PAIRS)},
    "numbered columns": {
        "rows.tsv": "file\tcaption_1\tcaption_2\n"
        + "\n".join("\t".join([f"{name}.jpg", *TEXTS[name]]) for name in TEXTS)
    },
    "a misleading heading": {
        "rows.csv": "image,alt,caption_source\n" + "".join(f'{name}.jpg,"{text}",web\n' for name, text in PAIRS)
    },
    "no header": {"rows.tsv": "".join(f"{name}.jpg\t{text}\n" for name, text in PAIRS)},
    "hugging face": {
        "metadata.jsonl": "\n".join(json.dumps({"file_name": f"{name}.jpg", "text": TEXTS[name]}) for name in TEXTS)
    },
}


def source(tmp_path, files, images=TEXTS):
    raw = Folder(tmp_path / "raw")
    for name in images:
        raw.put(f"{name}.jpg", shot(name))
    for name, content in files.items():
        raw.put(name, content)
    return raw


def captions_of(built):
    return {tuple(sample["captions"]) for sample in shardsmith.open(built.folder).samples("train")}


@pytest.mark.parametrize("name", SOURCES)
def test_captions_are_chosen_and_read(tmp_path, name):
    built = build(source(tmp_path, SOURCES[name]).root, force=False)
    assert (built.error, built.summary["task"], built.classes, built.summary["texts"]) == (
        None,
        "captions",
        {},
        {"train": 3},
    )
    assert captions_of(built) == set(map(tuple, TEXTS.values()))


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "heron", "b.txt": "owl"},
        {"rows.csv": "image,description\na.jpg,heron\nb.jpg,owl"},
        {"rows.csv": "image,habitat,camera_used,caption\na.jpg,pond,x,heron\nb.jpg,tree,y,owl"},
    ],
)
def test_build_stops_where_the_text_may_be_a_class(tmp_path, files):
    raw = source(tmp_path, files)
    assert "captions" in build(raw.root).error
    assert captions_of(build(raw.root, task="captions")) == {("heron",), ("owl",)}


def test_fields_of_captions_come_back_from_an_export(tmp_path, out):
    annotations = [one | {"language": "en", "rank": at} for at, one in enumerate(COCO["annotations"])]
    images = [one | {"category": one["file_name"][0]} for one in COCO["images"]]
    first = build(source(tmp_path, {"captions.json": json.dumps({"images": images, "annotations": annotations})}).root)
    assert invoke("export", out, "--format", "huggingface", "--to", tmp_path / "exported")[0] == 0
    again = build(tmp_path / "exported", tmp_path / "again")
    found = [{row["text"]: row["fields"] for row in one.table("objects")} for one in (first, again)]
    assert found[0] == found[1] == {text: {"language": "en", "rank": at} for at, (_, text) in enumerate(PAIRS)}


def test_class_folders_with_captions_need_a_choice(tmp_path):
    raw = source(tmp_path, {f"{name}/1.txt": TEXTS[name][0] for name in TEXTS}, ["a/1", "b/1"])
    assert "--task captions" in invoke("check", raw.root)[1]
    assert build(raw.root, source={"format": "folders"}).classes == {"a": 0, "b": 1}


def test_empty_repeated_and_overlong_captions(tmp_path):
    rows = ["a.jpg,A heron", "a.jpg,a  HERON", "a.jpg,", "b.jpg, ", f"c.jpg,{'long ' * 3000}", 'd.jpg,"One,\nand two"']
    built = build(source(tmp_path, {"rows.csv": "\n".join(["image,caption", *rows])}, "abcde").root)
    assert built.outcomes == {
        "a.jpg": ("written", "caption-empty", "caption-repeated"),
        "b.jpg": ("quarantined", "caption-empty"),
        "c.jpg": ("quarantined", "caption-too-long"),
        "d.jpg": ("written",),
        "e.jpg": ("skipped", "annotation-missing"),
    }
    assert captions_of(built) == {("A heron",), ("One,\nand two",)}


def test_gates_and_diff_see_captions(tmp_path, out):
    def night(texts, **settings):
        files = {
            f"{at}.txt": "\n".join(f"Picture number {one} of the yard" for one in own) for at, own in enumerate(texts)
        }
        return build(source(tmp_path, files, map(str, range(20))).root, force=False, **settings)

    usual = [[at, at + 100] for at in range(20)]
    night(usual)
    assert night(usual).status == "unchanged"
    assert night([[50, 100], *usual[1:]]).status == "published"
    assert 'caption: "Picture number 0 of the yard" to "Picture number 50 of the yard"' in invoke("diff", out)[1]
    assert "a caption differs in 20" in night([*usual[1:], usual[0]]).error
    assert night([own[:1] for own in usual]).failed == {"max_changed", "max_object_loss"}
    assert night(usual, exclude=["3.jpg"]).status == "published"
    assert "has no classes" in night(usual, labels={"keep": ["yard"]}).error


def test_captions_are_verified_loaded_shown_and_exported(tmp_path, out):
    built = build(source(tmp_path, SOURCES["text files"]).root, on_beam=True)
    dataset, expected = shardsmith.open(out), sorted(TEXTS.values())
    assert validate(out, deep=True).problems == []
    [batch] = dataset.tf_dataset("train", 3, remainder="pad").as_numpy_iterator()
    assert sorted([one.decode() for one in row if one] for row in batch["captions"]) == [[], *expected]
    assert len(dataset.samples("train", where="len(captions) = 2")) == 1
    client = TestClient(server.application(open_version(str(out)), "token"), base_url="http://127.0.0.1")
    client.get("/?token=token")
    for page in ((built.folder / "report.html").read_text(), client.get("/sample?id=main/a.jpg").text):
        assert "A grey bird &lt;b&gt;waits" in page
    assert "Two owls sit" in client.get("/").text
    for kind in ("coco", "huggingface", "webdataset"):
        assert invoke_json("export", out, "--format", kind, "--to", tmp_path / kind)["splits"] == {"train": 2}
    for kind in ("coco", "huggingface"):
        assert captions_of(build(tmp_path / kind, tmp_path / f"from-{kind}")) == set(map(tuple, expected))
    with tarfile.open(next(tmp_path.glob("webdataset/*.tar"))) as tar:
        firsts = sorted(tar.extractfile(one).read().decode() for one in tar if one.name.endswith(".txt"))
    assert firsts == [texts[0] for texts in expected]
    assert invoke("export", out, "--format", "yolo", "--to", tmp_path / "yolo")[0] == 2


@pytest.mark.parametrize(
    ("line", "is_caption"),
    [
        ("A fox, number {}, in the snow.", True),
        ("Kite {}, red kite, Milvus milvus", False),
        ("Sedge {} or Carex spp.", False),
    ],
)
def test_short_clauses_are_a_caption_only_if_they_end_as_a_sentence(tmp_path, line, is_caption):
    raw = Folder(tmp_path / "raw")
    for number in range(3):
        raw.put(f"{number}.jpg", shot(str(number)))
        raw.put(f"{number}.txt", line.format(number))
    summary = invoke_json("check", raw.root)
    assert (summary["task"], summary["exit_code"]) == (("captions", 0) if is_caption else (None, 2))
