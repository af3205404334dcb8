"""Pairs annotations with images and split lists, in two rounds.

The first groups by path less extension, and settles nearly everything. The second groups what is left by bare name.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shardsmith.rules.duplicates import split_leak
from shardsmith.rules.registry import finding, flag, rule, with_findings
from shardsmith.samples import Action, File, ListEntry, Sample
from shardsmith.sources import names
from shardsmith.text import quoted, some


class Loose(NamedTuple):
    """An image or an annotation for the second round, or the path of an image that the first has paired."""

    key: str
    item: Sample | str


def path_key(entry: Sample | ListEntry) -> str:
    return f"{entry.source}/{entry.stem if isinstance(entry, ListEntry) else names.stem_of(entry.filename)}"


def pair_by_path(entries: Iterable[Sample | ListEntry]) -> Iterator[Sample | Loose]:
    """The first round, for the entries of one `path_key`."""
    images: list[Sample] = []
    labels: list[Sample] = []
    listed: list[ListEntry] = []
    for entry in entries:
        if isinstance(entry, ListEntry):
            listed.append(entry)
        else:
            (images if entry.image else labels).append(entry)
    primary = [entry for entry in listed if not entry.secondary]
    if not images and not labels:
        if primary:
            yield _listed_only(primary)
        return
    if listed:
        splits = names.by_precedence(entry.split for entry in primary or listed)
        images = [replace(image, splits=splits) for image in images]
        labels = [replace(label, splits=splits) for label in labels]

    images.sort(key=_image_order)
    claims: dict[str, list[Sample]] = defaultdict(list)
    for label in labels:
        claims[next((image.filename for image in _called(label.named, images)), "")].append(label)
    undecided = claims.pop("", [])
    free = [image for image in images if image.filename not in claims]
    matches = [(claimants, [one for one in images if one.filename == path]) for path, claimants in claims.items()]
    if undecided and free:
        matches.append((undecided, free))
    else:
        yield from (Loose(_name_key(half.source, half.named or half.filename), half) for half in (*undecided, *free))
    for claimants, candidates in matches:
        yield filename_mismatch(_paired(claimants, candidates))
        yield from (Loose(_name_key(image.source, image.filename), image.filename) for image in candidates)


def pair_by_name(items: Iterable[Sample | str]) -> Iterator[Sample]:
    """The second round, for the items of one `Loose.key`."""
    images: list[Sample] = []
    labels: list[Sample] = []
    taken: list[str] = []
    for item in items:
        if isinstance(item, str):
            taken.append(item)
        else:
            (images if item.image else labels).append(item)
    paths = sorted([*taken, *(image.filename for image in images)])
    in_folder: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        in_folder[names.folder_of(path)].append(path)
    free: dict[str, list[Sample]] = defaultdict(list)
    for image in sorted(images, key=_image_order):
        free[image.filename].append(image)

    claims: dict[str, list[Sample]] = defaultdict(list)
    for label in labels:
        near = in_folder.get(names.folder_of(label.filename), [])
        choices = [path for path in near if names.name_of(path) == label.named] or near or paths
        if len(choices) == 1 and choices[0] in free and not _in_other_split(label, choices[0]):
            claims[choices[0]].append(label)
        elif len(choices) > 1 and choices[0] in free and choices[1] in free:
            yield image_ambiguous(label, f"it may mean any of {len(choices):,} images, such as {some(choices[:2])}")
        else:
            yield image_missing(label)
    for path, candidates in free.items():
        if path in claims:
            yield filename_mismatch(_paired(claims[path], candidates), moved=True)
        else:
            yield from candidates


@rule(Action.NOTED)
def filename_mismatch(sample: Sample, *, moved: bool = False) -> Sample:
    """An annotation names another image than the one it is paired with, or its image is not where it should be.

    An annotation goes with the image of its own name. Where there is none, it goes with the image that it names,
    if only one has that name and no annotation of its own. Check that the boxes fit the picture.
    """
    if moved:
        return flag(sample, filename_mismatch, f"paired by name with {sample.filename}", sample.annotation)
    if sample.named and names.stem_of(sample.named) != names.stem_of(names.name_of(sample.filename)):
        message = f"it names {quoted(sample.named)}; paired with {sample.filename}, which has its own name"
        return flag(sample, filename_mismatch, message, sample.annotation)
    return sample


@rule(Action.QUARANTINED)
def image_ambiguous(sample: Sample, why: str) -> Sample:
    """Several images or annotations could belong together, and neither names nor sizes decide.

    Remove the copy that is not meant, or have the annotation name its image with the extension.
    """
    return flag(sample, image_ambiguous, why, sample.annotation)


@rule(Action.QUARANTINED)
def image_missing(sample: Sample) -> Sample:
    """An annotation or a split list names an image that the source does not have.

    Restore the image, or remove the annotation and the line in the list.
    """
    return flag(sample, image_missing, f"there is no image {sample.filename}", sample.annotation)


def _listed_only(entries: Sequence[ListEntry]) -> Sample:
    first = min(entries, key=lambda entry: (entry.file, entry.line))
    sample = Sample(first.source, first.stem, splits=names.by_precedence(entry.split for entry in entries))
    message = f"there is neither an image nor an annotation for {quoted(first.stem)}"
    return with_findings(sample, finding(image_missing, message, first.file, str(first.line)))


def _paired(labels: list[Sample], images: Sequence[Sample]) -> Sample:
    splits = names.by_precedence(split for half in (*labels, *images) for split in half.splits)
    labels = sorted(labels, key=lambda label: (label.split not in splits[:1], label.annotation, label.named))
    rivals = tuple(image.image for image in images[1:] if isinstance(image.image, File))
    sample = replace(labels[0], filename=images[0].filename, image=images[0].image, rivals=rivals, splits=splits)
    if len(labels) > 1 and labels[1].split in (sample.split, None):
        return image_ambiguous(sample, f"{labels[1].annotation} labels {sample.filename} too")
    if len(splits) > 1:
        message = f"it is in {' and '.join(splits)}; written to {splits[0]} only"
        return flag(sample, split_leak, message, action=Action.REPAIRED)
    return sample


def _called(name: str, images: Sequence[Sample]) -> list[Sample]:
    return [image for image in images if names.name_of(image.filename) == name]


def _image_order(image: Sample) -> tuple[str, str]:
    return image.filename, image.image.uri if isinstance(image.image, File) else ""


def _name_key(source: str, path: str) -> str:
    return f"{source}/{names.stem_of(names.name_of(path)).casefold()}"


def _in_other_split(label: Sample, path: str) -> bool:
    here, there = (names.split_of_folder(names.folder_of(one)) for one in (label.filename, path))
    return bool(here and there and here != there)
