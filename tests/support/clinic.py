"""A COCO source with fields: two sites, a patient for every three images, and some occluded boxes."""

import json
from pathlib import Path

from albums import shot
from drawing import Folder
from harness import build


class Clinic(Folder):
    def __init__(self, root, classes=("cat", "dog")):
        super().__init__(root)
        self.classes, self.images, self.boxes = classes, [], []
        for file in self.root.glob("images/*"):
            file.unlink()

    def fill(self, count, prefix=""):
        for at in range(count):
            self.put(f"images/{prefix}{at}.jpg", shot(f"{self.root.name}{prefix}{at}"))
            image = {"id": at, "file_name": f"{prefix}{at}.jpg", "width": 96, "height": 64}
            self.images.append(image | {"site": ("north", "south")[at % 2], "patient": f"{at // 3:03}"})
            box = {"id": at, "image_id": at, "category_id": 1 + at % len(self.classes), "bbox": [8, 12, 32, 24]}
            self.boxes.append(box | {"attributes": {"occluded": at % 5 == 0}})
        return self.save()

    def save(self):
        categories = [{"id": at, "name": name} for at, name in enumerate(self.classes, 1)]
        self.put("coco.json", json.dumps({"images": self.images, "annotations": self.boxes, "categories": categories}))
        return self

    def build(self, **settings):
        return build(self.save().root, **settings)


def fields_of(built):
    """The fields that each sample has, by its file's stem."""
    return {
        Path(row["filename"]).stem: {name: one for name, one in (row["fields"] or {}).items() if one is not None}
        for row in built.table("samples")
    }
