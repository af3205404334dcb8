"""Deep images share one range for each source. Only publishing commits it."""

import io
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from drawing import HEIGHT, WIDTH
from harness import build, config_for, decided, invoke, pixels_of
from pydantic import ValidationError

THERMAL = (29_500, 30_400)


def noise(seed, low, high, kind=np.uint16, bands=()):
    return np.random.default_rng(seed).uniform(low, high, (HEIGHT, WIDTH, *bands)).astype(kind)


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def add(voc, name, values):
    voc.add(name, image=tiff(values), extension="tif")


def stored(built, name, extension="tif"):
    return pixels_of(built.records[f"JPEGImages/{name}.{extension}"]).astype(int)


def remembered(out):
    return json.loads((out / "catalog.json").read_text())["pixel_ranges"]


def withheld(found):
    return {name.split("/")[1][:-4]: one[1:] for name, one in found.outcomes.items() if one[0] != "written"}


def test_every_kind_of_deep_file_keeps_a_narrow_band(voc):
    grey, colour = (lambda n: noise(n, *THERMAL)), (lambda n: noise(n, *THERMAL, bands=[3]))
    files = {
        "grey.png": (grey(0), imagecodecs.png_encode),
        "colour.png": (colour(1), imagecodecs.png_encode),
        "lzw.tif": (colour(2), lambda values: tiff(values, compression="lzw", predictor=True)),
        "planes.tif": (colour(3), lambda one: tiff(np.moveaxis(one, 2, 0), photometric="rgb", planarconfig=2)),
        "big_endian.tif": (grey(4), lambda values: tiff(values, byteorder=">", bigtiff=True)),
        "signed.tif": (grey(5).astype(np.int16), tiff),
        "long.tif": (grey(6).astype(np.uint32), tiff),
        "double.tif": (colour(7).astype(np.float64), lambda values: tiff(values, photometric="rgb")),
        "wavelet.jp2": (colour(8), imagecodecs.jpeg2k_encode),
        "portable.ppm": (colour(9), lambda values: b"P6 96 64 65535\n" + values.astype(">u2").tobytes()),
        "portable_grey.pgm": (grey(10), lambda values: b"P5 96 64 32767\n" + values.astype(">u2").tobytes()),
    }
    for name, (values, encode) in files.items():
        voc.add(name.split(".")[0], image=bytes(encode(values)), extension=name.split(".")[1])
    built = build(voc.add("photo").root, on_beam=True)
    low, high = built.summary["sources"][0]["pixel_range"]
    assert high - low < 1200
    for name, (values, _) in files.items():
        wanted = (np.atleast_3d(values) - low) / (high - low) * 255
        assert np.abs(stored(built, *name.split(".")) - wanted).max() <= 1, name
    assert built.outcomes["JPEGImages/photo.jpg"] == ("written",)


@pytest.mark.parametrize(
    ("kind", "gap", "tag"),
    [("f4", np.nan, None), ("f4", -9999, None), ("f4", -3.4e38, None), ("f4", 1.1, "1.1"), ("u2", 0, None)],
)
def test_gaps_in_the_data_do_not_count(voc, kind, gap, tag):
    values = noise(0, *THERMAL, kind)
    values[:20] = gap
    voc.add("a", image=tiff(values, extratags=[(42113, "s", 0, tag)] if tag else []), extension="tif")
    [sample] = decided(voc.root).samples
    assert sample.status == "written"
    assert np.allclose(sample.pixel_range, THERMAL, atol=100)


def test_hot_pixels_neither_widen_the_range_nor_withhold_an_image(voc):
    values = noise(0, *THERMAL)
    values[::13, ::17], values[30:33, 30:33], values[50, 50] = 60_000, 61_000, 7
    add(voc, "a", values)
    [sample] = decided(voc.root).samples
    assert sample.status == "written"
    assert np.allclose(sample.pixel_range, THERMAL, atol=100)


def test_a_small_bright_object_is_inside_the_range(voc):
    values = noise(0, 1000, 1100)
    values[20:27, 20:27] = 1900
    add(voc, "a", values)
    assert decided(voc.root).samples[0].pixel_range[1] >= 1900


def test_one_odd_image_does_not_flatten_the_others(voc):
    for number in range(4):
        add(voc, f"n{number}", noise(number, *THERMAL))
    add(voc, "odd", noise(9, 0, 65_535))
    assert withheld(decided(voc.root)) == {"odd": ("image-clipped", "image-converted")}


def test_an_excluded_or_withheld_image_does_not_count(voc):
    add(voc, "a", noise(0, *THERMAL))
    add(voc, "excluded", noise(1, 25_000, 31_000))
    voc.add("other_size", image=tiff(noise(2, 25_000, 31_000)), extension="tif", size=(500, 500))
    samples = decided(voc.root, exclude=["JPEGImages/excluded.tif"]).samples
    [used] = {one.pixel_range for one in samples if one.status == "written"}
    assert np.allclose(used, THERMAL, atol=100)


def test_a_finding_gives_the_range_that_keeps_its_image(voc):
    add(voc, "fine", noise(0, 10_000, 50_000))
    add(voc, "blank", noise(0, 20_000, 20_000))
    add(voc, "bright", noise(1, 52_000, 65_000))
    add(voc, "flat", noise(2, 20_000, 20_200))
    found = decided(voc.root, source={"pixel_range": [10_000, 50_000]})
    assert withheld(found) == {
        "blank": ("image-blank", "image-converted"),
        "bright": ("image-clipped", "image-converted"),
        "flat": ("image-converted", "image-flattened"),
    }
    for name in ("bright", "flat"):
        advised = json.loads(found.message(f"JPEGImages/{name}.tif").split("`pixel_range: ")[1].split("`")[0])
        assert name not in withheld(decided(voc.root, source={"pixel_range": advised}))


def test_the_full_range_gives_the_high_byte(voc):
    add(voc, "all", values := noise(0, 0, 65_536))
    add(voc, "narrow", narrow := noise(1, *THERMAL))
    built = build(voc.root, source={"pixel_range": [0, 65_535]}, rules={"image-flattened": "keep"})
    assert np.array_equal(stored(built, "all")[..., 0], values >> 8)
    assert np.array_equal(stored(built, "narrow")[..., 0], narrow >> 8)


def test_a_new_image_changes_no_old_one_and_no_file_is_read_twice(voc, out):
    add(voc, "a", noise(0, 0, 4095))
    first = build(voc.root)
    assert decided(voc.root).files_opened == 0
    add(voc, "dim", noise(1, 0, 2000))
    add(voc, "bright", noise(2, 0, 16_000))
    second = build(voc.root, full=True)
    assert remembered(out) == {"main": [0, 4095]}
    assert np.array_equal(stored(second, "a"), stored(first, "a"))
    assert stored(second, "dim").max() == 124
    assert withheld(second) == {"bright": ("image-clipped", "image-converted")}


def test_a_new_range_converts_again_and_a_rollback_restores_the_old_one(voc, out):
    plain = build(voc.add("photo").root)
    add(voc, "a", noise(0, 0, 4095))
    assert stored(build(voc.root), "a").max() == 255
    assert stored(build(voc.root, source={"pixel_range": [0, 16_383]}), "a").max() == 63
    assert remembered(out) == {"main": [0, 16_383]}
    assert (invoke("rollback", out)[0], remembered(out)) == (0, {"main": [0, 4095]})
    assert (invoke("rollback", out, plain.version)[0], remembered(out)) == (0, {})


def test_neither_a_refused_build_nor_a_trial_commits_a_range(voc, out):
    add(voc, "a", noise(0, 0, 4095))
    assert (build(voc.root, limit=1).status, remembered(out)) == ("published", {})
    voc.add("broken", image=b"no picture")
    assert (build(voc.root, force=False).status, remembered(out)) == ("refused", {})


@pytest.mark.parametrize("given", [[5, 5], [9, 1], [1], [0, float("inf")], "wide"])
def test_a_range_is_two_rising_numbers(voc, given):
    with pytest.raises(ValidationError, match="pixel_range"):
        config_for(voc.root, source={"pixel_range": given})
