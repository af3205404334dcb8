"""Names the files of a source that its layout does not use, by kind and with a count."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from shardsmith.formats.layout import Layout, Role
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, some

_LABEL_KINDS = {
    "xml", "json", "jsonl", "ndjson", "geojson", "csv", "tsv", "txt", "yaml", "yml", "names", "labels", "pbtxt", "mat",
    "xls", "xlsx", "ods", "npy", "npz", "pkl", "pickle", "h5", "parquet", "record", "records", "tfrecord", "tfrecords",
    "lst", "list", "db", "sqlite",
}  # fmt: skip
_ABOUT_THE_DATASET = re.compile(
    r"(readme|licen[cs]e|copying|citation|changelog|requirements|notice)\b.*", re.IGNORECASE
)
_MOST_GROUPS = 12


def may_hold_labels(path: str) -> bool:
    """Whether a file's name suggests labels, splits or class names."""
    return names.kind_of(path) in _LABEL_KINDS and not _ABOUT_THE_DATASET.fullmatch(names.name_of(path))


def notes_on_unused(layout: Layout, tree: Tree, agreeing: Sequence[Layout]) -> Iterator[str]:
    """Notes on the files that the layout does not use. Label files of `agreeing` layouts are reported elsewhere."""
    known = {*layout.side_files, *(table.file for table in layout.tables), names.EXPORT_MARKER}
    groups: dict[str, dict[tuple[str, str], list[str]]] = {"labels": {}, "others": {}, "unknown": {}}
    counts = Counter[tuple[str, str, str]]()
    for file in tree.listing.files_where(lambda path: not layout.role(path)):
        if file.path in known or file.link_fault:
            continue
        if any(other.role(file.path) is Role.LABELS for other in agreeing):
            continue
        group = "labels" if may_hold_labels(file.path) else "others"
        if group == "others" and names.may_be_image(file.path) and layout.role(f"{file.path}.jpg"):
            group = "unknown"
        key = names.kind_of(file.path), names.folder_of(file.path)
        counts[group, *key] += 1
        groups[group][key] = sorted([*groups[group].get(key, ()), file.path])[:3]
    starts = {
        "labels": "Left unused, though they may hold labels, splits or class names",
        "others": "Left unused",
        "unknown": "Left unused, unless they begin as images do",
    }
    for group, start in starts.items():
        if examples := groups[group]:
            yield f"{start}: {_described(examples, {key: counts[group, *key] for key in examples})}."
    if tree.left_out:
        yield f"Left unused, since `annotations` or `images` names other files: {_described({}, tree.left_out)}."


def _described(examples: dict[tuple[str, str], list[str]], counts: Mapping[tuple[str, str], int]) -> str:
    """For each kind, its count, and then its files if they are few, or else their folders."""
    folders: dict[str, list[str]] = {}
    for kind, folder in sorted(counts):
        folders.setdefault(kind, []).append(folder)
    totals = {kind: sum(counts[kind, folder] for folder in folders[kind]) for kind in folders}
    parts = []
    for kind in sorted(totals, key=lambda kind: (-totals[kind], kind)):
        places = []
        for folder in folders[kind]:
            is_few = counts[kind, folder] == len(examples.get((kind, folder), ())) and kind != names.IMAGE
            places += examples[kind, folder] if is_few else [f"in {names.shown(folder)}"]
        noun = "image" if kind == names.IMAGE else f".{kind} file" if kind else "file"
        parts.append(f"{counted(totals[kind], noun)} ({some(places, 6)})")
    return some(parts, _MOST_GROUPS)
