"""Rules on images that occur more than once. They see a stub of each sample, and hand back findings."""

from collections.abc import Iterable

import xxhash
from msgspec import Struct
from msgspec.msgpack import encode

from shardsmith.names import by_precedence
from shardsmith.rules.registry import finding, rule
from shardsmith.samples import Action, Finding, Sample

_OBJECT_BYTES = 40  # About what an object adds to a record.


class Stub(Struct, frozen=True):
    """What the whole-dataset steps need to know of a sample that is fit to be written."""

    source: str
    filename: str
    splits: tuple[str, ...]
    size: int  # Of its record, roughly.
    classes: tuple[str, ...]
    labels_digest: int
    look: int
    native_id: str

    @property
    def id(self) -> str:
        return f"{self.source}/{self.filename}"


def stub_of(sample: Sample) -> Stub:
    kept = sample.kept_objects
    labels = sorted(encode((item.label, item.box)) for item in kept)
    classes = tuple({item.label for item in kept})
    size = sample.image_bytes + _OBJECT_BYTES * len(kept)
    digest, look = xxhash.xxh3_64_intdigest(b"".join(labels)), sample.facts.look if sample.facts else 0
    return Stub(sample.source, sample.filename, sample.splits, size, classes, digest, look, sample.native_id)


def judge_copies(stubs: Iterable[Stub]) -> list[tuple[Stub, Finding | None]]:
    """Each of the samples that share one image, with its finding if it has one."""
    copies = sorted(stubs, key=lambda stub: stub.id)
    best = by_precedence(stub.splits[0] for stub in copies)[0]
    kept = next(stub for stub in copies if stub.splits[0] == best)
    return [
        (
            stub,
            None if stub is kept else duplicate_image(stub, kept) if stub.splits[0] == best else split_leak(stub, kept),
        )
        for stub in copies
    ]


@rule(Action.NOTED)
def duplicate_image(copy: Stub, first: Stub) -> Finding:
    """The same image is in one split twice.

    Both are written. If their labels differ, one of them is probably wrong: name it in `exclude`.
    """
    labels = "agree" if copy.labels_digest == first.labels_digest else "differ"
    return finding(
        duplicate_image,
        f"the same image as {name_beside(first.source, first.filename, copy.source)}; their labels {labels}",
        copy.filename,
        twin=first.id,
    )


@rule(Action.DUPLICATE, can_keep=True)
def split_leak(copy: Stub, kept: Stub) -> Finding:
    """The same image is in two splits, which would flatter the evaluation.

    The copy in `test`, else the one in `val`, is written, and the others are withheld; with `keep` all are
    written. A sample that two split lists name is always written once, by the same order. The gate `max_leaked` counts
    the leak either way.
    """
    other = name_beside(kept.source, kept.filename, copy.source)
    message = f"in {copy.splits[0]}, and the same image as {other} in {kept.splits[0]}"
    return finding(split_leak, message, copy.filename, twin=kept.id)


def name_beside(source: str, filename: str, own_source: str) -> str:
    """How a message about a sample of `own_source` names another."""
    return filename if source == own_source else f"{source}/{filename}"
