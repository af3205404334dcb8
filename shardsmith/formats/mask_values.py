"""Decides once for a source what the values of its masks mean, and reads each mask with that meaning."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import xxhash
from msgspec.structs import replace

from shardsmith.config.model import Limits, Source
from shardsmith.formats.layout import MaskValues, ReaderContext, UnusableError
from shardsmith.formats.mask_tables import MaskTable
from shardsmith.images import class_masks, pixels
from shardsmith.images.class_masks import WHITE, colour_value, is_colour, parsed, shown
from shardsmith.samples import IGNORE, Annotation, ClassMask, ClassTable, LabelKind, MaskReading, Object
from shardsmith.text import counted
from shardsmith.vocabulary import is_background

_VOC_VOID = colour_value(224, 224, 192)
_DARK = 16  # Nobody picks a grey below this to be seen, so it is an index.
_MOST_LISTED = 64


class Probe(NamedTuple):
    """The values that fill regions of one mask, with their pixels."""

    colours: Counter[int]
    indexes: Counter[int]  # The same as `colours`, unless the mask has a palette.
    has_palette: bool
    is_lossy: bool
    is_photograph: bool


def probed(contents: Iterable[bytes], limits: Limits) -> Iterator[Probe]:
    for content in contents:
        with suppress(*pixels.DAMAGE):  # The reader reports it.
            found = class_masks.decoded(content, MaskReading.COLOURS, limits)
            colours = found.solid_counts()
            indexes = found._replace(value_of=int).solid_counts() if found.has_palette else colours
            is_photograph = len(found.counts()) > WHITE // 4 and 4 * colours.total() < found.numbers.size
            yield Probe(colours, indexes, found.has_palette, found.is_lossy, is_photograph)


def decide(
    probes: Callable[[], Sequence[Probe]], table: MaskTable | None, source: Source, context: ReaderContext
) -> MaskValues:
    """The config wins over the source's table. An earlier decision holds unless the table has changed."""
    if source.mask_values:
        table = MaskTable("mask_values", tuple((parsed(value), name) for value, name in source.mask_values.items()))
    elif table is None and context.class_names:
        table = MaskTable("labels.classes", tuple((None, name) for name in context.class_names.values()))
        if list(context.class_names) != list(range(len(table.rows))):
            table = table._replace(rows=tuple(context.class_names.items()))
    digest = xxhash.xxh3_64_hexdigest(ascii(table.rows).encode()) if table else ""
    if (kept := context.mask_values) and digest in ("", kept.table_digest):
        return kept
    if table is None:
        return _without_table(probes())
    if table.rows[0][0] is None:
        found = _with_names([name for _, name in table.rows], kept or _without_table(probes()), probes())
    else:
        found = _with_values({value or 0: name for value, name in table.rows}, probes(), not source.mask_values)
    return replace(found, table_digest=digest)


def class_table(meaning: MaskValues) -> tuple[ClassTable, ...]:
    if meaning.ids_are_values:
        classes = {int(value): name for value, name in meaning.names.items()}
    else:
        classes = dict(enumerate(dict.fromkeys(meaning.names.values())))
    return (ClassTable("", classes),) if classes else ()


def annotation_of(mask: ClassMask, meaning: MaskValues) -> Annotation:
    """An object for each value of a mask that stands for a class."""
    ignored = tuple(map(parsed, meaning.ignored))
    labels = (
        (value, meaning.names.get(shown(value)) if meaning.names else str(value) * (value < IGNORE))
        for value in mask.pixels
    )
    objects = (Object(label, "", pixel_values=(value,)) for value, label in labels if label and value not in ignored)
    return Annotation(
        mask.file, tuple(objects), declared_size=mask.size, class_mask=replace(mask, ignored_values=ignored)
    )


def numbered_classes(annotation: Annotation | None, meaning: MaskValues) -> Iterator[ClassTable]:
    """Where classes are named by number, each has that number as its id."""
    if annotation and not meaning.names:
        yield ClassTable("", {int(item.label): item.label for item in annotation.objects})


def _without_table(probes: Sequence[Probe]) -> MaskValues:
    if not probes:
        raise UnusableError("none of the masks that were opened can be read. Export them again.", 0, LabelKind.MASKS)
    colours = sum((probe.colours for probe in probes), Counter[int]())
    # One odd mask among many does not decide. It gets a finding.
    drawn = [probe for probe in probes if probe.colours.keys() - {0}]
    if drawn and 10 * sum(map(_is_black_and_white, drawn)) >= 8 * len(drawn):
        return MaskValues(MaskReading.THRESHOLD, {"0": "background", str(WHITE): "foreground"})
    fitting = [probe for probe in probes if not probe.is_lossy and not any(map(is_colour, probe.indexes))]
    greys = {value for probe in fitting if not probe.has_palette for value in probe.indexes}
    if 10 * len(fitting) >= 8 * len(probes) and _count_up(greys):
        return MaskValues(MaskReading.INDEXES, ignored=(str(IGNORE),), ids_are_values=True)
    listed = sorted(value for value, _ in colours.most_common(_MOST_LISTED))
    lines = "".join(f"\n      '{shown(value)}': class_{at}" for at, value in enumerate(listed))
    lossy = " Some masks are JPEGs, which blur values: save them as PNG." * any(probe.is_lossy for probe in probes)
    raise UnusableError(
        f"its masks have greys or colours that no table explains.{lossy}\nName them in a config, under the source. "
        f"These are the values in {counted(len(probes), 'mask')}:\n    mask_values:{lines}\n",
        label_kind=LabelKind.MASKS,
    )


def _with_names(listed: list[str], plain: MaskValues, probes: Sequence[Probe]) -> MaskValues:
    """A list of names counts from 0, unless it has left out the background."""
    if plain.reading is MaskReading.THRESHOLD and len(listed) <= 2:
        return replace(plain, names=dict(zip(("0", str(WHITE)), ["background", *listed][-2:], strict=True)))
    largest = max((value for probe in probes for value in probe.indexes if value < IGNORE), default=0)
    if largest == len(listed) and not is_background(listed[0]):
        listed = ["background", *listed]
    ignored = (str(IGNORE),) * (len(listed) <= IGNORE)
    return MaskValues(MaskReading.INDEXES, {str(at): name for at, name in enumerate(listed)}, ignored, True)


def _with_values(classes: dict[int, str], probes: Sequence[Probe], is_file: bool) -> MaskValues:
    names = {shown(value): name for value, name in classes.items()}
    colours = {value for probe in probes for value in probe.colours} - {0}
    indexes = {value for probe in probes for value in probe.indexes}
    if classes.keys() == {0, WHITE} and all(probe.is_lossy or not probe.has_palette for probe in probes):
        return MaskValues(MaskReading.THRESHOLD, names)
    if not any(map(is_colour, classes)) and (
        _count_up(classes) or (is_file and IGNORE not in classes and indexes - {0, IGNORE} <= classes.keys())
    ):
        if is_file and classes.keys() == {0, 1} and colours and all(map(_is_black_and_white, probes)):
            return MaskValues(MaskReading.THRESHOLD, {"0": classes[0], str(WHITE): classes[1]})
        # ADE20K's table starts at 1, and its 0 is unlabelled.
        ignored = tuple(str(value) for value in (0, IGNORE)[not is_file :] if value not in classes)
        return MaskValues(MaskReading.INDEXES, names, ignored, is_file and max(classes) < IGNORE)
    if 2 * len(colours & classes.keys()) < len(colours) and all(at < len(classes) or at == IGNORE for at in indexes):
        by_order = {str(at): name for at, name in enumerate(classes.values())}  # The colours are only for display.
        return MaskValues(MaskReading.INDEXES, by_order, (str(IGNORE),))
    return MaskValues(MaskReading.COLOURS, names, (shown(_VOC_VOID),) * (_VOC_VOID not in classes))


def _is_black_and_white(probe: Probe) -> bool:
    darkest = 2 * _DARK if probe.is_lossy else 0
    return all(value <= darkest or WHITE - 2 * _DARK <= value <= WHITE for value in probe.colours)


def _count_up(greys: Collection[int]) -> bool:
    """Whether greys are class indexes, and were not picked so that a person can see them."""
    values = {value for value in greys if value not in (0, IGNORE)}
    return (
        not values or min(values) <= _DARK or max(values) <= 2 * _DARK + 1 or any(one + 1 in values for one in values)
    )
