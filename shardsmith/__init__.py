"""Shardsmith turns raw labelled vision datasets into verified, versioned TFRecords.

These names are its Python API. Its modules are private.
"""

from shardsmith.api import build, check
from shardsmith.dataset import Dataset, open  # noqa: A004
from shardsmith.errors import ConfigError, DataError, ShardsmithError, StorageError

__all__ = ["ConfigError", "DataError", "Dataset", "ShardsmithError", "StorageError", "build", "check", "open"]
