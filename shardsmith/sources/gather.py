"""Finds the files of a source. The settings `annotations` and `images` can narrow or extend them."""

import dataclasses
import fnmatch
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from shardsmith.config.model import Config, Source
from shardsmith.errors import ConfigError
from shardsmith.io import storage
from shardsmith.model.samples import File
from shardsmith.sources import archives, mask_names, name_encodings
from shardsmith.sources.tree import Tree, list_files
from shardsmith.strings import names
from shardsmith.strings.text import normal_path
from shardsmith.tfrecord import label_maps
from shardsmith.tfrecord.reading import holds_records, is_named_as_records


def list_source(source: Source, config: Config, cache: str, scratch: str, *, needs_masks: bool) -> Tree:
    """Lists a source without the exports inside it. A bucket is listed in no order, so they are taken out last."""
    markers: list[File] = []
    passed_over = Counter[tuple[str, str]]()

    def noting_markers() -> Iterator[File]:
        for file in _source_files(source, config, cache, passed_over, needs_masks):
            markers.extend([file] if file.path.endswith(f"/{names.EXPORT_MARKER}") else [])
            yield file

    tree = list_files(noting_markers(), scratch)
    # A later pass may have taken the pictures of such a folder as masks.
    left_out = {key: count for key, count in passed_over.items() if key[0] != names.IMAGE or not tree.count(*key[::-1])}
    tree = dataclasses.replace(tree, left_out=left_out)
    if not (exports := {names.folder_of(one.path) for one in markers if not _is_meant(one, source, tree)}):
        return tree
    others = (file for file in tree.listing.files() if exports.isdisjoint(names.lineage(names.folder_of(file.path))))
    if not (tree := list_files(others, f"{scratch}-without-exports")).files:
        raise ConfigError(
            f"{source.path} holds nothing but the export in {min(exports)}/. To build from that, name its own folder."
        )
    return dataclasses.replace(tree, exports=tuple(sorted(exports)), left_out=left_out)


def _is_meant(marker: File, source: Source, tree: Tree) -> bool:
    """Whether an export is the source itself: the settings name it, or it is all that the source's archive holds."""
    folder = names.folder_of(marker.path)
    if marker.offset is not None and all(folder in names.lineage(other) for other in tree.folders):
        return True
    place = posixpath.dirname(marker.uri) if marker.offset is None else f"{source.path}/{folder}"
    return any(f"{named}/".startswith(f"{place}/") for named in (*source.annotations, source.images) if named)


def _source_files(
    source: Source, config: Config, cache: str, passed_over: Counter[tuple[str, str]], needs_masks: bool
) -> Iterator[File]:
    """Streams a source's files, and counts by kind and folder those that the settings leave out.

    A file outside the source gets its own folder's name as the start of its path.
    """
    named = [*source.annotations, *filter(None, [source.images])]
    unmatched = set(named)
    has_pictures = not any(
        names.extension_of(one) in ("csv", "tsv", "txt", "json", "xml") for one in source.annotations
    )
    has_labels = has_masks = False
    for place, file in _all_files(source, config, cache):
        if place in (source.metadata, config.corrections) and place not in source.annotations:
            continue  # A reader could take it for a table of labels.
        if file.link_fault and names.may_be_folder(file.path):
            wanted = [pattern for pattern in named if _matches(place, pattern)]
            is_kept = not (source.images and source.annotations)
            if not {file.path, f"{source.name}/{file.path}"}.isdisjoint(config.exclude):
                continue
        elif names.kind_of(file.path) == names.IMAGE:
            wanted = [source.images] if source.images and _matches(place, source.images) else []
            is_kept = not source.images
            has_masks = has_masks or (not (wanted or is_kept) and _is_named_as_mask(file.path))
        else:
            has_labels = has_labels or _may_hold_labels(file.path)
            wanted = [pattern for pattern in source.annotations if _matches(place, pattern)]
            is_kept = (
                not source.annotations
                or names.is_side_file(file.path)
                or (has_pictures and names.is_mask_table(file.path))
            )
            if names.may_be_image(file.path):
                is_kept |= not source.images or _matches(place, source.images)
        unmatched.difference_update(wanted)
        if wanted or is_kept:
            yield file
        else:
            passed_over[names.kind_of(file.path), names.folder_of(file.path)] += 1
    wants_masks = source.format == "masks" or (needs_masks and has_masks and not source.format)
    # Annotations that are pictures are masks. They are found in a second pass, since only now is that known.
    if of_masks := [one for one in source.annotations if one in unmatched or wants_masks]:
        for place, file in _all_files(source, config, cache, with_masks=True):
            wanted = [pattern for pattern in of_masks if _matches(place, pattern)]
            is_new = source.images and not _matches(place, source.images)
            if wanted and names.kind_of(file.path) == names.IMAGE:
                unmatched.difference_update(wanted)
                yield from [file] if is_new else []
    if source.images and not source.annotations and source.format in (None, "masks"):
        is_all_masks = bool(source.format) or not (has_labels or _matches(source.images, source.path))
        if has_masks or is_all_masks:
            yield from _possible_masks(source, config, cache, with_jpegs=bool(source.format) or not has_labels)
    if pattern := min(unmatched, default=None):
        setting = "images" if pattern == source.images else "annotations"
        raise ConfigError(f"`{setting}`: there are no {setting} at {pattern}. Check the path.")


def _possible_masks(source: Source, config: Config, cache: str, *, with_jpegs: bool) -> Iterator[File]:
    """The source's pictures outside `images`, whatever they are called, unless they are plainly other images."""
    assert source.images
    split = names.split_of_folder(source.images) if _matches(source.images, source.path) else None
    for place, file in _own_files(source, config, cache):
        if names.kind_of(file.path) == names.IMAGE and not _matches(place, source.images):
            folder = names.folder_of(file.path)
            is_image = mask_names.is_named_for_images(names.name_of(folder)) or (_is_jpeg(file.path) and not with_jpegs)
            is_wanted = _is_named_as_mask(file.path) or not is_image
            if is_wanted and not names.splits_differ(split, mask_names.split_of(folder)):
                yield file


def _is_named_as_mask(path: str) -> bool:
    """Whether a picture's path suggests that it is a mask.

    A JPEG needs a clearer hint, since one in a folder called `mask` is more likely a photograph of that class.
    """
    folder = names.folder_of(path)
    if _is_jpeg(path):
        return mask_names.is_clear_mask_folder(folder) and mask_names.mask_step(folder) == names.name_of(folder)
    return bool(mask_names.mask_step(folder)) or mask_names.has_mask_word(names.name_of(path))


def _is_jpeg(path: str) -> bool:
    return names.IMAGE_FORMATS[names.extension_of(path)] == "JPEG"


def _may_hold_labels(path: str) -> bool:
    is_text = names.kind_of(path) in ("csv", "tsv", "txt", "json", "jsonl", "xml")
    return is_text and not (names.is_side_file(path) or names.is_mask_table(path))


def is_named_image(file: File, source: Source) -> bool:
    """Whether `images` covers a file. Without that setting, every picture may be an image."""
    return not source.images or any(_matches(one, source.images) for one in (file.uri, f"{source.path}/{file.path}"))


def is_named_annotation(file: File, source: Source) -> bool:
    places = (file.uri, f"{source.path}/{file.path}")
    return any(_matches(place, pattern) for place in places for pattern in source.annotations)


def unpacked_folders(config: Config, cache: str) -> set[str]:
    """The folders of the cache into which the present archives are unpacked."""
    found = ((storage.find(source.path), source.encoding_of_names) for source in config.sources)
    return {archives.unpacked_folder(entry, cache, encoding) for entry, encoding in found if entry}


def _all_files(source: Source, config: Config, cache: str, *, with_masks: bool = False) -> Iterator[tuple[str, File]]:
    """Each file, with the address by which a user would name it."""
    tops = set()
    for place, file in _own_files(source, config, cache):
        tops.add(file.path.partition("/")[0] if "/" in file.path else "")
        yield place, file
    outside: dict[str, list[str]] = {}
    for pattern in source.annotations:
        if not _matches(pattern, source.path):
            root = pattern if storage.find(pattern) or storage.is_folder(pattern) else names.before_wildcard(pattern)
            outside.setdefault(posixpath.dirname(root), []).append(root)
    mounts = [(parent, _annotations_only(parent, roots, source, with_masks)) for parent, roots in outside.items()]
    if source.images and not _matches(source.images, source.path):
        mounts.insert(0, (source.images, _images_only(source)))
    for root, skip in mounts:
        top = normal_path(posixpath.basename(root))
        while top in tops:
            top += "~"
        tops.add(top)
        for file in _folder_files(root, config.out, source.encoding_of_names, skip):
            yield file.uri, replace(file, path=f"{top}/{file.path}")


def _own_files(source: Source, config: Config, cache: str) -> Iterator[tuple[str, File]]:
    single = storage.find(source.path)
    if single is None:
        own = _folder_files(source.path, config.out, source.encoding_of_names, lambda uri: False)
        yield from ((file.uri, file) for file in own)
        return
    folder = archives.unpacked_folder(single, cache, source.encoding_of_names)
    files = archives.unpacked_files(folder)
    if names.kind_of(single.uri) == "parquet":
        yield single.uri, File(normal_path(posixpath.basename(single.uri)), *single)
        return
    if files is None and (is_named_as_records(single.uri) or holds_records(File("", *single))):
        for entry in filter(None, (single, label_maps.beside(single.uri, [single.uri]))):
            yield entry.uri, File(normal_path(posixpath.basename(entry.uri)), *entry)
        return
    for file in files or archives.unpack(single, folder, source.encoding_of_names, config.limits.archive_expansion):
        yield f"{source.path}/{file.path}", file


def _folder_files(root: str, out: str, encoding: str, also_skip: Callable[[str], bool]) -> Iterator[File]:
    """The files below a folder, except hidden and system files and the dataset's own output."""
    output, real_root = storage.real(out), storage.real(root)

    def skip(uri: str) -> bool:
        # A link may lead into a hidden folder. Only names inside the source make a file hidden.
        is_hidden_or_system = uri.startswith((root, real_root)) and names.is_hidden_or_system(names.name_of(uri))
        return uri == output or is_hidden_or_system or also_skip(uri)

    yield from name_encodings.files_on_disk(root, lambda: storage.walk(root, skip), encoding)


def _annotations_only(parent: str, roots: list[str], source: Source, with_masks: bool) -> Callable[[str], bool]:
    """A test that skips all of `parent` but the named annotations, and the class names and split lists beside them."""

    def skip(uri: str) -> bool:
        is_beside = posixpath.dirname(uri) == parent and uri not in roots
        is_class_or_split_list = names.is_side_file(names.name_of(uri)) or names.name_of(uri).lower() == "imagesets"
        is_other_image = source.images is not None and not with_masks and names.kind_of(uri) == names.IMAGE
        return (is_beside and not is_class_or_split_list) or is_other_image or uri == source.path

    return skip


def _images_only(source: Source) -> Callable[[str], bool]:
    def skip(uri: str) -> bool:
        is_label_file = names.kind_of(uri) in ("xml", "json", "txt", "csv", "yaml")
        return uri == source.path or (is_label_file and names.name_of(uri) != names.EXPORT_MARKER)

    return skip


def _matches(place: str, pattern: str) -> bool:
    """Whether a place is the pattern itself, lies below it, or fits it as a glob."""
    if f"{place}/".startswith(f"{pattern}/"):
        return True
    globs = (pattern, f"{pattern}/*", pattern.replace("/**/", "/"))
    return names.before_wildcard(pattern) != pattern and any(fnmatch.fnmatchcase(place, glob) for glob in globs)
