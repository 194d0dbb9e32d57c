"""Read the parameter sizes out of a compiled model's custom op.

Its options are a flexbuffer map that holds a Package flatbuffer, whose schema is
executable/executable.fbs in libedgetpu. Only four fields matter here.
"""

from flatbuffers import flexbuffers
from flatbuffers.number_types import Int16Flags

from edgeopt.errors import ModelError
from edgeopt.flatbuffer import DAMAGED, Fields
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
        package = Fields.of_root(flexbuffers.GetRoot(options).AsMap[PACKAGE_KEY].AsStringBytes)
        multi = Fields.of_root(package.string(PACKAGE_MULTI_EXECUTABLE))
        sizes = {
            executable.number(EXECUTABLE_TYPE, Int16Flags): executable.length(EXECUTABLE_PARAMETERS)
            for executable in map(Fields.of_root, multi.strings(MULTI_EXECUTABLE_EXECUTABLES))
        }
    except (KeyError, *DAMAGED) as error:
        raise ModelError("The compiled Edge TPU program is damaged. Compile again.") from error
    # A package may carry a stand-alone fallback beside the pair that uses the cache.
    streamed = sizes.get(EXECUTION_ONLY, sizes.get(STAND_ALONE, 0))
    return Parameters(sizes.get(PARAMETER_CACHING, 0), streamed)
