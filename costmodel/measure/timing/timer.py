"""Timing under noise: how long to sample a trial, and how to time finalists in alternation."""

import collections
import contextlib
import math
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...errors import OutOfBudget, TrialFailure
from ..sandbox.runner import Program, Runner
from .statistics import Median, estimate, ratio

_SAMPLE_S = 2e-4  # shorter kernels are launched in batches of about this length
_LARGEST_BATCH = 1000
_LARGEST_GPU_BATCH = 4  # each launch has its own flush and events, so more only cost time
_TURN_S = 0.003
_LONGEST_TURN, _BRIEF_TURN = 10, 3  # in samples
_TIGHT = 0.02
_FEWEST_SAMPLES = 6
_MOST_SAMPLES = 200
_TRIAL_S = 0.15
_BEATEN, _HOPELESS = 1.25, 10.0  # times the best so far
_SLOW_CONTROL = 1.25
_LONG_WAIT = 0.15  # of the elapsed time

TIE = 0.02  # two copies of one binary can differ by this much
TURNS_TO_TELL = 3  # with fewer, no finalist beats another, however slow that is
_FEWEST_TURNS = 9
_FEWEST_QUIET_TURNS = 3
_RETEST_S = 1.0  # of sampling
_LONGEST_RETEST_S = 5.0  # on the clock, since asking a distant worker can take longer than a turn
_MOST_TURNS = 1000


class Stopwatch:
    """Adds up a search's wall time by stage."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self._seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._seconds[stage] += time.monotonic() - started

    def seconds(self, stage: str | None) -> float:
        """The time spent in a stage, or with None the time since the start."""
        return self._seconds[stage] if stage else time.monotonic() - self.started


@dataclass(frozen=True)
class Timing:
    """One config's samples. Each is the mean time of `batch` launches, in seconds."""

    samples: list[float]
    batch: int
    control_s: float | None = None  # the time of the control, a fixed workload run beside it
    disturbed: bool = False

    @property
    def estimate(self) -> Median:
        return estimate(self.samples)


class Timer:
    """Times trials, and detects a slow device by timing a fixed control workload beside each."""

    def __init__(self, runner: Runner, device: str = "cpu", is_brief: bool = False) -> None:
        self._runner, self._most_per_turn = runner, _BRIEF_TURN if is_brief else _LONGEST_TURN
        self._largest_batch = _LARGEST_BATCH if device == "cpu" else _LARGEST_GPU_BATCH
        self._controls: list[float] = []

    def time(self, program: Program, guess_s: float, best_s: float) -> Timing:
        """Time a candidate that its checks have warmed up. A disturbed timing is taken again."""
        timing = self._sample(program, guess_s, best_s)
        if timing.disturbed and timing.estimate.low < _HOPELESS * best_s:
            again = self._sample(program, guess_s, best_s)
            timing = min(timing, again, key=lambda t: (t.disturbed, t.estimate.median))
        self._runner.inspect(program)
        return timing

    def was_slow(self, control_s: float | None) -> bool:
        """Whether this time of the control is well above the median of all so far."""
        usual = statistics.median_low(self._controls or [math.inf])
        return control_s is not None and control_s > _SLOW_CONTROL * usual

    def samples_per_turn(self, seconds: float, batch: int) -> int:
        return max(1, min(self._most_per_turn, int(_TURN_S / max(seconds * batch, 1e-9))))

    def _sample(self, program: Program, guess_s: float, best_s: float) -> Timing:
        runner = self._runner
        if guess_s < _TURN_S:  # short enough for cold caches and idle threads to matter
            guess_s = min(runner.sample(program, 3, 1).seconds)
        batch = min(self._largest_batch, math.ceil(_SAMPLE_S / max(guess_s, 1e-9)))
        count = self.samples_per_turn(guess_s, batch)
        controls = [runner.control()]
        samples: list[float] = []
        elapsed = waited = 0.0
        while True:
            turn = runner.sample(program, count, batch)
            samples += turn.seconds
            elapsed, waited = elapsed + turn.elapsed_s, waited + turn.waited_s
            if _is_enough(samples, elapsed, best_s):
                break
        controls.append(runner.control())
        self._controls += controls
        disturbed = waited > _LONG_WAIT * elapsed or self.was_slow(max(controls))
        return Timing(samples, batch, max(controls), disturbed)


def _is_enough(samples: list[float], elapsed: float, best_s: float) -> bool:
    count, found = len(samples), estimate(samples)
    if found.low > _HOPELESS * best_s or count >= _MOST_SAMPLES:
        return True
    if count >= 3 and (found.low > _BEATEN * best_s or elapsed > _TRIAL_S):
        return True
    return count >= _FEWEST_SAMPLES and found.is_within(_TIGHT)


@dataclass(eq=False)
class Finalist:
    """One config in a retest. Each of its `times` is the median of one turn."""

    program: Program
    count: int  # of samples in a turn
    batch: int
    times: list[float] = field(default_factory=list)
    failure: TrialFailure | None = None

    def times_beside(self, lead: "Finalist") -> list[float]:
        """Its times, scaled so that their ratio to the leader's is the one seen turn by turn."""
        fair_s = ratio(self.times, lead.times).median * estimate(lead.times).median
        scale = fair_s / estimate(self.times).median
        return [seconds * scale for seconds in self.times]

    def beats(self, other: "Finalist", margin: float = TIE) -> bool:
        """Whether it is faster beyond the noise."""
        if min(len(self.times), len(other.times)) < TURNS_TO_TELL:
            return False
        lead = ratio(other.times, self.times)
        if min(len(self.times), len(other.times)) < _FEWEST_TURNS:
            return lead.low > max(_BEATEN, 1 + margin)
        return lead.low > 1 and lead.median > 1 + margin


def fastest(finalists: Sequence[Finalist]) -> Finalist:
    """The fastest of the finalists that stayed to the end, compared turn by turn."""
    longest = max(finalists, key=lambda one: len(one.times))
    stayed = [one for one in finalists if len(one.times) >= len(longest.times) - 1 and one.times]
    return min(stayed, key=lambda one: ratio(one.times, longest.times).median)


def time_in_turns(runner: Runner, finalists: Sequence[Finalist], deadline: float) -> bool:
    """Time the finalists in shuffled turns. Returns whether other programs interfered.

    It fills in their `times`, and stops early if one fails.
    """
    runner.together = [one.program for one in finalists]
    try:
        contended = _run(runner, finalists, deadline, inspect_each_turn=False)
        try:
            for one in finalists if not any(one.failure for one in finalists) else ():
                runner.inspect(one.program)
        except TrialFailure:
            # The finalists share buffers, so finding the culprit takes a slower, watched retest.
            for one in finalists:
                one.times.clear()
            contended = _run(runner, finalists, deadline, inspect_each_turn=True)
            if not any(one.failure for one in finalists):
                for one in finalists:
                    message = "a finalist wrote out of bounds once; it may be this one"
                    one.failure = TrialFailure("memory_error", message)
        return contended
    except OutOfBudget:
        return False
    finally:
        runner.together = ()


def _run(
    runner: Runner, finalists: Sequence[Finalist], deadline: float, inspect_each_turn: bool
) -> bool:
    running, shuffler = list(finalists), random.Random(0)
    elapsed = waited = 0.0
    contended, closing = False, time.monotonic() + _LONGEST_RETEST_S
    every: dict[Finalist, list[float]] = {one: [] for one in finalists}
    quiet: dict[Finalist, list[float]] = {one: [] for one in finalists}
    for turn in range(1, _MOST_TURNS + 1):
        started = time.monotonic()
        shuffler.shuffle(running)
        for one in running:
            try:
                taken = runner.sample(one.program, one.count, one.batch)
                if inspect_each_turn:
                    runner.inspect(one.program)
            except TrialFailure as failure:
                one.failure = failure
                return contended
            every[one].append(statistics.median(taken.seconds))
            one.times = every[one]
            if taken.waited_s <= _LONG_WAIT * taken.elapsed_s:
                quiet[one].append(every[one][-1])
            elapsed, waited = elapsed + taken.elapsed_s, waited + taken.waited_s
        contended = waited > _LONG_WAIT * elapsed
        # On a busy CPU a threaded kernel's time is the scheduler's, so prefer the quiet turns.
        quiet_turns = min(len(quiet[one]) for one in running)
        if contended and quiet_turns >= _FEWEST_QUIET_TURNS:
            for one in running:
                one.times = quiet[one][:quiet_turns]
        if 2 * time.monotonic() - started > deadline:  # another turn would not fit
            break
        if inspect_each_turn and elapsed < _RETEST_S and time.monotonic() < closing:
            continue
        if not contended or quiet_turns >= _FEWEST_QUIET_TURNS:
            leader = fastest(running)
            running = [one for one in running if not _is_plainly_behind(one, leader)]
            if len(leader.times) >= _FEWEST_TURNS and _is_settled(running, leader):
                break
        is_over = time.monotonic() > closing or (elapsed > _RETEST_S and not contended)
        if turn >= _FEWEST_TURNS and is_over:
            break
    return contended


def _is_plainly_behind(one: Finalist, leader: Finalist) -> bool:
    behind = ratio(one.times, leader.times).low
    turns = len(one.times)
    if turns < _FEWEST_TURNS:
        return turns >= TURNS_TO_TELL and behind > 3
    return behind > 1 + TIE


def _is_settled(running: Sequence[Finalist], leader: Finalist) -> bool:
    if len(running) == 1:
        return len(leader.times) >= 3 * _FEWEST_TURNS or estimate(leader.times).is_within(_TIGHT)
    return all(ratio(one.times, leader.times).is_within(TIE / 2) for one in running)
