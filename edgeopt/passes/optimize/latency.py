"""`--optimize latency`: the fastest model that stays within the accuracy budget.

It goes from the largest gains to the smallest: activations that cannot map, the cache, single
sites, and then the width of the layers. Each attempt is recovered and judged against the original.
One that fails is undone, and tried again at half its extent, a few times at most.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from edgeopt.analysis.prediction import predict
from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.ir.graph import Graph
from edgeopt.passes.base import Context, Pass
from edgeopt.passes.lossy.prune_channels import UnreachableError, overflow, prune_channels
from edgeopt.passes.lossy.substitute_activations import substitute_activations, unmappable
from edgeopt.passes.lower import lower
from edgeopt.passes.optimize.candidates import (
    Candidate,
    apply_candidates,
    duration,
    ranked_candidates,
)
from edgeopt.passes.recovery.folding import fold
from edgeopt.passes.recovery.records import PassRun, applied, casualties
from edgeopt.passes.recovery.recover import Coach, Recovery
from edgeopt.progress import say

# The share of the budget that may go before quantization. Mapping and fitting are worth more.
_ESSENTIAL, _OPTIONAL = 0.8, 0.5
_BACK_OFFS = 2
_NARROWINGS, _NARROWING = 6, 0.25
_LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Attempt:
    change: str
    kept: bool
    reason: str
    gain: float | None = None  # the share of the predicted time that it saves
    drop: float | None = None  # points lost against the original, in float, on held-out samples
    steps: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class SiteChoice(Candidate):
    kept: bool = False


@dataclass(frozen=True)
class LatencyRecord:
    attempts: list[Attempt]
    sites: list[SiteChoice]
    latency_ms: dict[str, tuple[float, float]]  # predicted, before and after, by link
    fits: bool
    seconds: float
    notes: list[str]
    passes: list[PassRun] = field(default_factory=list)  # those of the attempts that were kept


def optimize_latency(
    graph: Graph, context: Context, recovery: Recovery | None = None, original: Graph | None = None
) -> tuple[Graph, LatencyRecord]:
    """Takes and gives a canonical graph. It is the same object if nothing was worth keeping."""
    search = _Search(graph, Coach(original or graph, context, recovery or Recovery()))
    search.map()
    search.fit()
    sites = search.change_sites()
    search.narrow()
    kept = any(attempt.kept for attempt in search.attempts)
    result, target = search.coach.finished(search.graph) if kept else graph, context.target
    latencies = {}
    if target.timing:
        before, after = (
            predict(lower(each, target), target).latency_ms for each in (graph, result)
        )
        latencies = {link: (before[link].estimate, after[link].estimate) for link in before}
    fits = overflow(result, target) <= 0
    notes = search.notes(kept, fits) + (casualties(graph, reshaped=True) if kept else [])
    return result, LatencyRecord(
        search.attempts, sites, latencies, fits, search.coach.seconds, notes, search.passes
    )


class _Search:
    def __init__(self, graph: Graph, coach: Coach) -> None:
        self.coach, self.context, self.target = coach, coach.context, coach.context.target
        self.graph = fold(graph, self.context)
        self.attempts: list[Attempt] = []
        self.passes: list[PassRun] = []
        self.out_of_time = False

    def map(self) -> None:
        if unmappable(self.graph) and self.target.one_subgraph:
            self._apply(substitute_activations.name, substitute_activations, _ESSENTIAL, time=0.4)

    def fit(self) -> None:
        """A model that cannot fit within the budget still gains from each byte that it sheds."""
        if (excess := overflow(self.graph, self.target)) <= 0:
            return
        memory = predict(lower(self.graph, self.target), self.target).memory
        assert memory
        if self._apply("prune-channels until it fits", prune_channels, _ESSENTIAL, time=0.8):
            return
        for halvings in range(1, _BACK_OFFS + 1):
            size = memory.needed_bytes - (excess >> halvings)
            partly = prune_channels.with_options(size=size)
            if self._apply(f"prune-channels:size={size}", partly, _ESSENTIAL, time=0.5):
                return

    def change_sites(self) -> list[SiteChoice]:
        if not self._has_time():
            return []
        until = self.coach.deadline(0.15)
        ranked = ranked_candidates(self.graph, self.context, lambda: self.coach.seconds < until)
        kept: list[Candidate] = []
        for count in dict.fromkeys(len(ranked) >> halvings for halvings in range(_BACK_OFFS + 1)):
            some = ranked[:count]
            names = ", ".join(dict.fromkeys(each.name for each in some))
            change = f"{names} at {sum(len(each.layers) for each in some)} sites"
            build = partial(apply_candidates, self.graph, some, self.context)
            if some and self._attempt(change, build, _OPTIONAL, time=0.4):
                kept = some
                break
        return [SiteChoice(**vars(each), kept=each in kept) for each in ranked]

    def narrow(self) -> None:
        ratio, of = _NARROWING, "time" if self.target.timing else "multiply-adds"
        for _ in range(_NARROWINGS):
            narrower = prune_channels.with_options(ratio=ratio, of=of)
            if not self._apply(f"prune-channels:ratio={ratio}:of={of}", narrower, _OPTIONAL, 0.5):
                ratio /= 2
            gain = self.attempts[-1].gain if self.attempts else None
            if ratio < _NARROWING / 2**_BACK_OFFS or (gain is not None and gain < _LEAST_GAIN):
                return

    def notes(self, kept: bool, fits: bool) -> list[str]:
        notes = [] if kept else ["--optimize latency kept no change: the attempts say why."]
        if not fits:
            notes.append(
                "The model could not be made to fit the cache within the budget. Allow a larger "
                "--max-drop or a longer --time-budget."
            )
        elif self.out_of_time:
            notes.append(
                "The search ran out of time. A longer --time-budget may find a faster model."
            )
        return notes

    def _has_time(self) -> bool:
        """For an attempt half as long as the shortest so far. The first is always made."""
        shortest = min((each.seconds for each in self.attempts if each.seconds), default=None)
        left = self.coach.deadline() - self.coach.seconds
        self.out_of_time |= shortest is not None and left < shortest / 2
        return not self.out_of_time

    def _apply(self, change: str, step: Pass, allowed: float, time: float) -> bool:
        def build() -> tuple[Graph, list[PassRun]]:
            graph = step(self.graph, self.context)
            return graph, [applied(step, self.graph, graph)]

        return self._attempt(change, build, allowed, time)

    def _attempt(
        self,
        change: str,
        build: Callable[[], tuple[Graph, list[PassRun]]],
        allowed: float,
        time: float,
    ) -> bool:
        """`allowed` is a share of the accuracy budget, and `time` a share of the time left."""
        if not self._has_time():
            return False
        say(f"Trying {change}")
        coach = self.coach
        started, rounds, until = coach.seconds, len(coach.rounds), coach.deadline(time)
        try:
            graph, passes = build()
        except UnreachableError:
            return self._note(Attempt(change, False, "The layers cannot get that narrow."))
        gain = 1 - duration(graph, self.target) / duration(self.graph, self.target)
        if allowed == _OPTIONAL and gain < _LEAST_GAIN:
            return self._note(Attempt(change, False, "It saves too little time.", gain))
        was_over, is_over = (overflow(each, self.target) > 0 for each in (self.graph, graph))
        if allowed == _OPTIONAL and is_over and not was_over:
            return self._note(Attempt(change, False, "It would overflow the cache.", gain))
        graph, fidelity = coach.recover(graph, until, good_enough=0.75 * allowed, train_once=False)
        kept = coach.is_within(fidelity, allowed)
        if kept:
            self.graph = graph
            self.passes += passes
        steps, seconds = sum(each.steps for each in coach.rounds[rounds:]), coach.seconds - started
        reason = _reason(fidelity, kept, allowed)
        return self._note(Attempt(change, kept, reason, gain, fidelity.drop, steps, seconds))

    def _note(self, attempt: Attempt) -> bool:
        say(f"  {'Kept' if attempt.kept else 'Undone'}. {attempt.reason}")
        self.attempts.append(attempt)
        return attempt.kept


def _reason(fidelity: Fidelity, kept: bool, allowed: float) -> str:
    facts = [f"has {out.snr_db:.0f} dB on {out.name}" for out in fidelity.outputs if out.floor_db]
    if fidelity.drop is not None:
        facts.append(f"loses {fidelity.drop:.2f} points")
    if fidelity.agreement is not None:
        facts.append(f"changes {100 - fidelity.agreement:.1f}% of the answers")
    verdict = "within" if kept else "too much for"
    return (
        f"It {' and '.join(facts)}: {verdict} the {allowed:.0%} of the budget "
        "that it may use before quantization."
    )
