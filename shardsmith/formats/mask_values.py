"""Decides once for a source what the values of its masks mean, and reads each mask with that meaning."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import xxhash
from msgspec.structs import replace

from shardsmith.config.model import Limits, Source
from shardsmith.formats.layout import AmbiguousError, Choice, MaskValues, ReaderContext, UnusableError
from shardsmith.formats.mask_sizes import Size, wrong_size
from shardsmith.formats.mask_tables import JSON_DIGEST, MaskTable
from shardsmith.images import class_masks, pixels
from shardsmith.images.class_masks import WHITE, colour_value, is_colour, parsed, shown
from shardsmith.model.samples import IGNORE, Annotation, ClassMask, ClassTable, LabelKind, MaskReading, Object
from shardsmith.model.vocabulary import is_background
from shardsmith.strings.text import counted, quoted

_VOC_VOID = colour_value(224, 224, 192)
_DARK = 16  # A grey below this is too dark to be meant for viewing, so it is a class index.
_MOST_LISTED = 64
_UNLABELLED = "(unlabelled)"


class UnnamedValuesError(AmbiguousError):
    """The masks have greys or colours that no table explains."""

    def __init__(self, message: str, proposal: dict[str, str]) -> None:
        remark = "Put your own names in place of class_0 and the others. Values with one name are one class."
        super().__init__(message, [Choice({"mask_values": proposal}, remark)], label_kind=LabelKind.MASKS)
        self.proposal = proposal  # A value for `mask_values`.


class Probe(NamedTuple):
    """What one example mask shows: the values that fill solid regions, each with its count of pixels."""

    colours: Counter[int]
    indexes: Counter[int]  # The same as `colours`, unless the mask has a palette.
    has_palette: bool
    is_lossy: bool
    is_photograph: bool
    palette: dict[int, int]  # The colour of each index that is used.
    is_trimmed: bool  # Its palette has no other colour, as after an optimizer.


def probed(contents: Iterable[bytes], limits: Limits) -> Iterator[Probe]:
    for content in contents:
        with suppress(*pixels.DAMAGE):  # The reader reports it.
            found = class_masks.decoded(content, MaskReading.COLOURS, limits)
            colours = found.solid_counts()
            indexes = found._replace(value_of=int).solid_counts() if found.has_palette else colours
            is_photograph = len(found.counts()) > WHITE // 4 and 4 * colours.total() < found.numbers.size
            palette = {at: found.value_of(at) for at in indexes} if found.has_palette else {}
            is_trimmed = bool(palette) and not any(found.value_of(at) for at in range(256) if at not in palette)
            yield Probe(colours, indexes, found.has_palette, found.is_lossy, is_photograph, palette, is_trimmed)


def fitting_probes(masks: Iterable[tuple[bytes, Iterable[Size | None]]], source: Source, limits: Limits) -> list[Probe]:
    """Probes the masks, each given with its images' sizes. A wrongly sized one is used only if no other can be."""
    probes, wrong = list[Probe](), list[bytes]()
    for content, image_sizes in masks:
        if wrong_size(content, image_sizes, source):
            wrong.append(content)
        else:
            probes += probed([content], limits)
    return probes or list(itertools.islice(probed(wrong, limits), 1))


def decide(
    probes: Callable[[], Sequence[Probe]], table: MaskTable | None, source: Source, context: ReaderContext
) -> MaskValues:
    """Decides what the values of a source's masks mean.

    The config wins over the source's table. An earlier build's decision holds unless the table has changed.
    """
    if source.mask_values:
        table = MaskTable("mask_values", tuple((parsed(value), name) for value, name in source.mask_values.items()))
    elif table is None and context.class_names:
        table = MaskTable("labels.classes", tuple((None, name) for name in context.class_names.values()))
        if list(context.class_names) != list(range(len(table.rows))):
            table = table._replace(rows=tuple(context.class_names.items()))
    if table:  # The catalog stores the names, so long ones are cut, to a length that still fails the limit.
        table = table._replace(
            rows=tuple((value, name[: context.limits.name_length + 1]) for value, name in table.rows)
        )
    digest = xxhash.xxh3_64_hexdigest(ascii(table.rows).encode()) if table else ""
    digest = JSON_DIGEST + digest if table and table.origin.lower().endswith(".json") else digest
    kept = context.mask_values if context.mask_values and not context.mask_values.is_provisional else None
    if kept and digest in ("", kept.table_digest):
        return kept
    if table is None:
        return _without_table(probes())
    if table.colours and _are_painted_with(table.colours, probes()):
        colours = tuple((value, name[: context.limits.name_length + 1]) for value, name in table.colours)
        table = table._replace(rows=colours, has_colours=True)
    if table.rows[0][0] is None:
        found = _with_names(table, kept or _without_table(probes()), probes())
    else:
        found = _with_values(table, probes(), is_file=not source.mask_values)
    return replace(_without_void(found, kept) if table.files else found, table_digest=digest)


def may_count_from_1(table: MaskTable | None, probes: Sequence[Probe]) -> bool:
    """Whether a list of names may count from 1 as well as 0: 0 is not the commonest value, and none is past its end."""
    if table is None or table.rows[0][0] is not None:
        return False
    counts = _pixels(probes)
    return bool(counts) and max(counts) < len(table.rows) and counts[0] < max(counts.values())


def class_table(meaning: MaskValues) -> tuple[ClassTable, ...]:
    if meaning.ids_are_values:
        classes = {int(value): name for value, name in meaning.names.items()}
    else:
        classes = dict(enumerate(dict.fromkeys(meaning.names.values())))
    return (ClassTable("", classes),) if classes else ()


def annotation_of(mask: ClassMask, meaning: MaskValues) -> Annotation:
    """The annotation for a mask, with an object for each value that stands for a class."""
    ignored = tuple(map(parsed, meaning.ignored))
    named = meaning.names or {str(value): str(value) for value in mask.pixels if value < IGNORE}
    labels = ((value, named.get(shown(value))) for value in mask.pixels if value not in ignored)
    objects = tuple(Object(label, "", pixel_values=(value,)) for value, label in labels if label)
    return Annotation(mask.file, objects, declared_size=mask.size, class_mask=replace(mask, ignored_values=ignored))


def numbered_classes(annotation: Annotation | None, meaning: MaskValues) -> Iterator[ClassTable]:
    """Yields a class table that uses each class's number as its id, if the classes have no names."""
    if annotation and not meaning.names:
        yield ClassTable("", {int(item.label): item.label for item in annotation.objects})


def _without_table(probes: Sequence[Probe]) -> MaskValues:
    if not probes:
        raise UnusableError("none of the masks that were opened can be read. Export them again.", 0, LabelKind.MASKS)
    colours = sum((probe.colours for probe in probes), Counter[int]())
    if _are_black_and_white(probes):
        return MaskValues(MaskReading.THRESHOLD, {"0": "background", str(WHITE): "foreground"})
    fitting = [probe for probe in probes if not probe.is_lossy and not any(map(is_colour, probe.indexes))]
    _check_one_foreground(fitting)
    greys = {value for probe in fitting if not probe.has_palette for value in probe.indexes}
    if 10 * len(fitting) >= 8 * len(probes) and _are_class_indexes(greys) and not _palettes_differ(fitting):
        is_blank = all(probe.indexes.keys() <= {0} for probe in probes)
        return MaskValues(MaskReading.INDEXES, ignored=(str(IGNORE),), ids_are_values=True, is_provisional=is_blank)
    proposal = _proposal(colours, {})
    lossy = " Some masks are JPEGs, which blur values: save them as PNG." * any(probe.is_lossy for probe in probes)
    palettes = " Their palettes differ, so an index may not stand for one class." * _palettes_differ(fitting)
    raise UnnamedValuesError(f"the masks have greys or colours that no table explains.{lossy}{palettes}", proposal)


def _check_one_foreground(probes: Sequence[Probe]) -> None:
    """Stops if each mask has either 1 or 255 beside 0, since 255 would be ignored and may be the foreground."""
    if {frozenset(probe.indexes.keys() - {0}) for probe in probes} - {frozenset()} == {
        frozenset([1]),
        frozenset([WHITE]),
    }:
        both = {"0": "background", "1": "foreground"}
        options = [
            Choice({"mask_values": both | {str(WHITE): "foreground"}}, "1 and 255 are both the foreground"),
            Choice({"mask_values": both}, "255 is ignored"),
        ]
        raise AmbiguousError("some masks are drawn with 1, and the others with 255.", options, 0, LabelKind.MASKS)


def _with_names(table: MaskTable, before: MaskValues, probes: Sequence[Probe]) -> MaskValues:
    """The meaning given by a list of names without values. `before` is the meaning without the list.

    The list counts from 0, unless it has left out the background.
    """
    listed = [name for _, name in table.rows]
    if before.reading is MaskReading.THRESHOLD and len(listed) <= 2:
        return replace(before, names=dict(zip(("0", str(WHITE)), ["background", *listed][-2:], strict=True)))
    _check_not_black_and_white(table, probes)
    first_two = before.names.get("0"), before.names.get("1")  # A list that has only grown keeps its start.
    if first_two[0] == listed[0]:
        start = 0
    else:
        start = 1 if first_two in (("background", listed[0]), (None, listed[0])) else _first_value(table, probes)
    classes = {str(at): name for at, name in enumerate(listed, start)}
    if start and not any(map(is_background, listed)):
        classes = {"0": "background"} | classes
    ignored = tuple(value for value in ("0", str(IGNORE)) if value not in classes)
    return MaskValues(MaskReading.INDEXES, classes, ignored, True)


def _first_value(table: MaskTable, probes: Sequence[Probe]) -> int:
    """The pixel value of a list's first name, 0 or 1. Raises AmbiguousError if the masks do not show which.

    If there is one more value than there are names, either the first or the last value has no name.
    """
    masks_with = Counter(value for probe in probes for value in probe.indexes if value < IGNORE)
    counts, last, has_background = _pixels(probes), len(table.rows), is_background(table.rows[0][1])
    if not counts or max(counts) > last:
        return 0
    [(commonest, _)] = counts.most_common(1)  # A background is the commonest.
    if max(counts) < last:
        is_shifted = has_background and commonest == 1 and 20 * counts[0] < counts.total()
        if last <= 2 or not (is_shifted or (not counts[0] and 1 in counts and not has_background)):
            return 0
        fact = f"{'few' if counts[0] else 'no'} pixels are 0 and none is {last}, so they may count from 0 or from 1"
    else:
        rarest = min((count for value, count in masks_with.items() if value != last), default=0)
        if has_background and commonest == 0:
            return 0
        if not counts[0] or (commonest == 1 if has_background else commonest == 0 and 4 * masks_with[last] >= rarest):
            return 1
        fact = f"the masks have values from 0 to {last}"
    raise AmbiguousError(
        f"{table.origin} has {counted(last, 'name')}, but {fact}.",
        _starts([name for _, name in table.rows], counts),
        label_kind=LabelKind.MASKS,
    )


def _starts(listed: list[str], counts: Counter[int]) -> Iterator[Choice]:
    """The choices for numbering a list of names, from 0 or from 1."""
    for start in (0, 1):
        values = {str(at): name for at, name in enumerate(listed, start)}
        spare, remark = 0 if start else len(listed), f"{start} is {quoted(listed[0])}"
        share = f"{counts[spare] / counts.total():.0%} of the pixels"
        if not counts[spare]:
            yield Choice({"mask_values": values}, remark)
            continue
        settings = {"mask_values": values | {str(spare): _UNLABELLED}, "ignore": [_UNLABELLED]}
        yield Choice(settings, f"{remark}, and {spare} is ignored ({share})")
        if start and not any(map(is_background, listed)):
            yield Choice({"mask_values": {"0": "background"} | values}, f"{remark}, and 0 is a background ({share})")


def _pixels(probes: Sequence[Probe]) -> Counter[int]:
    counts = sum((probe.indexes for probe in probes), Counter[int]())
    return Counter({value: count for value, count in counts.items() if value < IGNORE})


def _are_painted_with(colours: Iterable[tuple[int | None, str]], probes: Sequence[Probe]) -> bool:
    seen = {value for probe in probes for value in probe.colours} - {0}
    return 2 * len(seen & {value for value, _ in colours}) > len(seen)


def _without_void(meaning: MaskValues, kept: MaskValues | None) -> MaskValues:
    """Ignores `Void` where it marks unlabelled pixels, as in CamVid. In a scan of concrete, a void is a class."""
    called = {name.lower() for name in meaning.names.values()}
    void = [
        value
        for value, name in meaning.names.items()
        if name.lower() == "void"
        and (value in ("0", str(IGNORE), shown(_VOC_VOID)) or {"road", "sky"} <= called)
        and not (kept and name in kept.names.values())
    ]
    if len(called) <= 2 or not void:
        return meaning
    classes = {value: name for value, name in meaning.names.items() if value not in void}
    return replace(meaning, names=classes, ignored=tuple(dict.fromkeys((*meaning.ignored, *void))))


def _with_values(table: MaskTable, probes: Sequence[Probe], *, is_file: bool) -> MaskValues:
    """The meaning given by a table of values. A file's colours may be only for display; the config's are exact."""
    classes = {value or 0: name for value, name in table.rows}
    names = {shown(value): name for value, name in classes.items()}
    colours = {value for probe in probes for value in probe.colours} - {0}
    indexes = {value for probe in probes for value in probe.indexes}
    if classes.keys() == {0, WHITE} and all(probe.is_lossy or not probe.has_palette for probe in probes):
        return MaskValues(MaskReading.THRESHOLD, names)
    if WHITE not in classes:
        if len(classes) == 2 and 0 in classes and _are_black_and_white(probes):
            return MaskValues(
                MaskReading.THRESHOLD, {str(WHITE * bool(value)): name for value, name in classes.items()}
            )
        _check_not_black_and_white(table, probes)
    covers_indexes = is_file and IGNORE not in classes and indexes - {0, IGNORE} <= classes.keys()
    if table.has_colours:  # Only dark greys in grey masks are ids too.
        are_ids = _are_class_indexes(classes) and WHITE not in classes and not any(one.has_palette for one in probes)
    else:
        are_ids = _are_class_indexes(classes) or covers_indexes
    if are_ids and not any(map(is_colour, classes)):
        unlabelled = (0, IGNORE) if is_file else (IGNORE,)  # ADE20K's table starts at 1, and its 0 is unlabelled.
        ignored = tuple(str(value) for value in unlabelled if value not in classes)
        return MaskValues(MaskReading.INDEXES, names, ignored, is_file and max(classes) < IGNORE)
    has_other_colours = 2 * len(colours & classes.keys()) < len(colours)
    if is_file and has_other_colours and all(at < len(classes) or at == IGNORE for at in indexes):
        by_order = {str(at): name for at, name in enumerate(classes.values())}
        return MaskValues(MaskReading.INDEXES, by_order, (str(IGNORE),))
    if is_file and has_other_colours:
        _check_explained(table, probes)
    return MaskValues(MaskReading.COLOURS, names, (shown(_VOC_VOID),) * (_VOC_VOID not in classes))


def _check_explained(table: MaskTable, probes: Sequence[Probe]) -> None:
    """Stops if a table of colours fits less than half of the pixels."""
    colours = sum((probe.colours for probe in probes), Counter[int]())
    classes = {value or 0: name for value, name in table.rows}
    if 2 * sum(colours[value] for value in {0, _VOC_VOID, *classes}) < colours.total():
        fact = f"most pixels of the masks have colours that are not in {table.origin}."
        raise UnnamedValuesError(fact, _proposal(colours, classes))


def _proposal(colours: Counter[int], known: Mapping[int, str]) -> dict[str, str]:
    listed = sorted(value for value, _ in colours.most_common(_MOST_LISTED))
    return {shown(value): known.get(value, f"class_{at}") for at, value in enumerate(listed)}


def _check_not_black_and_white(table: MaskTable, probes: Sequence[Probe]) -> None:
    """Stops if the masks are black and white. White would be read as the ignore value, and all labels lost."""
    if _are_black_and_white(probes) and not any(0 < at <= _DARK for one in probes for at in one.palette):
        raise UnusableError(
            f"the masks are black and white, and {table.origin} does not say which class is white. Name the two "
            "under the source, as in `mask_values: {0: background, 255: road}`.",
            label_kind=LabelKind.MASKS,
        )


def _palettes_differ(probes: Sequence[Probe]) -> bool:
    """Whether each mask seems to number its colours by itself, as PNG optimizers do."""
    pairs = {pair for probe in probes for pair in probe.palette.items()}
    indexes, colours = {at for at, _ in pairs}, {colour for _, colour in pairs}
    return len(indexes) < len(pairs) and (len(colours) < len(pairs) or all(probe.is_trimmed for probe in probes))


def _are_black_and_white(probes: Sequence[Probe]) -> bool:
    """Whether at least 80% of the masks that are not blank are black and white. The odd ones get findings later."""
    drawn = [probe for probe in probes if probe.colours.keys() - {0}]
    return bool(drawn) and 10 * sum(map(_is_black_and_white, drawn)) >= 8 * len(drawn)


def _is_black_and_white(probe: Probe) -> bool:
    darkest = 2 * _DARK if probe.is_lossy else 0
    values = (
        map(class_masks.as_black_or_white, probe.colours)
        if probe.has_palette and len(probe.colours) == 2
        else probe.colours
    )
    return all(value <= darkest or WHITE - 2 * _DARK <= value <= WHITE for value in values)


def _are_class_indexes(greys: Collection[int]) -> bool:
    """Whether greys are class indexes, and were not picked so that a person can see them."""
    values = {value for value in greys if value not in (0, IGNORE)}
    return (
        not values or min(values) <= _DARK or max(values) <= 2 * _DARK + 1 or any(one + 1 in values for one in values)
    )
