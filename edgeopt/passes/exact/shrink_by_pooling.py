from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import RESIZES, Op
from edgeopt.ir.rewrite import require, rule
from edgeopt.passes.base import exact
from edgeopt.passes.exact.cutting import crop
from edgeopt.passes.exact.requirements import require_only_moves


@exact("shrink-by-pooling")
@rule(RESIZES)
def shrink_by_pooling(b: Builder, node: Node) -> Value | None:
    """Write a reduction by a whole factor as a pool over the one or two pixels that it reads.

    RESIZE_BILINEAR(to half the size)      becomes      AVERAGE_POOL_2D(2x2, stride 2)
    """
    x, y = node.input, node.output
    if y.size >= x.size:
        return None
    require_only_moves(node)
    align, half = (int(node.attrs[name]) for name in ("align_corners", "half_pixel_centers"))
    starts, windows, steps = [], [], []
    for side, size in zip(x.shape[1:3], y.shape[1:3]):
        divides = align < size <= side and (side - align) % (size - align) == 0
        require(divides and not (align and half), f"{side} to {size} is no whole factor")
        step = (side - align) // (size - align)
        between = half and step % 2 == 0 and node.op == Op.RESIZE_BILINEAR
        starts.append(half * (step // 2) - between)
        windows.append(1 + between)
        steps.append(step)
    x = crop(b, x, starts, [side - start for side, start in zip(x.shape[1:3], starts)])
    return b.pool(Op.AVERAGE_POOL_2D, x, windows, steps)
