"""Fills in a build's summary as its stages end."""

import platform
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from importlib import metadata

from shardsmith.config.model import Config
from shardsmith.errors import DataError, ShardsmithError
from shardsmith.names import by_precedence, is_evaluation
from shardsmith.pipeline.baseline import code_digest
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.tally import Tally, Topic
from shardsmith.pipeline.write import BuildResult
from shardsmith.samples import Status
from shardsmith.text import quoted, some
from shardsmith.versions.catalog import Catalog
from shardsmith.versions.summary import ClassCount, Example, RuleCount, SourceSummary, Summary, Work

_TOOLS = ("shardsmith", "apache-beam", "tensorflow", "pillow", "simplejpeg", "lxml", "protobuf", "pyarrow")


def begun(config: Config, now: datetime) -> Summary:
    tools = {"python": platform.python_version(), **{name: metadata.version(name) for name in _TOOLS}}
    return Summary(
        status="failed",
        name=config.title,
        started_at=now,
        config=config.without_secrets(),
        tools=tools,
        code_digest=code_digest(),
    )


def ended(summary: Summary, error: ShardsmithError) -> Summary:
    status = "refused" if isinstance(error, DataError) else "failed"
    return summary.amended(status=status, error=str(error), exit_code=error.exit_code)


def standing(summary: Summary, current: Summary | None) -> Summary:
    """For a build that had nothing to do: the current version's counts, and this build's settings."""
    if current is None:
        return summary
    own = {field: getattr(summary, field) for field in ("started_at", "config", "gates", "changes", "notes", "work")}
    return current.amended(**own)


def with_sources(summary: Summary, spec: BuildSpec, base: Catalog, current: Summary | None) -> Summary:
    layouts = [source.layout for source in spec.sources.values()]
    sources = [
        SourceSummary(
            name=stored["name"], path=stored["path"], format=str(layout.source.format), layout=layout.description
        )
        for stored, layout in zip(summary.config["sources"], layouts, strict=True)
    ]
    before = {one.name: one.format for one in current.sources} if current else {}
    # Where a source holds two formats, one edit can tip detection from the one to the other.
    notes = [
        f"The source {one.name} is now read as {one.format}, and the current version read it as {before[one.name]}. "
        "Set its `format` to keep to one."
        for one, stored in zip(sources, summary.config["sources"], strict=True)
        if before.get(one.name, one.format) != one.format and not stored["format"]
    ]
    notes += [note for layout in layouts for note in layout.notes]
    if base.current and not current:
        notes.append(f"The summary of version {base.current} is lost, so no gate could compare with it.")
    return summary.amended(task=spec.book.task, sources=sources, notes=notes)


def with_result(summary: Summary, spec: BuildSpec, result: BuildResult) -> Summary:
    tally = result.tally
    splits = by_precedence(tally.by(Topic.RECORDS))[::-1]
    objects: dict[str, dict[str, int]] = defaultdict(dict)
    for (name, split), count in tally.rows(Topic.OBJECTS):
        objects[name][split] = count
    classes = sorted((number, name) for name, number in result.class_ids.items())

    sizes: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for (split, height, width), _ in tally.rows(Topic.IMAGE_SIZES):
        sizes[split].append((int(height), int(width)))

    def by_split(topic: Topic) -> dict[str, int]:
        return {split: tally.by(topic)[split] for split in splits}

    return summary.model_copy(
        update={
            "splits": by_split(Topic.RECORDS),
            "shards": by_split(Topic.SHARDS),
            "shard_bytes": by_split(Topic.SHARD_BYTES),
            "shard_prefix": spec.folder.prefix,
            "image_sizes": {split: found[0] for split, found in sizes.items() if len(found) == 1},
            "max_objects": max(map(int, tally.by(Topic.MOST_OBJECTS)), default=0),
            "classes": [ClassCount(id=number, name=name, objects=objects[name]) for number, name in classes],
            "masks": spec.book.output.masks,
            "keypoints": result.keypoints,
            "input_images": tally.total(Topic.INPUT_IMAGES),
            "samples": {status.value: tally.by(Topic.STATUSES)[status.value] for status in Status},
            "findings": dict(tally.by(Topic.FINDINGS)),
            "rules": list(_rule_counts(tally)),
            "notes": [*summary.notes, *_notes(tally, spec)],
            "work": Work(
                source_files_opened=tally.total(Topic.OPENED) + sum(len(one.probed) for one in spec.sources.values()),
                shards_written=tally.total(Topic.SHARDS) - tally.total(Topic.REUSED),
                shards_reused=tally.total(Topic.REUSED),
            ),
        }
    )


def _rule_counts(tally: Tally) -> Iterator[RuleCount]:
    for key, count in tally.rows(Topic.FINDINGS):
        examples = [Example(file=one.file, location=one.location, message=one.message) for one in tally.examples[key]]
        yield RuleCount(rule=key[0], action=key[1], count=count, examples=examples)


def _notes(tally: Tally, spec: BuildSpec) -> Iterator[str]:
    splitter, shared_out = spec.book.splitter, tally.by(Topic.SHARED_OUT)
    if (splits := tally.by(Topic.RECORDS)) and not any(map(is_evaluation, splits)):
        advice = "" if splitter.shares else " `splits` in a config shares out the samples that the source puts in none."
        yield f"There is no evaluation split: every record is in {' or '.join(splits)}.{advice}"
    if splitter.shares and not shared_out:
        yield "`splits` had no effect, since a list, a file's name or a folder's name gives each sample its split."
    if splitter.group and shared_out["alone"]:
        alone = f"{shared_out['alone']:,} of {shared_out.total():,} names"
        yield f"`split_group` does not match {alone}, so those samples are shared out one by one."
    if idle := sorted(spec.book.exclude - tally.by(Topic.EXCLUSIONS).keys()):
        example = f"{next(iter(spec.sources))}/JPEGImages/a.jpg"
        yield f"`exclude` matches no sample for {some(map(quoted, idle))}. A sample id looks like {example}."
    labels = {
        label.lower()
        for label in (
            *tally.by(Topic.LABELS),
            *(key[3] for key, _ in tally.rows(Topic.DECLARED)),
            *spec.policy.rename.values(),
        )
    }
    for setting, named in (("rename", spec.policy.rename), ("ignore", spec.policy.ignore)):
        if idle := sorted(name for name in named if name.lower() not in labels):
            yield f"labels.{setting} matches no label for {some(map(quoted, idle))}."
