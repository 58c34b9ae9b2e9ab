"""What one block moves, computes and holds, from a walk through the IR of many configs at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..compiler.ir import Block, Op, Value, bytes_of
from . import probes
from .access import FIRST_BLOCKS, Access, access_of
from .probes import Probe, scalar

# Besides the first blocks and the last, some are sampled across the grid. A row has a fraction of
# each axis, and of the way through loops. Four serve where all blocks work alike. The many are a
# lattice, for kernels that branch or read lengths; its jitter keeps them from being all even.
# With 64 of them, two orders of the same blocks seemed to differ by a fifth in their work.
_FEW = np.array([[1, 1, 1, 3], [3, 3, 3, 7], [5, 5, 5, 1], [7, 7, 7, 5]]) / 8
_POINTS = np.arange(512)[:, None]
_MANY = (_POINTS * [317, 149, 115, 87] % 512 + (0.5 + _POINTS * 0.414214) % 1) / 512
_SLOW = {"exp", "exp2", "log", "log2", "sin", "cos", "tan", "tanh"}
_SLOW |= {"pow", "truediv", "rsqrt", "sqrt"}
SLOW_FLOPS = 8  # what each of those counts as
_VIEWS = ("broadcast", "reshape", "squeeze", "permute", "const")  # they take no memory
_ENDS = ("yield", "continue", "break", "return")


@dataclass
class Work:
    """The work of one pass through some operations. Each figure has a row per sampled block."""

    once: dict[str, Any] = field(default_factory=lambda: defaultdict(int))
    looped: dict[str, Any] = field(default_factory=lambda: defaultdict(int))  # over all steps
    steps: Any = 0  # iterations of the innermost loops
    live_bytes: Any = 0
    share: Any = 1.0  # of the blocks that get to the end, and do not leave early
    given: Sequence[Probe | None] = ()  # what it yields
    # Each access with how often it happens, and whether it stores.
    accesses: list[tuple[Access, Any, bool]] = field(default_factory=list)

    def add(self, inner: "Work", times: Any, *, is_loop: bool = False) -> None:
        _add(self.looped if is_loop else self.once, inner.once, times)
        _add(self.looped, inner.looped, times)
        self.steps = self.steps + times * (np.maximum(inner.steps, 1) if is_loop else inner.steps)
        self.accesses += [(one, times * count, stores) for one, count, stores in inner.accesses]


class Walk:
    """Interprets a kernel's IR for many configs at once, and counts its work in `tally`.

    `grid` has a row for each axis and a column for each config.
    """

    def __init__(
        self,
        body: Block,
        arguments: Sequence[Probe | None],
        grid: np.ndarray,
        array_bytes: np.ndarray,
    ) -> None:
        self._grid, self._blocks = grid, grid.prod(0)
        self._array_bytes = array_bytes
        first = np.minimum(np.array(FIRST_BLOCKS)[:, None], self._blocks - 1)
        before = np.cumprod(grid, 0) // grid
        reads_lengths = any(probe and probe.memory is not None for probe in arguments)
        sample = _MANY if reads_lengths or any(op.kind == "if" for op in body.walk()) else _FEW
        spread = (sample[:, :3, None] * grid).astype(np.int64)
        self._progress = np.r_[[0] * len(FIRST_BLOCKS), 0.999, sample[:, 3]][:, None]
        self._ids = [
            np.vstack([first // before[axis] % grid[axis], grid[axis] - 1, spread[:, axis]])
            for axis in range(3)
        ]
        self._known: dict[Value, Probe | None] = dict(zip(body.parameters, arguments, strict=True))
        self._sources: dict[Value, dict[Op, bool]] = {}  # the loads, and whether each is in a loop
        self._gaps: list[Probe] = []  # of the conditions on which a loop ends
        self._uniform: set[Value] = set()  # tiles of one value, which cost as little as a scalar
        self._depth = 0
        self.operands: dict[Op, bool] = {}  # loads that feed matrix products: is each in a loop?
        self.loads: dict[Op, Access] = {}
        self.products: list[Op] = []
        self.trips: dict[Op, Any] = {}  # of each loop, in the busiest block
        self.carried_bytes: Any = 0
        self.step_bytes: Any = 0  # that the largest loop body loads or multiplies into
        self.stages: Any = None  # if a loop names its own
        self.depends_on_data = False
        with np.errstate(all="ignore"):
            self.tally = self._block(body)

    def _block(self, block: Block) -> Work:
        tally, ends, footprint = Work(), _last_uses(block), 0
        live: Any = sum(map(self.held_bytes, block.parameters))
        own = set(block.parameters)
        for op in block.ops:
            operands = [self._known.get(value) for value in op.operands]
            freed = sum(self.held_bytes(value) for value in ends[op] if value in own)
            if op.kind in _ENDS:
                tally.given = operands
                tally.share = tally.share if op.kind in ("yield", "continue") else 0.0
                break
            inside = 0
            if op.kind in ("loop", "if"):
                inside = (self._loop if op.kind == "loop" else self._branch)(op, operands, tally)
            else:
                footprint = footprint + self._operation(op, operands, tally)
            is_view = op.kind in _VIEWS and not (op.operands and op.operands[0] in own & ends[op])
            own.update([] if is_view else op.results)
            made = 0 if is_view else sum(map(self.held_bytes, op.results))
            carried = sum(map(self.held_bytes, set(op.operands) & own & ends[op]))
            tally.live_bytes = np.maximum(tally.live_bytes, live - carried + inside)
            live = live - freed + (np.minimum(made, freed) if op.kind in _VIEWS else made)
            tally.live_bytes = np.maximum(tally.live_bytes, live)
        self.step_bytes = np.maximum(self.step_bytes, footprint)
        return tally

    def _operation(self, op: Op, operands: list[Probe | None], tally: Work) -> Any:
        """Count one operation. Returns the bytes that it loads, or of a matrix product's result."""
        if op.kind in ("load", "gather", "store", "scatter", "atomic"):
            return self._memory(op, operands, tally)
        if not op.results:
            return 0
        if op.kind in ("block_id", "block_count"):
            ids = self._ids[op["axis"]] if op.kind == "block_id" else scalar(self._grid[op["axis"]])
            self._known[op.result] = Probe(ids)
            return 0
        self._known[op.result] = probes.result_of(op, operands)
        is_uniform = all(value in self._uniform or not value.shape for value in op.operands)
        if is_uniform and op.kind in (*_VIEWS, "map"):
            self._uniform.add(op.result)
            return 0
        sources = {k: v for value in op.operands for k, v in self._sources.get(value, {}).items()}
        amounts = {}
        if op.kind == "mma":
            self.products.append(op)
            for value in op.operands[:2]:
                self.operands |= self._sources.get(value, {})
            amounts = {"matrix_flops": 2 * op.result.size * op.operands[0].shape[-1]}
        elif op.kind in ("reduce", "scan"):
            amounts = {"other_flops": op.operands[0].size, "reductions": op.result.size}
        elif op.kind == "map" and op.result.shape and not self._known[op.result]:
            amounts = {"other_flops": op.result.size * (SLOW_FLOPS if op["fn"] in _SLOW else 1)}
        if op.kind not in ("mma", "reduce"):
            self._sources[op.result] = sources
        _add(tally.once, amounts and amounts | {"operations": 1}, tally.share)
        return op.result.size * bytes_of(op.result.dtype) if op.kind == "mma" else 0

    def _memory(self, op: Op, operands: list[Probe | None], tally: Work) -> Any:
        is_load = op.kind in ("load", "gather")
        pointers, mask = operands[0], None
        if op.kind in ("load", "store"):
            parts = operands if is_load else operands[:-1]
            shape = (op.result if is_load else op.operands[-1]).shape
            pointers = probes.window(list(filter(None, parts)), shape) if all(parts) else None
        else:
            shape = op.operands[0].shape
            mask = operands[1] if len(operands) > 1 and op.operands[1].dtype == "bool" else None
        access = access_of(Value(op.operands[0].dtype, shape), pointers, mask, self._blocks)
        if is_load:
            self._known[op.result] = probes.loaded(pointers, op.result)
            self._sources[op.result], self.loads[op] = {op: self._depth > 0}, access
        tally.accesses.append((access, tally.share, not is_load))
        amounts = {
            "loaded_bytes" if is_load else "stored_bytes": access.size / access.repeats,
            "runs": np.where(access.run_bytes > 0, access.size / access.run_bytes, 1),
            "atomics": op.operands[0].size * (op.kind == "atomic"),
            "operations": 1,
        }
        _add(tally.once, amounts, tally.share)
        return access.size if is_load else 0

    def _branch(self, op: Op, operands: list[Probe | None], tally: Work) -> Any:
        condition, sides = operands[0], [self._block(block) for block in op.blocks]
        leaves = [bool(block.ops) and block.ops[-1].kind == "break" for block in op.blocks]
        if any(leaves):  # the loop's trip count accounts for this
            self._gaps += [condition] if condition and leaves[1] else []
            taken: Any = float(leaves[1])
        elif condition and condition.equality and condition.period is not None:
            taken = np.atleast_2d(1 / condition.period)  # as on the last step of each tile
            taken = taken if condition.equality == "eq" else 1 - taken
        elif condition and (condition.equality or not condition.is_guess):
            taken = 1.0 * (condition.at.reshape(condition.at.shape[-2:]) != 0)
        else:  # a guard that depends on data mostly lets the work go ahead
            works = [bool(side.once or side.looped) and np.any(side.share) for side in sides]
            taken = 0.5 if works[0] == works[1] else float(works[0])
        for side, share in zip(sides, (taken, 1 - taken), strict=True):
            tally.add(side, tally.share * share)
        tally.share = tally.share * (taken * sides[0].share + (1 - taken) * sides[1].share)
        for at, result in enumerate(op.results):
            options = [side.given[at] if at < len(side.given) else None for side in sides]
            chosen = Op("map", [], [result], {"fn": "where"})
            known = probes.result_of(chosen, [condition, *options]) if all(options) else None
            self._known[result] = known or next(filter(None, options), None)
            for block in op.blocks:
                for value in block.ops[-1].operands[at : at + 1]:
                    self._sources.setdefault(result, {}).update(self._sources.get(value, {}))
        return np.maximum(sides[0].live_bytes, sides[1].live_bytes)

    def _loop(self, op: Op, operands: list[Probe | None], tally: Work) -> Any:
        body, first_gap = op.blocks[0], len(self._gaps)
        firsts = operands[:-3] if op["is_counted"] else operands
        counter: list[Probe | None] = [None]
        trips, is_guess = None, True  # type: Any, bool
        if op["is_counted"] and len(bounds := list(filter(None, operands[-3:]))) == 3:
            start, stop, step = (bound.at for bound in bounds)
            trips, is_guess = -((start - stop) // step), any(bound.is_guess for bound in bounds)
            counter = [
                bounds[0]._replace(at=start + (self._progress * trips).astype(np.int64) * step)
            ]
        inner = self._iteration(body, [*firsts, *counter])
        pairs = list(zip(firsts, inner.given, strict=False))
        if any(first and not last for first, last in pairs):  # zeros that become data
            del self._gaps[first_gap:]
            inner = self._iteration(body, [*(last and first for first, last in pairs), *counter])
        if not op["is_counted"] and len(self._gaps) == first_gap + 1:
            self._iteration(body, inner.given)
            trips, is_guess = _trips(self._gaps[first_gap], self._gaps[-1])
        del self._gaps[first_gap:]
        if trips is None:  # assume that the blocks together go through the arrays once
            moved = sum(inner.once.get(f"{way}_bytes", 0) for way in ("loaded", "stored"))
            trips = np.ceil(self._array_bytes / self._blocks / np.where(moved, moved, np.inf))
        self.trips[op] = np.atleast_2d(trips).max(0)
        for result, last in zip(op.results, inner.given, strict=False):
            self._known[result] = last and last._replace(is_guess=True, moves=False, period=None)
        # A loop on scalars, such as a binary search, is no step of the work.
        if inner.looped or any(value.shape for op in body.walk() for value in op.results):
            self.depends_on_data |= is_guess
            trips = np.maximum(trips, int(is_guess))
            tally.add(inner, tally.share * trips, is_loop=True)
            carried = sum(map(self.held_bytes, body.parameters))
            self.carried_bytes = np.maximum(self.carried_bytes, carried)
            self.stages = self.stages if op["stages"] is None else op["stages"]
        return inner.live_bytes

    def _iteration(self, body: Block, values: Sequence[Probe | None]) -> Work:
        for parameter, probe in zip(body.parameters, values, strict=False):
            self._known[parameter] = probe and probe._replace(moves=True)
        self._depth += 1
        inner = self._block(body)
        self._depth -= 1
        return inner

    def held_bytes(self, value: Value) -> Any:
        """The bytes that a value keeps live. Addresses and masks take none: they are recomputed."""
        is_data = value.shape and value.dtype[0] != "*" and not self._known.get(value)
        return value.size * bytes_of(value.dtype) if is_data and value not in self._uniform else 0


def _add(totals: dict[str, Any], amounts: dict[str, Any], times: Any) -> None:
    for name, amount in amounts.items():
        totals[name] = totals[name] + times * amount  # not in place, since its shape may grow


def _trips(now: Probe, then: Probe) -> tuple[Any, bool]:
    """A loop's trip count, extrapolated from its condition in the first two iterations."""
    pairs = zip(now.gaps, then.gaps, strict=False)
    counts = [-(-gap // (gap - later)) for gap, later in pairs if np.all(gap > later)]
    return (probes.least(counts, counts[0]), now.is_guess) if counts else (None, True)


def _last_uses(block: Block) -> dict[Op, set[Value]]:
    """For each operation, the values that none after it needs."""
    last: dict[Value, Op] = {}
    for op in block.ops:
        for user in (op, *(inner for nested in op.blocks for inner in nested.walk())):
            last |= dict.fromkeys(user.operands, op)
        last |= dict.fromkeys(op.results, op)
    ends: dict[Op, set[Value]] = defaultdict(set)
    for value, op in last.items():
        ends[op].add(value)
    return ends
