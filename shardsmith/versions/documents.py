"""The JSON documents of an output root, and the format version that they carry."""

from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from shardsmith.config.values import about
from shardsmith.errors import ConfigError, DamagedFileError

FORMAT_VERSION = 3


class Stored(BaseModel):
    """The base of the stored models. It keeps unknown fields, which a later release may have added."""

    model_config = ConfigDict(extra="allow")

    def amended(self, **fields: object) -> Self:
        return self.model_copy(update=fields)


class Document(Stored):
    format_version: Annotated[int, about("The version of the stored format")] = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


D = TypeVar("D", bound=Document)


def parse(kind: type[D], content: bytes, uri: str) -> D:
    try:
        if (found := Document.model_validate_json(content).format_version) > FORMAT_VERSION:
            raise ConfigError(
                f"{uri} has format_version {found}, and this release reads up to {FORMAT_VERSION}. Upgrade Shardsmith."
            )
        return kind.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = " ".join([*map(str, fault["loc"]), fault["msg"]])
        raise DamagedFileError(
            f"{uri} is damaged ({cause}). Restore it from a backup, or build into a new folder."
        ) from None
