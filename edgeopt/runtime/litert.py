"""Runs TFLite models in LiteRT, on every core."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgeopt.errors import ModelError
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.formats.tflite.writer import serialize
from edgeopt.frameworks import without_log_lines
from edgeopt.ir.graph import Graph, Source
from edgeopt.ir.node import Array
from edgeopt.runtime.scales import require_usable_scales, suits_fast_kernels

T = TypeVar("T")
Sample = Sequence[Array]

CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 4, 16)

_AHEAD = 4 * CORES  # results under way: enough that no core waits
# Pixels scaled to -1..1 lie exactly between two steps. Rounding ties down gives each its own byte.
_JUST_UNDER_HALF = 0.499


class Runner:
    """Quantizes float inputs where the model needs it, and dequantizes outputs unless `raw`."""

    def __init__(self, model: Graph | bytes, raw: bool = False) -> None:
        graph = read_tflite(model) if isinstance(model, bytes) else model
        require_usable_scales(graph)
        self._raw, self._fast = raw, suits_fast_kernels(graph)
        self._content = model if isinstance(model, bytes) else serialize(_bare(model))
        self._idle: SimpleQueue[_Session] = SimpleQueue()
        self._idle.put(_Session(self._content, self._raw, self._fast))

    def __call__(self, *inputs: Array) -> list[Array]:
        try:
            session = self._idle.get_nowait()
        except Empty:
            session = _Session(self._content, self._raw, self._fast)
        try:
            return session.run(inputs)
        finally:
            self._idle.put(session)

    def map(self, samples: Sequence[Sample]) -> Iterator[list[Array]]:
        """The outputs for each sample, in order. Samples are fetched on the worker threads."""
        return in_parallel(lambda index: self(*samples[index]), len(samples))


def in_parallel(work: Callable[[int], T], count: int) -> Iterator[T]:
    """work(0), work(1), ... in order, running only a few ahead so that memory stays flat."""
    with ThreadPoolExecutor(CORES) as pool:
        pending: deque[Future[T]] = deque()
        for index in range(count):
            pending.append(pool.submit(work, index))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _bare(graph: Graph) -> Graph:
    """Without its signature and metadata, which may not suit a part of the model."""
    return Graph(graph.nodes, graph.inputs, graph.outputs, Source(subgraphs=graph.source.subgraphs))


class _Session:
    """One interpreter, for one thread at a time."""

    def __init__(self, content: bytes, raw: bool, fast: bool) -> None:
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        with _as_model_error(), without_log_lines():
            try:
                self.interpreter = _interpreter(content, OpResolverType.AUTO if fast else plain)
            except RuntimeError:  # the fast kernels refuse some old files that the plain ones run
                self.interpreter = _interpreter(content, plain)
        self.inputs = self.interpreter.get_input_details()
        self.outputs = self.interpreter.get_output_details()
        for detail in self.outputs if raw else ():
            detail["quantization"] = (0, 0)

    def run(self, inputs: Sample) -> list[Array]:
        for detail, array in zip(self.inputs, inputs, strict=True):
            self.interpreter.set_tensor(detail["index"], _encode(array, detail))
        with _as_model_error():
            self.interpreter.reset_all_variables()
            self.interpreter.invoke()
        return [_decode(self.interpreter.get_tensor(out["index"]), out) for out in self.outputs]


def _interpreter(content: bytes, kernels: Any) -> Any:
    interpreter = Interpreter(
        model_content=content, num_threads=1, experimental_op_resolver_type=kernels
    )
    interpreter.allocate_tensors()
    return interpreter


def _encode(array: Array, detail: dict[str, Any]) -> Array:
    scale, zero_point = detail["quantization"]
    if scale and array.dtype.kind == "f":
        limits = np.iinfo(detail["dtype"])
        steps = np.floor(array / np.float32(scale) + np.float32(zero_point + _JUST_UNDER_HALF))
        array = np.clip(steps, limits.min, limits.max)
    return np.asarray(array, detail["dtype"]).reshape(detail["shape"])


def _decode(array: Array, detail: dict[str, Any]) -> Array:
    scale, zero_point = detail["quantization"]
    return (array.astype(np.float32) - zero_point) * np.float32(scale) if scale else array


@contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"LiteRT cannot run the model: {' '.join(str(error).split())}") from error
