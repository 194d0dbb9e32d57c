"""The ways that a Coral device is connected.

benchmarks/prediction.py fits the prices of output, and of streaming over USB 3 and PCIe. The others
are published measurements.
"""

from edgeopt.targets.link import Link

LINKS = {
    "usb2": Link("USB 2", 0.37, 33.0, 29.0, 29.0, 250.0),
    "usb3": Link("USB 3", 0.29, 2.16, 3.4, 6.7, 110.0),
    "pcie": Link("PCIe", 0.1, 2.56, 3.4, 6.7, 110.0, in_summary=False),
}
DEFAULT_LINK = "usb3"
