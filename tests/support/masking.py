"""Draws class masks, and reads them back from records."""

import numpy as np
import tensorflow as tf
from drawing import HEIGHT, SPOT, WIDTH, photo, saved
from PIL import Image

CORNER = (60, 40, 90, 60)


def ids(*regions, ground=0, kind=np.uint8):
    """A mask from pairs of a value and a box."""
    mask = np.full((HEIGHT, WIDTH), ground, kind)
    for value, (left, top, right, bottom) in regions:
        mask[top:bottom, left:right] = value
    return mask


TWO = ids((1, SPOT), (2, CORNER))
COLOURS = np.array(
    [(0, 0, 0), (128, 0, 0), (0, 128, 0), *((at, 1, 2) for at in range(3, 255)), (224, 224, 192)], np.uint8
)


def grey(mask, **options):
    return saved(Image.fromarray(mask), "PNG", **options)


def paletted(mask, colours=COLOURS):
    image = Image.frombytes("P", mask.shape[::-1], mask.tobytes())
    image.putpalette(colours.tobytes())
    return saved(image, "PNG")


def coloured(mask, colours=COLOURS):
    return grey(colours[mask])


def add(folder, name, content, image="images/{}.jpg", mask="masks/{}.png"):
    folder.put(image.format(name), photo(name))
    folder.put(mask.format(name), content)


def mask_of(record):
    return tf.io.decode_png(record["image/segmentation/class/encoded"][0], 1).numpy()[..., 0]
