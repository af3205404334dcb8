"""What a task's module provides, and the features that the records of every task have.

The encoder, the verifier, `features.json`, the loaders and the docs all work from a task's table of features.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from shardsmith.model.samples import CheckedSample, LabelKind, Object, Values


class Kind(Enum):
    """What a feature's values mean."""

    IMAGE = auto()
    MASK = auto()  # A one-channel PNG of 0 and 1, as large as the image.
    CLASS_MASK = auto()  # A one-channel PNG of class ids, as large as the image.
    TEXT = auto()
    CLASS_NAME = auto()
    CLASS_ID = auto()
    INTEGER = auto()
    FLAG = auto()
    FLOAT = auto()
    X = auto()  # A fraction of the image's width.
    Y = auto()  # A fraction of the image's height.


class Count(Enum):
    """How many values a feature has in one record."""

    ONE = "one"
    PER_OBJECT = "one for each object"
    PER_KEYPOINT = "one for each keypoint"
    PER_CORNER = "four for each object"
    PER_CLASS = "one for each class in the image"
    OTHER = ""  # TFDS is not told of such a feature, and only its task checks it.


@dataclass(frozen=True)
class Feature:
    key: str
    kind: Kind
    count: Count
    values: Callable[["RecordData"], Sequence[bytes | float] | None]  # None leaves the key out of the record.
    doc: str
    array: str = ""  # Its name in what the loaders give. Features that share a name are the columns of one array.
    option: str = ""  # The field of `Schema` that must be set for records to have it.

    @cached_property
    def dtype(self) -> str:
        """The type of the values, as TensorFlow names it."""
        if self.kind in (Kind.FLOAT, Kind.X, Kind.Y):
            return "float32"
        return "int64" if self.kind in (Kind.CLASS_ID, Kind.INTEGER, Kind.FLAG) else "string"

    @cached_property
    def list_name(self) -> str:
        """The field of `tf.train.Feature` that holds the values."""
        return {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}[self.dtype]

    @property
    def is_per_object(self) -> bool:
        return self.count in (Count.PER_OBJECT, Count.PER_KEYPOINT, Count.PER_CORNER)


class Task:
    """What a model is trained to do. Code outside this package goes by these attributes, and never by the name."""

    name: ClassVar[str]
    label_kinds: ClassVar[tuple[LabelKind, ...]]  # The kinds of annotations that it is built from, the best first.
    features: ClassVar[tuple[Feature, ...]]
    has_boxes: ClassVar[bool] = False
    has_class_mask: ClassVar[bool] = False
    has_one_label: ClassVar[bool] = False  # An image has exactly one label, and so cannot be background.
    first_class_id: ClassVar[int] = 0  # 1 leaves the id 0 to the background.
    last_class_id: ClassVar[int] = (1 << 31) - 2
    background: ClassVar[str] = ""  # The name of the class with the id 0, if the build adds one.

    @property
    def has_geometry(self) -> bool:
        """Whether labels have a place in the image, so that the rules on sizes run."""
        return self.has_boxes or self.has_class_mask

    @property
    def has_classes(self) -> bool:
        """Whether the task's labels are classes. Otherwise they are texts."""
        return LabelKind.TEXTS not in self.label_kinds

    def built_from(self, kinds: Collection[LabelKind]) -> "Task":
        """The task as it is for sources with these kinds of annotations."""
        return self

    @property
    def options(self) -> set[str]:
        return {feature.option for feature in self.features} - {""}

    def record_faults(self, values: Values, schema: "Schema") -> Iterable[str]:
        """What the verifier should find wrong with a record, beyond what the table of features says."""
        return ()


@dataclass(frozen=True)
class Schema:
    """What all the records of one version share."""

    task: Task
    class_ids: Mapping[str, int]
    masks: bool
    keypoints: int  # How many each object has.
    ssd: bool
    oriented: bool

    @property
    def num_classes(self) -> int:
        return max(self.class_ids.values(), default=0) + 1

    def per_object(self, feature: Feature) -> int:
        """How many values of a feature each object has."""
        return {Count.PER_KEYPOINT: self.keypoints, Count.PER_CORNER: 4}.get(feature.count, 1)

    @cached_property
    def features(self) -> list[Feature]:
        return [one for one in self.task.features if not one.option or getattr(self, one.option)]

    @cached_property
    def arrays(self) -> dict[str, list[Feature]]:
        names = dict.fromkeys(one.array for one in self.features if one.array)
        return {name: [one for one in self.features if one.array == name] for name in names}

    @cached_property
    def single_keys(self) -> list[str]:
        return [one.key for one in self.features if one.count is Count.ONE]

    @cached_property
    def list_keys(self) -> dict[str, int]:
        """The features that have values for each object or class, and how many for each."""
        return {
            one.key: self.per_object(one) for one in self.features if one.is_per_object or one.count is Count.PER_CLASS
        }

    @cached_property
    def labels(self) -> Feature:
        """The feature with one value for each label: its class id or, if the task has no classes, its text."""
        texts = (one for one in self.features if one.kind is Kind.TEXT and one.array)
        return next((one for one in self.features if one.kind is Kind.CLASS_ID) if self.task.has_classes else texts)

    def classes_in(self, values: Values) -> list[tuple[int, str]]:
        """The id and the name of each class label of a record."""
        names = [
            text for one in self.features if one.kind is Kind.CLASS_NAME and not one.option for text in values[one.key]
        ]
        return [
            (number, name.decode(errors="replace"))
            for number, name in zip(values[self.labels.key], names, strict=False)
        ]

    def texts_in(self, values: Values) -> list[str]:
        return [] if self.task.has_classes else [text.decode(errors="replace") for text in values[self.labels.key]]

    def columns(self, array: str, values: Values) -> list[list[Any]]:
        """A record's values for each feature of an array. There are none if the records have no such array."""
        return [values[one.key] for one in self.arrays.get(array, ())]


class StoredImage(NamedTuple):
    content: bytes
    format: str
    width: int
    height: int
    sha256: str
    xxh3: str


class RecordData(NamedTuple):
    """What the values of one record are taken from."""

    sample: CheckedSample
    objects: list[Object]  # Those that were not dropped.
    image: StoredImage
    source_id: int
    schema: Schema
    class_mask: bytes

    def class_ids(self) -> list[int]:
        return [self.schema.class_ids[item.label] for item in self.objects]

    def class_names(self) -> list[bytes]:
        return [item.label.encode() for item in self.objects]

    def texts(self) -> list[bytes]:
        return [item.text.encode() for item in self.objects]


def _single(key: str, kind: Kind, value: Callable[[RecordData], bytes | int], doc: str) -> Feature:
    return Feature(f"image/{key}", kind, Count.ONE, lambda data: [value(data)], doc)


IMAGE_FEATURES = (
    _single("encoded", Kind.IMAGE, lambda data: data.image.content, "A JPEG or a PNG, with no EXIF orientation"),
    _single("format", Kind.TEXT, lambda data: data.image.format.encode(), "`jpeg` or `png`"),
    _single("height", Kind.INTEGER, lambda data: data.image.height, "The decoded image's height"),
    _single("width", Kind.INTEGER, lambda data: data.image.width, "The decoded image's width"),
    _single("filename", Kind.TEXT, lambda data: data.sample.stored_filename.encode(), "The path in the source"),
    _single("sample_id", Kind.TEXT, lambda data: data.sample.id.encode(), "The sample id"),
    _single("key/sha256", Kind.TEXT, lambda data: data.image.sha256.encode(), "The digest of `image/encoded`, in hex"),
    _single(
        "source_id",
        Kind.TEXT,
        lambda data: b"%d" % data.source_id,
        "A decimal number below 2^53, unless it is the source's own",
    ),
)
