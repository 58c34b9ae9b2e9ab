"""Measuring a stored winner again, and saying what has changed since."""

import contextlib
import platform
from dataclasses import dataclass
from typing import Any

from ..backends import Kernel, shipping
from ..engines import LocalStation
from ..errors import SetupError, StoreError, TrialFailure, explain
from ..measure.contract import Contract
from ..measure.job import Job
from ..measure.referee import Referee
from ..measure.snapshots import Snapshot
from ..measure.statistics import Estimate, estimate
from ..measure.timing import Lane, race
from ..processes import SharedFile
from ..store import StoredWinner
from ..targets import Target, properties_of
from . import replay
from .bench import Bench, Stopwatch
from .ledger import Entry

_SAME_SPEED = 0.05


@dataclass(frozen=True)
class Reproduction:
    changes: list[str]
    is_checked: bool  # whether the outputs were compared with the original ones
    now: Estimate | None
    failure: TrialFailure | None

    def speed_against(self, winner: StoredWinner) -> str:
        assert self.now
        low, high = winner.interval
        if self.now.low > high * (1 + _SAME_SPEED):
            return "slower"
        return "faster" if self.now.high < low / (1 + _SAME_SPEED) else "the same"


def reproduce(winner: StoredWinner) -> Reproduction:
    """This runs the code that the store holds."""
    if winner.replay is None:
        is_isolated = winner.problem.context["contract"].get("isolate", True)
        cause = "was too large to store" if is_isolated else "ran on its caller's own arrays"
        raise StoreError(f"this winner's kernel {cause}; run its script again")
    saved = replay.load(winner.replay)
    plan, then = saved.plan, winner.details
    arrays = [slot.view(saved.contents[plan.regions[slot.region].digest]) for slot in plan.slots]
    kernels = _load_kernels(plan.kernels, arrays, then)
    file = SharedFile()
    contents = {digest: Snapshot.of(content, file) for digest, content in saved.contents.items()}
    job = Job(kernels, plan, contents, [kernel.identity() for kernel in kernels], "")
    contract = Contract(**winner.problem.context["contract"])
    uses_tf32 = then["contract"].get("tf32", False)
    referee = Referee(contract, tuple(saved.answer) if saved.answer else None, uses_tf32)
    station = LocalStation(plan.device)
    target = station.target
    entry, now = Entry(winner.config, job=job), None
    bench = Bench(lambda _: kernels, referee, plan.device, station, then["timeout_s"], Stopwatch())
    with contextlib.closing(bench):
        bench.prepare([entry])
        with bench.blaming(entry):
            if entry.program:
                lane = Lane(entry.program, bench.check(entry, range(2)), then["batch"])
                race(bench.runner, [lane], float("inf"))
                if lane.failure:
                    raise lane.failure
                now = estimate(lane.times)
    before, after = _facts(winner.problem.target, then), _facts(target, entry.details)
    changes = [
        f"{name}: {before.get(name, 'none')} -> {after.get(name, 'none')}"
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]
    return Reproduction(changes, bool(saved.answer), now, entry.failure)


def _load_kernels(
    shipped: tuple[bytes, ...], arrays: list[Any], details: dict[str, Any]
) -> tuple[Kernel, ...]:
    written_by, running = details["python"], platform.python_version()
    has_bytecode = any("entry" not in identity for identity in details["kernels"])
    if has_bytecode and written_by.split(".")[:2] != running.split(".")[:2]:
        raise SetupError(f"this winner is Python {written_by} code, and this is Python {running}")
    try:
        return tuple(shipping.loads(shipped, arrays))
    except Exception as error:
        raise SetupError(f"the stored kernel does not load here: {explain(error)}") from error


def _facts(target: Target, details: dict[str, Any]) -> dict[str, Any]:
    facts = {"target": target.name, "driver": details["driver"], **details["toolchain"]}
    facts |= {f"target {name}": value for name, value in properties_of(target).items()}
    for identity in details["kernels"]:
        # Python code travels whole, so only a C kernel's headers can have changed under it.
        if entry := identity.get("entry"):
            facts[f"{entry} source and headers"] = identity["source"][:12]
            facts[f"{entry} flags"] = " ".join(identity["flags"])
    return facts
