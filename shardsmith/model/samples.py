"""The values that travel through a build.

A sample has one type for each stage: it is a `ListedSample` when it is read, a `PairedSample` once its image and its
annotation have met, and a `CheckedSample` once the rules have seen it.

These are msgspec structs, which are copied and pickled in C. The most numerous are hidden from the garbage collector,
which would otherwise walk millions of them again and again. A tag lets the cache tell the members of a union apart.
"""

from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from shardsmith.model.fields import Fields

Size = tuple[float, float]
"""Width and height in pixels."""

PixelRange = tuple[float, float]
"""The values of a deep image that become black and white."""

Values = dict[str, list[Any]]
"""A record's lists of values, by key."""

FLAGS = ("is_crowd", "difficult", "truncated", "group_of")
"""The fields of `Object` that records and manifests store as they are."""

IGNORE = 255
"""The value of a pixel that has no class, in a stored class mask."""

SIZE_TOLERANCE = 2  # pixels

BROKEN_LINK = "broken link to "
"""The start of the fingerprint of a symbolic link that leads nowhere. Such a link is listed as an empty file."""


def size_difference(one: Size, other: Size) -> float:
    return max(abs(one[0] - other[0]), abs(one[1] - other[1]))


class LabelKind(StrEnum):
    """What a source's annotations are."""

    SHAPES = "shapes"  # Boxes, polygons and masks of objects.
    TAGS = "tags"  # Labels of whole images.
    MASKS = "masks"  # A class for each pixel.
    TEXTS = "texts"  # Free text about whole images, which has no classes.


class Status(StrEnum):
    WRITTEN = "written"
    QUARANTINED = "quarantined"
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"


class Action(StrEnum):
    """What a rule did. The last three withhold the sample, under the status of the same name."""

    NOTED = "noted"
    REPAIRED = "repaired"
    DROPPED = "dropped"
    QUARANTINED = "quarantined"
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"


class Repair(StrEnum):
    """What the shard writer does to an image."""

    STRIP = "strip"  # Removes the metadata that a decoder refuses. Each of the other repairs does that too.
    UNTAG = "untag"
    TURN = "turn"
    CONVERT = "convert"
    SCALE = "scale"  # An image that is turned or converted may be scaled as well.


class Units(StrEnum):
    PIXELS = "pixels"
    FRACTIONS = "fractions"
    CORNER_FRACTIONS = "corner-fractions"  # Fractions that are known to be corners, even if they turn out to be pixels.


class Levels(Struct, frozen=True, gc=False, array_like=True):
    """The range of a deep image's values, without no-data and stray pixels. If it has none, `low` is above `high`."""

    low: float
    high: float
    is_whole: bool  # The values are integers.


class Quality(Struct, frozen=True, gc=False, array_like=True):
    """Scores of a picture in grey, each from 0 to 1."""

    brightness: float  # The mean.
    contrast: float  # The standard deviation.
    sharpness: float


QUALITY = Quality.__struct_fields__


class ImageFacts(Struct, frozen=True):
    """What an image's bytes say, whatever its name and its annotation. Sizes are as stored, before any EXIF turn."""

    sha256: str = ""
    xxh3: str = ""
    format: str = ""
    width: int = 0
    height: int = 0
    orientation: int = 1
    unusual: str = ""  # Why it must be converted for trainers, if it must.
    bad_metadata: str = ""  # Why a common decoder refuses or misreads it, although its pixels are sound.
    damage: str = ""
    excess: str = ""  # Which limit it exceeds, if any.
    signature: bytes = b""  # Empty if the image is too small or too plain to have one.
    is_blank: bool = False
    quality: Quality | None = None  # None if the image is too small or blank.
    levels: Levels | None = None  # Only for a deep image, which is one with floats or with more than 8 bits.
    dropped_bands: int = 0
    dropped_pages: int = 0

    @property
    def record_format(self) -> str:
        """The format in which a record holds the image."""
        return "JPEG" if self.format == "JPEG" else "PNG"

    @property
    def stored_size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def displayed_size(self) -> tuple[int, int]:
        """The width and height after the EXIF orientation has been applied."""
        return (self.height, self.width) if self.orientation >= 5 else self.stored_size

    def has_size(self, size: Size | None) -> bool:
        """Whether the image is within two pixels of that size, either as stored or as displayed."""
        sizes = (self.stored_size, self.displayed_size)
        return size is not None and any(size_difference(size, own) <= SIZE_TOLERANCE for own in sizes)


NOT_INSPECTED = ImageFacts()


class File(Struct, frozen=True, gc=False, tag=True):
    """A file of a source. With an offset, it is a range of an unpacked archive and its fingerprint is its XXH3."""

    path: str
    uri: str
    size: int
    fingerprint: str
    offset: int | None = None
    cached_facts: ImageFacts | None = None

    @property
    def link_fault(self) -> str:
        """If it is a link that leads nowhere, a phrase that says so."""
        return f"is a {self.fingerprint}" if not self.size and self.fingerprint.startswith(BROKEN_LINK) else ""


class Pixels(Struct, frozen=True, tag=True):
    """A tiny image from a packed file such as CIFAR's. It travels with its sample, as one plane for each channel."""

    width: int
    height: int
    planes: bytes

    @property
    def size(self) -> int:
        return len(self.planes)


class Embedded(Struct, frozen=True, tag=True):
    """A picture inside a LabelMe file or, with a span, inside the record at those bytes of a TFRecord file."""

    container: File
    size: int
    span: tuple[int, int] | None = None
    cached_facts: ImageFacts | None = None
    is_bare: bool = False  # The span holds the picture itself, and no record.


ImageRef = File | Embedded | Pixels


class Box(Struct, frozen=True, gc=False, array_like=True):
    """A box in pixels, measured from the top left. One over the whole image runs from 0 to its width and height."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float

    @property
    def area(self) -> float:
        return (self.x_max - self.x_min) * (self.y_max - self.y_min)

    def fractions(self, size: Size) -> tuple[float, float, float, float]:
        return self.x_min / size[0], self.y_min / size[1], self.x_max / size[0], self.y_max / size[1]

    def ordered(self) -> "Box":
        """The box with each minimum at or below its maximum."""
        if self.x_min <= self.x_max and self.y_min <= self.y_max:
            return self
        (left, right), (top, bottom) = sorted((self.x_min, self.x_max)), sorted((self.y_min, self.y_max))
        return Box(left, top, right, bottom)

    def clipped(self, size: Size) -> "Box":
        """The part of an ordered box that lies inside an image."""
        if self.x_min >= 0 and self.y_min >= 0 and self.x_max <= size[0] and self.y_max <= size[1]:
            return self
        return Box(*(float(min(max(edge, 0), side)) for edge, side in zip(astuple(self), size * 2, strict=True)))

    def __str__(self) -> str:
        return f"({self.x_min:g}, {self.y_min:g}, {self.x_max:g}, {self.y_max:g})"


class RleMask(Struct, frozen=True):
    """A mask as lengths of alternate runs of 0 and 1, column by column. With an origin, it covers part of the image."""

    counts: tuple[int, ...]
    width: int
    height: int
    origin: tuple[int, int] | None = None


Polygon = tuple[float, ...]
"""x, y, x, y and so on."""


class Pose(Struct, frozen=True, order=True):
    """What a source declares about the keypoints of a class. Any part may be empty."""

    names: tuple[str, ...] = ()  # In the order of the keypoints.
    skeleton: tuple[tuple[int, int], ...] = ()  # The pairs of keypoints that are joined, counted from 1 as in COCO.
    flip_idx: tuple[int, ...] = ()  # For each keypoint, the one that it becomes in a mirror, counted from 0.


class Object(Struct, frozen=True, gc=False, omit_defaults=True):
    """One annotation of an image: a labelled box, a label alone, a class in a class mask, or a text."""

    label: str
    location: str
    raw: Box | None = None  # As the source has it.
    box: Box | None = None  # As the rules have left it.
    fault: str = ""  # What the reader could not read.
    raw_label: str = ""  # As the source spells it, if that is not `label`.
    undeclared: bool = False  # The source has a table of classes, and this one is not in it.
    no_area: str = ""  # The kind of shape, if it is a point, a line or a blank mask.
    from_polygon: bool = False
    has_outline: bool = False  # The source gives a polygon or a mask for it.
    mask: tuple[Polygon | RleMask, ...] = ()  # The mask is the union of these.
    outline_fault: str = ""  # Why the outline was left out, although the box may be sound.
    corners: Polygon = ()  # The four corners of a turned box. If the records have corners, all objects get them.
    layer: int = 0  # In a class mask, a shape covers those of lower layers.
    may_be_polygon: bool = False  # Its format writes a turned box and a polygon with four points alike.
    degrees: float = 0  # The box is still to be turned clockwise by this angle, once it is in pixels.
    pixel_values: tuple[int, ...] = ()  # The values that stand for it in a class mask's picture.
    keypoints: tuple[float, ...] = ()  # The x, y and visibility of each.
    keypoint_names: tuple[str, ...] = ()  # One for each keypoint, if the source names them instead of ordering them.
    pose: Pose | None = None  # If the source gives the keypoints in an order that it declares.
    keypoint_fault: str = ""  # Why the keypoints were left out, although the box may be sound.
    score: float | None = None  # A model's confidence, if the source gives one.
    area: float | None = None  # The object's own area, if the source gives one.
    text: str = ""  # It takes the place of the label, in a task that has no classes.
    fields: Fields = ()
    correction: str = ""  # The corrections applied to it. If any, it is in the image's pixels, and `label` is a class.
    difficult: bool = False
    truncated: bool = False
    is_crowd: bool = False
    group_of: bool = False
    wrong_units: bool = False  # Its box is in pixels, although its format has fractions.
    far_outside: bool = False  # Clipping took over a fifth of its box.
    ignored: bool = False  # `labels.ignore` names its class, or its format marks it as no object.
    dropped: bool = False

    def area_in(self, size: Size) -> float | None:
        """The source's own area if it is plausible, since COCO's evaluation sorts objects by it, and else the box's."""
        return self.area if self.area and 0 < self.area <= size[0] * size[1] else self.box.area if self.box else None


class MaskReading(StrEnum):
    """How the pixels of a class mask are read."""

    INDEXES = "indexes"  # A palette's indexes count, and not its colours.
    COLOURS = "colours"
    THRESHOLD = "threshold"  # As black or white.


class ClassMask(Struct, frozen=True, omit_defaults=True):
    """A class for each pixel of an image, as a picture or as shapes to draw. It holds no pixels."""

    file: str
    fault: str = ""
    picture: File | Embedded | None = None
    xxh3: str = ""
    pixels_xxh3: str = ""  # It stays the same if the picture is only saved again.
    reading: MaskReading = MaskReading.INDEXES
    size: tuple[int, int] = (0, 0)
    pixels: dict[int, int] = {}  # How many pixels have each value. `images/class_masks.py` says what a value is.
    ignored_values: tuple[int, ...] = ()
    soft_pixels: int = 0  # The pixels that were nearly black or white, or lay on an edge between the two.
    is_plain: bool = False  # It is a PNG with one byte for each pixel, and that byte is the value.
    parts: tuple[File, ...] = ()  # Further masks of the image. The other fields describe them joined with the picture.
    shapes: tuple[Object, ...] = ()  # In the order of drawing, over the background.
    background: str = ""  # The class of the pixels that no shape covers. Without one, they are ignored.


class Finding(Struct, frozen=True, order=True):
    file: str
    location: str
    rule: str
    action: Action
    message: str
    twin: str = ""  # The id of a written sample that has the same picture, or nearly.


class Annotation(Struct, frozen=True, omit_defaults=True):
    """What one file of a source says about one image."""

    file: str
    objects: tuple[Object, ...] = ()
    units: Units = Units.PIXELS
    declared_size: Size | None = None
    must_declare_size: bool = False  # Its format requires a size.
    is_on_displayed: bool = False  # Its tool draws on the picture as EXIF turns it, whatever size it declares.
    fault: str = ""  # Why the reader could not read it.
    is_own_file: bool = False  # The file labels no other image.
    image_name: str = ""  # The file name that it gives for its image.
    embedded: Embedded | None = None  # A copy of the image, which is used if the source has no file of it.
    native_id: str = ""  # COCO's image id.
    record_filename: str = ""  # The `image/filename` of the TFRecord that it came from.
    coarse_label: int | None = None
    class_mask: ClassMask | None = None
    fields: Fields = ()


NO_ANNOTATION = Annotation("")


class ListEntry(Struct, frozen=True, order=True, tag=True):
    """A line of a split list."""

    source: str
    root: str  # The line names a sample below this folder.
    steps: tuple[str, ...]  # The parts of the path as typed, without its extension.
    split: str
    file: str
    line: int
    is_secondary: bool = False  # Any other line that names the same sample wins over it.
    is_optional: bool = False  # It is no fault if it names no sample.


class Sample(Struct, frozen=True, omit_defaults=True):
    """What a sample has at every stage."""

    source: str
    filename: str  # The image's path in the source or, if the image is missing, where it was expected.
    splits: tuple[str, ...]  # Every split that claims it. It belongs to the first.

    @property
    def id(self) -> str:
        return f"{self.source}/{self.filename}"

    @property
    def split(self) -> str | None:
        return self.splits[0] if self.splits else None


class ListedSample(Sample, frozen=True, tag=True):
    """What a reader yields: an image, an annotation, or both where one file holds them."""

    splits: tuple[str, ...] = ()
    image: ImageRef | None = None
    annotation: Annotation | None = None
    needs_list: bool = False  # Its source has split lists, so it is in no split unless one of them names it.
    is_background: bool = False  # In its format, an image without an annotation has no objects.
    is_stray: bool = False  # The file may not be an annotation, so it counts only if an image has its name.
    has_bare_name: bool = False  # A whole-dataset file names the image without a folder, so `filename` is a guess.
    has_known_folder: bool = False  # A whole-dataset file names the image with a folder that the source has.
    has_class_folder: bool = False  # Its folder is its class, so a folder called `train` may not be a split.


class ListedMask(Struct, frozen=True, tag=True):
    """A class mask whose values are explained by another file, as in COCO panoptic."""

    source: str
    class_mask: ClassMask
    image: str = ""  # The name of its image, if that is not its own.


class PairedSample(Sample, frozen=True):
    """An image with its annotation, either of which may be missing, and what was irregular about pairing them."""

    image: ImageRef | None = None
    annotation: Annotation | None = None
    needs_list: bool = False
    is_background: bool = False
    rivals: tuple[File, ...] = ()  # Other images that the annotation may mean. Their sizes can still decide.
    ambiguities: tuple[str, ...] = ()  # Why it is not certain that the two belong together.
    expected_filename: str = ""  # Where the annotation expected the image, if it was found elsewhere.
    conflicting_splits: tuple[str, ...] = ()  # The splits that claim it, if there are several.
    name_conflict: str = ""  # Set if another file's name gives the same sample id.
    is_beyond_limit: bool = False  # The build is a trial that does not take it.
    list_entry: ListEntry | None = None  # The line that names it, if it has neither an image nor an annotation.


class CheckedSample(Sample, frozen=True):
    """A sample as the rules have left it. Its record and its rows of the manifest are made from this."""

    image: ImageRef | None = None
    annotation_file: str = ""
    stored_filename: str = ""  # Its `image/filename`.
    source_id: int | None = None  # Its `image/source_id`, once that has been decided.
    coarse_label: int | None = None
    objects: tuple[Object, ...] = ()
    class_mask: ClassMask | None = None
    units: Units = Units.PIXELS  # Fractions remain only in a sample that was withheld before they were converted.
    facts: ImageFacts = NOT_INSPECTED
    size: tuple[int, int] = (0, 0)  # The width and height of the image as it will be stored.
    repair: Repair | None = None
    pixel_range: PixelRange | None = None  # Its source's range, if the image is deep.
    status: Status = Status.WRITTEN
    fields: Fields = ()
    findings: tuple[Finding, ...] = ()
    details_key: str | None = None  # See `content.details_key`.
    corrections: str | None = None  # See `lines.for_manifest`.

    @property
    def image_bytes(self) -> int:
        return self.image.size if self.image else 0

    @property
    def source_size(self) -> tuple[int, int]:
        """The size before `output.max_side`."""
        return self.facts.displayed_size if self.repair is Repair.TURN else self.facts.stored_size

    @property
    def kept_objects(self) -> list[Object]:
        return [item for item in self.objects if not item.dropped]


class ClassTable(Struct, frozen=True, tag=True):
    """The classes that one file of a source declares, under the file's own ids."""

    file: str
    names: dict[int, str]


class SourceFault(Struct, frozen=True, tag=True):
    """A fault that belongs to no sample."""

    message: str
    file: str
    location: str = ""


class OrphanAnnotation(SourceFault, frozen=True):
    """An annotation that names no image."""


class BrokenLink(SourceFault, frozen=True):
    """A link that leads nowhere, and that is neither an image nor an annotation of the source's layout."""


class OrphanMetadata(SourceFault, frozen=True):
    """A row of a side table that names no image."""


class MissingSplit(SourceFault, frozen=True):
    """A split that the source names, but has no images for."""


Entry = ListedSample | ListedMask | ListEntry | ClassTable | OrphanAnnotation | BrokenLink | MissingSplit
"""What a reader yields."""
