"""Compares the sets of masks that label the same images. Those that agree are one reading; others stop the build."""

import functools
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xxhash

from shardsmith.config.model import Limits, Source
from shardsmith.formats.layout import AmbiguousError, Choice, ReaderContext
from shardsmith.formats.mask_pairing import Kind, Pairing, place_of, places_of, shown_place
from shardsmith.images import class_masks, pixels
from shardsmith.images.class_masks import WHITE, is_colour
from shardsmith.io.files import read_file
from shardsmith.model.samples import File, LabelKind, MaskReading
from shardsmith.sources.mask_names import split_of
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, some

_MOST_IMAGES = 20_000  # Of a larger folder, a sample of about this many images is searched for rival masks.
_COMPARED = 16  # The largest masks of each rival are compared, and as many others.
_DESCRIBED = 8
_MOST_CHOICES = 12
_ALIKE = 0.05  # Two sets of masks are alike if their shares of 0 pixels differ by less than this.
_LARGEST_INDEX = 64
_FOR_DISPLAY = ("color", "colour", "rgb", "vis", "raw", "aug")

_Settings = Callable[[Sequence[Pairing]], dict[str, object]]


class _Profile(NamedTuple):
    """Statistics by which sets of masks are told apart."""

    values: int
    zeros: float  # The share of the pixels that are 0.
    has_colours: bool

    def __str__(self) -> str:
        return f"{counted(self.values, 'value')}; {self.zeros:.0%} of the pixels are 0"


def without_rivals(
    pairings: Sequence[Pairing],
    masks: Iterable[tuple[Pairing, File]],
    tree: Tree,
    source: Source,
    context: ReaderContext,
    needed_settings: _Settings,
) -> list[Pairing]:
    """The pairings to read. `masks` has all their files, and is used only if some folder of images has several."""
    by_kind, kinds_for = defaultdict[Kind, list[Pairing]](list), defaultdict[str, set[Kind]](set)
    for one in pairings:
        by_kind[one.kind].append(one)
        kinds_for[one.images].add(one.kind)
    if all(len(kinds) == 1 for kinds in kinds_for.values()):
        return list(pairings)
    files, counts = defaultdict[Kind, dict[int, File]](dict), Counter[Kind]()  # `files` is keyed by image hash.
    for one, file in masks:
        counts[kind := one.kind] += 1
        image = xxhash.xxh3_64_intdigest(f"{one.images}/{one.image_stem(file.path)}".casefold().encode())
        if image % (1 + tree.count(one.images, names.IMAGE) // _MOST_IMAGES) == 0:
            files[kind][image] = min(files[kind].get(image, file), file, key=lambda mask: mask.path)
    rivals = _Rivals(by_kind, files, counts, source, context)
    left_out = rivals.repeats(needed_settings)
    return [one for one in pairings if one.kind not in left_out]


class _Rivals:
    def __init__(
        self,
        pairings: dict[Kind, list[Pairing]],
        files: dict[Kind, dict[int, File]],
        counts: Counter[Kind],
        source: Source,
        context: ReaderContext,
    ) -> None:
        self._pairings, self._files, self._counts = pairings, files, counts
        self._source, self._context = source, context
        self._profile, self._agree = functools.cache(self._profile_of), functools.cache(self._are_same)
        by_image: dict[int, set[Kind]] = defaultdict(set)
        for kind, images in files.items():
            for image in images:
                by_image[image].add(kind)
        self._contests = sorted({tuple(sorted(kinds)) for kinds in by_image.values() if len(kinds) > 1})

    def repeats(self, needed_settings: _Settings) -> set[Kind]:
        """The kinds of masks that add nothing to another. Raises AmbiguousError if two of the rest differ."""
        left_out, named = set[Kind](), set(filter(self._is_named_exactly, {k for one in self._contests for k in one}))
        for contest in self._contests:
            if not named.isdisjoint(contest):  # `masks` also covers `masks/second`, and `*_a.*` covers `*_b_a.*`.
                left_out.update(set(contest) - named)
            kept: list[Kind] = []
            for kind in sorted(set(contest) - left_out, key=self._preference):
                if len(kept) < _MOST_CHOICES and any(self._agree(other, kind) for other in kept):
                    left_out.add(kind)
                else:
                    kept.append(kind)
        contests = [rest for contest in self._contests if len(rest := set(contest) - left_out) > 1]
        if not contests:
            return left_out
        kinds = sorted(set().union(*contests))[:_MOST_CHOICES]
        others = sorted(self._pairings.keys() - left_out)
        offers = (self._choice(one, others, contests, needed_settings) for one in kinds)
        choices = {str(choice.settings): choice for choice in offers}
        places = some((shown_place(self._pairings[kind][0]) for kind in sorted(contests[0])), _MOST_CHOICES)
        raise AmbiguousError(
            f"{places} each hold masks for the same images, and they differ.",
            choices.values(),
            max(self._counts[kind] for kind in kinds),
            LabelKind.MASKS,
        )

    def _is_named_exactly(self, kind: Kind) -> bool:
        places = (f"{self._source.path}/{place}" for place in places_of(self._pairings[kind]))
        return not set(self._source.annotations).isdisjoint(places)

    def _preference(self, kind: Kind) -> tuple[int, bool, bool, Kind]:
        """A sort key: the most masks first, unless an earlier build fixed the mask values; then ids before colours."""
        count = 0 if self._context.mask_values else self._counts[kind]
        return -count, any(word in "".join(kind) for word in _FOR_DISPLAY), self._profile(kind).has_colours, kind

    def _choice(self, kind: Kind, others: list[Kind], contests: list[set[Kind]], needed: _Settings) -> Choice:
        """The choice of this kind of masks, with the most similar masks for the images that it does not cover."""
        rivals: dict[Kind, set[Kind]] = defaultdict(set)
        for contest in contests:
            for one in contest:
                rivals[one] |= contest
        profile, taken = self._profile(kind), {kind}

        # These may be a rival's masks under another name, so they are taken only if they look like the chosen ones.
        rival_folders = {one[0] for one in rivals[kind]} - {kind[0], ""}
        doubtful = {one for rival in rivals[kind] for one in rivals[rival]}
        doubtful.update(one for one in others if one[0] in rival_folders)

        def distance(other: Kind) -> float:
            if other not in rivals and other not in doubtful:
                return 0
            return abs(self._profile(other).zeros - profile.zeros) + (self._profile(other).values != profile.values)

        chosen, borrowed = list(self._pairings[kind]), list[Pairing]()
        covered = {one.images for one in chosen}
        for other in sorted(set(others) - taken, key=lambda other: (distance(other), other)):
            is_alike = distance(other) < _ALIKE
            if taken.isdisjoint(rivals.get(other, ())) and (is_alike or other not in doubtful):
                taken.add(other)
                chosen += self._pairings[other]
            elif is_alike:  # A second rater may have labelled only the test split.
                borrowed += [one for one in self._pairings[other] if one.images not in covered]
            covered.update(one.images for one in (self._pairings[other] if other in taken else borrowed))
        lacking = {one.images for other in others for one in self._pairings[other]} - covered
        remark = str(profile)
        remark += f"; with {some(map(shown_place, borrowed))} where it has no masks" if borrowed else ""
        remark += f"; it has no masks for {some(sorted({split_of(one) or one for one in lacking}))}" if lacking else ""
        places = [*places_of(chosen), *sorted(map(place_of, borrowed))]
        return Choice({"annotations": places, **needed([*chosen, *borrowed])}, remark)

    def _profile_of(self, kind: Kind) -> _Profile:
        counts = Counter[int]()
        for image in heapq.nsmallest(_DESCRIBED, self._files[kind]):
            if found := _values(self._files[kind][image], self._context.limits):
                counts += class_masks.count_numbers(found[0])
        return _Profile(len(counts), counts[0] / max(1, counts.total()), any(map(is_colour, counts)))

    def _are_same(self, one: Kind, other: Kind) -> bool:
        """Whether two kinds of masks are equal but for a renaming of their values, in the masks that are compared."""
        pairs = Counter[tuple[int, int]]()
        is_lossy = False
        for files in _to_compare(self._files[one], self._files[other]):
            first, second = (_values(file, self._context.limits) for file in files)
            if first and second:
                is_lossy |= first[1] or second[1]
                resized = class_masks.nearest(second[0], (first[0].shape[1], first[0].shape[0]))
                joint = class_masks.count_numbers(first[0].astype(np.int64) << 32 | resized)
                pairs.update({divmod(number, 1 << 32): count for number, count in joint.items()})
                if not is_lossy and not _is_renaming(set(pairs)):
                    return False
        for side in (0, 1) if is_lossy else ():  # JPEG's noise changes a few pixels at the edges.
            totals = Counter[int]()
            for pair, count in pairs.items():
                totals[pair[side]] += count
            pairs = Counter({pair: count for pair, count in pairs.items() if 50 * count > totals[pair[side]]})
        return bool(pairs) and _is_renaming(set(pairs))


def _to_compare(one: dict[int, File], other: dict[int, File]) -> Iterator[tuple[File, File]]:
    shared = sorted(one.keys() & other.keys())
    largest = (
        sorted(shared, key={image: -files[image].size for image in shared}.__getitem__) for files in (one, other)
    )
    for image in dict.fromkeys(image for images in (*largest, shared) for image in images[:_COMPARED]):
        yield one[image], other[image]


def _is_renaming(pairs: set[tuple[int, int]]) -> bool:
    """Whether the values match one to one. An inverted mask does not count, and nor do ids in another order."""
    firsts, seconds = {first for first, _ in pairs}, {second for _, second in pairs}
    if not len(pairs) == len(firsts) == len(seconds):
        return False
    if any(map(is_colour, firsts | seconds)):
        return True
    if len(pairs) <= 2:
        return all(bool(first) == bool(second) for first, second in pairs)
    are_ids = all(value <= _LARGEST_INDEX or value == WHITE for value in firsts | seconds)
    return not are_ids or all(first == second for first, second in pairs)


def _values(file: File, limits: Limits) -> tuple[np.ndarray, bool] | None:
    """The value of each pixel of a mask, and whether it is a JPEG. None stands for a mask that cannot be read."""
    if 0 < file.size <= limits.annotation_bytes:
        content = read_file(file)
        with suppress(*pixels.DAMAGE), pixels.DECODING:
            found = class_masks.decoded(content, MaskReading.COLOURS, limits)
            if found.is_lossy or set(map(class_masks.as_black_or_white, found.counts())) == {0, WHITE}:
                found = class_masks.decoded(content, MaskReading.THRESHOLD, limits)
            return found.values(), found.is_lossy
    return None
