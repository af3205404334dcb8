"""The core stays open to change: its registries are whole, and CONTRIBUTING.md's recipes work as they are written."""

import importlib
import pkgutil
import re
import textwrap
import tomllib
import typing
from pathlib import Path

import pytest
from drawing import Folder, photo, saved, scene
from harness import Built, build, judged

import shardsmith
from shardsmith import rules
from shardsmith.config.values import TaskName
from shardsmith.model import samples
from shardsmith.rules import base, registry
from shardsmith.tasks import base as task_base
from shardsmith.tasks import registry as task_registry

ROOT = Path(__file__).parents[2]


def from_the_guide(name):
    """A function or a class, as CONTRIBUTING.md writes it."""
    blocks = re.findall(r"```python\n(.*?) *```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)
    scope = vars(samples) | vars(base) | vars(task_base)
    exec(textwrap.dedent(next(block for block in blocks if f" {name}(" in block)), scope)
    return scope[name]


def test_every_rule_that_is_written_is_in_the_registry():
    modules = [importlib.import_module(f"shardsmith.rules.{one.name}") for one in pkgutil.iter_modules(rules.__path__)]
    kinds = (base.ObjectCheck, base.SampleCheck, base.PairCheck, base.FaultCheck)
    written = {one for module in modules for one in vars(module).values() if isinstance(one, kinds)}
    listed = {one for name, group in vars(registry).items() if name.isupper() and name != "RULES" for one in group}
    assert len(written) > 25
    assert written == listed


def test_only_the_tasks_package_asks_which_task_it_is():
    # Filters and tables call the texts of any task `captions`.
    names = "|".join(task.name for task in task_registry.TASKS if task.has_classes)
    asking = re.compile(rf"""["']({names})["']|\b({names.title()})\(|isinstance\([\w.]*task\b""")
    packages = ("shardsmith", "beam_jobs", "flows", "shardsmith_cli")
    files = [file for package in packages for kind in ("py", "html") for file in (ROOT / package).rglob(f"*.{kind}")]
    # The setting lists the names, and COCO has a field and folders that are called so.
    files = [file for file in files if file.name != "values.py" and file.parent.name not in ("formats", "exports")]
    assert {file.parent.name for file in files if asking.search(file.read_text())} == {"tasks"}
    assert [task.name for task in task_registry.TASKS] == list(typing.get_args(TaskName))


def test_rule_from_the_guide_needs_only_its_line_in_the_registry(voc, monkeypatch):
    monkeypatch.setattr(registry, "IMAGE", (*registry.IMAGE, from_the_guide("image_tiny")))
    for name, side in (("tiny", 7), ("small", 8)):
        voc.add(name, [], image=saved(scene(name, None, (side, side))), size=(side, side))
    outcomes = judged(voc.root).outcomes
    assert outcomes == {"JPEGImages/tiny.jpg": ("written", "image-tiny"), "JPEGImages/small.jpg": ("written",)}


def test_task_from_the_guide_is_written_verified_and_loaded(tmp_path, monkeypatch):
    tagging = from_the_guide("Tagging")
    tagging.__module__ = __name__
    monkeypatch.setitem(globals(), "Tagging", tagging)  # So that it can be pickled.
    monkeypatch.setattr(task_registry, "TASKS", (tagging(), *task_registry.TASKS))
    raw = Folder(tmp_path / "raw")
    raw.put("labels.csv", "filename,label\na.jpg,fox\na.jpg,owl\nb.jpg,owl\n")
    for name in ("a.jpg", "b.jpg"):
        raw.put(name, photo(name))
    built = build(raw.root)
    assert built.records["a.jpg"]["image/tag/text"] == [b"fox", b"owl"]
    assert "image/tag/label" in (built.folder / "features.json").read_text()
    dataset = shardsmith.open(built.folder)
    assert (dataset.task, dataset.get("main/a.jpg")["labels"].tolist()) == ("tagging", [0, 1])
    [batch] = dataset.tf_dataset("train", 2)
    assert sorted(batch["labels"].numpy().tolist()) == [[0, 1], [1, 0]]


def test_version_of_an_unknown_task_asks_for_an_upgrade():
    with pytest.raises(shardsmith.ConfigError, match=r"'depth'\. Upgrade Shardsmith"):
        task_registry.task_named("depth")


def test_source_of_the_first_release_gives_the_records_that_it_stored_with_shorter_ids(tmp_path):
    released = shardsmith.open(ROOT / "tests/format-1/out")
    stored = Built({"status": "published", "error": None, "path": released.path}).all_records
    built = build(ROOT / "tests/format-1/raw", tmp_path / "out", labels={"classes": list(released.classes.values())})
    assert built.all_records == [
        one | {"image/source_id": [b"%d" % (int(one["image/source_id"][0]) % 2**52)]} for one in stored
    ]


def test_reader_distribution_has_the_version_and_the_bounds_of_the_main_one():
    main, reader = (
        tomllib.loads((ROOT / at / "pyproject.toml").read_text())["project"] for at in (".", "packaging/reader")
    )
    assert [reader[key] for key in ("version", "requires-python")] == [main["version"], main["requires-python"]]
    assert set(reader["dependencies"]) < set(main["dependencies"])
