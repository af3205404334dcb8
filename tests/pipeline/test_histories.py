"""Over random histories, no group is in two splits, and nothing from training is in evaluation."""

import itertools
import os
import random
import shutil
from collections import defaultdict
from typing import NamedTuple

import pytest
from albums import THREE, TWO, Album, shot
from harness import invoke
from PIL import Image

SEEDS = int(os.environ.get("SHARDSMITH_EDIT_SEEDS", "3"))


class Photo(NamedTuple):
    scene: int
    patient: int
    quality: int = 90
    turn: Image.Transpose | None = None


class History:
    """A source, and what the test knows of it: which scene each file shows, and whose it is."""

    def __init__(self, root, seed):
        self.album, self.out, self.rng = Album(root / "raw"), root / "out", random.Random(seed)
        self.numbers, self.photos, self.away = itertools.count(), {}, []
        self.settings = {"splits": THREE, "exclude": []}
        self.trained_scenes, self.frozen = set(), None
        self.add(40)

    def put(self, photo):
        name = f"p{photo.patient}_{next(self.numbers)}"
        self.photos[name] = photo
        self.album.add(name, shot(f"scene{photo.scene}", photo.quality, photo.turn))

    def take(self, count):
        """Removes some files, but none of a frozen split."""
        names = self.rng.sample(sorted(self.photos.keys() - (self.frozen or set())), count)
        self.album.drop(*names)
        return [self.photos.pop(name) for name in names]

    def add(self, count=8):
        for _ in range(count):
            self.put(Photo(next(self.numbers), self.rng.randrange(200)))

    def remove(self):
        self.away += self.take(5)

    def bring_back(self):
        while self.away:
            self.put(self.altered(self.away.pop()))

    def rename(self):
        for photo in self.take(10):
            self.put(photo)

    def save_again(self):
        for photo in self.take(10):
            self.put(self.altered(photo))

    def copy(self):
        for photo in self.rng.sample(list(self.photos.values()), 3):
            self.put(self.altered(photo)._replace(patient=self.rng.choice(list(self.photos.values())).patient))

    def altered(self, photo):
        return photo._replace(quality=self.rng.randrange(60, 96), turn=self.rng.choice([None, *Image.Transpose]))

    def change_shares(self):
        shares = [THREE, {"train": 0.3, "val": 0.4, "test": 0.3}, TWO | {"val": 0.15, "test": 0.15}]
        self.settings |= {"splits": self.rng.choice(shares), "stratify": self.rng.random() < 0.5}

    def change_groups(self):
        if not self.frozen:
            self.settings["split_group"] = None if self.settings.get("split_group") else "^(.+)_"

    def exclude(self):
        names = self.rng.sample(sorted(self.photos.keys() - (self.frozen or set())), 4)
        self.settings["exclude"] = [f"images/{name}.jpg" for name in names]

    def roll_back(self):
        if not self.frozen and invoke("rollback", self.out)[0] == 0:
            assert invoke("resume", self.out)[0] == 0
        self.add(2)

    def collect(self):
        assert invoke("gc", self.out, "--keep-last", "1", "--min-age", "0s", "--yes")[0] == 0
        shutil.rmtree(self.out / "cache")

    def build(self):
        built = self.album.build(force=True, **self.settings)
        if built.status == "refused":
            assert built.error.startswith("No record is in ")
            return None
        splits = defaultdict(set)
        for name, split in built.placed.items():
            photo = self.photos[name]
            splits["scene", photo.scene].add(split)
            splits["patient", photo.patient].update([split] * bool(self.settings.get("split_group")))
            assert split == "train" or photo.scene not in self.trained_scenes, name
        assert {group: found for group, found in splits.items() if len(found) > 1} == {}
        assert self.frozen in (None, set(built.members("test")))
        self.trained_scenes |= {self.photos[name].scene for name in built.members("train")}
        return built


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_group_is_parted_and_nothing_from_training_is_evaluated(tmp_path, seed):
    history = History(tmp_path, seed)
    steps = [history.add, history.remove, history.bring_back, history.rename, history.save_again, history.copy]
    steps += [history.change_shares, history.change_groups, history.exclude, history.roll_back, history.collect]
    published = [history.build()]
    for night in range(12):
        if night == 8 and published[-1]:
            history.settings["freeze"], history.frozen = ["test"], set(published[-1].members("test"))
        for step in history.rng.sample(steps, 3):
            step()
        published.append(history.build())
    assert sum(map(bool, published)) > 8
