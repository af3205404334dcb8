"""Chooses how a source is read, by the evidence for each reading. If the evidence is unclear, the build stops."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardsmith.config.model import Source
from shardsmith.errors import ConfigError, DataError, ShardsmithError
from shardsmith.formats import choices, links
from shardsmith.formats.agreement import Labels
from shardsmith.formats.folders import FoldersLayout, find_class_folders, without_masks
from shardsmith.formats.layout import AmbiguousError, Choice, Layout, ReaderContext, Role
from shardsmith.formats.limits import shortened
from shardsmith.formats.nothing_found import contents_and_advice
from shardsmith.formats.per_image import PerImageLayout
from shardsmith.formats.readings import Reading, find_readings, reading_of
from shardsmith.formats.split_lists import lists_with_two_splits
from shardsmith.formats.unused import notes_on_unused
from shardsmith.formats.whole_files import WholeFileLayout
from shardsmith.model.samples import LabelKind
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, some
from shardsmith.tasks.registry import task_for

_OUTWEIGHS = 3  # A reading that labels this many times as many images as another is taken without a comparison.
_USUAL_KINDS = (LabelKind.SHAPES, LabelKind.TAGS, LabelKind.MASKS)  # Kinds that need no `task` in a choice.


class _UndecidedError(Exception):
    def __init__(self, fact: str, options: Sequence[tuple[Reading, str]]) -> None:
        """Each option is a reading, with a remark on how it differs from the others."""
        super().__init__(fact)
        self.options = options


def detect(tree: Tree, source: Source, context: ReaderContext, earlier: str | None = None) -> Layout:
    """The layout to build. Its source names the format, and its notes say what was left unused.

    `earlier` is the format in which the output's current version has read this source.
    """
    try:
        layout = _Detection(tree, source, context).layout(None if source.format else earlier)
    except (ConfigError, DataError) as error:
        raise links.blamed(error, tree, source) from None
    links.check_folders(tree, layout)
    return layout


class _Detection:
    def __init__(self, tree: Tree, source: Source, context: ReaderContext) -> None:
        self.tree, self.source, self.context = tree, source, context
        self.readings = find_readings(tree, source, context)
        self.agreeing: list[Reading] = []  # The chosen reading, and the rivals that give the same labels.

    def layout(self, earlier: str | None) -> Layout:
        if not self.readings:
            found = f"found no {self.source.format or 'labelled'} dataset"
            raise ConfigError(f"{self.source.path}: {found}. {contents_and_advice(self.tree)}")
        try:
            chosen = self._choose(earlier)
        except _UndecidedError as undecided:
            offered = [choice for option in undecided.options for choice in self._choices(*option)]
            raise choices.stop(str(undecided), offered, self.tree, self.source) from None
        if (layout := chosen.layout) is None:
            raise self._error(chosen)
        if chosen.format in ("folders", "yolo"):  # In these, an image with no label file can still be a record.
            layout = self._without_masks(layout)
        if isinstance(layout, WholeFileLayout) and chosen.format != "tfrecord" and not any(layout.splits.values()):
            layout = self._with_lists(layout)
        agreeing = [one.layout for one in self.agreeing if one.layout and one is not chosen]
        notes = (*layout.notes, *self._notes_on_others(chosen, layout), *notes_on_unused(layout, self.tree, agreeing))
        return replace(layout, description=shortened(layout.description), notes=tuple(map(shortened, notes)))

    def _choose(self, earlier: str | None) -> Reading:
        rivals = self._strongest(self._for_the_task())
        # A file that arrives later must not change how the source is read. So the earlier format wins a tie.
        if same := [one for one in rivals if one.format == earlier]:
            rivals = same
        elif earlier and all(one.layout for one in rivals):
            kept = [one for one in self.readings if one.format == earlier]
            if kept and not any(one.layout for one in kept):
                return kept[0]
            raise _UndecidedError(
                f"the current version reads it as {earlier}, and "
                f"{'other labels now fit it better' if kept else 'no such labels are there now'}.",
                [(one, one.description) for one in (*kept, *rivals)],
            )
        return rivals[0] if len(rivals) == 1 else self._one_of(rivals)

    def _for_the_task(self) -> list[Reading]:
        """The readings whose labels suit the task best, and the broken ones whose labels are unknown."""
        if (task := self.context.task) is None:
            # Captions often come with other labels, which are then the default.
            others = [one for one in self.readings if one.label_kind is not LabelKind.TEXTS]
            has_others = any(one.format != "folders" and (one.label_kind or one.count_labelled()) for one in others)
            return others if has_others else self.readings
        kinds = {one.label_kind for one in self.readings}
        best = next((kind for kind in task.label_kinds if kind in kinds), None)
        if fitting := [one for one in self.readings if one.label_kind in (best, None)]:
            return fitting
        options = [(one, one.description) for one in self.readings if one.label_kind]
        raise _UndecidedError(f"it has no labels for {task.name}.", options)

    def _strongest(self, readings: list[Reading]) -> list[Reading]:
        """Leaves out the readings that the evidence is clearly against."""
        if len(readings) == 1:
            return readings
        weighed = [(one, one.count_labelled()) for one in readings]
        best = max(
            (one for one in weighed if one[0].layout and one[0].format != "folders"),
            key=lambda one: one[1],
            default=None,
        )
        # A file that is too broken to be weighed may hold the real labels, unless others cover the source.
        if (broken := [one for one in readings if isinstance(one.found, DataError)]) and not (
            best and 2 * best[1] > self._count_images()
        ):
            return broken[:1]
        from_files = [(one, weight) for one, weight in weighed if one.format != "folders" and weight]
        most = max(weight for _, weight in from_files or weighed)
        strong = [one for one, weight in from_files or weighed if weight * _OUTWEIGHS > most or weight == most]
        # Label files beat the names of folders, unless they leave out most of those folders' images, or a whole class.
        for folders, weight in (pair for pair in weighed if from_files and pair[0].format == "folders"):
            shares = [self._share_of_class_folders(one) for one in strong]
            lacks_a_class = max(shares) < 1 and {one.label_kind for one in strong} == {LabelKind.TAGS}
            if all(shares) and (weight >= most * _OUTWEIGHS or lacks_a_class or all(map(self._leaves_doubt, strong))):
                return [*strong, folders]
        # Boxes are the default task. Records are made from a source's other labels, where it has any.
        for is_preferred in (
            lambda one: one.label_kind in (LabelKind.SHAPES, None),
            lambda one: one.format != "tfrecord",
        ):
            preferred = list(filter(is_preferred, strong))
            strong = preferred if any(one.label_kind for one in preferred) else strong
        return [one for one in strong if one.layout or isinstance(one.found, AmbiguousError)] or strong[:1]

    def _one_of(self, rivals: list[Reading]) -> Reading:
        """The most complete of rival readings. Raises _UndecidedError if they disagree or cannot be compared."""
        layouts = [one.layout for one in rivals if isinstance(one.layout, PerImageLayout | WholeFileLayout)]
        kinds = {one.label_kind for one in rivals}
        # The plain mask reader also finds the masks of a more specific format, such as COCO panoptic.
        if kinds == {LabelKind.MASKS} and all(one.layout or one.format == "masks" for one in rivals):
            return max(rivals, key=lambda one: (one.layout is not None, one.count_labelled()))
        if len(layouts) < len(rivals) or len(kinds) > 1:
            options = [(one, f"{one.description}; {counted(one.count_labelled(), 'image')}") for one in rivals]
            raise _UndecidedError("it can be read in several ways.", options)
        labels = [Labels(layout, self.tree) for layout in layouts]
        best = max(range(len(rivals)), key=lambda at: (labels[at].richness, _plainness(rivals[at], rivals)))
        differences = (labels[best].difference_from(other) for other in labels if other is not labels[best])
        if difference := next(filter(None, differences), None):
            options = [(one, f"{one.description}; {found.summary}") for one, found in zip(rivals, labels, strict=True)]
            raise _UndecidedError(f"it has several sets of labels, and {difference}.", options)
        self.agreeing = rivals
        return rivals[best]

    def _choices(self, reading: Reading, remark: str) -> Iterator[Choice]:
        settings: dict[str, object] = {} if self.source.format else {"format": reading.format}
        task = self.context.task
        if reading.label_kind and reading.label_kind not in (task.label_kinds if task else _USUAL_KINDS):
            settings["task"] = task_for(reading.label_kind).name
        if isinstance(reading.found, AmbiguousError):
            yield from (Choice({**settings, **one.settings}, one.remark) for one in reading.found.choices)
        else:
            yield Choice({**settings, **reading.settings}, remark)

    def _error(self, chosen: Reading) -> ShardsmithError:
        if isinstance(chosen.found, DataError):
            return chosen.found
        if isinstance(chosen.found, AmbiguousError):
            return choices.stop(str(chosen.found), self._choices(chosen, ""), self.tree, self.source)
        usable = (one for one in self.readings if one.layout and one.format != "folders")
        others = [choice for one in usable for choice in self._choices(one, one.description)]
        if others:
            return choices.stop(f"{chosen.found} It also has other labels.", others, self.tree, self.source)
        return ConfigError(f"{self.source.path}: {chosen.found}")

    def _without_masks(self, layout: Layout) -> Layout:
        masks = next((one for one in self.readings if one.format == "masks"), None)
        if self.source.format:
            masks = reading_of("masks", self.tree, self.source.model_copy(update={"format": None}), self.context)
        if masks is None or masks.layout is None:
            return layout
        if isinstance(layout, FoldersLayout):
            return without_masks(layout, masks.layout, self.tree)
        return replace(layout, masks=masks.layout)

    def _with_lists(self, layout: WholeFileLayout) -> Layout:
        """The layout with any split lists beside its label files, unless the image folders give the same splits."""
        folders = [*map(names.folder_of, layout.bases), *layout.scope]
        lists = lists_with_two_splits(self.tree, self.source, folders)
        listed = {split for one in lists.values() for split in one.splits}
        if any(map(layout.role, lists)) or listed <= set(map(names.split_of_folder, self.tree.having(names.IMAGE))):
            return layout
        return replace(layout, lists=lists, description=f"{layout.description}, with the splits of {some(lists)}")

    def _leaves_doubt(self, table: Reading) -> bool:
        """Whether a table may be about something other than the classes, or lacks a split that the folders have."""
        if table.label_kind is LabelKind.TEXTS:
            return True
        if table.label_kind is not LabelKind.TAGS or table.format not in ("csv", "huggingface"):
            return False
        if table.layout is None:
            return True
        labels, splits = Labels(table.layout, self.tree), find_class_folders(self.tree)[1]
        if table.layout.is_class_guessed and labels.classes.keys().isdisjoint(
            names.name_of(one).casefold() for one in splits
        ):
            return True
        labelled = {split for claimed in labels.splits.values() for split in claimed}
        return bool(labelled) and labelled < set(filter(None, splits.values()))

    def _notes_on_others(self, chosen: Reading, layout: Layout) -> Iterator[str]:
        if same := [one.description for one in self.agreeing if one is not chosen]:
            more = [f"and {len(same) - 2:,} more"] if same[2:] else []
            yield f"The same labels are also in: {'; '.join([*same[:2], *more])}."
        for other in self.readings:
            if (
                any(other is one for one in (chosen, *self.agreeing))
                or other.format == "folders"
                or _is_part_of(other, layout)
            ):
                continue
            if not other.layout:
                yield f"Left unused: {other.description}."
                continue
            kind, task = other.layout.label_kind, self.context.task
            is_other_task = kind not in task.label_kinds if task else kind in (LabelKind.MASKS, LabelKind.TEXTS)
            flags = [f"--task {task_for(kind).name}" if is_other_task else f"--format {other.format}"]
            flags += (f"--annotations {shlex.quote(path)}" for path in other.settings.get("annotations", ()))
            yield f"Left unused: {other.description}. To build that instead, use {' '.join(flags)}."

    def _share_of_class_folders(self, reading: Reading) -> float:
        """The share of the class folders' names for which this reading has images directly in such a folder."""
        folders = find_class_folders(self.tree)[1]
        read = {
            names.name_of(name)
            for name in folders.keys() & self.tree.folders.keys()
            for file in self.tree.folders[name].examples.get(names.IMAGE, ())
            if not reading.layout or reading.layout.role(file.path) is Role.IMAGE
        }
        return len(read) / len(set(map(names.name_of, folders)))

    def _count_images(self) -> int:
        return sum(self.tree.count(folder, names.IMAGE) for folder in self.tree.folders)


def _plainness(reading: Reading, rivals: list[Reading]) -> tuple[int, int]:
    """A sort key that prefers the format listed first, and then `labels.json` to `labels - Copy.json`."""
    return -[one.format for one in rivals].index(reading.format), -len(str(reading.settings))


def _is_part_of(other: Reading, chosen: Layout) -> bool:
    if other.layout is None:  # The other reader failed. That does not matter if it failed on a file of this layout.
        path = str(other.found).partition(": ")[0]
        return chosen.role(path) is Role.LABELS or path in chosen.side_files
    return isinstance(other.layout, WholeFileLayout) and all(map(chosen.role, other.layout.bases))
