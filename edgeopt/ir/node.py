"""Values and nodes. Both are immutable and compare by identity, so graphs share them freely."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeopt.ir.ops.names import Op

Array = NDArray[Any]
Shape = tuple[int, ...]

FLOAT: np.dtype[Any] = np.dtype(np.float32)

# The signature of a tensor whose shape a file leaves out altogether.
UNKNOWN_RANK: Shape = (-1,)
ACTIVATION = "fused_activation_function"


@dataclass(frozen=True)
class Quant:
    """real = scale * (q - zero_point), with one entry, or one for each index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0

    @classmethod
    def of(cls, scale: Any, zero_point: Any = 0, axis: int = 0) -> Quant:
        """From numbers or arrays, with the scales rounded as a file will hold them."""
        scales = np.atleast_1d(np.asarray(scale, np.float32))
        zero_points = np.broadcast_to(np.asarray(zero_point, np.int64), scales.shape)
        return cls(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)

    @property
    def per_channel(self) -> bool:
        return len(self.scale) > 1

    def quantize(self, real: Array, dtype: Any) -> Array:
        scale, zero_point = self._broadcast(real.ndim)
        limits = np.iinfo(dtype)
        steps = np.rint(real / scale) + zero_point
        return np.asarray(np.clip(steps, limits.min, limits.max), dtype)

    def dequantize(self, steps: Array) -> Array:
        scale, zero_point = self._broadcast(steps.ndim)
        return np.asarray((steps - zero_point) * scale, np.float32)

    def _broadcast(self, rank: int) -> tuple[Array, Array]:
        # Old converters give a depthwise bias the axis of its weights.
        axis = min(self.axis, rank - 1)
        shape = [-1 if index == axis else 1 for index in range(rank)]
        scale, zero_point = np.array([self.scale, self.zero_point], np.float32)
        return scale.reshape(shape), zero_point.reshape(shape)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor: a constant if it has `data`. Other values have names unique in their graph."""

    name: str
    shape: Shape
    dtype: np.dtype[Any] = FLOAT
    quant: Quant | None = None
    data: Array | None = None
    signature: Shape | None = None  # the shape with -1s, where a file left some of it open
    variable: bool = False  # state that a recurrent op keeps between runs

    @classmethod
    def constant(cls, name: str, data: Any, quant: Quant | None = None) -> Value:
        view = np.asarray(data).view()
        view.flags.writeable = False
        return cls(name, view.shape, view.dtype, quant, view)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def array(self) -> Array:
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data

    @property
    def real(self) -> Array:
        """A constant's numbers, dequantized if need be."""
        return self.quant.dequantize(self.array) if self.quant else self.array

    @property
    def ints(self) -> Shape:
        """A constant's numbers as a flat tuple: axes, sizes, a permutation."""
        return tuple(self.array.ravel().tolist())

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def ghost(self) -> Array:
        """An array of this shape that takes no memory, on which NumPy can work out a shape."""
        return np.broadcast_to(np.int8(0), self.shape)

    def with_data(self, data: Any) -> Value:
        """A constant of the same name and type that holds other numbers."""
        return Value.constant(self.name, np.asarray(data, self.dtype), self.quant)

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


# Stands for an optional input that a file leaves out, so that the others keep their positions.
ABSENT = Value.constant("absent", np.zeros(0, np.int32))


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operator, with inputs in TFLite's order and its options in snake case."""

    op: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    layer: str = ""  # the user's name for the layer that it came from
    version: int | None = None  # as a file declared it; None means the lowest truthful one
    intermediates: tuple[Value, ...] = ()

    @property
    def input(self) -> Value:
        """The tensor that it works on: the first input, but for two ops."""
        return self.inputs[_DATA_INPUT.get(self.op, 0)]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def variables(self) -> list[Value]:
        """The inputs that are computed at run time."""
        return [value for value in self.inputs if not value.is_constant]

    @property
    def kind(self) -> str:
        """Its op, or a custom op's own name."""
        return str(self.attrs.get("custom_code", self.op))

    @property
    def only_input_varies(self) -> bool:
        """Whether all that it takes besides `input` is constant: weights, axes, sizes."""
        return self.variables == [self.input]

    @property
    def weights(self) -> Value:
        """Of a convolution or dense layer: [out, h, w, in], [1, h, w, out] or [out, in]."""
        return self.inputs[1]

    @property
    def bias(self) -> Value | None:
        rest = self.inputs[self._bias_index :]
        return rest[0] if rest and rest[0] is not ABSENT else None

    @property
    def activation(self) -> str:
        """The fused activation, or "NONE"."""
        return str(self.attrs.get(ACTIVATION, "NONE"))

    def without_activation(self) -> Node:
        return replace(self, attrs={**self.attrs, ACTIVATION: "NONE"})

    def with_parameters(self, weights: Value, bias: Value) -> Node:
        inputs = (self.inputs[0], weights, *self.inputs[2 : self._bias_index], bias)
        return replace(self, inputs=inputs, version=None)

    @property
    def _bias_index(self) -> int:
        return 3 if self.op == Op.TRANSPOSE_CONV else 2

    def __repr__(self) -> str:
        return f"{self.op} ({self.layer})"


_DATA_INPUT: dict[str, int] = {Op.TRANSPOSE_CONV: 2, Op.SPLIT: 1}
