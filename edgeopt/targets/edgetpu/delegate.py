"""How a board's interpreter reaches an Edge TPU."""

from edgeopt.targets.target import Delegate

DELEGATE = Delegate(
    libraries={"linux": "libedgetpu.so.1", "darwin": "libedgetpu.1.dylib", "win32": "edgetpu.dll"},
    remedies=(
        "Run --check --cpu. If that fails too, the fault is in the files or the interpreter.",
        "Compile this very int8 file again, and copy it: an older compiled file fails so.",
        "Install the libedgetpu that was built for this version of the interpreter.",
        "Try another USB cable or a powered hub, and the runtime at the standard clock.",
        "Find the op at fault: compile with -i TENSOR, which leaves the rest to the CPU.",
    ),
)
