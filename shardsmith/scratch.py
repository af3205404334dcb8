"""Passes a result from a job to the flow, as a file in the build's scratch folder that is named after its type."""

from collections import Counter
from typing import TypeVar

from msgspec import Struct, msgpack

from shardsmith import storage

T = TypeVar("T", bound=Struct)


def save_result(result: Struct, scratch: str) -> None:
    storage.write(f"{scratch}/{type(result).__name__}", [msgpack.encode(result)])


def read_result(kind: type[T], scratch: str) -> T:
    content = storage.read(f"{scratch}/{kind.__name__}")
    return msgpack.decode(content, type=kind, dec_hook=lambda _, counts: Counter(counts))
