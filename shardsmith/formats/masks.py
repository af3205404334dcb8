"""A class mask for each image, in another folder or beside the image. `mask_pairs.py` finds which files those are."""

import functools
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import xxhash
from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.formats import cityscapes, mask_values
from shardsmith.formats.folder_pairs import FolderPairs
from shardsmith.formats.layout import AmbiguousError, Choice, Layout, MaskValues, ReaderContext, Role, UnusableError
from shardsmith.formats.mask_pairing import Pairing, pairing_of, places_of, shown_place
from shardsmith.formats.mask_pairs import find_pairings
from shardsmith.formats.mask_rivals import without_rivals
from shardsmith.formats.mask_sizes import ImageFinder, Size, wrong_size
from shardsmith.formats.mask_tables import MaskTable, find_table
from shardsmith.formats.per_image import PerImageLayout, paired_fields
from shardsmith.formats.split_lists import find_lists
from shardsmith.images import pixels
from shardsmith.images.class_masks import joined, measured
from shardsmith.io.files import read_file
from shardsmith.model.samples import Annotation, ClassMask, Entry, File, LabelKind, ListedSample, MaskReading
from shardsmith.sources import mask_names
from shardsmith.sources.gather import is_named_annotation, is_named_image
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, some

_PROBES = 24
_MORE_PROBES = 250  # To find a rare last class, where a list of names may count from 1.


@dataclass(frozen=True, kw_only=True)
class MasksLayout(PerImageLayout):
    mask_values: MaskValues
    pairings: dict[str, tuple[Pairing, ...]]  # By folder of masks, with those that are not read.
    chosen: frozenset[Pairing]
    parts: dict[str, tuple[File, ...]]  # An image's first mask maps to its extra masks, and each extra mask to ().
    finder: ImageFinder = field(compare=False)

    def role(self, path: str) -> Role | None:
        if names.kind_of(path) != names.IMAGE:
            return Role.LABELS if path in self.lists else None
        pairings = self.pairings.get(names.folder_of(path), ())
        if found := pairing_of(path, pairings):
            return Role.LABELS if found in self.chosen else None
        return None if pairings and not any(one.is_beside for one in pairings) else super().role(path)

    def parse(self, file: File) -> Iterator[Entry]:
        for entry in () if self.parts.get(file.path) == () else super().parse(file):
            if isinstance(entry, ListedSample):
                yield from mask_values.numbered_classes(entry.annotation, self.mask_values)
            yield entry

    def annotation(self, content: bytes, file: File) -> Annotation:
        limits, reading = self.context.limits, self.mask_values.reading
        image_sizes = self.finder.sizes_for(file, self.at_expected_image(file.path).filename, limits)
        wrong = wrong_size(content, image_sizes, self.source)
        if (parts := self.parts.get(file.path, ())) and not wrong:
            others = [read_file(part) if 0 < part.size <= limits.annotation_bytes else b"" for part in parts]
            try:
                content = joined([content, *others], reading, limits)
            except pixels.DAMAGE as error:
                fault = f"the mask cannot be joined with {some(part.path for part in parts)}: {error}"
                return Annotation(file.path, class_mask=ClassMask(file.path, fault))
        mask = replace(measured(content, file, file.path, reading, limits, wrong), parts=parts)
        return mask_values.annotation_of(mask, self.mask_values)

    def annotation_key_parts(self, path: str) -> object:
        return super().annotation_key_parts(path), self._pairing(path).images, ascii(self.parts.get(path))

    def image_stem(self, path: str) -> str:
        return self._pairing(path).image_stem(path) or ""

    def at_expected_image(self, path: str) -> ListedSample:
        image = names.join(self._pairing(path).images, f"{self.image_stem(path)}.jpg")
        return self.with_folder_split(ListedSample(self.source.name, image, annotation=Annotation(path)))

    def _pairing(self, path: str) -> Pairing:
        found = pairing_of(path, self.pairings[names.folder_of(path)])
        assert found
        return found


@dataclass(frozen=True)
class _Masks:
    """All the masks of a source, whether they are read or not."""

    tree: Tree
    source: Source
    context: ReaderContext
    by_folder: dict[str, tuple[Pairing, ...]]
    finder: ImageFinder

    def files(self, pairings: Iterable[Pairing]) -> Iterator[tuple[Pairing, File]]:
        wanted = set(pairings)
        for file in self.tree.listing.files():
            if (known := self.by_folder.get(names.folder_of(file.path))) and names.kind_of(file.path) == names.IMAGE:
                found = pairing_of(file.path, known)
                if found and found in wanted:
                    yield found, file

    def probes(self, pairings: Iterable[Pairing], count: int = _PROBES) -> list[mask_values.Probe]:
        chosen: list[tuple[Pairing, File]] = []
        for found in self.files(pairings):
            if 0 < found[1].size <= self.context.limits.annotation_bytes:
                chosen.append(found)
                chosen = _to_probe(chosen, count) if len(chosen) > 100 * count else chosen
        masks = (self._with_image_sizes(*found) for found in _to_probe(chosen, count))
        return mask_values.fitting_probes(masks, self.source, self.context.limits)

    def needed_settings(self, pairings: Sequence[Pairing]) -> dict[str, object]:
        """The settings besides `annotations` that a choice of these masks needs, so that its command works."""
        try:
            _meaning(pairings, self.table(pairings), self)
        except mask_values.UnnamedValuesError as error:
            return {"mask_values": error.proposal}
        except UnusableError:
            return {}  # The build that follows says what else it needs.
        return {}

    def table(self, pairings: Sequence[Pairing]) -> MaskTable | None:
        folders = {one.folder for one in pairings}
        return None if self.source.mask_values else find_table(self.tree, folders, self.source, self.context)

    def _with_image_sizes(self, pairing: Pairing, file: File) -> tuple[bytes, Iterator[Size | None]]:
        image = names.join(pairing.images, f"{pairing.image_stem(file.path)}.jpg")
        return read_file(file), self.finder.sizes_for(file, image, self.context.limits)


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    found = find_pairings(tree, source, context.limits)
    by_folder: dict[str, tuple[Pairing, ...]] = defaultdict(tuple)
    for one in found:
        by_folder[one.folder] += (one,)
    masks = _Masks(tree, source, context, dict(by_folder), ImageFinder(tree.listing))
    named = [one for one in found if any(is_named_annotation(example.mask, source) for example in found[one])]
    wanted = named if source.annotations else list(found)
    if not (chosen := [one for one in wanted if not one.is_other_kind] or named):
        _check_other_kinds(wanted, tree)
        return None
    chosen = cityscapes.without_derived(chosen)
    chosen = without_rivals(chosen, masks.files(chosen), tree, source, context, masks.needed_settings)
    dummies = _dummies(chosen, masks)
    chosen = [one for one in chosen if one not in dummies]
    counts, parts = _counts_and_parts(chosen, masks)
    folders = {one.folder: one.images for one in chosen}
    try:
        table = masks.table(chosen)
        meaning = _meaning(chosen, table, masks)
    except UnusableError as error:
        message = f"{some(map(names.shown, sorted(folders)))}: {error}"
        if isinstance(error, AmbiguousError):
            raise AmbiguousError(message, error.choices, counts.total(), LabelKind.MASKS) from None
        raise UnusableError(message, counts.total(), LabelKind.MASKS) from None
    notes = []
    if unused := sorted(map(shown_place, set(wanted) - {*chosen, *dummies})):
        notes.append(f"Left unused: the masks in {some(unused)}. To read those, name them with --annotations.")
    if dummies:
        notes.append(f"Left unused: {some(sorted(map(shown_place, dummies)))}, in which no pixel has a class.")
    lists = find_lists(tree, source, folders, for_masks=True)
    paired = FolderPairs(folders, _scope(chosen, tree, source), counts.total(), tuple(notes))
    fields = paired_fields(f"masks, {counted(paired.labelled, 'file')}", paired, lists, source, context)
    fields["description"] += _described(meaning, table)
    return MasksLayout(
        **fields,
        label_kind=LabelKind.MASKS,
        extension="",  # Masks are told by their folders and the patterns of their names.
        tables=mask_values.class_table(meaning),
        side_files=table.files if table else frozenset(),
        mask_values=meaning,
        pairings=masks.by_folder,
        chosen=frozenset(chosen),
        parts=parts,
        finder=ImageFinder(tree.listing),  # A new finder, so that no index is sent to the workers.
    )


def _check_other_kinds(pairings: Sequence[Pairing], tree: Tree) -> None:
    """Stops if the only masks are of instances, depths or previews. In class folders, they would pass for images.

    Such masks are read only if `annotations` names them.
    """
    has_other_labels = any(map(tree.having, ("json", "xml", "csv")))
    if found := [one for one in pairings if one.is_beside or not has_other_labels]:
        raise AmbiguousError(
            f"the only masks are named as instances, depths or previews: {some(map(shown_place, found))}. "
            "Move them out of the source, or read them as class masks.",
            [Choice({"annotations": places_of(found)}, "each value is a class")],
            label_kind=LabelKind.MASKS,
        )


def _dummies(pairings: Sequence[Pairing], masks: _Masks) -> set[Pairing]:
    test = {one for one in pairings if mask_names.split_of(one.folder) == "test"}
    if not (test and cityscapes.has_its_names(pairings) and cityscapes.are_dummies(test, masks.probes(test))):
        return set()
    return test if cityscapes.meaning_of(pairings, lambda: masks.probes(set(pairings) - test)) else set()


def _counts_and_parts(pairings: Sequence[Pairing], masks: _Masks) -> tuple[Counter[str], dict[str, tuple[File, ...]]]:
    """The number of labelled images by folder of masks, and the layout's `parts`."""
    counts, numbered = Counter[str](), defaultdict[tuple[Pairing, str | None], list[File]](list)
    for one, file in masks.files(pairings):
        counts[one.folder] += 1
        if one.pattern.core_of(file.path) is None:
            numbered[one, one.image_stem(file.path)].append(file)
    for one, file in masks.files(pairings) if numbered else ():
        if one.pattern.core_of(file.path) is not None and (key := (one, one.image_stem(file.path))) in numbered:
            numbered[key].append(file)
    parts: dict[str, tuple[File, ...]] = {}
    for (one, _), files in numbered.items():
        first, *others = sorted(files, key=lambda file: (len(file.path), file.path))
        counts[one.folder] -= len(others)
        if others:
            parts |= {first.path: tuple(others)} | dict.fromkeys((file.path for file in others), ())
    return counts, parts


def _meaning(pairings: Sequence[Pairing], table: MaskTable | None, masks: _Masks) -> MaskValues:
    source, context = masks.source, masks.context

    @functools.cache
    def probes() -> list[mask_values.Probe]:
        found = masks.probes(pairings)
        return masks.probes(pairings, _MORE_PROBES) if mask_values.may_count_from_1(table, found) else found

    if not (table or source.mask_values) and (usual := cityscapes.meaning_of(pairings, probes)):
        is_free = not context.mask_values or context.mask_values.is_provisional or context.mask_values == usual
        if is_free and set(context.class_names.values()) <= set(usual.names.values()):
            return usual
    return mask_values.decide(probes, table, source, context)


def _scope(pairings: Sequence[Pairing], tree: Tree, source: Source) -> frozenset[str]:
    """The folders of the images. Beside `images/train`, an `images/test` with no masks holds inputs too."""
    scope = {one.images for one in pairings}
    for masks, _, images, _ in pairings:
        while images and masks != images and names.name_of(masks) == names.name_of(images):
            masks, images = names.folder_of(masks), names.folder_of(images)
            scope |= set() if images in names.lineage(masks) else {images}
    if source.images:
        examples = ((folder, tree.folders[folder].examples[names.IMAGE][0]) for folder in tree.having(names.IMAGE))
        scope |= {folder for folder, file in examples if is_named_image(file, source)}
    return frozenset(scope)


def _to_probe(masks: list[tuple[Pairing, File]], count: int) -> list[tuple[Pairing, File]]:
    """The masks to probe: the `count` largest, which show the most, and `count` more, whatever the listing's order."""
    largest = heapq.nlargest(count, masks, key=lambda one: (one[1].size, one[1].path))
    drawn = heapq.nsmallest(count, masks, key=lambda one: xxhash.xxh3_64_intdigest(one[1].path.encode()))
    return list(dict.fromkeys([*drawn, *largest]))


def _described(meaning: MaskValues, table: MaskTable | None) -> str:
    if meaning.reading is MaskReading.THRESHOLD:
        return ", in black and white"
    if not meaning.names:
        return ", with classes named by number"
    if table is None:
        return ""
    is_added = len(meaning.names) > len(table.rows)
    return f", with {'0 as the background and then ' * is_added}the classes of {table.origin}"
