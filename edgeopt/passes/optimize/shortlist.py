"""The order in which checkpoints go to the final check, settled on the validation samples alone."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.passes.lower import lower
from edgeopt.passes.optimize.latency import Search
from edgeopt.passes.quantize.methods import Quantizer, QuantJob
from edgeopt.passes.quantize.ruin import measured_partition
from edgeopt.passes.recovery.limits import broken_limits, figures
from edgeopt.progress import say

# What int8 may use of the budget here. The search kept what did well on these very samples, so
# they flatter, and the final check has noise of its own.
_SHARE, _MARGIN_DB = 0.75, 1.0


class Shortlist:
    """Gives the number of each checkpoint, and quantizes on trial only as far as it is asked.

    All that fit the cache come before any that overflows. Among equals, those with room to spare in
    int8 come first, the fastest ahead, and then the others, the closest to the original ahead.
    """

    def __init__(self, search: Search, job: QuantJob, method: str) -> None:
        self._search, self._job, self._method = search, job, method
        self.in_int8: dict[int, Fidelity] = {}
        self.doubts: dict[int, str] = {}

    def __iter__(self) -> Iterator[int]:
        kept = self._search.kept

        def rank(number: int) -> tuple[bool, bool]:
            # A cut graph fits only because so little of it is on the device.
            return kept[number].is_cut, not kept[number].fits

        best_first = sorted(range(len(kept)), key=lambda n: (rank(n), kept[n].duration))
        for _, equals in groupby(best_first, rank):
            yield from self._ordered(list(equals))

    def _ordered(self, fastest_first: list[int]) -> Iterator[int]:
        doubtful: list[int] = []
        for number in fastest_first:
            has_rivals = doubtful or number != fastest_first[-1]
            if has_rivals and not self._has_room(number):
                doubtful.append(number)
            else:
                yield number
        yield from sorted(doubtful, key=lambda number: self.in_int8[number].output_error)

    def _has_room(self, number: int) -> bool:
        search, kept = self._search, self._search.kept[number]
        say(f"Quantizing checkpoint {number} on trial: {kept.change}")
        lowered = lower(search.canonical(kept), search.target)
        job, link = self._job, search.context.link
        cut = measured_partition(lowered, job.scheme, link, job.splits.calibration, job.budget)
        config = Quantizer(lowered, job, self._method != "minmax", cut.floats).best
        found = self.in_int8[number] = search.distiller.judge_runnable(config.quantized())
        if broken := broken_limits(found, _SHARE, _MARGIN_DB):
            self.doubts[number] = " ".join(broken)
        say(f"  {self.doubts.get(number) or figures(found)}")
        return not broken
