"""A reader's entry as the cache stores it. The file that it was read from is left out, since that file may move.

An archive's member moves whenever the archive is packed again, and need not be parsed again for that.
"""

import msgspec
import xxhash
from msgspec.structs import replace

from shardsmith.config.model import Limits
from shardsmith.examine import pair
from shardsmith.examine.pair import Listed
from shardsmith.examine.tables import decoder, digest_of, encoded, key_of
from shardsmith.images.fetch import file_of
from shardsmith.model.samples import ClassMask, Embedded, File, ImageFacts, ListedMask, ListedSample
from shardsmith.records.manifest import Row

_OWN_FILE = File("", "", 0, "")
_decoded = decoder(Listed)
_FACTS = msgspec.msgpack.Decoder(ImageFacts)


def entry_row(entry: Listed, file: File, reading: bytes, limits: Limits) -> Row:
    bare = _with_file(entry, file, _OWN_FILE)
    content, key = encoded(bare), pair.pairing_key(entry)
    other_key, image, size = key, None, None
    if isinstance(entry, ListedSample):
        other_key, image = pair.leftover_key(entry) or key, _image_of(entry)
        size = entry.image.size if entry.image else None
    return (
        *(reading, key_of(key), None if other_key == key else key_of(other_key)),
        *(xxhash.xxh3_64_intdigest(content), len(content), image and image_key(image, limits), size),
        *(bare is not entry, content),
    )


def restored(content: bytes, file: File | None, facts: bytes | None) -> Listed:
    """The entry with its file, and with the facts about its image if the cache has them."""
    entry: Listed = _decoded(content)
    entry = _with_file(entry, _OWN_FILE, file) if file else entry
    if facts and isinstance(entry, ListedSample) and (image := _image_of(entry)):
        return _with_image(entry, replace(image, cached_facts=_FACTS.decode(facts)))
    return entry


def is_reusable(entry: Listed, file: File) -> bool:
    """Whether the entry can be reused from the cache: a later build would get the same one from the same file."""
    if isinstance(entry, ListedSample) and isinstance(entry.image, Embedded) and entry.image.container != file:
        return False  # It points into an unpacked copy, which is removed after this build.
    mask = _mask_of(entry)
    # A mask that was not decoded was refused for the size of its image, which may change.
    return not (mask and isinstance(mask.picture, File) and not (mask.pixels or mask.fault))


def image_key(image: File | Embedded, limits: Limits) -> bytes:
    """A digest of all that the facts about an image depend on."""
    file, span = file_of(image), isinstance(image, Embedded) and image.span
    return digest_of(file.path, file.size, file.fingerprint, span, limits.image_megapixels, int(limits.image_bytes))


def _with_file(entry: Listed, old: File, new: File) -> Listed:
    """The entry with its references to the file `old` replaced by `new`. If it has none, the same object."""

    def moved(picture: File | Embedded) -> File | Embedded:
        return new if isinstance(picture, File) else replace(picture, container=new)

    if (mask := _mask_of(entry)) and mask.picture and file_of(mask.picture) == old:
        mask = replace(mask, picture=moved(mask.picture))
        if isinstance(entry, ListedMask):
            return replace(entry, class_mask=mask)
        if isinstance(entry, ListedSample) and entry.annotation:
            entry = replace(entry, annotation=replace(entry.annotation, class_mask=mask))
    if isinstance(entry, ListedSample) and (image := _image_of(entry)) and file_of(image) == old:
        return _with_image(entry, moved(image))
    return entry


def _mask_of(entry: Listed) -> ClassMask | None:
    holder = entry.annotation if isinstance(entry, ListedSample) else entry if isinstance(entry, ListedMask) else None
    return holder.class_mask if holder else None


def _image_of(sample: ListedSample) -> File | Embedded | None:
    """The sample's image if that is in a file, or else the copy of it that its annotation holds."""
    if isinstance(sample.image, File | Embedded):
        return sample.image
    return sample.annotation.embedded if sample.annotation else None


def _with_image(sample: ListedSample, image: File | Embedded) -> ListedSample:
    if isinstance(sample.image, File | Embedded) or sample.annotation is None:
        return replace(sample, image=image)
    return replace(sample, annotation=replace(sample.annotation, embedded=image))
