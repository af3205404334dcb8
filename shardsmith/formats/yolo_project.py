"""The files that describe a YOLO dataset: `data.yaml`, `obj.data`, `obj.names` and `classes.txt`."""

import functools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import xxhash

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import values
from shardsmith.formats.folder_pairs import FolderPairs
from shardsmith.formats.layout import AmbiguousError, Choice, ReaderContext, UnusableError
from shardsmith.formats.limits import shortened
from shardsmith.formats.list_lines import SplitList
from shardsmith.io.files import read_file, read_range
from shardsmith.model.samples import File, LabelKind, MissingSplit, Pose
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.parsing import load_yaml
from shardsmith.strings.text import decode, decode_head, normal_path, quoted, some

_MAX_BYTES = 4 << 20
_SAME_SIZE = 4


class ClassFile(NamedTuple):
    file: str
    names: dict[int, str]
    keypoints: tuple[int, int] = (0, 0)  # The number of points, and of values for each point.
    poses: Mapping[
        int | None, Pose | None
    ] = {}  # By class. The key None is for the classes that have no keypoint names.


class Project(NamedTuple):
    classes_for: dict[str, ClassFile]
    split_folders: dict[str, tuple[str, ...]]
    lists: dict[str, SplitList]
    missing_splits: tuple[MissingSplit, ...]
    notes: tuple[str, ...]
    side_files: frozenset[str]


def describe(tree: Tree, source: Source, context: ReaderContext, pairs: FolderPairs) -> Project:
    """Reads the classes and the splits of a YOLO dataset. Each label folder uses the nearest file of classes."""
    candidates = [file for file in tree.files_of("yaml", "yml", "names", "labels", "txt") if _names_classes(file)]
    by_folder: dict[str, list[File]] = defaultdict(list)
    for file in candidates:
        by_folder[names.folder_of(file.path)].append(file)
    settings: dict[str, dict[str, Any]] = {}
    read: dict[str, ClassFile] = {}
    classes_for, by_home = {}, dict[str | None, ClassFile]()
    for folder in pairs.folders:
        levels = [level for level in names.lineage(folder) if level in by_folder]
        if (nearest := next(iter(levels), None)) not in by_home:
            # A `data.yaml` applies to the whole dataset, even if labelImg has left a `classes.txt` among the labels.
            yamls = (list(filter(_is_yaml, by_folder[level])) for level in levels)
            choices = next(filter(None, yamls), candidates if nearest is None else by_folder[nearest])
            choices = [file for file in choices if _is_named(file, source)] or choices
            choices = [file for file in choices if names.name_of(file.path).lower() == "data.yaml"] or choices
            for file in choices:
                if file.path not in read:
                    read[file.path] = _classes(file, source, context, settings)
            if len(choices) > 1 and len({tuple(read[file.path].names.items()) for file in choices}) > 1:
                fact = f"{some(file.path for file in choices)} name different classes for {names.shown(folder)}"
                options = (
                    _choice(read[file.path], [*pairs.folders, file.path])
                    for file in sorted(choices, key=lambda file: file.path)
                )
                raise AmbiguousError(f"{fact}.", options, pairs.labelled, LabelKind.SHAPES)
            by_home[nearest] = (
                read[choices[0].path] if choices else ClassFile("", dict(enumerate(context.class_names.values())))
            )
        classes_for[folder] = by_home[nearest]
    _refuse_rival_projects(tree, pairs, classes_for)
    used = {classes.file for classes in classes_for.values()}
    described = {path: fields for path, fields in settings.items() if path in used}
    for file in tree.files_of("data") if not described else ():
        text = decode(read_range(file, 0, _MAX_BYTES), source.encoding, file.path) if _is_darknet_data(file) else ""
        described[file.path] = dict(
            re.findall(r"^\s*(\w+)\s*=\s*(.*?)\s*$", "\n".join(text.splitlines()), re.MULTILINE)
        )
    notes = [
        f"Left unused: `flip_idx` in {path}, since it does not give a point's index for each point of `kpt_shape`."
        for path, fields in described.items()
        if fields.get("flip_idx") and path in read and not (read[path].poses.get(None) or Pose()).flip_idx
    ]
    if any(not classes.names for classes in classes_for.values()):
        notes.append("No file names the classes, so they are named by number. List their names in labels.classes.")
    splits = _splits(tree, described if source.uses_own_splits else {}, pairs)
    side_files = frozenset(filter(None, used)) | {path for path, fields in described.items() if fields}
    return Project(classes_for, *splits, tuple(notes), side_files)


def _is_named(file: File, source: Source) -> bool:
    return not {file.uri, f"{source.path}/{file.path}"}.isdisjoint(source.annotations)


def _choice(classes: ClassFile, paths: Iterable[str]) -> Choice:
    named = sorted(path or "*.txt" for path in paths)
    return Choice({"annotations": named}, f"{classes.file}, with the classes {some(classes.names.values())}")


def _refuse_rival_projects(tree: Tree, pairs: FolderPairs, classes_for: dict[str, ClassFile]) -> None:
    """Stops if projects with different class files hold copies of the same images. A few per folder are compared."""
    if len({classes.file for classes in classes_for.values()}) < 2:
        return
    owners = {images: classes_for[labels] for labels, images in pairs.folders.items() if images in tree.folders}
    probes: dict[int, list[File]] = defaultdict(list)
    for file in (file for images in owners for file in tree.folders[images].examples[names.IMAGE] if file.size):
        probes[file.size].append(file)

    # Uncompressed images all have one size, so among many of a size only those of one name are read.
    def key_of(file: File) -> tuple[int, str]:
        return file.size, "" if len(probes.get(file.size, ())) < _SAME_SIZE else names.name_of(file.path)

    alike: dict[tuple[int, str], dict[str, list[File]]] = defaultdict(lambda: defaultdict(list))  # Then by classes.
    for file in (file for files in probes.values() for file in files):
        alike[key_of(file)][owners[names.folder_of(file.path)].file].append(file)

    @functools.cache
    def by_content(key: tuple[int, str]) -> dict[bytes, list[File]]:
        found = defaultdict(list)
        for probe in (file for files in alike[key].values() for file in files):
            found[xxhash.xxh3_128_digest(read_file(probe))].append(probe)
        return found

    shared: Counter[tuple[str, str]] = Counter()
    for file in tree.listing.files():
        theirs, key = names.folder_of(file.path), key_of(file)
        if theirs not in owners or all(other == owners[theirs].file for other in alike.get(key, ())):
            continue
        for probe in by_content(key).get(xxhash.xxh3_128_digest(read_file(file)), ()):
            if owners[ours := names.folder_of(probe.path)].file == owners[theirs].file:
                continue
            shared[ours, theirs] += 1
            is_leak = names.splits_differ(*map(names.split_of_folder, (ours, theirs)))
            is_leak &= not owners[ours].file.lower().endswith((".yaml", ".yml"))
            is_most = 2 * shared[ours, theirs] > len(tree.folders[ours].examples[names.IMAGE])
            if not is_leak and (is_most or owners[ours].names != owners[theirs].names):
                first, second = sorted((owners[ours].file, owners[theirs].file))
                projects: dict[str, list[str]] = defaultdict(list)
                for folder, classes in sorted(classes_for.items()):
                    projects[classes.file].append(folder)
                raise AmbiguousError(
                    f"{first} and {second} are two YOLO projects that label the same images, such as {probe.path} and "
                    f"{file.path}.",
                    (_choice(classes_for[folders[0]], folders) for folders in projects.values()),
                    pairs.labelled,
                    LabelKind.SHAPES,
                )


def _is_yaml(file: File) -> bool:
    return names.extension_of(file.path) in ("yaml", "yml")


def _is_darknet_data(file: File) -> bool:
    return re.search(r"classes\s*=", decode_head(read_range(file, 0, 4096), "utf-8")) is not None


def _names_classes(file: File) -> bool:
    if file.size > _MAX_BYTES:
        if names.name_of(file.path).lower() in ("data.yaml", "classes.txt") or file.path.endswith(".names"):
            raise UnusableError(f"{file.path} is larger than 4 MiB, the most for a file of classes. Mend it.")
        return False
    if _is_yaml(file):
        has_names = re.search(
            r"""(?:^|[\r\n{,])\s*["']?(names|nc)["']?\s*:""", decode_head(read_range(file, 0, file.size), "utf-8")
        )
        return has_names is not None or names.name_of(file.path).lower() == "data.yaml"
    return names.extension_of(file.path) != "txt" or names.name_of(file.path).lower() in names.CLASS_LISTS


def _classes(file: File, source: Source, context: ReaderContext, settings: dict[str, dict[str, Any]]) -> ClassFile:
    listed: Any
    shape = [0.0, 0.0]
    if _is_yaml(file):
        content = decode(read_file(file), source.encoding, file.path).encode()
        fields = load_yaml(content, file.path, context.limits.nesting)[0]
        if not isinstance(fields, dict):
            raise DataError(f"{file.path} holds no settings. It needs `names:`, and `train:` and `val:` for splits.")
        settings[file.path], listed = fields, fields.get("names")
        if fields.get("kpt_shape") is not None:
            shape = values.numbers(fields["kpt_shape"]) or []
            if len(shape) != 2 or not 0 < shape[0] < 100_000 or shape[1] not in (2, 3):
                raise DataError(f"{file.path}: `kpt_shape` should be the number of points and 2 or 3, as in [17, 3].")
        listed = listed if listed is not None else list(context.class_names.values())
    else:
        listed = [line for line in decode(read_file(file), source.encoding, file.path).splitlines() if line.strip()]
    items = list(
        listed.items() if isinstance(listed, dict) else enumerate(listed) if isinstance(listed, list) else [("", "")]
    )
    table = {str(index): values.name(name) for index, name in items}
    if not all(re.fullmatch("[0-9]{1,9}", index) and name for index, name in table.items()):
        raise DataError(
            f"{file.path}: `names` should be a list of names, or lines such as `0: cat`. Put null in quotes."
        )
    classes, points = {int(index): name for index, name in table.items()}, int(shape[0])
    poses = _poses(settings[file.path], classes, points) if points else {}
    return ClassFile(file.path, classes, (points, int(shape[1])), poses)


def _poses(fields: dict[str, Any], classes: dict[int, str], points: int) -> dict[int | None, Pose | None]:
    """The pose of each class. `kpt_names` has a list for each class, by number or name, or one list for all."""
    given = fields.get("kpt_names")
    pose = functools.partial(
        values.pose, skeleton=fields.get("skeleton"), flip_idx=fields.get("flip_idx"), count=points
    )
    by_class = {values.name(key): listed for key, listed in values.mapping(given).items()}
    own = {number: by_class.get(str(number), by_class.get(name)) for number, name in classes.items()}
    poses: dict[int | None, Pose | None] = {number: pose(listed) for number, listed in own.items() if listed}
    return poses | {None: pose(given)}


def _splits(
    tree: Tree, described: dict[str, dict[str, Any]], pairs: FolderPairs
) -> tuple[dict[str, tuple[str, ...]], dict[str, SplitList], tuple[MissingSplit, ...]]:
    image_folders = {above for folder in tree.having(names.IMAGE) for above in names.lineage(folder)}
    above_labels = {above for folder in pairs.folders for above in names.lineage(folder)}
    by_split: dict[str | None, list[str]] = defaultdict(list)
    for folder in pairs.folders.values():
        by_split[names.split_of_folder(folder)].append(folder)
    unclaimed = dict(by_split)
    claims: dict[str, set[str]] = defaultdict(set)
    lists: dict[str, SplitList] = {}
    missing = []
    for file, fields in described.items():
        home = names.folder_of(file)
        root = home if home in above_labels else ""
        for key, given in fields.items():
            if not given or (split := names.split_named(str(key))) is None:
                continue
            for entry in map(values.name, given if isinstance(given, list) else [given]):
                places = _places(home, values.name(fields.get("path")), entry)
                if entry.lower().endswith(".txt") and (found := [path for path in places if _has_text(tree, path)]):
                    lists[found[0]] = SplitList((split,), root)
                    continue
                places = [pairs.folders.get(path, path) for path in places]
                folders = [path for path in places if path in image_folders][:1]
                # The folder may have been renamed, as from `valid` to `val`.
                for folder in folders or unclaimed.pop(split, []):
                    claims[folder].add(split)
                if not (folders or split in by_split):
                    missing.append(MissingSplit(f"{split} is at {quoted(entry)}, which is not in the source", file))
    return {folder: names.by_precedence(splits) for folder, splits in claims.items()}, lists, tuple(missing)


def _places(start: str, root: str, entry: str) -> list[str]:
    """The paths that an entry may mean, the likeliest first. It may have been written for another machine."""
    steps = [step for step in shortened(normal_path(entry)).split("/") if step not in ("", ".")]
    last = max((at for at, step in enumerate(steps) if names.split_in_name(step)), default=len(steps) - 1)
    tails = ["/".join(steps[at:]) for at in range(max(last, 0) + 1)]
    starts = (names.join(start, normal_path(root)), start, names.folder_of(start))
    paths = (posixpath.normpath(names.join(base, tail) or ".") for tail in tails for base in starts)
    return ["" if path == "." else path for path in paths]


def _has_text(tree: Tree, path: str) -> bool:
    return any(file.path == path for file in tree.files_in(names.folder_of(path), "txt"))
