"""Hands over the first of the optimizer's checkpoints that passes the final check."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from edgeopt.analysis.cost import multiply_adds
from edgeopt.analysis.prediction import predict
from edgeopt.diagnostic import Diagnostic, Remedy
from edgeopt.evaluation.tasks import class_amounts
from edgeopt.options import Options
from edgeopt.passes.lower import lower
from edgeopt.passes.optimize.latency import Search
from edgeopt.passes.optimize.records import (
    Accuracy,
    Attempt,
    Checkpoint,
    LatencyRecord,
    MatchChoice,
)
from edgeopt.passes.optimize.shortlist import Shortlist
from edgeopt.passes.quantize.methods import QuantJob
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.recovery.records import casualties
from edgeopt.pipeline.finishing import picked
from edgeopt.pipeline.state import Stage, State
from edgeopt.progress import say
from edgeopt.report.records import WITHHELD

_LEAST_TRAINING = 0.1  # of the time budget; less would go on setting the training up


def hand_over(search: Search, start: State, finish: Stage) -> State:
    """`finish` takes a float model through quantization to its verdict."""
    return _Fallback(search, start).run(finish)


class _Fallback:
    def __init__(self, search: Search, start: State) -> None:
        assert start.samples and start.check, "the optimizer is refused without data"
        self.search, self.start, self.options = search, start, start.options
        options, splits = start.options, start.samples.splits
        scheme = Scheme(search.target, score_logits=start.check.score_logits)
        amounts = class_amounts(start.reference)(splits.calibration)
        job = QuantJob(scheme, start.reference, splits, options.budget, options.seed, amounts)
        self.untrained = options.untrained_method
        self.shortlist = Shortlist(search, job, self.untrained)
        self.checked: dict[int, State] = {}

    def run(self, finish: Stage) -> State:
        for number in self.shortlist:
            kept = self.search.kept[number]
            say(f"Finishing checkpoint {number}: {kept.change}")
            graph, options = self.search.canonical(kept), self._options_for(number)
            log = replace(self.start.log, runs=self.start.log.runs + kept.passes)
            own = replace(self.start, rewritten=graph, options=options, log=log)
            outcome = self.checked[number] = finish(own)
            if outcome.report.verdict not in WITHHELD:
                return self._described(number)
            say(f"  {outcome.report.reason}")
            if outcome.report.accuracy and outcome.report.accuracy.doubts:
                break  # no model could pass on this data
        return self._described(min(self.checked, key=lambda n: self._verdict(n) == "missed"))

    def _options_for(self, number: int) -> Options:
        """The checkpoints share one budget for training in quantization.

        The starting model has its own, so that it fares no worse than without the optimizer.
        """
        options = self.options
        if number == 0:
            return options
        records = (outcome.report.quantization for n, outcome in self.checked.items() if n)
        spent = sum(run.seconds for record in records if record for run in record.rungs[1:])
        if (left := options.time_budget - spent) < _LEAST_TRAINING * options.time_budget:
            return replace(options, quantize=self.untrained)
        return replace(options, time_budget=left)

    def _verdict(self, number: int) -> str | None:
        return self.checked[number].report.verdict if number in self.checked else None

    def _described(self, chosen: int) -> State:
        search, outcome = self.search, self.checked[chosen]
        kept, report = search.kept[chosen], outcome.report
        before = predict(lower(search.start, search.target), search.target).latency_ms
        after, memory = report.after.latency_ms, report.after.memory
        fits = memory is None or memory.fit == "yes"
        told = [*self._about_the_choice(chosen), *self._about_the_search(chosen, fits)]
        record = LatencyRecord(
            list(self._attempts(chosen)),
            [MatchChoice(**vars(each), kept=each in kept.matches) for each in search.matches],
            {
                link: (before[link].estimate, after[link].estimate)
                for link in (before if search.target.timing else ())
            },
            fits,
            search.seconds,
            told,
            kept.passes,
            search.context.timed_link,
            [self._checkpoint(number, chosen) for number in range(len(search.kept))],
            len(self.checked),
        )
        return outcome.reporting(*told, optimization=record)

    def _attempts(self, chosen: int) -> Iterator[Attempt]:
        later = {kept.attempts - 1 for kept in self.search.kept[chosen + 1 :]}
        for index, attempt in enumerate(self.search.attempts):
            why = f"{attempt.reason} It was given up in falling back to checkpoint {chosen}."
            yield replace(attempt, kept=False, reason=why) if index in later else attempt

    def _checkpoint(self, number: int, chosen: int) -> Checkpoint:
        kept, link = self.search.kept[number], self.search.context.timed_link
        on_trial = self.shortlist.in_int8.get(number)
        milliseconds, final = kept.duration if link else None, None
        if outcome := self.checked.get(number):
            # Quantization may have added layers.
            milliseconds = outcome.report.after.latency_ms[link].estimate if link else None
            final = outcome.report.accuracy
        return Checkpoint(
            kept.change,
            milliseconds,
            sum(map(multiply_adds, kept.graph.nodes)),
            kept.fits,
            Accuracy.of(kept.fidelity),
            Accuracy.of(on_trial) if on_trial else None,
            Accuracy.of(final) if final else None,
            self._verdict(number),
            handed_over=number == chosen,
            reason="" if number == chosen else self._why_not(number),
        )

    def _why_not(self, number: int) -> str:
        if number in self.checked:
            return f"The final check did not pass it. {self.checked[number].report.reason}"
        if doubt := self.shortlist.doubts.get(number):
            return f"In int8 it left too little room on the validation samples. {doubt}"
        kept = self.search.kept[number]
        if kept.is_cut:
            return "An activation keeps part of it off the device."
        return "A faster one came first." if kept.fits else "It overflows the cache."

    def _about_the_choice(self, chosen: int) -> Iterator[Diagnostic]:
        kept, seen = self.search.kept, len(self.checked)
        last = len(kept) - 1
        if self._verdict(chosen) in WITHHELD:
            if last:
                yield Diagnostic(
                    "no-checkpoint-passed",
                    "warning",
                    f"The final check saw {seen} of the {len(kept)} checkpoints and passed none. "
                    f"This is checkpoint {chosen} ({kept[chosen].change}).",
                )
            return
        if chosen != last:
            yield Diagnostic(
                "fell-back",
                "warning",
                f"--optimize latency fell back from checkpoint {last} to {chosen} "
                f"({kept[chosen].change}). {self._why_not(last)}",
            )
        if seen > 1:
            yield picked(f"{seen} checkpoints")

    def _about_the_search(self, chosen: int, fits: bool) -> Iterator[Diagnostic]:
        search = self.search
        if len(search.kept) == 1:
            text = "--optimize latency kept no change: the attempts say why."
            yield Diagnostic("kept-no-change", "warning", text)
        # A checkpoint that fits can still stream parameters that no cache holds, at any budget.
        if not fits and not search.kept[chosen].fits:
            text = "The model could not be made to fit the cache within the budget."
            remedy = Remedy("allow a larger --max-drop or a longer --time-budget")
            yield Diagnostic("could-not-fit", "warning", text, remedy)
        elif search.out_of_time and chosen == len(search.kept) - 1:
            text = "The search ran out of time. A longer --time-budget may find a faster model."
            yield Diagnostic("out-of-time", "note", text)
        if chosen:
            yield from casualties(search.start, reshaped=True)
