"""Pairs annotations with images and split lists, in two rounds.

The first round pairs an annotation with the image at the path where its reader expects one, whatever the extension.
The second pairs what is left over by the name that each annotation gives for its image. Nothing is judged here: what
was irregular is noted for the rules.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shardsmith.examine.list_matching import apply_lists
from shardsmith.model.samples import (
    NO_ANNOTATION,
    Annotation,
    ClassMask,
    File,
    ListedMask,
    ListedSample,
    ListEntry,
    PairedSample,
)
from shardsmith.strings import names
from shardsmith.strings.text import some

_FEW = 16


class Leftover(NamedTuple):
    """An image or an annotation for the second round; or the path of an image that the first round has paired."""

    key: str
    item: ListedSample | str


Listed = ListedSample | ListedMask | ListEntry


def pairing_key(entry: Listed) -> str:
    """Entries that may belong together have the same key: the file's name, without folder, extension or case."""
    if isinstance(entry, ListEntry):
        return f"{entry.source}/{entry.steps[-1].casefold()}"
    if isinstance(entry, ListedMask):
        return _name_key(entry.source, entry.image or entry.class_mask.file)
    is_complete = entry.image and entry.annotation and not entry.needs_list
    return entry.id if is_complete else _name_key(entry.source, entry.filename)


def leftover_key(sample: ListedSample) -> str | None:
    """The key under which an annotation goes to the second round, if the first finds no image for it."""
    return None if sample.image else _name_key(sample.source, _annotation(sample).image_name or sample.filename)


def pair_by_path(entries: Iterable[Listed]) -> Iterator[PairedSample | Leftover]:
    """The first round, for the entries that have one `pairing_key`."""
    results = list(_first_round(entries))
    yield from (one for one in results if isinstance(one, Leftover))
    yield from _with_unique_ids([one for one in results if not isinstance(one, Leftover)])


def pair_by_name(items: Sequence[ListedSample | str]) -> list[PairedSample]:
    """The second round, for the items that have one `Leftover.key`."""
    return _with_unique_ids(list(_second_round(items)))


def _first_round(entries: Iterable[Listed]) -> Iterator[PairedSample | Leftover]:
    samples, lines, masks = [], [], {}
    for entry in entries:
        if isinstance(entry, ListEntry):
            lines.append(entry)
        elif isinstance(entry, ListedMask):
            masks[entry.class_mask.file] = entry.class_mask
        elif entry.image and entry.annotation and not entry.needs_list:
            yield _as_paired(entry)
        else:
            samples.append(entry)
    samples, unmatched = apply_lists([_with_mask(one, masks) for one in samples] if masks else samples, lines)
    by_path: dict[str, list[ListedSample]] = defaultdict(list)
    for sample in samples:
        if sample.image and sample.annotation:
            yield _as_paired(sample)
        else:
            by_path[names.stem_of(sample.filename)].append(sample)
    for group in by_path.values():
        yield from _pair_one_path([one for one in group if one.image], [one for one in group if not one.image])
    by_line: dict[str, list[ListEntry]] = defaultdict(list)
    for line in unmatched:
        by_line[names.join(line.root, *line.steps)].append(line)
    for path, found in by_line.items():
        first = min(found, key=lambda line: (line.file, line.line))
        yield PairedSample(first.source, path, names.by_precedence(line.split for line in found), list_entry=first)


def _with_mask(sample: ListedSample, masks: Mapping[str, ClassMask]) -> ListedSample:
    """Gives an annotation the class mask that it names."""
    annotation = _annotation(sample)
    if not (mask := annotation.class_mask and masks.get(annotation.class_mask.file)):
        return sample
    return replace(sample, annotation=replace(annotation, class_mask=mask, declared_size=mask.size))


def _pair_one_path(images: list[ListedSample], labels: list[ListedSample]) -> Iterator[PairedSample | Leftover]:
    labels = [label for label in labels if images or not label.is_stray]
    images.sort(key=_image_order)
    claims: dict[str, list[ListedSample]] = defaultdict(list)
    for label in labels:
        claims[next((image.filename for image in _called(_annotation(label).image_name, images)), "")].append(label)
    undecided = claims.pop("", [])
    free = [image for image in images if image.filename not in claims]
    matches = [(claimants, [one for one in images if one.filename == path]) for path, claimants in claims.items()]
    if undecided and free:
        usual = [one for one in free if names.kind_of(one.filename) == names.IMAGE] or free  # a.jpg wins over a.jpg.1.
        matches.append((undecided, usual))
        yield from (Leftover(_name_key(one.source, one.filename), one) for one in free if one not in usual)
    else:
        for one in (*undecided, *free):
            yield Leftover(_name_key(one.source, _annotation(one).image_name or one.filename), one)
    for claimants, candidates in matches:
        yield _joined(claimants, candidates)
        yield from (Leftover(_name_key(image.source, image.filename), image.filename) for image in candidates)


def _second_round(items: Sequence[ListedSample | str]) -> Iterator[PairedSample]:
    samples = [item for item in items if not isinstance(item, str)]
    images, labels = [one for one in samples if one.image], [one for one in samples if not one.image]
    if not samples:
        return
    paths = sorted([*(item for item in items if isinstance(item, str)), *(image.filename for image in images)])
    clues: dict[tuple[str, object], list[str]] = defaultdict(list)
    for path in paths:
        for clue in _clues(path, names.split_of_folder(names.folder_of(path))):
            clues[clue].append(path)
    free: dict[str, list[ListedSample]] = defaultdict(list)
    for image in sorted(images, key=_image_order):
        free[image.filename].append(image)

    claims: dict[str, list[ListedSample]] = defaultdict(list)
    for label in labels:
        choices = next((clues[clue] for clue in _clues(label.filename, label.split) if clue in clues), paths)
        if label.has_known_folder:  # An image of the same name in another folder is a different picture.
            choices = clues.get(("folder", names.folder_of(label.filename)), [])
        if 1 < len(choices) <= _FEW:
            choices = [path for path in choices if names.name_of(path) == _annotation(label).image_name] or choices
        if len(choices) == 1 and choices[0] in free and not _in_other_split(label, choices[0]):
            claims[choices[0]].append(label)
        elif embedded := _annotation(label).embedded:
            yield _as_paired(replace(label, image=embedded))
        elif len(choices) > 1 and choices[0] in free and choices[1] in free:
            reason = f"it may mean any of {len(choices):,} images, such as {some(choices[:2])}"
            yield replace(_as_paired(label), ambiguities=(reason,))
        else:
            yield _as_paired(label)
    is_doubtful = sum(map(len, claims.values())) < len(labels)
    for path, candidates in free.items():
        if claimants := claims.get(path):
            expected = claimants[0].filename if len(claimants) == 1 and not claimants[0].has_bare_name else ""
            yield replace(_joined(claimants, candidates), expected_filename=expected)
        else:
            # One of the annotations that found no image may be this one's, so it is not known to be background.
            yield from (_as_paired(replace(one, is_background=False) if is_doubtful else one) for one in candidates)


def _with_unique_ids(samples: list[PairedSample]) -> list[PairedSample]:
    """Marks the images whose names give the same sample id, and adds a number to the name of all but the first."""
    if len(samples) == 1 and not samples[0].rivals:
        return samples
    counts = Counter(path for one in samples if one.image for path in (one.filename, *(f.path for f in one.rivals)))
    results, conflicting = [], []
    for one in samples:
        if one.image and any(counts[path] > 1 for path in (one.filename, *(file.path for file in one.rivals))):
            conflicting += [one, *(replace(one, filename=file.path, image=file) for file in one.rivals)]
        else:
            results.append(one)
    seen: Counter[str] = Counter()
    for one in sorted(conflicting, key=lambda one: repr(one.image)):
        seen[one.filename] += 1
        suffix = f"#{seen[one.filename]}" * (seen[one.filename] > 1)
        reason = f"several files are called {one.filename}, apart from a backslash or the Unicode form of an accent"
        results.append(replace(one, filename=one.filename + suffix, rivals=(), name_conflict=reason))
    return results


def _as_paired(sample: ListedSample) -> PairedSample:
    """Converts to a `PairedSample`. A sample without a split may take one from the name of its image's folder."""
    splits = sample.splits
    if not (splits or sample.needs_list or sample.has_class_folder):
        splits = (split,) if (split := names.split_of_folder(names.folder_of(sample.filename))) else ()
    return PairedSample(
        sample.source, sample.filename, splits, sample.image, sample.annotation, sample.needs_list, sample.is_background
    )


def _joined(labels: list[ListedSample], images: Sequence[ListedSample]) -> PairedSample:
    """Joins the first annotation to the first image, and notes the others that compete with them."""
    splits = names.by_precedence(split for one in (*labels, *images) for split in one.splits)
    label, *others = sorted(
        labels, key=lambda one: (one.split not in splits[:1], _annotation(one).file, _annotation(one).image_name)
    )
    paired = _as_paired(replace(label, filename=images[0].filename, image=images[0].image, splits=splits))
    if len(images) > 1:
        paired = replace(paired, rivals=tuple(one.image for one in images[1:] if isinstance(one.image, File)))
    if others and others[0].split in (*splits[:1], None):
        return replace(paired, ambiguities=(f"{_annotation(others[0]).file} labels {paired.filename} too",))
    return replace(paired, conflicting_splits=splits) if len(splits) > 1 else paired


def _annotation(sample: ListedSample) -> Annotation:
    return sample.annotation or NO_ANNOTATION


def _called(name: str, images: Sequence[ListedSample]) -> list[ListedSample]:
    alike = [image for image in images if names.name_of(image.filename).casefold() == name.casefold()]
    return [image for image in alike if names.name_of(image.filename) == name] or alike


def _clues(path: str, split: str | None) -> list[tuple[str, object]]:
    """What a wrong path may have in common with the right one, with the strongest clue first."""
    folder = names.folder_of(path)
    return [("folder", folder), ("parent", names.name_of(folder)), *([("split", split)] if split else [])]


def _image_order(image: ListedSample) -> tuple[str, str]:
    return image.filename, image.image.uri if isinstance(image.image, File) else ""


def _name_key(source: str, path: str) -> str:
    return f"{source}/{names.stem_of(names.name_of(path)).casefold()}"


def _in_other_split(label: ListedSample, path: str) -> bool:
    if label.has_bare_name and not label.splits:
        return False
    return names.splits_differ(*(names.split_of_folder(names.folder_of(one)) for one in (label.filename, path)))
