"""Mutants among right configs. Any that passes is run again here, and judged by NumPy alone."""

import collections
import itertools
import time
import warnings
from collections.abc import Sequence
from typing import Any

import mutations
import numpy as np
from common import new_home, report

import costmodel as cm

KERNELS = ("matmul", "matmul_cutile", "softmax", "layer_norm", "attention", "transpose")
DATA = ("normal", "masked", "sparse", "zeros", "heavy-tailed", "tiny", "with indices")
# No tile divides these. The first is held against a reference, and the second against a baseline.
SIZES = [(75, 150, 83), (45, 203, 110)]
TILES = [(32, 32, 32), (16, 64, 16), (8, 16, 64)]
_RTOL, _RTOL_WITH_INDICES = 1e-4, 1e-2
_HANDICAP_S = 0.002  # of the right configs, so that any mutant that passes would win
_IN_ONE_WARM_UP = 3


class Problem:
    """A config is a position in `variants`, of which the right ones come first."""

    def __init__(self, name: str, data: str, size: tuple[int, int, int]) -> None:
        self.subject, self.has_indices = mutations.subject(name), data == "with indices"
        *shapes, self.shape = self.subject.shapes(*size)
        rng = np.random.default_rng(size)
        self.inputs = [mutations.drawn(data, shape, rng) for shape in shapes]
        self.real = [mutations.drawn("normal", shape, rng) for shape in shapes]
        if data == "masked":
            self.subject.mask(*self.inputs)
        right, argmax = self.subject.source, mutations.ARGMAX
        self.variants = [("right", right, tiles, argmax) for tiles in TILES]
        self.variants += [(kind, text, TILES[0], argmax) for kind, text in self.subject.mutants()]
        if self.has_indices:
            others = mutations.mutants_of(argmax, mutations.IN_C)
            self.variants += [(kind, right, TILES[0], text) for kind, text in others]
        self.rtol = _RTOL_WITH_INDICES if self.has_indices else _RTOL

    def outputs(self) -> list[np.ndarray]:
        indices = np.full(len(self._rows(self.inputs)), -1, np.int32)
        return [np.full(self.shape, np.nan, np.float32), *[indices] * self.has_indices]

    def kernels(self, config: int, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        kind, source, tiles, argmax = self.variants[config]
        made = [self.subject.kernel(source, tiles, *inputs, outputs[0])]
        if self.has_indices:
            args = (rows := self._rows(inputs)), outputs[1], *rows.shape
            made.append(cm.CKernel(argmax, "argmax", args=args, outputs=outputs[1]))
        return made + [cm.Call(time.sleep, args=(_HANDICAP_S,))] * (kind == "right")

    def exact(self, inputs: Sequence[Any]) -> tuple[np.ndarray, ...]:
        values = self.subject.exact(*(x.astype(float) for x in inputs))
        return values, *[self._rows(inputs).argmax(1)] * self.has_indices

    def tune(self, configs: Sequence[int], has_reference: bool) -> tuple[cm.Result, list[Any]]:
        outputs = self.outputs()
        anchor = {"reference": self.exact(self.inputs)} if has_reference else {"baseline": 0}
        result = cm.rank_then_measure(
            lambda config: self.kernels(config, self.inputs, outputs),
            configs,
            k=len(configs),
            store=False,
            model=False,
            timeout_s=2,
            build_timeout_s=60,
            rtol=self.rtol if self.has_indices else None,
            **anchor,
        )
        return result, outputs

    def is_right(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
        """Within the widest tolerance that the manual allows, with the mask known beforehand."""
        wanted, *indices = self.exact(inputs)
        sizes = np.ma.masked_outside(abs(wanted), 1e-45, abs(mutations.MASK) / 10)
        means = (sizes.mean(axis, keepdims=True).filled(0) for axis in (-1, -2))
        typical = np.maximum(np.maximum(*means), np.ma.median(sizes) if sizes.count() else 0)
        # A baseline's own rounding comes on top.
        is_close = abs(outputs[0] - wanted) <= 1.05 * self.rtol * (abs(wanted) + typical) + 2e-45
        return bool(is_close.all()) and all(map(np.array_equal, outputs[1:], indices))

    def runs_right(self, config: int) -> bool:
        launch = cm.autotune([config], mode="frozen", baseline=config, store=False)(self.kernels)
        for _ in range(5):
            launch(self.inputs, outputs := self.outputs())
            if not self.is_right(self.inputs, outputs):
                return False
        return True

    def is_right_after_a_warm_up(self, configs: Sequence[int], has_reference: bool) -> bool:
        anchor = {"reference": lambda x, _: self.exact(x)} if has_reference else {"baseline": 0}
        tuned = cm.autotune([0, *configs], store=False, model=False, **anchor)(self.kernels)
        for inputs in self.inputs, self.real:
            tuned(inputs, outputs := self.outputs())
        return self.is_right(self.real, outputs)

    def _rows(self, inputs: Sequence[Any]) -> np.ndarray:
        return inputs[0].reshape(-1, inputs[0].shape[-1])


def run(kernels: Sequence[str], data: Sequence[str]) -> bool:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with new_home(), warnings.catch_warnings(action="ignore", category=cm.CostmodelWarning):
        for name, kind, size in itertools.product(kernels, data, SIZES):
            problem, has_reference = Problem(name, kind, size), size == SIZES[0]
            trials = problem.tune(range(len(problem.variants)), has_reference)[0].trials
            for trial in trials:
                fault, verdict = problem.variants[trial.config][0], trial.status
                if fault != "right" and verdict == "ok":
                    verdict = _fate(problem, trial.config, has_reference)
                counts[fault][verdict] += 1
                if verdict in ("CROWNED", "compile_error") or (fault == "right") > (
                    verdict == "ok"
                ):
                    print(name, kind, size, fault, trial.config, verdict, trial.error, flush=True)
            passed = [t.config for t in trials if t.seconds and t.config >= len(TILES)]
            for start in range(0, len(passed) * (kind == "zeros"), _IN_ONE_WARM_UP):
                some = passed[start : start + _IN_ONE_WARM_UP]
                counts["warm-ups"][str(problem.is_right_after_a_warm_up(some, has_reference))] += 1
    good, warm_ups = (counts.pop(name, collections.Counter()) for name in ("right", "warm-ups"))
    for fault, own in counts.items():
        print(f"{fault:<26}{dict(own)}")
    faults = sum(counts.values(), collections.Counter[str]())
    built, refused = faults.total() - faults["compile_error"], good.total() - good["ok"]
    results = [
        report("mutants that ran", f"{built:,}: {dict(faults)}", built >= 2000),
        report("faulty mutants that won", str(faults["CROWNED"]), not faults["CROWNED"]),
        report("right configs refused", f"{refused} of {good.total()}", not refused),
        report(
            "wrong answers after a warm-up on zeros",
            f"{warm_ups['False']} of {warm_ups.total()}",
            not warm_ups["False"],
        ),
    ]
    return all(results)


def _fate(problem: Problem, config: int, has_reference: bool) -> str:
    if problem.runs_right(config):
        return "within the contract"
    # Only a would-be winner is checked often enough to show a race.
    return (
        "CROWNED" if problem.tune([0, config], has_reference)[0].best.config else "lost the retest"
    )
