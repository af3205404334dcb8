"""The gates see a broken night that leaves the totals as they were, and let an ordinary one pass."""

import random

import pytest
from albums import THREE, Album, moves, shot
from drawing import saved
from PIL import Image


@pytest.fixture
def album(tmp_path):
    return Album(tmp_path / "raw")


def test_reordered_class_list_is_refused_with_its_pattern(album):
    album.fill(range(30)).publish()
    album.put("classes.txt", "plover\nheron\n")
    refused = album.build()
    assert refused.failed == {"max_changed"}
    assert "(heron became plover in 15 of 15, plover became heron in 15 of 15)" in refused.error
    assert refused.gate("max_changed")["examples"][0]["message"] == "heron became plover"
    album.publish(allow=["max_changed"])


def test_two_swapped_classes_among_many_are_refused(tmp_path):
    names = [f"kind{number}" for number in range(12)]
    album = Album(tmp_path / "raw", "\n".join(names))
    for number in range(60):
        album.add(f"n{number}", rows=f"{number % 12} 0.3 0.3 0.3 0.3")
    album.publish()
    album.put("classes.txt", "\n".join([names[1], names[0], *names[2:]]))
    assert "kind0 became kind1 in 5 of 5" in album.build().error


def test_shift_in_one_small_split_is_refused(album):
    album.fill(range(50), "train/").fill(range(50, 56), "val/").publish()
    for number in range(50, 56):
        album.add(f"val/n{number}", rows=f"{1 - number % 2} 0.3 0.3 0.3 0.3")
    assert "6 of 6 remaining samples of val have changed" in album.build().error


def test_flipped_boxes_mirrored_pictures_and_a_placeholder_are_refused(album):
    album.fill(range(30)).publish()
    assert "flipped from top to bottom in 30" in album.fill(range(30), y=0.7).build().error
    for image in (lambda name: shot(name, turn=Image.Transpose.FLIP_LEFT_RIGHT), lambda name: shot("not found")):
        album.fill(range(30))
        for number in range(12):
            album.put(f"images/n{number}.jpg", image(f"n{number}"))
        assert "the picture is another, or is turned in 12" in album.build().error


def test_renumbering_passes_unless_the_labels_stay_behind(album):
    album.fill(range(30)).publish()
    for number in range(30):
        album.add(f"n{number}", shot(f"n{(number + 1) % 30}"), f"{number % 2} 0.3 0.3 0.3 0.3")
    assert album.build().failed == {"max_changed"}
    for number in range(30):
        album.put(f"labels/n{number}.txt", f"{(number + 1) % 2} 0.3 0.3 0.3 0.3")
    album.publish()


def test_change_of_the_config_is_no_change_of_the_samples(album):
    album.fill(range(30)).publish()
    album.publish(labels={"rename": {"heron": "egret"}}, output={"max_side": 48})
    album.put("classes.txt", "egret\nplover\n")
    album.publish()


def test_black_images_are_quarantined_and_refuse_the_build(album):
    album.fill(range(30)).publish()
    for number in range(10):
        album.put(f"images/n{number}.jpg", saved(Image.new("RGB", (96, 64))))
    refused = album.build()
    assert (refused.summary["findings"], "max_quarantined" in refused.failed) == ({"image-blank": 10}, True)


@pytest.mark.parametrize(("choice", "records"), [("skip", 30), ("keep", 40)])
def test_images_that_come_before_their_labels_are_refused_until_a_rule_settles_it(album, choice, records):
    album.fill(range(30)).publish()
    for number in range(30, 40):
        album.add(f"n{number}", rows=None)
    assert album.build().failed == {"max_unlabelled"}
    assert album.publish(rules={"annotation-missing": choice}).summary["splits"] == {"train": records}
    album.fill(range(30, 40)).publish(rules={"annotation-missing": choice})


def test_slow_loss_of_images_adds_up_until_it_is_waived(album):
    album.fill(range(50)).publish()

    def lose(night):
        return album.drop(f"n{2 * night}", f"n{2 * night + 1}")

    lose(0).publish()
    lose(1).publish()
    refused = lose(2).build()
    assert "6 of 50 records of train are gone since their highest level, 4 of them in earlier builds" in refused.error
    assert [one["message"] for one in refused.gate("max_shrink")["examples"]] == ["it is gone"] * 2
    album.publish(allow=["max_shrink", "max_object_loss"])
    lose(3).publish()


def test_slow_loss_of_labels_adds_up(album):
    album.fill(range(60)).publish()
    for night, failed in enumerate([set(), {"max_object_loss"}]):
        for number in range(4 * night, 4 * night + 4):
            album.put(f"labels/n{number}.txt", "")
        assert album.build().failed == failed


@pytest.mark.parametrize("seed", range(6))
def test_ordinary_night_of_twenty_images_is_published(tmp_path, seed):
    rng, album = random.Random(seed), Album(tmp_path / "raw", "\n".join("abcdefgh"))

    def rows(shift=0.0, first=None):
        own = random.Random(name)
        classes = [own.randrange(8) for _ in range(own.choice([1, 1, 2, 9]))]
        classes[0] = classes[0] if first is None else first
        return "".join(f"{one} {0.1 + at / 12} {0.3 + shift} 0.05 0.2\n" for at, one in enumerate(classes))

    names = [f"s{seed}n{number}" for number in range(24)]
    for name in names[:20]:
        album.add(name, rows=rows())
    first, touched = album.publish(splits=THREE, stratify=True), rng.sample(names[:20], 8)
    for name in touched[:3]:
        album.add(name, rows=rows(shift=0.05))
    for name in touched[3:4]:
        album.add(name, rows=rows(first=rng.randrange(8)))
    for name in touched[4:6]:
        album.add(name, shot(name, quality=70), rows())
    for name in names[20:]:
        album.add(name, rows=rows())
    assert moves(first, album.drop(*touched[6:]).publish(splits=THREE, stratify=True)) == {}
