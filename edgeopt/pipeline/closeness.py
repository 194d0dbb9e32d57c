"""Takes the close passes back where they are what keeps a file from passing."""

from __future__ import annotations

from dataclasses import replace

from edgeopt.analysis.prediction import predict
from edgeopt.diagnostic import Diagnostic
from edgeopt.passes.base import Declined
from edgeopt.passes.lower import lower, skipping
from edgeopt.passes.manager import PassResult
from edgeopt.pipeline.finishing import picked
from edgeopt.pipeline.state import Stage, State
from edgeopt.progress import say
from edgeopt.report.records import WITHHELD
from edgeopt.text import listed


def finish_closely(start: State, finish: Stage) -> State:
    """A right model that is partly on the CPU is worth more than a wrong one that maps."""
    first = finish(start)
    found = first.report.accuracy
    if first.report.verdict not in WITHHELD or not found or found.doubts:
        return first
    close = [name for name in first.log.approximations if _is_optional(name, start)]
    if not close:
        return first
    names = listed(close, 3)
    say(f"Trying again without {names}.")
    options = replace(start.options, quantize=start.options.untrained_method)
    second = finish(replace(start, target=skipping(start.target, close), options=options))
    if second.report.verdict in WITHHELD:
        return first
    why = "the final check failed with it"
    left = [Declined(name, layer, why) for name in close for layer in first.log.changes[name]]
    told = Diagnostic(
        "not-close-enough",
        "warning",
        f"With {names} the model did not pass, so those ops stay on the CPU. {found.reason}",
    )
    return second.logging(PassResult(second.log.graph, [], left, [told, picked("2 files")]))


def _is_optional(name: str, state: State) -> bool:
    """Whether the compiler would still take the model without this pass."""
    target = state.target
    if name not in target.lowering:
        return False
    return not predict(lower(state.rewritten, target, [name]), target).rejected
