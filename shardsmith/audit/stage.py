"""Audits one version: embeds what the cache lacks, ranks the suspects, and stores them beside the version."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from shardsmith.audit.cache import Embeddings, EmbedSpec, Vectors
from shardsmith.audit.items import column, load_items, pages_to_embed
from shardsmith.audit.model import Model
from shardsmith.audit.suspects import find_suspects, similar_pictures
from shardsmith.corrections.accepted import without_accepted
from shardsmith.errors import ConfigError, TransientStorageError
from shardsmith.io import paths, storage
from shardsmith.io.database import temporary_database
from shardsmith.io.parquet import rows_in
from shardsmith.records.manifest import EDGES
from shardsmith.versions.assessments import SUSPECTS, Assessments, Audit, counts_by_rule
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.summary import Summary

MOST_ITEMS = 50_000_000


def audit(summary: Summary, model: Model, memory: int, scratch: str, embed: Callable[[EmbedSpec], None]) -> Audit:
    stored, task = Assessments.of(summary), summary.record_schema.task
    if (count := sum(summary.splits.values()) + summary.objects_by_split.total() * task.has_boxes) > MOST_ITEMS:
        raise ConfigError(f"An audit takes up to {MOST_ITEMS:,} pictures and objects, and this version has {count:,}.")
    cache = f"{paths.embedding_cache(stored.out)}/{model.digest}"
    with temporary_database(memory) as database, tempfile.TemporaryDirectory(prefix="shardsmith-") as folder:
        load_items(database, summary)
        wanted = [column(database, f"SELECT key FROM {table} ORDER BY id") for table in ("pictures", "labels")]
        keys = np.unique(np.concatenate(wanted))
        embeddings = Embeddings(cache, keys, f"{folder}/vectors")
        embeddings.gather()
        if missing := int(embeddings.is_missing.sum()):
            pages = pages_to_embed(database, keys[embeddings.is_missing], f"{scratch}/pages")
            embed(EmbedSpec(pages, model, summary.folder.uri, cache))
            embeddings.gather()
        if embeddings.is_missing.any():
            raise TransientStorageError(f"Embeddings were removed from {cache} meanwhile. Run the audit again.")
        pictures, labels = (Vectors(embeddings.vectors, np.searchsorted(keys, own)) for own in wanted)
        suspects, notes = find_suspects(database, pictures, labels)
        suspects = without_accepted(suspects, summary)
        if not (task.has_boxes or task.has_one_label):
            notes.append(f"In a dataset for {task.name}, the pictures are audited and the labels are not.")
        result = Audit(
            version=str(summary.version),
            model=model.name,
            model_digest=model.digest,
            created_at=datetime.now(UTC),
            pictures=len(pictures),
            labels=len(labels),
            embedded=missing,
            suspects=counts_by_rule(suspects),
            new_suspects=_count_new(suspects, _earlier_suspects(stored.out, str(summary.version))),
            notes=notes,
        )
        stored.save(result, itertools.chain([("suspects", suspects)], similar_pictures(database)))
        if read_catalog(stored.out).current == summary.version:
            embeddings.compact()
    return result


def _earlier_suspects(out: str, version: str) -> pa.Table:
    """The suspects of the latest audited version before this one."""
    audited = storage.folders(paths.assessments_root(out))
    earlier = list(itertools.takewhile(lambda one: one != version, read_catalog(out).ids))
    for stored in (Assessments(out, one) for one in reversed(earlier) if one in audited):
        if stored.audit():
            return stored.table("audit/suspects")
    return SUSPECTS.empty_table()


def _count_new(suspects: pa.Table, earlier: pa.Table) -> dict[str, int]:
    """Counts the new suspects by rule. Objects are matched by class and box, since a removal shifts their indexes."""
    now, before = (set(rows_in(one.select(["rule", "sample_id", "label", *EDGES]))) for one in (suspects, earlier))
    return dict(sorted(Counter(rule for rule, *_ in now - before).items()))
