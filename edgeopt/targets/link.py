"""The host, and the links between it and a device."""

from dataclasses import dataclass

HOST = "cpu"  # the placement of what no device runs, and the target that has no device
HOST_LABEL = "this CPU"


@dataclass(frozen=True)
class Link:
    """The price of moving things between host and device, in milliseconds."""

    label: str
    call: float
    per_streamed_mib: float
    per_input_mib: float
    per_output_mib: float
    per_output_megapixel: float
    in_summary: bool = True  # otherwise a rewrite shows it only on its page
