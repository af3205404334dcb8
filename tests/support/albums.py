"""Sources whose pictures can be told apart, for the tests of splits and of the gates that compare samples."""

import shutil

from drawing import Folder, landscape, saved
from harness import build

TWO = {"train": 0.7, "val": 0.3}
THREE = {"train": 0.6, "val": 0.2, "test": 0.2}


def shot(name, quality=90, turn=None, size=(96, 64)):
    image = landscape(name, size)
    return saved(image if turn is None else image.transpose(turn), quality=quality)


class Album(Folder):
    """A YOLO source with two classes. A stem may begin with the folder of a split."""

    def __init__(self, root, classes="heron\nplover\n"):
        super().__init__(root)
        self.put("classes.txt", classes)

    def add(self, stem, image=None, rows="0 0.3 0.3 0.3 0.3"):
        self.put(f"images/{stem}.jpg", image or shot(stem.rpartition("/")[2]))
        if rows is not None:
            self.put(f"labels/{stem}.txt", rows)
        return self

    def fill(self, numbers, folder="", y=0.3):
        for number in numbers:
            self.add(f"{folder}n{number}", rows=f"{number % 2} 0.3 {y} 0.3 0.3")
        return self

    def drop(self, *stems):
        for stem in stems:
            for file in list(self.root.rglob(f"{stem}.*")):
                file.unlink()
        return self

    def empty(self):
        for folder in ("images", "labels"):
            shutil.rmtree(self.root / folder)
        return self

    def build(self, force=False, **settings):
        return build(self.root, force=force, **settings)

    def publish(self, **settings):
        built = self.build(**settings)
        assert built.status == "published", built.error
        return built


def moves(before, after):
    """The samples of both that have another split, with the two splits."""
    old, new = before.placed, after.placed
    return {name: (old[name], new[name]) for name in old.keys() & new.keys() if old[name] != new[name]}
