"""Runs TFLite models in LiteRT, on every core."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import TypeVar

from ai_edge_litert import interpreter

from edgeopt.errors import ModelError
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.formats.tflite.writer import serialize
from edgeopt.frameworks import without_log_lines
from edgeopt.ir.graph import Graph, Source
from edgeopt.ir.node import Array
from edgeopt.runtime.scales import require_usable_scales, suits_fast_kernels
from edgeopt.runtime.session import Session

T = TypeVar("T")
Sample = Sequence[Array]

CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 4, 16)

_AHEAD = 4 * CORES  # results under way: enough that no core waits


class Runner:
    """Quantizes float inputs where the model needs it, and dequantizes outputs unless `raw`."""

    def __init__(self, model: Graph | bytes, raw: bool = False) -> None:
        graph = read_tflite(model) if isinstance(model, bytes) else model
        require_usable_scales(graph)
        self._raw, self._fast, self._count = raw, suits_fast_kernels(graph), len(graph.inputs)
        self._content = model if isinstance(model, bytes) else serialize(_bare(model))
        self._idle: SimpleQueue[Session] = SimpleQueue()
        self._idle.put(_session(self._content, self._raw, self._fast))

    def __call__(self, *inputs: Array) -> list[Array]:
        if len(inputs) != self._count:
            raise ValueError(f"the model takes {self._count} inputs, not {len(inputs)}")
        try:
            session = self._idle.get_nowait()
        except Empty:
            session = _session(self._content, self._raw, self._fast)
        try:
            with _as_model_error():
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


def _session(content: bytes, raw: bool, fast: bool) -> Session:
    with _as_model_error(), without_log_lines():
        session = Session(interpreter, fast, model_content=content, num_threads=1)
    for detail in session.outputs if raw else ():
        detail["quantization"] = (0, 0)
    return session


@contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"LiteRT cannot run the model: {' '.join(str(error).split())}") from error
