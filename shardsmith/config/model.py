"""The settings of one dataset."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, field_validator, model_validator

from shardsmith.config import values
from shardsmith.config.values import Bytes, ClassName, Duration, Share, Text, about
from shardsmith.errors import without_password
from shardsmith.model.fields import is_dropped
from shardsmith.strings.names import is_evaluation
from shardsmith.strings.text import normal_path

_SECRET_OPTION = re.compile("token|secret|password|credential|key", re.IGNORECASE)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class Source(Section):
    path: Annotated[Text, about("A folder, a zip, a tar or a file of records")]
    name: Annotated[values.SourceName, about("The start of each sample id. Required from the second source on")] = (
        "main"
    )
    format: Annotated[values.Format | None, about("Detected when left out")] = None
    annotations: Annotated[values.Paths, about("A path, a glob or a list of them, where detection is not enough")] = []
    images: Annotated[Text | None, about("The folder of the images, where detection is not enough")] = None
    split: Annotated[values.SplitName | None, about("Puts all its samples in one split")] = None
    resplit: Annotated[
        bool | list[values.SplitName], about("Ignores its own splits, or those listed, so that `splits` assigns them")
    ] = False
    rename: Annotated[dict[ClassName, ClassName], about("As `labels.rename`, for this source, and before that")] = {}
    ignore: Annotated[list[ClassName], about("As `labels.ignore`, for this source, and before that")] = []
    labelled: Annotated[
        list[ClassName] | None, about("The classes that it labels. By default, those that it declares or has")
    ] = None
    metadata: Annotated[
        Text | None, about("A side table of fields, with a row for each image: CSV, JSON lines or Parquet")
    ] = None
    encoding: Annotated[
        values.Encoding, about("The encoding of text that declares none, and of file names that are not UTF-8")
    ] = "utf-8"
    name_encoding: Annotated[
        values.Encoding | None, about("The encoding of file names, if it is not that of the text")
    ] = None
    one_based: Annotated[bool, about("Subtracts 1 from each box's minima")] = False
    exif_frame: Annotated[
        Literal["displayed", "stored"] | None,
        about("The picture that the boxes were drawn on. By default, the declared size decides"),
    ] = None
    pixel_range: Annotated[
        values.PixelRange | None,
        about("The values of 16-bit, 32-bit and float images that become black and white. By default, from the data"),
    ] = None
    on_size_mismatch: Annotated[
        Literal["quarantine", "trust-image", "rescale"],
        about("`rescale` scales the boxes or the mask to the image, and `trust-image` leaves the boxes"),
    ] = "quarantine"
    columns: Annotated[dict[values.Column, Text], about("For a table: a column's heading, by its role")] = {}
    image_fields: Annotated[dict[Text, Text], about("For Label Studio: the field of the data that each tag shows")] = {}
    box_layout: Annotated[
        values.BoxLayout | None, about("For a table: what a box's four numbers are, if the data does not show it")
    ] = None
    subset: Annotated[Text | None, about("For Hugging Face: the config to read, if there are several")] = None
    label_separator: Annotated[Text | None, about("Cuts a label of a whole image into several")] = None
    mask_values: Annotated[
        dict[values.PixelValue, ClassName], about("The class of each grey value or `#rrggbb` in masks, in id order")
    ] = {}
    units: Annotated[
        Literal["pixels", "fractions"] | None, about("The units of the boxes. By default, the format decides")
    ] = None
    min_score: Annotated[
        float | None, Field(allow_inf_nan=False), about("Labels with a lower score are left out. Needed if any is low")
    ] = None
    sixth_column: Annotated[
        values.SixthColumn | None, about("For YOLO: what follows the box in a row. Angles turn clockwise by default")
    ] = None

    @property
    def encoding_of_names(self) -> str:
        return self.name_encoding or self.encoding

    @property
    def uses_own_splits(self) -> bool:
        return not (self.split or self.resplit is True)


class Labels(Section):
    classes: Annotated[
        Annotated[list[ClassName], Field(min_length=1)] | Text | None,
        about("A list, or a file: a pbtxt label map, `id,name` CSV, `id:name` lines, or one name a line"),
    ] = None
    rename: Annotated[dict[ClassName, ClassName], about("Old name to new name. Two may be merged into one")] = {}
    ignore: Annotated[
        list[ClassName],
        about("Classes that are left out: their objects, their pixels or, in classification, their images"),
    ] = []
    keep: Annotated[list[ClassName], about("The only classes to keep, by their new names. All others are ignored")] = []
    drop_empty: Annotated[bool, about("Skips the images that `keep` or `ignore` has emptied")] = False


class FieldSettings(Section):
    drop: Annotated[list[values.FieldName], about("Fields that are stored nowhere, not even in the cache")] = []

    @property
    def dropped(self) -> frozenset[str]:
        """In lower case."""
        return frozenset(map(str.lower, self.drop))


class ByField(Section):
    field: Annotated[values.FieldName, about("A field of the samples")]


class Gates(Section):
    max_quarantined: Annotated[Share, about("The share of a source's labelled samples that are quarantined")] = 0.05
    max_far_outside: Annotated[Share, about("The share of a source's boxes that lose over a fifth to clipping")] = 0.25
    max_leaked: Annotated[Share, about("The share of an evaluation split that is also in another split")] = 0.05
    max_related: Annotated[Share, about("The share of an evaluation split that has a relative in another split")] = 0.05
    max_moved: Annotated[
        int, Field(ge=0), about("How many pictures a source has moved from training to evaluation")
    ] = 0
    max_changed: Annotated[
        Share,
        about("The share of the remaining samples of a split, a source or a class whose labels or pictures changed"),
    ] = 0.25
    max_unlabelled: Annotated[
        Share, about("The rise in the share of a split's or a source's records that have no label file")
    ] = 0.05
    max_shrink: Annotated[
        Share,
        about("The share by which the records of a split or a source fell. It is 1 if a split or a class has vanished"),
    ] = 0.1
    max_object_loss: Annotated[
        Share, about("The share by which the objects of a split or a source fell, in detection")
    ] = 0.1
    max_new_classes: Annotated[
        int, Field(ge=0), about("How many new classes neither the config nor a source's own list declares")
    ] = 0
    max_class_drift: Annotated[
        Share, about("The Jensen-Shannon distance between the old and new shares of the classes, in bits: 0 to 1")
    ] = 0.2


class Output(Section):
    shard_size: Annotated[
        Bytes, about("The size that shards stay under, on average. They also stay under 8,192 records")
    ] = ByteSize(128 << 20)
    max_appended: Annotated[
        float, Field(ge=0, le=1), about("A split is sorted afresh when more than this share of it is out of order")
    ] = 0.25
    seed: Annotated[int, about("Changes the order of records")] = 0
    profile: Annotated[Literal["default", "ssd"], about("`ssd` adds SSD-Tensorflow's keys and file names")] = "default"
    masks: Annotated[bool, about("Adds drawn instance masks to the records")] = False
    keypoints: Annotated[bool | None, about("Whether records have keypoints. By default, if any object has")] = None
    max_side: Annotated[int | None, Field(gt=0), about("Larger images are scaled down to this many pixels")] = None
    oriented: Annotated[
        bool | None, about("Whether records have four corners for each box. By default, if any box is turned")
    ] = None
    source_id: Annotated[
        Literal["hash", "native", "int32"],
        about(
            "`native` keeps COCO's image ids, which must be unique whole numbers. `int32` fits 32 bits, as DETR needs"
        ),
    ] = "hash"


class Limits(Section):
    image_megapixels: Annotated[float, Field(gt=0), about("A larger image is quarantined, by its header")] = 178.0
    image_bytes: Annotated[Bytes, about("A larger image is quarantined, unopened")] = ByteSize(512 << 20)
    annotation_bytes: Annotated[Bytes, about("A larger per-image file is quarantined, unopened")] = ByteSize(64 << 20)
    objects_per_image: Annotated[int, Field(gt=0), about("An image with more is quarantined")] = 100_000
    name_length: Annotated[
        int, Field(gt=0, le=4096), about("A longer class name, image id or split name quarantines its image")
    ] = 1000
    fields: Annotated[int, Field(gt=0), about("How many different fields the samples, or the objects, may have")] = 1000
    text_length: Annotated[int, Field(gt=0), about("The characters of a caption, or of a field's value")] = 10_000
    points_per_object: Annotated[int, Field(gt=0), about("The points of all the polygons of one object")] = 100_000
    runs_per_object: Annotated[int, Field(gt=0), about("The runs in the RLE of one object's mask")] = 1_000_000
    keypoints_per_object: Annotated[int, Field(gt=0), about("Every object is padded to the most that any has")] = 2000
    outline_pixels: Annotated[
        int, Field(gt=0, le=400_000_000), about("The length of all the polygons of one image")
    ] = 10_000_000
    nesting: Annotated[
        int, Field(gt=0, le=200), about("Deeper JSON, XML or YAML is unreadable. The parsers take at most 200")
    ] = 100
    archive_expansion: Annotated[
        int, Field(gt=0), about("An archive or a gzipped file that expands by a greater factor is refused")
    ] = 1000


class Runner(Section):
    name: Annotated[values.RunnerName, about("`direct` is this machine")] = "direct"
    options: Annotated[
        dict[str, str | bool | int | float | list[str] | dict[str, str]],
        about("Beam's options, such as `direct_num_workers`. Those after `--` on the command line win"),
    ] = {}
    timeout: Annotated[Duration, Field(gt=timedelta(0)), about("The time that a whole build may take")] = timedelta(
        hours=12
    )
    query_memory: Annotated[
        Bytes, about("The memory for queries on the whole dataset. Beyond it they use `TMPDIR`")
    ] = ByteSize(2 << 30)


class Schedule(Section):
    cron: Annotated[Text, about("When `serve` builds the dataset. Needed only with `schedule`")]
    timezone: Annotated[values.TimeZone, about("A name such as Europe/Paris")] = "UTC"


class Retention(Section):
    keep_last: Annotated[int, Field(ge=1), about("How many of the newest versions stay, whatever their age")] = 14
    min_age: Annotated[Duration, about("How long a version stays once it has been replaced")] = timedelta(days=7)


class Notify(Section):
    webhook_env: Annotated[
        values.Variable, about("The environment variable with a webhook's URL. Needed only with `notify`")
    ]


class Export(Section):
    format: Annotated[values.ExportFormat, about("What to write after each build. Needed only with `exports`")]
    to: Annotated[Text, about("A folder of its own, on a disk or in a bucket. Needed only with `exports`")]
    splits: Annotated[list[values.SplitName], about("By default, all")] = []
    labels_only: Annotated[bool, about("Leaves out the images")] = False
    where: Annotated[Text | None, about("A filter. Only the samples that pass it are exported")] = None


class AuditSettings(Section):
    model: Annotated[Text, about("A model on the Hugging Face hub, or its folder. `audit: true` takes this one")] = (
        "facebook/dinov2-small"
    )


class Config(Section):
    """A dataset's settings."""

    name: Annotated[Text | None, about("Shown in the summary and in Prefect. By default, the name of `out`")] = None
    out: Annotated[Text, about("The output folder, on a disk or in a bucket. It may lie inside a source")]
    task: Annotated[values.TaskName | None, about("By default, the kind of the source's labels decides")] = None
    sources: Annotated[list[Source], Field(min_length=1)]
    labels: Labels = Labels()
    fields: FieldSettings = FieldSettings()
    where: Annotated[Text | None, about("A filter, as an SQL expression. The samples that fail it are skipped")] = None
    exclude: Annotated[
        list[values.SampleKey] | Text,
        about("Samples to skip, as a list or a file of lines: ids, places as findings print them, or images' SHA-256"),
    ] = []
    corrections: Annotated[Text | None, about("A file of [corrections](correcting.md) to the sources' labels")] = None
    limit: Annotated[int | None, Field(gt=0), about("Takes only this many samples, for a trial")] = None
    splits: Annotated[
        values.Shares, about("The share of each split. It assigns a split to each sample that has none")
    ] = {}
    split_group: Annotated[
        values.Pattern | ByField | None,
        about("A regular expression, or `{field: NAME}`. Samples with one match or value share a split"),
    ] = None
    stratify: Annotated[
        bool | ByField, about("Makes `splits` bring each class, or each value of `{field: NAME}`, close to the shares")
    ] = False
    freeze: Annotated[list[values.SplitName], about("Evaluation splits that must stay as they are")] = []
    rules: Annotated[
        dict[str, Literal["keep", "skip", "withhold", "quarantine", "fail"]],
        about("Makes a rule, by its name, stricter or laxer"),
    ] = {}
    gates: Gates = Gates()
    checks: Annotated[
        list[values.CheckName], about("Your own functions, as `module:function`, which may refuse a version")
    ] = []
    checks_path: Annotated[
        Text | None, about("Where `checks` are looked for first. By default, the config's folder")
    ] = None
    output: Output = Output()
    exports: list[Export] = []
    audit: AuditSettings | None = None
    limits: Limits = Limits()
    runner: Runner = Runner()
    schedule: Schedule | None = None
    retention: Retention | None = None
    notify: Notify | None = None

    @field_validator("stratify", mode="before")
    @classmethod
    def _name_stands_for_its_field(cls, given: Any) -> Any:
        is_name = isinstance(given, str) and given.lower() not in ("true", "false", "yes", "no", "on", "off")
        return {"field": given} if is_name else given

    @field_validator("audit", mode="before", json_schema_input_type=AuditSettings | bool | None)
    @classmethod
    def _true_stands_for_the_defaults(cls, given: Any) -> Any:
        word = str(given).lower()
        return {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else given

    @model_validator(mode="after")
    def _sources_have_their_own_names(self) -> Self:
        if len({source.name for source in self.sources}) < len(self.sources):
            raise ValueError("from the second source on, each needs a `name` of its own")
        return self

    @model_validator(mode="after")
    def _groups_need_splits(self) -> Self:
        if self.split_group and not self.splits:
            raise ValueError("`split_group` keeps samples together when `splits` assigns them, so set `splits` too")
        if not self.splits and (self.stratify or any(source.resplit for source in self.sources)):
            raise ValueError("`stratify` and `resplit` say how `splits` assigns samples, so set `splits` too")
        if any(source.resplit and source.split for source in self.sources):
            raise ValueError("a source has both `split` and `resplit`. Remove one")
        for named in (self.split_group, self.stratify):
            if isinstance(named, ByField) and is_dropped(named.field, self.fields.dropped):
                raise ValueError(f"the splits go by the field {named.field!r}, so take it out of fields.drop")
        if not all(map(is_evaluation, self.freeze)):
            raise ValueError("`freeze` makes a benchmark of an evaluation split, so take the training split out of it")
        return self

    @property
    def title(self) -> str:
        return self.name or normal_path(self.out).rpartition("/")[2]

    @property
    def places(self) -> list[str]:
        """Every address that a source is read from."""
        return [uri for one in self.sources for uri in (one.path, one.images, *one.annotations) if uri]

    def without_secrets(self) -> dict[str, Any]:
        """The settings as a summary stores them."""
        stored: dict[str, Any] = _scrubbed(self.model_dump())
        options = stored["runner"]["options"]
        options.update({name: "<hidden>" for name in options if _SECRET_OPTION.search(f"{name} {options[name]}")})
        return stored


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item) for item in value]
    if isinstance(value, str):
        return without_password(value).partition("?")[0] if "://" in value else value.encode(errors="replace").decode()
    return value
