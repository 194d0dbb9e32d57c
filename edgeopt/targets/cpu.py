"""LiteRT on a CPU. It runs every op, so it has no rules, and its latency is measured."""

from edgeopt.targets.link import HOST
from edgeopt.targets.target import TIDY, Target

CPU = Target(HOST, label="CPU", full_name="CPU", lowering=(*TIDY, "fuse-activations"))
