"""Which files of a Hugging Face dataset are read, and the split of each: by its card, or else by their names."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import values
from shardsmith.formats.layout import AmbiguousError, Choice, ReaderContext
from shardsmith.formats.values import mapping
from shardsmith.io.files import read_file, read_range
from shardsmith.model.samples import File, LabelKind
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json, load_yaml
from shardsmith.strings.text import counted, decode_head, quoted, some

_CARD_BYTES = 4 << 20
_EVERY_FOLDER = "all"
_KEYWORD = re.compile(r"(?<![^-._ \d])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![^-._ \d])", re.I)
_SHARD = re.compile(r"(?!(?:data|dataset|part|shard|chunk)-)([\w.]+)-\d{5}(-of-\d{5}.*)?\.parquet")


class Subset(NamedTuple):
    """What `datasets` calls a config."""

    splits: dict[str, str | None]  # By the path of a file to read.
    patterns: tuple[tuple[str, str | None], ...] = ()  # The card's globs, each with its split.
    card: str = ""
    features: Any = None  # As the card's `dataset_info` describes them.


def subsets_of(paths: Collection[str], tree: Tree, source: Source, context: ReaderContext) -> dict[str, Subset]:
    """The subsets that differ, by name. If the source's `subset` names one, there is only that."""
    card = nearest("readme.md", paths, tree)
    found = (card and _of_card(card, paths, context)) or _of_folders(paths)
    if source.subset in found:
        return {source.subset: found[source.subset]}
    distinct: dict[object, str] = {}
    for name, subset in found.items():
        shared = subset.patterns if None in subset.splits.values() else ()
        distinct.setdefault((tuple(subset.splits.items()), shared), name)
    return {name: found[name] for name in distinct.values()}


def only_subset(subsets: Mapping[str, Subset], source: Source, labelled: int, label_kind: LabelKind | None) -> Subset:
    if len(subsets) == 1 and source.subset in (None, *subsets):
        return next(iter(subsets.values()))

    def remark(subset: Subset) -> str:
        splits = some(sorted(set(filter(None, subset.splits.values())))) or "no splits"
        return f"{counted(len(subset.splits), 'file')}, such as {min(subset.splits)}; {splits}"

    fact = f"has no config {quoted(source.subset)}, but has" if source.subset else "has configs that differ:"
    raise AmbiguousError(
        f"the Hugging Face dataset {fact} {some(map(quoted, subsets), 12)}.",
        [Choice({"subset": name}, remark(subset)) for name, subset in subsets.items()],
        labelled,
        label_kind,
    )


def split_by_patterns(path: str, patterns: Iterable[tuple[str, str | None]]) -> str | None:
    """The split that the globs give a file, or None unless they give exactly one."""
    found = {split for pattern, split in patterns if _matches(path, pattern)}
    return found.pop() if len(found) == 1 else None


def splits_by_names(paths: Iterable[str]) -> dict[str, str | None]:
    places = _places(paths)
    splits = split_names(title for _, title in places.values())
    return {path: splits[title] for path, (_, title) in places.items()}


def split_names(titles: Iterable[str]) -> dict[str, str | None]:
    """The split for each title. Two titles for one standard split, such as `validation` and `eval`, stay separate."""
    found: dict[str, str | None] = {}
    owners: dict[str | None, str] = {}
    for title in sorted(set(titles), key=lambda one: (not one.lower().startswith(names.split_called(one) or ""), one)):
        split = names.split_called(title)
        is_taken = split and owners.setdefault(split, title).lower() != title.lower()
        found[title] = re.sub("[^a-z0-9_]", "_", title.lower())[:100] if is_taken else split
    return found


def nearest(name: str, paths: Collection[str], tree: Tree) -> File | None:
    """The file of this name in the innermost folder that has all of the paths below it."""
    above = names.lineage(posixpath.commonpath([names.folder_of(path) for path in paths]))
    files = (file for folder in above for file in tree.files_in(folder, names.kind_of(name)))
    return next((file for file in files if names.name_of(file.path).lower() == name), None)


def id2label(file: File | None, source: Source, context: ReaderContext) -> dict[int, str]:
    if file is None:
        return {}
    given = load_json(read_file(file), source.encoding, file.path, context.limits.nesting)
    if not (found := _by_number(given)):
        raise DataError(f'{file.path} should give a name for each number, as in {{"0": "cat"}}. Mend it, or remove it.')
    return found


def names_on_card(features: Any, column: str, field: str) -> dict[int, str]:
    """The names of a `class_label` among a card's features: that of the column, or else of the field for the class."""
    for feature in map(mapping, features if isinstance(features, list) else ()):
        if feature.get("name") not in (column, field):
            continue
        for inner in (feature.get(key) for key in ("dtype", "sequence", "list", "struct")):
            given = mapping(mapping(inner).get("class_label")).get("names")
            if found := _by_number(given) or names_on_card(inner, field, field):
                return found
    return {}


def _by_number(given: Any) -> dict[int, str]:
    """Names from a list, or from a mapping of numbers. It is empty if they are anything else."""
    pairs = list(enumerate(given) if isinstance(given, list) else mapping(given).items())
    found = {int(str(key)): values.name(name) for key, name in pairs if re.fullmatch("[0-9]{1,9}", str(key))}
    return dict(sorted(found.items())) if len(found) == len(pairs) and all(found.values()) else {}


def _of_card(card: File, paths: Collection[str], context: ReaderContext) -> dict[str, Subset]:
    text = decode_head(read_range(card, 0, _CARD_BYTES), "utf-8").replace("\r\n", "\n")
    head = re.match(r"\s*---[ \t]*(\n.*?)\n---", text, re.DOTALL)
    if not head or not re.search("\n(configs|dataset_info):", head[1]):
        return {}
    card_data = mapping(load_yaml(head[1].encode(), card.path, context.limits.nesting)[0])
    infos = map(mapping, _listed(card_data.get("dataset_info")))
    features = {values.name(info.get("config_name")) or "default": info.get("features") for info in infos}
    if "configs" not in card_data:
        return {
            name: one._replace(card=card.path, features=features.get(name)) for name, one in _of_folders(paths).items()
        }
    found = {}
    for config in map(mapping, _listed(card_data.get("configs"))):
        folder = names.join(names.folder_of(card.path), values.name(config.get("data_dir")))
        globs = [(posixpath.normpath(names.join(folder, glob)), title) for glob, title in _data_files(config)]
        if own := sorted(path for path in paths if any(_matches(path, glob) for glob, _ in globs)):
            called = split_names(title for _, title in globs)
            patterns = tuple((glob, called[title]) for glob, title in globs if title)
            splits = {path: split_by_patterns(path, patterns) for path in own} if patterns else splits_by_names(own)
            name = values.name(config.get("config_name")) or "default"
            found[name] = Subset(splits, patterns, card.path, features.get(name))
    return found


def _data_files(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each glob of a config, with its split's title if it has one."""
    for entry in _listed(config.get("data_files") or "**"):
        given = entry if isinstance(entry, dict) else {"path": entry}
        by_split = {given.get("split"): given["path"]} if "path" in given else given
        for title, globs in by_split.items():
            yield from ((glob, values.name(title)) for glob in _listed(globs) if isinstance(glob, str))


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _matches(path: str, glob: str) -> bool:
    """Whether a glob matches the file or a folder above it. Only `**` crosses a slash."""
    if "**" in glob:
        return any(fnmatch.fnmatchcase(path, one) for one in (glob, glob.replace("**/", "")))
    steps, wanted = path.split("/"), glob.split("/")
    return len(steps) >= len(wanted) and all(map(fnmatch.fnmatchcase, steps, wanted))


def _of_folders(paths: Collection[str]) -> dict[str, Subset]:
    """The subsets of a dataset with no card. Folders that repeat a split are separate configs, as on the Hub."""
    by_root = defaultdict(list)
    for path, (root, _) in _places(sorted(paths)).items():
        by_root[root].append(path)
    subsets = {root or "default": Subset(splits_by_names(own)) for root, own in by_root.items()}
    splits = [split for subset in subsets.values() for split in set(subset.splits.values()) if split]
    whole = Subset(splits_by_names(sorted(paths)))
    if len(splits) == len(set(splits)) or any(names.name_of(path).lower().startswith("metadata.") for path in paths):
        return {"default": whole}
    return subsets | {_EVERY_FOLDER: whole}


def _places(paths: Iterable[str]) -> dict[str, tuple[str, str]]:
    """For each file, the folder that holds all the splits, and the title of the file's split or ""."""
    places = {path: _place(path) for path in paths}
    roots = {root for root, title in places.values() if _KEYWORD.search(title) or names.split_named(title)}
    for path, (root, title) in places.items():
        above = next((folder for folder in names.lineage(names.folder_of(path)) if folder in roots), None)
        if not title and above is not None:  # Beside `train`, `holdout` is a split too.
            step = names.below(above, path).partition("/")[0].removeprefix("partial-")
            is_named = not step.lower().startswith("metadata.")
            places[path] = above, re.sub(r"([-_]\d+|-of)*\.parquet$", "", step) * is_named
        elif title and root not in roots and len({title for _, title in places.values()}) == 1:
            places[path] = root, title * (names.name_of(root) == "data")
    titles = defaultdict(set)  # A folder such as `images_train` is called `train`, unless there are several.
    for _, title in places.values():
        titles[_keyword(title)].add(title)
    return {
        path: (root, _keyword(title) if len(titles[_keyword(title)]) == 1 and not _is_shard(path, title) else title)
        for path, (root, title) in places.items()
    }


def _place(path: str) -> tuple[str, str]:
    folder, name = names.folder_of(path), names.name_of(path)
    shard = _SHARD.fullmatch(name)
    if shard and _KEYWORD.search(shard[1]):
        return folder.removesuffix(f"/{shard[1]}") if folder != shard[1] else "", shard[1]
    for above in filter(None, names.lineage(folder)):
        title = names.name_of(above)
        if _KEYWORD.search(title) or names.is_list_name(title) or title.startswith("partial-"):
            return names.folder_of(above), re.sub(r"^partial-|(-part|[-_ ])?\d+$", "", title)
    if shard:
        return folder, shard[1]
    if folder and re.fullmatch(r"\d{4}\.parquet", name) and names.folder_of(folder):  # As the Hub converts a dataset.
        return names.folder_of(folder), names.name_of(folder)
    keyword = _KEYWORD.search(name)
    return folder, keyword[1] if keyword else names.split_of_file(path) or ""


def _keyword(title: str) -> str:
    found = _KEYWORD.findall(title)
    return str(found[0][0]) if len(found) == 1 else names.split_in_name(title) or title


def _is_shard(path: str, title: str) -> bool:
    return names.name_of(path).startswith(f"{title}-")
