"""Flatbuffers whose schema is in no package that we depend on, by their field numbers."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from flatbuffers import Builder
from flatbuffers.number_types import Float32Flags
from flatbuffers.table import Table as Stored

DAMAGED = (struct.error, IndexError, TypeError, ValueError)  # what reading a damaged one raises


@dataclass(frozen=True)
class Fields:
    """The fields of one table. A vector that is absent is empty."""

    table: Stored

    @staticmethod
    def of_root(buffer: bytes | bytearray) -> Fields:
        return Fields(Stored(buffer, struct.unpack_from("<I", buffer)[0]))

    def number(self, field: int, flags: Any) -> int:
        return int(self.table.GetSlot(_slot(field), 0, flags))

    def length(self, field: int) -> int:
        offset = self._offset(field)
        return self.table.VectorLen(offset) if offset else 0

    def floats(self, field: int) -> np.typing.NDArray[np.float32]:
        """A view that writes through to the buffer."""
        offset = self._offset(field)
        numbers = self.table.GetVectorAsNumpy(Float32Flags, offset) if offset else []
        return np.asarray(numbers, np.float32)

    def string(self, field: int) -> bytes:
        return bytes(self.table.String(self.table.Pos + self._offset(field)))

    def strings(self, field: int) -> list[bytes]:
        return [self.table.String(place) for place in self._items(field)]

    def child(self, field: int) -> Fields | None:
        offset = self._offset(field)
        return self._at(self.table.Pos + offset) if offset else None

    def children(self, field: int) -> list[Fields]:
        return [self._at(place) for place in self._items(field)]

    def _offset(self, field: int) -> int:
        return int(self.table.Offset(_slot(field)))

    def _items(self, field: int) -> range:
        start = self.table.Vector(self._offset(field)) if self.length(field) else 0
        return range(start, start + 4 * self.length(field), 4)

    def _at(self, place: int) -> Fields:
        return Fields(Stored(self.table.Bytes, self.table.Indirect(place)))


class Table:
    """To be built: its fields in order. Each is None, a byte, text, an array, or tables."""

    def __init__(self, *fields: Any) -> None:
        self.fields = fields


def build(root: Table, identifier: bytes) -> bytes:
    builder = Builder()
    builder.Finish(_add(builder, root), identifier)
    return bytes(builder.Output())


def _add(builder: Any, value: Any) -> Any:
    """Its offset."""
    if isinstance(value, str):
        return builder.CreateString(value, errors="replace")
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_add(builder, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    fields = {slot: each for slot, each in enumerate(value.fields) if each is not None}
    added = {slot: _add(builder, x) for slot, x in fields.items() if not isinstance(x, int)}
    builder.StartObject(len(value.fields))
    for slot, each in fields.items():
        if slot in added:
            builder.PrependUOffsetTRelativeSlot(slot, added[slot], 0)
        else:
            builder.PrependUint8Slot(slot, each, 0)
    return builder.EndObject()


def _slot(field: int) -> int:
    return 4 + 2 * field
