"""Draws the sources that tests build."""

import io
import zlib
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 96, 64
SPOT = (8, 12, 40, 36)
AUTO = object()


def scene(name, spot=SPOT, size=(WIDTH, HEIGHT)):
    """A dark pattern that depends on the name, with a white patch where the box is."""
    rng = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
    # Without the coarse blocks, all scenes would be near-duplicates.
    blocks = Image.fromarray(rng.integers(0, 2, (8, 12), np.uint8) * 80).resize(size, Image.Resampling.NEAREST)
    pixels = rng.integers(0, 10, (size[1], size[0], 3), np.uint8) + np.asarray(blocks)[..., None]
    if spot:
        pixels[spot[1] : spot[3], spot[0] : spot[2]] = 255
    return Image.fromarray(pixels)


def landscape(name, size=(WIDTH, HEIGHT)):
    """Smooth colours that depend on the name. Like a photograph, it stays itself when it is resized."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return Image.fromarray(rng.integers(0, 256, (8, 10, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)


def saved(image, kind="JPEG", orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def photo(name):
    return saved(scene(name), quality=90)


def thing(label="fox", box=SPOT, extra=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
    return f"  <object><name>{escape(label)}</name>{extra}<bndbox>{corners}</bndbox></object>\n"


def annotation(filename, things=None, size=(WIDTH, HEIGHT)):
    lines = ["<annotation>\n", f"  <filename>{escape(filename)}</filename>\n"]
    if size:
        lines.append(f"  <size><width>{size[0]}</width><height>{size[1]}</height></size>\n")
    return "".join([*lines, *([thing()] if things is None else things), "</annotation>\n"])


class Folder:
    def __init__(self, root):
        self.root = Path(root)

    def put(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file


class Voc(Folder):
    def add(self, stem, things=None, *, image=AUTO, xml=AUTO, size=(WIDTH, HEIGHT), extension="jpg", at=None):
        """Adds a sample. None for `image` or `xml` leaves that file out; `at` gives their two folders."""
        images, annotations = at or ("JPEGImages", "Annotations")
        filename = f"{stem}.{extension}"
        if image is not None:
            self.put(Path(images, filename), photo(f"{images}/{stem}") if image is AUTO else image)
        if xml is not None:
            self.put(Path(annotations, f"{stem}.xml"), annotation(filename, things, size) if xml is AUTO else xml)
        return self

    def split(self, name, *stems, root=""):
        self.put(Path(root, f"ImageSets/Main/{name}.txt"), "".join(f"{stem}\n" for stem in stems))
        return self
