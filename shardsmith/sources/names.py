"""What a path in a source says by its name alone. Paths are relative to the source, whose root is ""."""

import re
from collections.abc import Iterable, Iterator

IMAGE = "image"
IMAGE_FORMATS = {
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif", "mpo"), "JPEG"),
    **dict.fromkeys(("tif", "tiff"), "TIFF"),
    **dict.fromkeys(("heic", "heif"), "HEIF"),
    **{extension: extension.upper() for extension in ("png", "webp", "gif", "bmp", "avif")},
}

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
    "trainval": "trainval",
}
_YEAR = re.compile(r"[-_ ]?(19|20)\d\d$")


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def extension_of(path: str) -> str:
    _, dot, extension = name_of(path).rpartition(".")
    return extension.lower() if dot else ""


def kind_of(path: str) -> str:
    """`image` for any image, and otherwise the extension."""
    extension = extension_of(path)
    return IMAGE if extension in IMAGE_FORMATS else extension


def stem_of(path: str) -> str:
    """The path less the extension of an image or an XML file. Any other dot is part of the name."""
    return path.rpartition(".")[0] if kind_of(path) in (IMAGE, "xml") else path


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def lineage(folder: str) -> Iterator[str]:
    """The folder, and then each one above it, up to the root."""
    while folder:
        yield folder
        folder = folder_of(folder)
    yield ""


def below(folder: str, path: str) -> str:
    return path[len(folder) :].removeprefix("/")


def shown(folder: str) -> str:
    return f"{folder}/" if folder else "the top folder"


def split_named(name: str) -> str | None:
    """The usual split that a folder or a list of this name stands for."""
    return _SPLITS.get(_YEAR.sub("", name.lower()))


def split_of_folder(folder: str) -> str | None:
    """The split that the innermost folder with a split's name stands for."""
    return next(filter(None, map(split_named, reversed(folder.split("/")))), None)


def is_evaluation(split: str) -> bool:
    return not split.startswith("train")


def by_precedence(splits: Iterable[str]) -> tuple[str, ...]:
    """Orders splits by their right to a sample that several claim: test, val, others, and training last."""
    return tuple(
        sorted(set(splits), key=lambda split: (split != "test", split != "val", not is_evaluation(split), split))
    )
