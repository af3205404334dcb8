"""The column `fields` of the manifests: a struct with a member for each field, or nulls if there are no fields."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from shardsmith.model.fields import Field, FieldType, FieldValue, typed

_ARROW_TYPES = {FieldType.BOOLEAN: pa.bool_(), FieldType.INTEGER: pa.int64(), FieldType.FLOAT: pa.float64()}


class FieldColumn:
    def __init__(self, types: Mapping[str, str]) -> None:
        """`types` has the type of each field, by its name."""
        self._types, self._names = types, {name.lower(): name for name in types}
        members = {name: _ARROW_TYPES.get(FieldType(kind), pa.string()) for name, kind in types.items()}
        self.type: pa.DataType = pa.struct(members) if members else pa.null()

    def value(self, fields: Iterable[Field]) -> dict[str, FieldValue] | None:
        """The column's value for one row. If two fields have the same name, the later one wins."""
        if not self._names:
            return None
        named = ((self._names[one.name.lower()], one.text) for one in fields if one.name.lower() in self._names)
        texts = dict(named)
        return {name: typed(text, self._types[name]) for name, text in texts.items()}
