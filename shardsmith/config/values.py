"""The kinds of value that a setting may have, each with its check."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import webencodings
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, FiniteFloat, PlainSerializer, WithJsonSchema

from shardsmith.strings.names import split_named
from shardsmith.strings.text import DOS_ENCODINGS, normal_name, normal_path

_ALIASES = {"cp936": "gbk", "cp932": "shift_jis", "cp949": "euc-kr", "cp950": "big5", "utf-8-sig": "utf-8"}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_DAYS = 36500
_DURATION = r"(\d{1,10}(?:\.\d+)?) ?([smhd])"


def duration(text: str) -> timedelta:
    match = re.fullmatch(_DURATION, "0s" if text == "0" else text)
    if match is None:
        raise ValueError("give a number with s, m, h or d, such as 12h")
    if (seconds := float(match[1]) * _SECONDS[match[2]]) > _MAX_DAYS * _SECONDS["d"]:
        raise ValueError(f"give at most {_MAX_DAYS}d")
    return timedelta(seconds=seconds)


def spelled(span: timedelta) -> str:
    """Writes a duration as a config would, such as `12h`."""
    seconds = span.total_seconds()
    unit = next((unit for unit in "dhm" if seconds and not seconds % _SECONDS[unit]), "s")
    return f"{seconds / _SECONDS[unit]:f}".rstrip("0").rstrip(".") + unit


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError("not a time zone; give a name such as UTC or Europe/Paris") from error
    return name


def _runner_name(name: object) -> object:
    # Beam's spelling, such as DirectRunner.
    return name.removesuffix("Runner").lower() if isinstance(name, str) else name


def _variable(name: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give the name of an environment variable that holds the URL, such as DATASET_WEBHOOK")
    return name


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give a low value and then a higher one, such as [0, 4095]")
    return ends


def _encoding(label: str) -> str:
    if label.lower() in DOS_ENCODINGS:
        return label.lower()
    for spelling in (label, label.replace("-", ""), label.replace("_", "-"), _ALIASES.get(label.lower(), "")):
        if encoding := webencodings.lookup(spelling):
            return str(encoding.name)
    raise ValueError("not an encoding; try a name such as utf-8, gbk, shift_jis or windows-1252")


def _split(name: str) -> str:
    name = split_named(name) or name
    if name == "all" or not re.fullmatch("[a-z0-9_]+", name):
        raise ValueError("a split's name has lower-case letters, digits and _ only, and is not `all`")
    return name


def _source_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError("a source's name has letters, digits, and _ . - only")
    return name


def _whole(shares: dict[str, float]) -> dict[str, float]:
    if shares and abs(sum(shares.values()) - 1) > 1e-6:
        raise ValueError(f"the shares add up to {sum(shares.values()):g}, and should add up to 1")
    return shares


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


def _pixel_value(value: str) -> str:
    if not re.fullmatch("[0-9]{1,5}|#[0-9a-fA-F]{6}", value):
        raise ValueError("give a grey value such as 128, or a colour in quotes such as '#ff8000'")
    return value.lower()


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[\w.]+:\w+", name):
        raise ValueError("give a module and a function, such as mypackage.checks:enough_night_images")
    return name


def sample_key(entry: str) -> str:
    """A sample id, a path or a SHA-256 digest, as the manifests spell it."""
    return entry.lower() if re.fullmatch("[0-9a-fA-F]{64}", entry) else normal_path(entry).removeprefix("./")


Text = Annotated[str, Field(min_length=1)]
Paths = Annotated[
    list[Text], BeforeValidator(lambda given: [given] if isinstance(given, str) else given, Text | list[Text])
]
ClassName = Annotated[
    str, AfterValidator(normal_name), Field(min_length=1), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
FieldName = Annotated[str, AfterValidator(normal_name), Field(min_length=1)]
PixelValue = Annotated[str, AfterValidator(_pixel_value)]
CheckName = Annotated[str, AfterValidator(_check_name)]
SourceName = Annotated[str, AfterValidator(_source_name)]
SampleKey = Annotated[Text, AfterValidator(sample_key)]
PixelRange = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Pattern = Annotated[Text, AfterValidator(_pattern)]
TimeZone = Annotated[str, AfterValidator(_zone)]
Variable = Annotated[str, AfterValidator(_variable)]
RunnerName = Annotated[Literal["direct", "spark", "dataflow"], BeforeValidator(_runner_name)]
SplitName = Annotated[str, AfterValidator(_split)]
# Each is a module in `formats`. Of two that give the same labels, the earlier one is read.
Format = Literal[
    "voc", "coco", "yolo", "huggingface", "via", "csv", "labelme", "cvat", "label-studio", "createml", "dota", "kitti",
    "supervisely", "imagenet", "folders", "cifar", "idx", "tfrecord", "masks", "captions",
]  # fmt: skip
# Each is a module in `exports`.
ExportFormat = Literal["coco", "yolo", "folders", "huggingface", "webdataset"]
# Each is a module in `tasks`.
TaskName = Literal["detection", "classification", "segmentation", "multilabel", "captions"]
SixthColumn = Literal[
    "score",
    "degrees",
    "degrees-anticlockwise",
    "radians",
    "radians-anticlockwise",
    "cosine",
    "cosine-anticlockwise",
    "polygon",
    "ignore",
]
Column = Literal[
    "filename", "label", "caption", "split", "confidence", "width", "height",
    "xmin", "ymin", "xmax", "ymax", "x_center", "y_center", "box_width", "box_height", "box",
    "difficult", "truncated", "is_crowd", "group_of",
]  # fmt: skip
BoxLayout = Literal["xywh", "xyxy", "cxcywh"]
Share = Annotated[float, Field(ge=0, le=1)]
Shares = Annotated[dict[SplitName, Share], AfterValidator(_whole)]
Bytes = Annotated[ByteSize, Field(gt=0)]
Duration = Annotated[
    timedelta,
    BeforeValidator(lambda given: duration(given) if isinstance(given, str) else given),
    PlainSerializer(spelled),
    WithJsonSchema({"type": "string", "pattern": f"^{_DURATION}$"}),
]


def about(text: str) -> Any:
    """A field's description, from which the docs and the JSON Schema are made."""
    return Field(description=text)
