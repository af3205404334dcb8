"""Finds which pictures of a source are the masks of which others: first by their names, and then by their pixels."""

import functools
import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import xxhash

from shardsmith.config.model import Limits, Source
from shardsmith.formats.layout import AmbiguousError, Choice
from shardsmith.formats.mask_evidence import Evidence, Example, Hint
from shardsmith.formats.mask_pairing import (
    NUMBER,
    Pairing,
    image_place_of,
    own_steps,
    pairing_of,
    places_of,
    shown_place,
)
from shardsmith.formats.name_patterns import Pattern, patterns_in, reduced
from shardsmith.formats.near_folders import FEW, NearFolders
from shardsmith.model.samples import File, LabelKind
from shardsmith.sources import mask_names
from shardsmith.sources.gather import is_named_annotation, is_named_image
from shardsmith.sources.mask_names import has_mask_word, mask_step, split_of
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import some

_SAMPLE = 96  # The files of a folder from which its patterns are learnt.
_EXAMPLES = 16  # The files of each pattern whose images are looked for.


def find_pairings(tree: Tree, source: Source, limits: Limits) -> dict[Pairing, list[Example]]:
    """Every set of masks in a source, with some of its masks and their images."""
    alike = _alike_by_name(tree, source)
    hints = {one: _hint(one, examples, source) for one, (examples, _) in alike.items()}
    likely = {
        one: examples
        for one, (examples, tried) in alike.items()
        if (4 * len(examples) >= tried if hints[one] else 2 * len(examples) > tried)
    }
    keys = {one: (one.kind, own_steps(one.images, one.folder), one.image_pattern, hints[one]) for one in likely}
    families: dict[object, list[Pairing]] = defaultdict(list)
    for one in likely:
        families[keys[one]].append(one)
    evidence, found = Evidence(source, limits), dict[Pairing, list[Example]]()
    for family in families.values():
        verdicts = evidence.which_are_masks([likely[one] for one in family], hints[family[0]])
        found |= {one: likely[one] for one in itertools.compress(family, verdicts)}
    are_shaded = functools.cache(
        lambda key: evidence.are_shaded([pair for one in families[key] for pair in likely[one]])
    )
    if not found and (source.format or source.annotations):  # The settings say that there are masks.
        found = {one: examples for one, examples in likely.items() if hints[one] and not one.pattern.extension}
    best = _best_for_each_mask(found, lambda one: are_shaded(keys[one]))
    if not source.images:
        _check_images_are_known(best, [one for one in found if one not in best and are_shaded(keys[one])], hints, tree)
    return best


def _check_images_are_known(
    best: dict[Pairing, list[Example]], others: list[Pairing], hints: dict[Pairing, Hint], tree: Tree
) -> None:
    """Stops if the same masks fit two sets of photographs equally well, such as `rgb/` and `infrared/`."""
    by_masks = {(one.folder, one.pattern): one for one in best}
    ties: dict[Pairing, list[Pairing]] = defaultdict(list)
    for other in others:
        one = by_masks.get((other.folder, other.pattern))
        is_as_plain = one and bool(one.image_pattern.text) == bool(other.image_pattern.text)
        if one and is_as_plain and _closeness(one) == _closeness(other) and not one.is_other_kind:
            ties[one].append(other)
    if not ties:
        return
    first = min(ties)
    masks = [one for one in best if one.kind == first.kind]
    places = {image_place_of(one, in_any_folder=len(masks) > 1): one.images for one in (first, *ties[first])}
    choices = [Choice({"images": place, "annotations": places_of(masks)}, f"the images in {place}") for place in places]
    if hints[first] <= Hint.MASKS_OR_CLASS and not first.is_beside:
        choices.append(Choice({"format": "folders"}, "each folder is a class, and there are no masks"))
    raise AmbiguousError(
        f"the masks in {shown_place(first)} fit several sets of images: {some(places)}.",
        choices,
        sum(tree.count(one.folder, names.IMAGE) for one in masks),
        LabelKind.MASKS,
    )


def _alike_by_name(tree: Tree, source: Source) -> dict[Pairing, tuple[list[Example], int]]:
    """Each way in which names match: the files that it pairs, and the number of files that were tried."""
    samples = {folder: _sample(tree, folder, source) for folder in tree.having(names.IMAGE)}
    patterns = {folder: patterns_in([file.path for file in files]) for folder, files in samples.items()}
    groups = {
        (folder, pattern, extension): files
        for folder in samples
        for pattern in patterns[folder]
        for extension, files in _by_core(samples[folder], pattern).items()
    }
    places = _places(tree, source, patterns, {core for files in groups.values() for core in files})
    of_images = {folder for folder in samples if not _holds_no_images(folder)} or set(samples)
    holders, near = {core: of_images.intersection(found) for core, found in places.items()}, NearFolders(of_images)
    are_few = sum(map(bool, map(mask_step, samples))) <= FEW

    @functools.cache
    def candidates(core: str, steps: tuple[str, ...], takes_all: bool) -> list[str]:
        """The folders with an image of that name. If there are many, only the nearest count."""
        folders = holders.get(core, set()) if core else set()
        return list(folders) if takes_all else sorted(near.narrowed(folders, steps))[:FEW]

    matched: dict[Pairing, dict[File, File]] = defaultdict(dict)
    tried: dict[Pairing, set[File]] = defaultdict(set)
    for (folder, pattern, extension), files in groups.items():
        steps, takes_all, seen = near.steps_of(folder), are_few and bool(mask_step(folder)), set()
        for core, mask in files.items():
            for images in {folder, *candidates(core, steps, takes_all)}:
                for image_pattern, image in places[core].get(images, ()):
                    if image != mask and (core or has_mask_word(pattern.suffix)):
                        seen.add(one := _pairing(folder, pattern, extension, images, image_pattern))
                        matched[one].setdefault(mask, image)
        for one in seen:
            tried[one].update(file for file in files.values() if pairing_of(file.path, [one]))
    return {
        one: ([Example(*pair) for pair in matched[one].items()], len(tried[one]))
        for one in sorted(matched)
        if _is_possible(one)
    }


def _sample(tree: Tree, folder: str, source: Source) -> list[File]:
    """A sample of a folder's images that does not depend on their order. It is small if nothing suggests masks."""
    examples = tree.folders[folder].examples[names.IMAGE]
    is_plain = all(names.IMAGE_FORMATS[names.extension_of(file.path)] == "JPEG" for file in examples)
    if is_plain and not source.annotations and not any(has_mask_word(file.path) for file in examples):
        return examples
    files = tree.files_in(folder, names.IMAGE)
    return heapq.nsmallest(_SAMPLE, files, key=lambda file: xxhash.xxh3_64_intdigest(file.path.encode()))


def _by_core(files: list[File], pattern: Pattern) -> dict[str, dict[str, File]]:
    """A few of the files that fit a pattern, by extension and then by the core of their names."""
    found: dict[str, dict[str, File]] = defaultdict(dict)
    for file in files:
        if (core := pattern.core_of(file.path)) is not None and len(
            own := found[names.extension_of(file.path)]
        ) < _EXAMPLES:
            own[core.casefold()] = file
    return found


def _places(
    tree: Tree, source: Source, patterns: dict[str, list[Pattern]], cores: set[str]
) -> dict[str, dict[str, list[tuple[Pattern, File]]]]:
    """By core and folder: the files that may be images, each with the pattern that leaves that core."""
    places: dict[str, dict[str, list[tuple[Pattern, File]]]] = defaultdict(dict)

    def fitting(path: str) -> list[tuple[Pattern, str]]:
        own = patterns[names.folder_of(path)] if names.kind_of(path) == names.IMAGE else ()
        return [(one, core) for one in own if (core := one.core_of(path)) is not None and core.casefold() in cores]

    for file in tree.listing.files_where(fitting) if cores else ():
        for pattern, core in fitting(file.path) if is_named_image(file, source) else ():
            places[core.casefold()].setdefault(names.folder_of(file.path), []).append((pattern, file))
    return places


def _holds_no_images(folder: str) -> bool:
    """Whether a folder is named for masks. Its parents do not count, since `segmentation/photos` may hold images."""
    name = names.name_of(folder)
    return has_mask_word(name) and not mask_names.is_named_for_images(name)


def _pairing(folder: str, pattern: Pattern, extension: str, images: str, image_pattern: Pattern) -> Pairing:
    pattern, image_pattern = reduced(pattern, image_pattern)
    is_bare = folder == images and not pattern.text
    return Pairing(folder, pattern._replace(extension=extension) if is_bare else pattern, images, image_pattern)


def _is_possible(one: Pairing) -> bool:
    return not names.splits_differ(split_of(one.folder), split_of(one.images)) and (
        not has_mask_word(one.image_pattern.text) or mask_names.is_named_for_images(one.image_pattern.text)
    )


def _hint(one: Pairing, examples: list[Example], source: Source) -> Hint:
    if any(is_named_annotation(example.mask, source) for example in examples) and not one.is_beside:
        return Hint.IMAGES_AND_MASKS
    steps, image_steps = set(one.folder.split("/")), set(one.images.split("/"))
    own, others = steps - image_steps, image_steps - steps
    if mask_step(one.folder) in own - {""}:
        if source.images or any(mask_names.is_named_for_images(step) or names.split_named(step) for step in others):
            return Hint.IMAGES_AND_MASKS
        if mask_names.is_clear_mask_folder(one.folder):
            return Hint.MASKS
        return Hint.MASKS if has_mask_word(one.pattern.text) else Hint.MASKS_OR_CLASS
    if not has_mask_word(one.pattern.text):
        return Hint.NONE
    # In a folder of masks, what lies beside a mask is more likely another one than its image.
    return Hint.MASKS_OR_CLASS if one.is_beside and mask_step(one.folder) else Hint.MASKS


def _best_for_each_mask(
    found: dict[Pairing, list[Example]], has_photographs: Callable[[Pairing], bool]
) -> dict[Pairing, list[Example]]:
    """The pairings that best explain most of their masks. This drops those whose names match only by chance."""
    claims: dict[File, list[Pairing]] = defaultdict(list)
    for one, examples in found.items():
        for example in examples:
            claims[example.mask].append(one)

    @functools.cache
    def rank(one: Pairing) -> tuple[object, ...]:
        return *_closeness(one), -len(one.pattern.text + one.image_pattern.text), len(found[one])

    best = {}
    for mask, rivals in claims.items():
        ordered = sorted(rivals, key=rank, reverse=True)
        best[mask] = next(filter(has_photographs, ordered), ordered[0]) if len(ordered) > 1 else ordered[0]
    wins = {one: sum(best[example.mask] == one for example in examples) for one, examples in found.items()}
    kept: dict[str, list[Pairing]] = defaultdict(list)
    for one in sorted(found, key=lambda one: (len(one.pattern.text), -wins[one])):
        if 2 * wins[one] > len(found[one]) and not any(_overlapped(one, found[one], kept[one.folder], wins)):
            kept[one.folder].append(one)
    return {one: found[one] for one in sorted(one for pairings in kept.values() for one in pairings)}


def _overlapped(
    one: Pairing, examples: list[Example], others: list[Pairing], wins: dict[Pairing, int]
) -> Iterator[bool]:
    """For each of `others`, which have shorter patterns, whether it already covers the masks of `one`."""
    for other in others:
        is_numbered = bool(other.pattern.suffix) and NUMBER.sub("", one.pattern.suffix) == other.pattern.suffix
        # A mask whose image is missing fits some other image, if enough is cut from both names.
        is_by_chance = one.image_pattern != other.image_pattern and wins[other] >= wins[one]
        fits = other.image_stem(examples[0].mask.path) is not None
        yield fits and (one.pattern == other.pattern or is_numbered or is_by_chance)


def _closeness(one: Pairing) -> tuple[bool, int, bool, int, int, int]:
    """A sort key for how well the names of the mask and image folders match, as `fooannot` matches `foo`."""
    own, others = (set(folder.lower().split("/")) for folder in (one.folder, one.images))
    is_same_split = split_of(one.folder) == split_of(one.images)
    inside = sum(len(other) for other in others - own if any(other in step for step in own - others))
    words = [set(re.split(r"[\W_]+", " ".join(steps))) for steps in (own - others, others - own)]
    usual = max(map(names.image_folder_rank, names.lineage(one.images)))
    likeness = inside + len(words[0] & words[1])
    return one.is_beside, len(own & others), is_same_split, names.nearness(one.folder, one.images), likeness, usual
