"""Where the compiler disagrees with the prediction: move the cut, verify, and compile again."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from edgeopt.analysis import disagreement
from edgeopt.analysis.cost import multiply_adds
from edgeopt.analysis.disagreement import Refusals
from edgeopt.analysis.latency import HOST_MS_PER_MULTIPLY_ADD, NOTICEABLY_SLOWER
from edgeopt.analysis.partition import Partition
from edgeopt.analysis.recutting import longer_tail, with_float_tail
from edgeopt.bundle.compiling import Product
from edgeopt.errors import EdgeoptError, ModelError
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.ir.graph import Graph
from edgeopt.ir.states import states
from edgeopt.pipeline import finishing, frigate
from edgeopt.pipeline.concluding import conclude_again
from edgeopt.pipeline.pictures import draw_boxes, map_saliency
from edgeopt.pipeline.state import State, through
from edgeopt.progress import say
from edgeopt.report.records import WITHHELD, Retry
from edgeopt.targets.compiler import Compilation, Invocation
from edgeopt.targets.link import HOST

_MOST_RETRIES = 3  # each takes a run over the check's samples, and one of the compiler
_SEARCH_SHARE = 0.5  # of the time limit. The compiler's own search could use it all, op by op
# A host is assumed to take twice as long over a layer in float as in int8.
_MORE_MS_PER_FLOAT_MULTIPLY_ADD = HOST_MS_PER_MULTIPLY_ADD

Compile = Callable[[State, Invocation], Product]


@dataclass(frozen=True)
class _Try:
    """A file, and what the compiler made of it."""

    state: State
    product: Product
    known: Refusals  # all that the compiler has refused so far, in `state.final`
    news: Refusals  # what this run added to that

    @property
    def run(self) -> Compilation:
        assert self.product.record.actual
        return self.product.record.actual


class _NoBetter(Exception):
    """The moved file is not worth compiling. The message says why."""


def leaving_time(asked: Invocation, state: State) -> Invocation:
    """For the compiler's first run."""
    may_retry = state.samples and not _has_own_cut(state, asked)
    return replace(asked, search_share=_SEARCH_SHARE) if may_retry else asked


def best_of_retries(
    state: State, first: Product, asked: Invocation, compile_: Compile
) -> tuple[State, Product] | None:
    """The file to hand over, with its report. None where the compiler has taught nothing."""
    if _has_own_cut(state, asked):
        return None
    best = last = _learning(state, first, {})
    retries: list[Retry] = []
    kept, seconds = None, asked.time_limit - first.seconds
    while last.news and len(retries) < _MOST_RETRIES and seconds > 0 and _may_gain(last):
        op, how = next(iter(last.news.items()))
        retry = Retry(_cause(last.run), op.op, op.layer, how, len(last.news) - 1)
        say(f"{retry.cause} Moving the cut ahead of {retry.where}.")
        try:
            moved, known = _moved(last)
            _require_no_worse(moved, best)
            moved = finishing.verify_again(moved)
            _require_verified(moved, best)
        except (_NoBetter, EdgeoptError) as error:
            retries.append(replace(retry, result=str(error)))
            break
        product = compile_(moved, replace(asked, search=False, time_limit=seconds))
        last, seconds = _learning(moved, product, known), seconds - product.seconds
        if last.run.ok and not (best.run.ok and _is_slower(last.state, best.state)):
            best, kept = last, len(retries)
        retries.append(replace(retry, verdict=moved.report.verdict, result=_result(last)))
    if not retries and not (best.run.ok and best.news):
        return None
    retries = [replace(each, kept=number == kept) for number, each in enumerate(retries)]
    chosen = conclude_again(state, best.state)
    if kept is not None:
        chosen = through([map_saliency, draw_boxes], chosen)
    return chosen, replace(best.product, record=replace(best.product.record, retries=retries))


def _has_own_cut(state: State, asked: Invocation) -> bool:
    assert state.target.compiler
    return state.target.compiler.has_cut(asked.flags)


def _learning(state: State, product: Product, known: Refusals) -> _Try:
    run, graph, target = product.record.actual, state.final, state.target
    assert run
    if run.failure:
        # A search that ran out of time says nothing of its own.
        news = disagreement.failed_on(graph, target, run.retried_after or run.failure)
        return _Try(state, product, {**known, **news}, news)
    if len(run.models) > 1:  # segments
        return _Try(state, product, known, {})
    news = disagreement.left_behind(graph, target, run, _compiled_graph(product))
    known = {**known, **news}
    return _Try(_predicted(state, known), product, known, news)


def _compiled_graph(product: Product) -> Graph | None:
    for name, content in product.files.items():
        if name.endswith(".tflite"):
            with suppress(ModelError):
                return read_tflite(content, name)
    return None


def _may_gain(last: _Try) -> bool:
    """What cannot be verified is not moved, nor what compiled and must be rounded anyway."""
    return bool(last.state.samples) and not (last.run.ok and _must_give_bytes(last.state))


def _must_give_bytes(state: State) -> bool:
    """A file that came quantized keeps its types."""
    return frigate.decodes_bytes(state) or not state.config


def _moved(last: _Try) -> tuple[State, Refusals]:
    state, graph = last.state, last.state.final
    tail = longer_tail(graph, state.target, state.options.link, last.news)
    as_bytes = graph.outputs if _must_give_bytes(state) else states(graph).values()
    moved, became = with_float_tail(graph, tail, as_bytes)
    known = {became[node]: how for node, how in last.known.items() if node in became}
    causes = {node: f"The compiler did not take it ({how})." for node, how in last.news.items()}
    cut = Partition(causes={**(state.cut.causes if state.cut else {}), **causes})
    assert state.usage
    state = replace(state, final=moved, cut=cut, tflite=state.usage.written(moved))
    return _predicted(state, known), known


def _predicted(state: State, known: Refusals) -> State:
    informed = replace(state, target=disagreement.knowing(state.target, known))
    return replace(finishing.predict(informed), target=state.target)


def _require_no_worse(moved: State, best: _Try) -> None:
    after = moved.report.after
    if after.rejected:
        raise _NoBetter("The compiler is predicted to refuse that file.")
    if not any(op.multiply_adds for op in after.ops if op.placement != HOST):
        raise _NoBetter("That would leave no layer on the device.")
    if best.run.ok and _is_slower(moved, best.state):
        times = (f"{_milliseconds(each):.1f} ms" for each in (moved, best.state))
        raise _NoBetter(
            f"With those layers in float, it is predicted to take {', not '.join(times)}."
        )


def _require_verified(moved: State, best: _Try) -> None:
    """Any usable file is worth more than one that does not compile."""
    new, old = moved.report.verdict, best.state.report.verdict
    if new in WITHHELD or (best.run.ok and new != old):
        raise _NoBetter(f"That file's check came out as {new}. {moved.report.reason}")


def _is_slower(state: State, other: State) -> bool:
    return _milliseconds(state) > NOTICEABLY_SLOWER * _milliseconds(other)


def _milliseconds(state: State) -> float:
    latencies, nodes = state.report.after.latency_ms, state.final.nodes
    in_float = sum(multiply_adds(node) for node in nodes if node.outputs and node.output.is_float)
    link = latencies.get(state.options.link or state.target.default_link or "")
    return (link.estimate if link else 0) + in_float * _MORE_MS_PER_FLOAT_MULTIPLY_ADD


def _cause(run: Compilation) -> str:
    failure = run.retried_after or run.failure
    return failure.cause if failure else "The compiler left more on the CPU than predicted."


def _result(last: _Try) -> str:
    if last.run.failure:
        return last.run.failure.cause
    return _cause(last.run) if last.news else "It compiled as predicted."
