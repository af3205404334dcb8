"""Fills in a build's summary as its stages end."""

import platform
from datetime import datetime
from importlib import metadata

import msgspec
import xxhash

from shardsmith.config.model import Config
from shardsmith.errors import DataError, ShardsmithError
from shardsmith.prepare.digests import code_digest
from shardsmith.prepare.spec import BuildSpec
from shardsmith.versions.summary import SourceSummary, Summary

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


def with_current_counts(summary: Summary, current: Summary | None) -> Summary:
    """The summary of a build that had nothing to do: the current version's counts, with this build's settings."""
    if current is None:
        return summary
    own = {field: getattr(summary, field) for field in ("started_at", "config", "gates", "changes", "notes", "work")}
    return current.amended(**own)


def with_sources(summary: Summary, spec: BuildSpec) -> Summary:
    layouts = [source.layout for source in spec.sources.values()]
    sources = [
        SourceSummary(
            name=stored["name"],
            path=stored["path"],
            format=str(layout.source.format),
            layout=layout.description,
            mask_values=msgspec.to_builtins(layout.mask_values),
        )
        for stored, layout in zip(summary.config["sources"], layouts, strict=True)
    ]
    is_file = isinstance(summary.config["exclude"], str)
    digest = xxhash.xxh3_128_hexdigest(ascii(sorted(spec.rules.exclude)).encode()) if is_file else ""
    found = [note for layout in layouts for note in layout.notes]
    return summary.amended(
        task=spec.rules.task.name,
        sources=sources,
        notes=found,
        exclude_digest=digest,
        corrections_digest=spec.corrections.digest,
    )
