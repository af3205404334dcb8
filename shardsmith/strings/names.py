"""What the name of a file or a folder tells. Paths are relative to the source, whose root is ""."""

import functools
import itertools
import re
from collections.abc import Iterable

IMAGE = "image"
EXPORT_MARKER = "shardsmith-export.json"
IMAGE_FORMATS = {
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif", "mpo"), "JPEG"),
    **dict.fromkeys(("tif", "tiff"), "TIFF"),
    **dict.fromkeys(("heic", "heif"), "HEIF"),
    **dict.fromkeys(("ppm", "pgm"), "PPM"),
    "jp2": "JPEG2000",
    **{extension: extension.upper() for extension in ("png", "webp", "gif", "bmp", "avif")},
}

_USUAL_KINDS = {".jpg": IMAGE, ".png": IMAGE, ".xml": "xml", ".txt": "txt"}  # A shortcut: `kind_of` runs often.
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
    "trainval": "trainval",
}
SPLIT_FOLDER_PATTERN = rf"(?i)/({'|'.join(SPLIT_WORDS)})[-_ ]?\d*/"
"""A regular expression for SQL that matches a split's folder in a path."""
# Masks and renderings share their images' names, so only the folder's name tells them apart.
_DERIVED_FOLDER = re.compile(r"segmentation|^(mask|trimaps?|instance|semantic|depth)$|(?<![a-z])masks?$", re.IGNORECASE)
_IMAGE_FOLDERS = ("jpegimages", "images", "image_2", "image", "imgs", "img")
CLASS_LISTS = ("classes.txt", "_classes.txt", "labels.txt", "predefined_classes.txt", "label_list.txt")
_SIDE_FILE = re.compile(
    r".*\.(ya?ml|names|data|pbtxt|labels)|(readme[.\w]*|licen[cs]e)\.txt"
    r"|.*class-descriptions.*\.csv|(batches\.)?meta(\.txt)?|.*_label_names\.txt|shardsmith-export\.json|.*images.idx\d.*"
    r"|readme\.md|id2label\.json|sample.?submission.*\.csv"
)
_MASK_TABLE = re.compile(
    r"(.*class_?dict.*|_?classes|label_?map|class_?names)\.(csv|txt)|(labels|codes|label_colou?rs|objectinfo\d*)\.txt"
    r"|.*\.names|(classes|id2label|label2id|label_?map|class_?(names|dict|map|mapping))\.json"
)
_AROUND_SPLIT = re.compile(
    r"(jpeg)?im(age|g)s?|jpeg|ann(otation)?s?|labels?|xmls?|txt|json|obj|data|set|list|files?|seg"
)
# Words that may follow a split's name in a file's name, as in `train_solution.csv` and `val_v2.json`.
_AFTER_SPLIT = re.compile(
    rf"{_AROUND_SPLIT.pattern}|b?box(es)?|coco|split|subset|fold|part|shard|of|v|dev|gt|final|clean|new|small|full|all"
    r"|solution|instances|classes|metadata|examples|samples|(tf)?rec(ord)?s?|csv|tsv|jsonl|parquet|gz"
)
# A second download is saved as `a.jpg.1`, and one with a query as `a.jpg?w=640`.
_AFTER_IMAGE = re.compile(rf"\.(?:{'|'.join(IMAGE_FORMATS)})(?:\.\d{{1,3}}|\?[^/]*)$", re.IGNORECASE)
EXTENSION_PATTERN = rf"(?i)\.(({'|'.join(IMAGE_FORMATS)})(\s*|\.\d{{1,3}}|\?[^/]*)|xml\s*)$"
"""A regular expression for SQL that matches what `stem_of` cuts off."""
# A camera's raw file begins like a TIFF, and a decoder would find only its preview.
_OTHER_FILES = frozenset(
    [
        "xml",
        "json",
        "jsonl",
        "txt",
        "csv",
        "tsv",
        "yaml",
        "yml",
        "names",
        "labels",
        "pbtxt",
        "md",
        "pdf",
        "py",
        "ipynb",
        "sh",
        "npy",
        "npz",
        "mat",
        "pkl",
        "pt",
        "pth",
        "h5",
        "cache",
        "parquet",
        "record",
        "tfrecord",
        "zip",
        "tar",
        "tgz",
        "gz",
        "mp4",
        "avi",
        "mov",
        "cr2",
        "nef",
        "dng",
        "arw",
        "pef",
        "srw",
        "thm",
    ]
)
_YEAR = re.compile(r"[-_ ]?(19|20)\d\d$")


def is_hidden_or_system(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def extension_of(path: str) -> str:
    _, dot, extension = path.rpartition(".")
    return extension.lower().rstrip() if dot and "/" not in extension else ""


def kind_of(path: str) -> str:
    """`image` for any image, and otherwise the extension."""
    return _USUAL_KINDS.get(path[-4:]) or (IMAGE if (extension := extension_of(path)) in IMAGE_FORMATS else extension)


def stem_of(path: str) -> str:
    """The path without the extension of an image or an XML file. Any other dot is part of the name."""
    return path.rpartition(".")[0] if kind_of(path) in (IMAGE, "xml") else _AFTER_IMAGE.sub("", path)


def may_be_image(path: str) -> bool:
    """Whether only the content can tell if a file is an image, since its extension is missing or unknown."""
    return (kind := kind_of(path)) != IMAGE and kind not in _OTHER_FILES


def may_be_folder(path: str) -> bool:
    """Whether a name could be a folder's, since it has no extension that is known."""
    return may_be_image(path) and stem_of(path) == path


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


@functools.lru_cache(maxsize=4096)
def lineage(folder: str) -> tuple[str, ...]:
    """The folder, and then each one above it, up to the root."""
    found = [folder]
    while found[-1]:
        found.append(folder_of(found[-1]))
    return tuple(found)


def nearness(one: str, other: str) -> int:
    """The number of parent folders that two paths have in common."""
    return len(set(lineage(one)) & set(lineage(other)))


def below(folder: str, path: str) -> str:
    return path[len(folder) :].removeprefix("/")


def shown(folder: str) -> str:
    return f"{folder}/" if folder else "the top folder"


def split_named(name: str) -> str | None:
    """The standard split that a name such as `valid` or `train2017` stands for."""
    return SPLIT_WORDS.get(_YEAR.sub("", name.lower()))


def is_list_name(title: str) -> bool:
    """Whether a name has only a split's name, perhaps with a year or a word such as `images` or `list`."""
    return (
        split_in_name(title) is not None
        and all(word in SPLIT_WORDS or _AROUND_SPLIT.fullmatch(word) for word in _words(title))
        and not re.search(r"\d", re.sub(r"(19|20)\d\d|t10k", "", title))
    )


@functools.lru_cache(maxsize=4096)
def split_of_folder(folder: str) -> str | None:
    """The split that the innermost folder with a split's name stands for."""
    return next((split_in_name(name) for name in reversed(folder.split("/")) if is_list_name(name)), None)


def _words(name: str) -> list[str]:
    return re.findall("t10k|[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in_name(name: str) -> str | None:
    """The split that is one word of a name such as `instances_val2017.json`, unless the name has several."""
    found = {SPLIT_WORDS[word] for word in _words(name) if word in SPLIT_WORDS}
    return "trainval" if found == {"train", "val"} else found.pop() if len(found) == 1 else None


def split_of_file(path: str) -> str | None:
    """The split that a file's name or folder stands for. In `test_tubes.json`, `test` only describes the next word."""
    name = name_of(path)
    words = re.findall(r"t10k|[a-z]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    ends = (
        word
        for word, after in itertools.pairwise([*words, "0"])
        if after.isdigit() or after in SPLIT_WORDS or after == extension_of(name) or _AFTER_SPLIT.fullmatch(after)
    )
    return split_in_name(" ".join(ends)) or split_of_folder(folder_of(path))


def splits_of_files(paths: Iterable[str]) -> dict[str, str | None]:
    """The split of each file. Any word counts among files of several splits, such as `train_cars` and `test_cars`."""
    certain = {path: split_of_file(path) for path in paths}
    likely = {path: split or split_in_name(name_of(path)) for path, split in certain.items()}
    return likely if len(set(likely.values()) - {None}) > 1 else certain


def around_splits(path: str) -> list[tuple[str, str]]:
    """For each name of a split in a path, the text before it and the text after it."""
    matches = re.finditer("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)), path, re.IGNORECASE)
    return [(path[: match.start()], path[match.end() :]) for match in matches]


def split_called(title: str) -> str | None:
    """A valid split name for whatever a source calls a subset. None for CVAT's `default`, and for `all`."""
    if title.lower() in ("", "default", "all"):
        return None
    spelled = re.sub("[^a-z0-9_]", lambda match: "_" if match[0].isascii() else f"u{ord(match[0]):x}", title.lower())
    return split_named(title) or spelled[:100]


def splits_differ(one: str | None, other: str | None) -> bool:
    """Whether both splits are known, and a file of the one cannot belong to the other."""
    return bool(one and other and one != other and {one, other} not in ({"trainval", "train"}, {"trainval", "val"}))


def is_derived_folder(folder: str) -> bool:
    return any(map(_DERIVED_FOLDER.search, folder.split("/")[-2:]))


def image_folder_rank(folder: str) -> int:
    """Ranks a folder's name among the usual names for image folders. It is 0 for any other name."""
    name = name_of(folder).lower()
    return len(_IMAGE_FOLDERS) - _IMAGE_FOLDERS.index(name) if name in _IMAGE_FOLDERS else 0


def has_image_word(folder: str) -> bool:
    return not {"image", "images", "img", "imgs"}.isdisjoint(_words(name_of(folder)))


def is_side_file(path: str, *, lists: bool = True) -> bool:
    """Whether a file describes the dataset and labels no image, as a list of classes or a split list does."""
    name = name_of(path).lower()
    is_list = lists and name.endswith(".txt") and (is_list_name(name[:-4]) or "imagesets/" in path.lower())
    return is_list or name in CLASS_LISTS or _SIDE_FILE.fullmatch(name) is not None


def is_mask_table(path: str) -> bool:
    """Whether a file has one of the usual names for the table of a source's mask values."""
    return _MASK_TABLE.fullmatch(name_of(path).lower()) is not None


def before_wildcard(pattern: str) -> str:
    """The folder that all matches of a glob lie below. A plain path is returned as it is."""
    match = re.search(r"[*?[]", pattern)
    return folder_of(pattern[: match.start()]) if match else pattern


def is_evaluation(split: str) -> bool:
    return not split.startswith("train")


def by_precedence(splits: Iterable[str]) -> tuple[str, ...]:
    """Orders splits by which one gets a sample that several claim: test, val, any other, and then training."""
    return tuple(
        sorted(set(splits), key=lambda split: (split != "test", split != "val", not is_evaluation(split), split))
    )
