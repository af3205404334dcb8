"""A checked sample on the way to its shard. It stays encoded until then, since only a few fields decide the way."""

import msgspec

from shardsmith.samples import CheckedSample, Sample, Status

_DECODER = msgspec.msgpack.Decoder(CheckedSample)


class EncodedSample(Sample, frozen=True, gc=False, array_like=True):
    status: Status
    image_bytes: int
    content: bytes  # The `CheckedSample`, as MessagePack.


SampleInTransit = EncodedSample | CheckedSample


def encoded(sample: CheckedSample) -> SampleInTransit:
    """A sample stays as it is if MessagePack cannot hold it, as with a file name that is not UTF-8."""
    try:
        content = msgspec.msgpack.encode(sample)
    except (UnicodeError, OverflowError):
        return sample
    return EncodedSample(sample.source, sample.filename, sample.splits, sample.status, sample.image_bytes, content)


def decoded(sample: SampleInTransit) -> CheckedSample:
    return _DECODER.decode(sample.content) if isinstance(sample, EncodedSample) else sample
