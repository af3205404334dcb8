"""A source with a file of corrections."""

import hashlib
import json

import yaml
from browsing import Browser
from drawing import SPOT, Voc, photo, thing
from harness import build, config_for

import shardsmith
from shardsmith.corrections.file import CorrectionsFile

OWL = (50, 4, 90, 60)
FOX = {"label": "fox", "box": SPOT}
AS_DRAWN = [("fox", SPOT), ("owl", OWL)]


def digest(name):
    return hashlib.sha256(photo(name)).hexdigest()


class Project(Voc):
    """Each image is `photo(name)`, whatever its file is called."""

    def __init__(self, folder, **settings):
        super().__init__(folder / "raw")
        self.out, self.file = folder / "out", folder / "fixes.jsonl"
        self.settings = {"corrections": str(self.file), **settings}
        self.file.touch()

    def draw(self, names, things=None, stem="{}"):
        for name in names:
            self.add(stem.format(name), [thing(*one) for one in things or AS_DRAWN], image=photo(name))
        return self

    def correct(self, name, action, **rest):
        with self.file.open("a") as file:
            file.write(json.dumps({"image": digest(name), "action": action, **rest}) + "\n")
        return self

    @property
    def lines(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()]

    @property
    def config(self):
        settings = {"sources": [{"path": str(self.root)}], "out": str(self.out), **self.settings}
        (file := self.out.with_name("dataset.yaml")).write_text(yaml.safe_dump(settings))
        return file

    def build(self, **settings):
        """No gate is waived, unless `force` says so."""
        return build(self.root, self.out, **{"force": False, **self.settings, **settings})

    def browser(self):
        return Browser(self.out, CorrectionsFile.of(config_for(self.root, self.out, **self.settings)))

    def objects(self, path):
        dataset = shardsmith.open(self.out)
        sample = dataset.get(f"main/{path}" if "." in path else f"main/JPEGImages/{path}.jpg", box_format="xyxy")
        boxes = (tuple(box.round().tolist()) for box in sample["boxes"])
        return sorted(zip((dataset.classes[int(label)] for label in sample["labels"]), boxes, strict=True))
