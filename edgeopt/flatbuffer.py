"""Reads flatbuffers whose schema is in no package that we depend on, by their field numbers."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from flatbuffers.number_types import Float32Flags
from flatbuffers.table import Table

DAMAGED = (struct.error, IndexError, TypeError, ValueError)  # what reading a damaged one raises


@dataclass(frozen=True)
class Fields:
    """The fields of one table. A vector that is absent is empty."""

    table: Table

    @staticmethod
    def of_root(buffer: bytes | bytearray) -> Fields:
        return Fields(Table(buffer, struct.unpack_from("<I", buffer)[0]))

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
        return Fields(Table(self.table.Bytes, self.table.Indirect(place)))


def _slot(field: int) -> int:
    return 4 + 2 * field
