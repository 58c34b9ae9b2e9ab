"""The end of a call: a result and a stored winner, or an error that says why there is none."""

import collections
import dataclasses
import platform

from ..errors import TuningError
from ..measure.job import make_job
from ..space.coverage import SpaceReport
from ..store import StoredWinner
from ..values import normalise_fields
from . import replay
from .bench import Bench
from .final import Verdict
from .ledger import Ledger
from .result import Launcher, Result, Winner

_UNCHECKED = "outputs were compared with nothing; give reference= or baseline="
_UNGUARDED = (
    "isolate=False: there were no guard zones, so a write outside the arrays with a role would "
    "have gone unseen"
)
_TF32 = "{} uses TF32, so the default tolerance for float32 is wider"


def conclude(
    bench: Bench, ledger: Ledger, verdict: Verdict | None, report: SpaceReport, notes: list[str]
) -> Result:
    referee, problem = bench.referee, ledger.problem
    if verdict is None:
        raise _nothing_passed(ledger, notes)
    if referee.is_deadlocked():
        raise TuningError(
            "the configs give different answers and none has a majority; "
            "give reference= or baseline= to say which is right",
            ledger.trials(),
        )
    entry = verdict.winner
    assert entry.job and entry.program and entry.timing
    job, time = entry.job, entry.timing.estimate
    is_tf32 = entry.program.uses_tf32
    contract = bench.contract_for(job, is_tf32 or referee.answer.uses_tf32)
    notes = notes + [_UNCHECKED] * (referee.method == "none") + [_UNGUARDED] * bool(job.loan)
    if "tf32" in contract:
        notes.append(
            _TF32.format("the winner" if is_tf32 else "the answer that it was held against")
        )
    if ledger.journal.path:
        stored = StoredWinner(
            problem,
            normalise_fields(entry.config),
            time.median,
            (time.low, time.high),
            entry.details
            | {
                "check": referee.method,
                "contract": contract,
                "python": platform.python_version(),
                "space": dataclasses.asdict(report),
            },
            replay.save(job, referee.answer.arrays),
        )
        ledger.journal.write(lambda store: store.add_winner(stored))
    if job.loan:  # the last call of the factory may have put new addresses into a table
        job = job.loan.remake()
    elif make_job(job.kernels).plan.regions != job.plan.regions:
        bench.factory(entry.config)  # it refills the caller's arrays, and did so last for another
    ties = verdict.ties + [twin for one in (entry, *verdict.ties) for twin in ledger.twins(one)]
    uses_torch = any(slot.is_torch for slot in job.plan.slots)
    launcher = Launcher(job.kernels, entry.program.binaries, job.plan.device, uses_torch)
    return Result(
        best=Winner(entry.config, time.median, (time.low, time.high), launcher),
        trials=ledger.trials(),
        ties=[tie.config for tie in ties],
        baseline=next((other.as_trial() for other in ledger if other.is_baseline), None),
        speedup=verdict.speedup,
        check=referee.method,
        contract=contract,
        cost=bench.stopwatch.cost(),
        name=problem.kernel,
        shape=problem.shape,
        target=problem.target,
        space_size=report.valid,
        space_report=report,
        notes=notes,
    )


def _nothing_passed(ledger: Ledger, notes: list[str]) -> TuningError:
    trials = ledger.trials()
    if not trials:
        return TuningError("budget_s ran out before the first trial ended")
    counts = collections.Counter(trial.status for trial in trials).most_common()
    example = next(trial for trial in trials if trial.status == counts[0][0])
    summary = "; ".join([", ".join(f"{count} {status}" for status, count in counts), *notes])
    return TuningError(
        f"no config passed ({summary}). For example, {example.config}: {example.error}", trials
    )
