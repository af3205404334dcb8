"""Edits a dataset at random."""

import os
import shutil

from drawing import SPOT, Folder, Voc, photo, saved, scene, thing
from harness import build

LABELS = ["fox", "owl", "elk"]
SMALL_SHARDS = {"shard_size": "1kB"}


def filled(voc, count):
    for number in range(count):
        voc.add(f"n{number:04}")
    return voc


class Editor:
    """Edits a dataset as people do. Each public method is one kind of edit."""

    def __init__(self, root, rng):
        self.voc, self.elsewhere, self.rng, self.count = Voc(root / "raw"), Folder(root / "elsewhere"), rng, 0
        self.splits = {}
        self.settings = {"labels": {"classes": LABELS}, "output": dict(SMALL_SHARDS)}
        for _ in range(124):
            self._new()
        self.voc.add("turned", image=saved(scene("turned"), orientation=3))
        self.voc.add("webp", image=saved(scene("webp"), "WEBP"), extension="webp")
        self.voc.add("linked", image=None)
        (self.voc.root / "JPEGImages/linked.jpg").symlink_to(self.elsewhere.put("target.jpg", photo("target")))
        self._list()

    def add(self):
        for _ in range(self.rng.randint(1, 40)):
            self._new()
        self._list()

    def delete(self):
        for stem in self.rng.sample(sorted(self.splits), self.rng.randint(1, 12)):
            for path in (f"JPEGImages/{stem}.jpg", f"Annotations/{stem}.xml"):
                (self.voc.root / path).unlink()
            del self.splits[stem]
        self._list()

    def rename(self):
        stem = self._any()
        (self.voc.root / f"JPEGImages/{stem}.jpg").rename(self.voc.root / f"JPEGImages/{stem}x.jpg")
        (self.voc.root / f"Annotations/{stem}.xml").unlink()
        self.voc.add(f"{stem}x", image=None)
        self.splits[f"{stem}x"] = self.splits.pop(stem)
        self._list()

    def build_twice(self, folder, night):
        """Upon the output, and afresh. The memory decides which copy of a leak is written, so with one it is kept."""
        remembering = shutil.copytree(folder / "out", folder / f"remembering{night}")
        built = build(self.voc.root, folder / "out", **self.settings)
        clean = remembering if "split-leak" in built.summary["findings"] else folder / f"clean{night}"
        return built, build(self.voc.root, clean, full=True, **self.settings)

    def copy_an_image(self):
        self.voc.add(self._any(), image=(self.voc.root / f"JPEGImages/{self._any()}.jpg").read_bytes(), xml=None)

    def relabel(self):
        box = (self.rng.randint(0, 7), *SPOT[1:])
        self.voc.add(self._any(), [thing(self.rng.choice(LABELS), box, "<difficult>1</difficult>")], image=None)

    def replace_an_image(self):
        self.voc.add(self._any(), image=photo(str(self.rng.random())), xml=None)

    def break_an_image(self):
        self.voc.add(self._any(), image=photo("cut")[:900], xml=None)

    def move_a_split(self):
        stem = self._any()
        self.splits[stem] = "train" if self.splits[stem] == "val" else "val"
        self._list()

    def keep_size_and_mtime(self):
        file = self.voc.root / f"Annotations/{self._any()}.xml"
        before, text = file.stat(), file.read_text()
        file.write_text(text.replace("<ymax>36", "<ymax>37") if "<ymax>36" in text else text.replace(">37", ">36"))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert (file.stat().st_size, file.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)

    def edit_behind_a_link(self):
        self.elsewhere.put("target.jpg", photo(str(self.rng.random())))

    def change_a_repair(self):
        is_stored = self.settings.get("source", {}).get("exif_frame") == "stored"
        self.settings["source"] = {"exif_frame": "displayed" if is_stored else "stored"}

    def change_a_setting(self):
        output, labels = self.settings["output"], self.settings["labels"]
        self.rng.choice(
            [
                lambda: output.update(seed=output.get("seed", 0) + 1),
                lambda: output.update(shard_size="1kB" if output["shard_size"] == "1MB" else "1MB"),
                lambda: labels.update(ignore=[] if labels.get("ignore") else ["elk"]),
                lambda: self.settings.update(exclude=[f"main/JPEGImages/{self._any()}.jpg"]),
            ]
        )()

    def _new(self):
        self.count += 1
        self.voc.add(f"n{self.count}", [thing(self.rng.choice(LABELS))])
        self.splits[f"n{self.count}"] = "val" if self.count % 9 == 0 else "train"

    def _any(self):
        return self.rng.choice(sorted(self.splits))

    def _list(self):
        for split, more in (("train", ["turned", "linked"]), ("val", ["webp"])):
            self.voc.split(split, *(stem for stem in self.splits if self.splits[stem] == split), *more)


EDITS = [name for name in vars(Editor) if not name.startswith(("_", "build"))]
