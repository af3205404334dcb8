"""The gates see a broken night that leaves the totals as they were, and let an ordinary one pass."""

import random

import numpy as np
import pytest
from albums import THREE, Album, moves, shot
from drawing import Folder, saved
from harness import build
from PIL import Image

pytestmark = pytest.mark.slow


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


def test_swapped_classes_are_refused_although_some_of_their_boxes_have_moved(tmp_path):
    names = [f"kind{number}" for number in range(12)]
    album = Album(tmp_path / "raw", "\n".join(names))
    for number in range(72):
        album.add(f"n{number}", rows=f"{number % 12} 0.3 0.3 0.3 0.3")
    album.publish()
    album.put("classes.txt", "\n".join([names[1], names[0], *names[2:]]))
    for number in (0, 1, 12, 13):
        album.add(f"n{number}", rows=f"{number % 12} 0.4 0.3 0.3 0.3")
    assert "kind0 became kind1 in 6 of 6, kind1 became kind0 in 6 of 6" in album.build().error


def test_all_labels_of_a_split_of_three_may_not_change(album):
    album.fill(range(27), "train/").fill(range(27, 30), "test/").publish()
    for number in range(27, 30):
        album.add(f"test/n{number}", rows=f"{1 - number % 2} 0.3 0.3 0.3 0.3")
    assert album.build().failed == {"max_changed"}


def test_swapped_tags_are_named_among_other_tags(tmp_path):
    raw = Folder(tmp_path / "raw")

    def night(tags):
        rows = (f"{number}.jpg,{tags[number % 2]}|c|{'de'[number % 3 > 0]}\n" for number in range(20))
        raw.put("labels.csv", "filename,label\n" + "".join(rows))
        return build(raw.root, force=False, task="multilabel", source={"label_separator": "|"})

    for number in range(20):
        raw.put(f"{number}.jpg", shot(str(number)))
    night("az")
    assert "(a became z in 10 of 10, z became a in 10 of 10)" in night("za").error


def test_changed_masks_are_refused_whatever_the_config_does_and_saving_them_again_is_not(tmp_path):
    raw, mask = Folder(tmp_path / "raw"), np.zeros((64, 96), np.uint8)
    mask[:20, :30], mask[40:, 50:] = 1, 2

    def night(pixels, level=6, **settings):
        for number in range(8):
            raw.put(f"images/{number}.jpg", shot(str(number)))
            raw.put(f"masks/{number}.png", saved(Image.fromarray(pixels), "PNG", compress_level=level))
        return build(raw.root, force=False, **settings)

    raw.put("classes.txt", "background\nfox\nowl\n")
    assert night(mask).error is night(mask, level=1).error is None
    assert night(mask[::-1], output={"max_side": 2000}).failed == {"max_changed"}
    assert "max_changed" in night(np.where(mask, 3 - mask, 0), labels={"rename": {"fox": "vixen"}}).failed


def test_turnover_in_assigned_splits_does_not_add_up(album):
    val = album.fill(range(100)).publish(splits=(shares := {"train": 0.8, "val": 0.2})).members("val")
    for night in range(2):
        album.drop(*val[3 * night : 3 * night + 3]).fill(range(100 + 3 * night, 103 + 3 * night))
        assert "val" not in album.publish(splits=shares).summary["losses"]["records"]
