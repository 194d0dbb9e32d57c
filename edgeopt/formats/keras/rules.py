"""How a layer's rule is declared, and what it is given to work with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import numpy as np

from edgeopt.formats.keras.network import Layer
from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Array, Value

P = ParamSpec("P")
R = TypeVar("R")


class Unsupported(Exception):
    """An option or a function that is sound Keras, but that the reader has no rule for."""


@dataclass
class ReaderState:
    """What lasts through the reading of one model."""

    keras3: bool
    version: tuple[int, ...]
    theano: bool = False
    corner_bilinear: bool = False
    default_format: str = "channels_last"  # for old configs that leave it out
    saved_batch: int = 1  # where the model fixes one
    b: Builder = field(default_factory=Builder)
    ranges: dict[Value, tuple[float, float]] = field(default_factory=dict)
    keep: dict[str, Literal["zeros", "clusters"]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    nested: list[str] = field(default_factory=list)  # the models around the current layer
    _homes: dict[str, str] = field(default_factory=dict)

    def name_of(self, layer: Layer) -> str:
        """Nested models may repeat each other's layer names: later ones get their model's too."""
        home = "/".join(self.nested)
        is_first = self._homes.setdefault(layer.name, home) == home
        return layer.name if is_first else f"{home or 'model'}/{layer.name}"


@dataclass
class Call:
    """One call of one layer. A rule takes the weights in Keras's order, and must take them all."""

    reading: ReaderState
    layer: Layer
    weights: list[Array]
    run: Callable[[Layer, list[Any]], Any]  # for a wrapper, to call the layer inside
    training: bool = False

    @property
    def b(self) -> Builder:
        return self.reading.b

    def take(self, *shape: int) -> Array:
        if not self.weights:
            raise ValueError("its weights are missing")
        array = np.asarray(self.weights.pop(0), np.float32)
        if array.shape != shape:
            raise ValueError(f"it needs weights of shape {shape} and the file has {array.shape}")
        if not np.isfinite(array).all():
            raise ValueError("its weights hold NaN or infinity, as when training has diverged")
        return array

    def bias(self, use_bias: bool, size: int) -> Array | None:
        return self.take(size) if use_bias else None


@dataclass(frozen=True)
class LayerRule(Generic[P, R]):
    """`build(call, *inputs, **options)`. Its parameters are the options that are understood."""

    build: Callable[P, R]
    kinds: tuple[str, ...]
    weighted: bool

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.build(*args, **kwargs)

    @cached_property
    def options(self) -> frozenset[str] | None:
        """None if no option matters."""
        parameters = list(inspect.signature(self.build).parameters.values())[1:]
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return None
        return frozenset(parameter.name for parameter in parameters)


def reads(*kinds: str, weighted: bool = False) -> Callable[[Callable[P, R]], LayerRule[P, R]]:
    """Make a function the rule for these layer classes, `tf.` functions or `ops.` classes."""
    return lambda build: LayerRule(build, kinds, weighted)


def collect(modules: Iterable[ModuleType]) -> dict[str, LayerRule[..., Any]]:
    items = (item for module in modules for item in vars(module).values())
    return {kind: item for item in items if isinstance(item, LayerRule) for kind in item.kinds}


def require(holds: object, what: str) -> None:
    if not holds:
        raise Unsupported(what)


def choose(option: str, value: Any, choices: dict[Any, Any]) -> Any:
    require(value in list(choices), f"{option}={value!r}")
    return choices[value]


def whole_numbers(value: Any, count: int | None = None) -> list[int]:
    """A number or a list of them as a list, with a lone number repeated `count` times."""
    array = np.asarray(value).ravel()
    if (array.size and array.dtype.kind not in "iu") or (count and array.size not in (1, count)):
        raise ValueError(f"{value!r} is not a list of whole numbers of the right length")
    return [int(number) for number in (np.resize(array, count) if count else array)]


def positive(value: Any, count: int) -> list[int]:
    numbers = whole_numbers(value, count)
    if not all(0 < number < 2**31 for number in numbers):
        raise ValueError(f"{value!r} is not a valid size")
    return numbers


def axes_of(x: Value, axis: Any) -> list[int]:
    """Axes counted from the front; None means all of them."""
    every = range(x.rank)
    return list(every) if axis is None else [every[index] for index in whole_numbers(axis)]
