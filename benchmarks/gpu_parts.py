"""The parts of gpu_check.py, which starts each in a process of its own."""

import functools
import gzip
import importlib.util
import io
import multiprocessing
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import call_cost
import gpu_runs
from common import new_home, report
from gpu_check import MISSED
from gpu_kit import LIBRARIES, ROOT

import costmodel as cm
from costmodel import cli
from costmodel.backends.cutile import adapter
from costmodel.core.paths import default_store
from costmodel.interop import cuda
from costmodel.measure.builder import parallel_builds
from costmodel.space import candidates_of
from costmodel.store import Store
from costmodel.store.export import export_csv
from costmodel.workloads import CUTILE, FOR_GPU, installed

_LAST_BUILDS_S = 10


@dataclass(frozen=True)
class Given:
    out: Path
    deadline: float
    first_shape: int

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()


# A part gives steps, so that one which breaks does not cost the rest their time on the GPU.
Step = tuple[str, Callable[[], bool]]


def demo(given: Given) -> Iterator[Step]:
    def run() -> bool:
        try:
            cli.main(["demo"])
        except SystemExit as ended:
            if ended.code:
                raise RuntimeError(ended.code) from None
        return True

    yield "the demo", run


def tests(given: Given) -> Iterator[Step]:
    """The backends' contract with its faults, streams and graphs; and then each workload."""
    files = ["tests/backends/test_contract.py", "tests/test_on_a_gpu.py"]
    options = ["-v", "--tb=short", "-rs", "-m", "gpu", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, *files]
    yield "the GPU tests", lambda: not subprocess.check_call(command, cwd=ROOT)


def times(given: Given) -> Iterator[Step]:
    """Our time for a config over that of the backend's own timer."""

    def compare(name: str, timer: Callable[[Any], float]) -> bool:
        chosen = installed(name)
        case = chosen.case(**chosen.demo_shapes[0])
        configs = cm.Search(chosen.space, target=cm.Target.detect(), store=False).ask(6)
        ours = cm.rank_then_measure(case.factory, configs, reference=case.reference, store=False)
        pairs = [(t.seconds, timer(case.factory(t.config))) for t in ours.trials if t.seconds]
        ratio = statistics.median(own / theirs for own, theirs in pairs)
        listed = ", ".join(f"{own * 1e6:.1f}/{theirs * 1e6:.1f}" for own, theirs in pairs)
        return report(f"{name} times", f"{ratio:.3f} ({listed} us)", abs(ratio - 1) <= 0.03)

    for name, timer in {"matmul_triton": _by_triton, "matmul_cutile": _by_cutile}.items():
        yield name, functools.partial(compare, name, timer)


def calls(given: Given) -> Iterator[Step]:
    yield "a tuned CUDA call", call_cost.cuda_cpp
    yield "a tuned cuTile call", call_cost.cutile


def ranking(given: Given) -> Iterator[Step]:
    """k=10 after three other shapes, against a sweep of the same configs."""

    def compare(name: str, share: float) -> bool:
        chosen, closing = installed(name), time.monotonic() + share * given.left_s
        legal = candidates_of(chosen.space, None, cm.Target.detect())
        rows = random.Random(0).sample(range(legal.table.rows), max(15, 5 * parallel_builds()))
        configs = list(map(legal.config, rows))

        def tune(shape: Any, part: float, **how: Any) -> cm.Result:
            case = chosen.case(**shape)
            how |= {
                "reference": case.reference,
                "budget_s": part * max(closing - time.monotonic(), 1),
            }
            return cm.rank_then_measure(case.factory, configs, **how)

        for shape in chosen.shapes[1:6:2]:
            tune(shape, 0.3)
        ours = tune(chosen.demo_shapes[0], 0.4)
        swept = tune(chosen.demo_shapes[0], 0.9, k=len(configs), store=False)
        quality = swept.best.seconds / ours.best.seconds
        value = (
            f"{quality:.3f} with {len(ours.trials)} trials in {ours.cost.total_s:.1f} s, against "
            f"{len(swept.trials)} in {swept.cost.total_s:.1f} s, some of them built already"
        )
        return report(f"{name} k=10", value, quality >= 0.95)

    for done, name in enumerate(names := ("matmul_cuda", "matmul_triton", "matmul_cutile")):
        yield name, functools.partial(compare, name, 1 / (len(names) - done))


def library(given: Given) -> Iterator[Step]:
    """Unedited libraries under the patch, beside Triton's own tuner."""

    def under(tuner: str, name: str) -> dict[str, Any]:
        import torch

        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, ROOT / "benchmarks/one_tuner.py", tuner, name, f"{folder}/r"]
            subprocess.run(command, env=os.environ | {"TRITON_CACHE_DIR": folder}, check=True)
            return torch.load(f"{folder}/r")

    def compare(name: str) -> bool:
        _require_libraries()
        ours = under("ours", name)
        print(*ours["lines"], sep="\n")
        _export(given.out / "runs-of-libraries.zip", details=False)  # which hold their code
        theirs = under("triton", name)
        for own, other in zip(ours["results"], theirs["results"], strict=True):
            if not (own - other).norm() <= 0.02 * other.norm():
                raise RuntimeError("the two tuners' results differ")
        sooner, speed = (theirs[key] / ours[key] for key in ("first_s", "later_s"))
        value = f"tuned in {ours['first_s']:.1f} s against {theirs['first_s']:.1f}, "
        value += f"and then {speed:.3f} times as fast"
        return report(f"{name} under the patch", value, sooner >= 0.95 and speed >= 0.95)

    for name in ("dyt", "chunk_simple_gla"):
        yield name, functools.partial(compare, name)


def pretuned(given: Given) -> Iterator[Step]:
    """The libraries under a file from `pretune`, beside the same under checked searches."""

    def compare() -> bool:
        import torch

        _require_libraries()
        if not torch.cuda.is_available():
            raise cm.SetupError("serving a winners file needs a CUDA build of torch")
        winners, python = given.out / "predicted.json", [sys.executable, "-m", "costmodel"]
        program = [ROOT / "benchmarks/library_program.py", "1024", "8", "64"]
        options = [f"--target={cm.Target.detect().name}", f"--out={winners}"]
        subprocess.run([*python, "pretune", *options, *program], check=True, capture_output=True)

        def results(mode: str) -> dict[str, list[Any]]:
            how = {"COSTMODEL_MODE": mode, "COSTMODEL_WINNERS": str(winners)}
            file = default_store().with_name(mode)
            command = [*python, "run", "--triton", *program, f"--results={file}"]
            done = subprocess.run(command, env=os.environ | how, text=True, capture_output=True)
            has_tuned = "CostmodelWarning" in done.stderr or default_store().exists()
            if done.returncode or (mode == "frozen" and has_tuned):
                raise RuntimeError(f"{mode} mode has failed, warned or searched: {done.stderr}")
            return torch.load(file)

        ours, tuned = results("frozen"), results("tune")
        pairs = [
            (name, *pair) for name in ours for pair in zip(ours[name], tuned[name], strict=True)
        ]
        unlike = {
            name for name, own, other in pairs if not (own - other).norm() <= 0.02 * other.norm()
        }
        value = f"{len(ours) - len(unlike)} of {len(ours)} agree {' '.join(unlike)}"
        return report("pretuned operators", value, not unlike)

    yield "pretuned operators", compare


def runs(given: Given) -> Iterator[Step]:
    """Files for data/: each workload, and cuTile's with hints too, until time is up."""
    present = []
    for name in FOR_GPU:
        yield name, lambda name=name: present.append(installed(name).name) or True
    jobs = [(name, False) for name in present] + [(n, True) for n in present if n in CUTILE]
    closing = given.deadline - _LAST_BUILDS_S

    def outcome(label: str, future: Future[tuple[int, int]]) -> bool:
        passed, shapes = future.result()
        return report(label, f"{passed} runs passed, and {shapes} shapes are finished", passed > 0)

    def export() -> bool:
        _export(given.out / f"runs-from-shape-{given.first_shape}.zip")
        return True

    with ProcessPoolExecutor(len(jobs) or 1, multiprocessing.get_context("spawn")) as pool:
        begun = [pool.submit(gpu_runs.sweep, *job, given.first_shape, closing) for job in jobs]
        wait(begun, given.left_s)
        yield "the export", export
        for (name, has_hints), future in zip(jobs, begun, strict=True):
            label = name + " with hints" * has_hints
            yield label, functools.partial(outcome, label, future)


def _require_libraries() -> None:
    if not importlib.util.find_spec("fla") or not importlib.util.find_spec("liger_kernel"):
        raise cm.SetupError(f"install {' '.join(LIBRARIES)}, or bring the kit")


def _export(path: Path, details: bool = True) -> None:
    device, partial = cm.Target.detect().model.replace(" ", "_"), path.with_suffix(".partial")
    with Store(default_store()) as store, zipfile.ZipFile(partial, "w") as archive:
        for name in {problem.kernel for problem in store.problems().values()}:
            export_csv(store, text := io.StringIO(newline=""), name, details)
            archive.writestr(f"{device}/{name}.csv.gz", gzip.compress(text.getvalue().encode()))
    os.replace(partial, path)


def _by_cutile(kernel: Any) -> float:
    ct, stream = adapter.tile(), cuda.cupy().cuda.Stream()
    found = ct.tune.exhaustive_search(
        [0], stream, lambda _: kernel.grid, kernel.kernel, lambda _: kernel.args, quiet=True
    )
    return found.best.mean_us / 1e6


def _by_triton(kernel: Any) -> float:
    try:
        import torch
        import triton.testing

        triton.runtime.driver.active.get_device_interface()
    except (ImportError, RuntimeError) as error:
        raise cm.SetupError(f"do_bench needs a CUDA build of torch ({error})") from error
    args = [a if isinstance(a, int) else torch.from_dlpack(a) for a in kernel.args]
    launch = functools.partial(kernel.kernel[kernel.grid], *args, **kernel.meta)
    return triton.testing.do_bench(launch, return_mode="median") / 1e3


def main(part: str, out: str = "", limit_s: str = "0", first_shape: str = "0") -> int | str:
    if part == "device":
        try:
            print(cm.Target.detect("cuda"), cuda.driver_version())
        except cm.SetupError as error:
            return f"error: {error}"
        return 0
    given = Given(Path(out), time.monotonic() + 0.9 * float(limit_s), int(first_shape))
    is_met, is_broken = True, False
    with new_home():
        for name, step in globals()[part](given):
            try:
                is_met &= step()
            except cm.SetupError as error:
                is_missing = any(words in str(error) for words in ("install", "needs a CUDA build"))
                print(f"{'skip' if is_missing else 'FAIL'}  {name}: {error}")
                is_broken |= not is_missing
            except Exception:
                print(f"FAIL  {name}: {traceback.format_exc()}")
                is_broken = True
    return 1 if is_broken else 0 if is_met else MISSED


def _end_with_input() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_input, daemon=True).start()
    sys.exit(main(*sys.argv[1:]))
