"""Read the parameter sizes out of a compiled model's custom op.

Its options are a flexbuffer map that holds a Package flatbuffer, whose schema is
executable/executable.fbs in libedgetpu. Only four fields matter here.
"""

import struct

from flatbuffers import flexbuffers
from flatbuffers.number_types import Int16Flags
from flatbuffers.table import Table

from edgeopt.errors import ModelError
from edgeopt.ir.node import Node
from edgeopt.targets.compiler import Parameters

CUSTOM_CODE = "edgetpu-custom-op"

PACKAGE_KEY = "4"
PACKAGE_MULTI_EXECUTABLE = 1
MULTI_EXECUTABLE_EXECUTABLES = 0
EXECUTABLE_PARAMETERS = 6
EXECUTABLE_TYPE = 13
STAND_ALONE, PARAMETER_CACHING, EXECUTION_ONLY = range(3)


def read_parameters(node: Node) -> Parameters:
    options = node.attrs["custom_options"]
    try:
        package = _root(flexbuffers.GetRoot(options).AsMap[PACKAGE_KEY].AsStringBytes)
        multi = _root(package.String(package.Pos + _field(package, PACKAGE_MULTI_EXECUTABLE)))
        listed = _field(multi, MULTI_EXECUTABLE_EXECUTABLES)
        sizes = dict(
            _type_and_size(_root(multi.String(multi.Vector(listed) + 4 * i)))
            for i in range(multi.VectorLen(listed))
        )
    except (KeyError, IndexError, TypeError, ValueError, struct.error) as error:
        raise ModelError("The compiled Edge TPU program is damaged. Compile again.") from error
    # A package may carry a stand-alone fallback beside the pair that uses the cache.
    streamed = sizes.get(EXECUTION_ONLY, sizes.get(STAND_ALONE, 0))
    return Parameters(sizes.get(PARAMETER_CACHING, 0), streamed)


def _type_and_size(executable: Table) -> tuple[int, int]:
    kind = executable.GetSlot(_entry(EXECUTABLE_TYPE), STAND_ALONE, Int16Flags)
    parameters = _field(executable, EXECUTABLE_PARAMETERS)
    return kind, executable.VectorLen(parameters) if parameters else 0


def _root(buffer: bytes) -> Table:
    return Table(buffer, struct.unpack_from("<I", buffer)[0])


def _field(table: Table, slot: int) -> int:
    """A field's offset in its table, or 0 when it is absent."""
    return int(table.Offset(_entry(slot)))


def _entry(slot: int) -> int:
    return 4 + 2 * slot
