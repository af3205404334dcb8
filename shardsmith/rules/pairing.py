"""Pairs annotations with images and split lists, in two rounds.

The first groups by bare name, and pairs what has the same path. The second pairs what is left by the name that each
annotation gives its image.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shardsmith import names
from shardsmith.rules.duplicates import split_leak
from shardsmith.rules.listing import apply_lists
from shardsmith.rules.registry import finding, flag, rule, with_findings
from shardsmith.samples import Action, File, ListEntry, Sample
from shardsmith.text import quoted, some

_FEW = 16


class Loose(NamedTuple):
    """An image or an annotation for the second round, or the path of an image that the first has paired."""

    key: str
    item: Sample | str


def name_key(entry: Sample | ListEntry) -> str:
    if isinstance(entry, ListEntry):
        return f"{entry.source}/{entry.steps[-1].casefold()}"
    return entry.id if _is_whole(entry) else _name_key(entry.source, entry.filename)


def pair_by_path(entries: Iterable[Sample | ListEntry]) -> Iterator[Sample | Loose]:
    """The first round, for the entries of one `name_key`."""
    given = []
    for entry in entries:
        if isinstance(entry, Sample) and _is_whole(entry):
            yield entry
        else:
            given.append(entry)
    if not given:
        return
    lines = [entry for entry in given if isinstance(entry, ListEntry)]
    halves, unmatched = apply_lists([entry for entry in given if isinstance(entry, Sample)], lines)
    by_path: dict[str, list[Sample]] = defaultdict(list)
    for half in halves:
        by_path[names.stem_of(half.filename)].append(half)
    for group in by_path.values():
        yield from _pair_one_path([one for one in group if one.image], [one for one in group if not one.image])
    by_line: dict[str, list[ListEntry]] = defaultdict(list)
    for entry in unmatched:
        by_line[names.join(entry.root, *entry.steps)].append(entry)
    yield from (_listed_only(path, found) for path, found in by_line.items())


def _is_whole(sample: Sample) -> bool:
    """Whether a reader gave image and annotation together, so that there is nothing to pair."""
    return sample.image is not None and bool(sample.annotation)


def _pair_one_path(images: list[Sample], labels: list[Sample]) -> Iterator[Sample | Loose]:
    labels = [label for label in labels if images or not label.is_stray]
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
    clues: dict[tuple[str, object], list[str]] = defaultdict(list)
    for path in paths:
        for clue in _clues(path, names.split_of_folder(names.folder_of(path))):
            clues[clue].append(path)
    free: dict[str, list[Sample]] = defaultdict(list)
    for image in sorted(images, key=_image_order):
        free[image.filename].append(image)

    claims: dict[str, list[Sample]] = defaultdict(list)
    for label in labels:
        choices = next((clues[clue] for clue in _clues(label.filename, label.split) if clue in clues), paths)
        if 1 < len(choices) <= _FEW:
            choices = [path for path in choices if names.name_of(path) == label.named] or choices
        if len(choices) == 1 and choices[0] in free and not _in_other_split(label, choices[0]):
            claims[choices[0]].append(label)
        elif label.embedded:
            yield replace(label, image=label.embedded)
        elif len(choices) > 1 and choices[0] in free and choices[1] in free:
            yield image_ambiguous(label, f"it may mean any of {len(choices):,} images, such as {some(choices[:2])}")
        else:
            yield image_missing(label)
    is_doubtful = sum(map(len, claims.values())) < len(labels)
    for path, candidates in free.items():
        if path in claims:
            yield filename_mismatch(
                _paired(claims[path], candidates), expected=claims[path][0].filename if len(claims[path]) == 1 else ""
            )
        else:
            # One of the annotations that found no image may be this one's, so it is not known to be background.
            yield from (replace(image, is_background=image.is_background and not is_doubtful) for image in candidates)


@rule(Action.NOTED)
def filename_mismatch(sample: Sample, expected: str = "") -> Sample:
    """An annotation names another image than the one it is paired with, or its image is not where it should be.

    An annotation goes with the image of its own name. Where there is none, it goes with the image that it names,
    if only one has that name and no annotation of its own. Check that the boxes fit the picture.
    """
    if expected:
        return flag(
            sample, filename_mismatch, f"there is no {expected}; paired with {sample.filename}", sample.annotation
        )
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


def _listed_only(path: str, entries: Sequence[ListEntry]) -> Sample:
    first = min(entries, key=lambda entry: (entry.file, entry.line))
    sample = Sample(first.source, path, splits=names.by_precedence(entry.split for entry in entries))
    message = f"there is neither an image nor an annotation for {quoted('/'.join(first.steps))}"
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
    alike = [image for image in images if names.name_of(image.filename).casefold() == name.casefold()]
    return [image for image in alike if names.name_of(image.filename) == name] or alike


def _clues(path: str, split: str | None) -> list[tuple[str, object]]:
    """What a path that leads nowhere may share with the right one, the most telling first."""
    folder = names.folder_of(path)
    return [("folder", folder), ("parent", names.name_of(folder)), *([("split", split)] if split else [])]


def _image_order(image: Sample) -> tuple[str, str]:
    return image.filename, image.image.uri if isinstance(image.image, File) else ""


def _name_key(source: str, path: str) -> str:
    return f"{source}/{names.stem_of(names.name_of(path)).casefold()}"


def _in_other_split(label: Sample, path: str) -> bool:
    return names.splits_differ(*(names.split_of_folder(names.folder_of(one)) for one in (label.filename, path)))
