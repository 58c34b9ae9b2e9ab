"""`cm.triton_autotune` with Triton's real compiler and launcher, on a double of its driver."""

import gc
import itertools
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cloudpickle
import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton.language as tl

import costmodel as cm
from costmodel.backends.triton import adapter
from costmodel.interop.arrays import dtype_named
from costmodel.measure.compare.tolerance import default_rtol
from costmodel.targets import machine_of

from ..doubles.triton_driver import Driver, bytes_to_host
from ..helpers import exported, finished, stored_runs
from ..triton.kernels import blocks, descriptors, plain_matmul

# The double computes nothing, so no check can fail.
pytestmark = pytest.mark.filterwarnings("ignore:.*proves little", "ignore:TRITON_DEFAULT_FP")
driver = Driver()


@pytest.fixture(autouse=True)
def on_the_double(monkeypatch):
    """Triton has no public way to go back to having no driver, so its attribute is patched."""
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)


def product(configs, **options):
    matmul = cm.triton_autotune(configs, ["M", "N", "K"], **options)(triton.jit(plain_matmul.fn))

    def run(n=512, tensors=(), **keywords):
        tensors = tensors or [torch.randn(n, n).half() for _ in "abc"]
        launch = matmul[lambda meta: (n // meta["BM"] * (n // meta["BN"]),)]
        return launch(*tensors, n, n, n, **keywords)

    driver.launched.clear(), driver.loaded.clear()
    return matmul, run


def config(m, n, k, warps=4, stages=3):
    return triton.Config({"BM": m, "BN": n, "BK": k}, num_warps=warps, num_stages=stages)


def test_it_reads_the_kernel_and_compiles_only_a_few(monkeypatch):
    monkeypatch.setattr(driver, "seconds", lambda built: 1e-5 * (1 + built.num_warps / 4))
    sizes = [16, 32, 64, 128]
    kernel, run = product(list(itertools.starmap(config, itertools.product(*[sizes] * 3, [2, 4]))))
    assert run().metadata.num_warps == kernel.best_config.num_warps
    runs = exported()
    assert not [row["error"] for row in runs if row["status"] != "ok"]
    assert 3 <= len(driver.loaded) == len(runs) <= 10
    assert all(row["target"] == "H100" and '"structure"' in row["details"] for row in runs)
    best = min(float(row["seconds"]) for row in runs)
    assert best == pytest.approx(1e-5 * (1 + kernel.best_config.num_warps / 4))


@triton.jit
def scale(x, out, TILE: tl.constexpr, UNUSED: tl.constexpr):
    places = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + places, 2 * tl.load(x + places))


def scaled(configs, **options):
    kernel = cm.triton_autotune(configs, [], **options)(triton.jit(scale.fn))
    kernel[lambda meta: ((1 << 20) // meta["TILE"],)](torch.randn(1 << 20), torch.empty(1 << 20))
    return [run.details for run in stored_runs()]


def test_a_build_that_repeats_another_uses_no_try():
    options = itertools.product([512, 1024], [0, 1, 2])
    runs = scaled([triton.Config({"TILE": tile, "UNUSED": n}) for tile, n in options], k=3)
    assert len(runs) > 3 and len({run["launch"] for run in runs}) == 2
    assert all(run["structure"]["registers"] > 0 for run in runs)


def test_a_build_that_spills_heavily_is_not_timed_while_others_are_left(monkeypatch):
    real, calls = adapter.resources_of, itertools.count()
    surprise = {"stack_bytes": 20_000}
    monkeypatch.setattr(
        adapter, "resources_of", lambda built: real(built) | ({} if next(calls) else surprise)
    )
    driver.loaded.clear()
    options = itertools.product([256, 512, 1024, 2048], [1, 2, 4, 8])
    runs = scaled([triton.Config({"TILE": tile, "UNUSED": 0}, n) for tile, n in options], k=3)
    assert len(driver.loaded) == 4 and [run["structure"]["stack_bytes"] for run in runs] == [0] * 3


@pytest.mark.slow
def test_a_config_that_needs_too_much_is_passed_over_or_raises_as_in_triton():
    kernel, run = product([config(64, 64, 256, stages=8), config(32, 32, 32)])
    run()
    assert kernel.best_config.kwargs["BM"] == 32
    with pytest.raises(triton.OutOfResources):
        product([config(64, 64, 256, stages=8), config(64, 64, 256, stages=9)])[1]()


def test_nothing_is_tried_while_a_graph_is_captured(monkeypatch):
    run = product([config(32, 32, 32), config(64, 32, 32)])[1]
    with monkeypatch.context() as patch, pytest.warns(cm.CostmodelWarning, match="captured"):
        patch.setattr(driver, "is_capturing", True)
        run()
    assert len(driver.launched) == 1
    run()
    assert len(exported()) == 2


def test_each_configs_hook_shapes_its_descriptors_before_it_is_compiled():
    driver.loaded.clear()
    descriptors(cm.triton_autotune, "cpu")[1](32)
    assert len(driver.loaded) == 3 and {row["status"] for row in exported()} == {"ok"}


@pytest.mark.parametrize("rounds", [False, True])
def test_the_tolerance_follows_the_types_in_the_compiled_code(rounds):
    @cm.triton_autotune(blocks(32, 64), [], on_trial=(trials := []).append)
    @triton.jit
    def copy(x, out, ROUNDS: tl.constexpr, BLOCK: tl.constexpr):
        values = tl.load(x + tl.arange(0, BLOCK))
        if ROUNDS:
            values = values.to(tl.bfloat16)
        tl.store(out + tl.arange(0, BLOCK), values)

    copy[(1,)](torch.randn(64), torch.empty(64), rounds)
    rtol = trials[0].details["contract"]["rtol_by_dtype"]["float32"]
    fine, coarse = (default_rtol(dtype_named(name)) for name in ("float32", "bfloat16"))
    assert rtol == (2 * coarse if rounds else fine)  # with no reference, both sides round


SMALL = [config(32, 32, 32), config(64, 32, 32, warps=2), config(32, 64, 32, warps=8)]


@pytest.mark.slow
def test_a_first_call_imports_neither_cupy_nor_a_library_for_learning(script):
    text = """
    import sys
    from tests.decorator.test_triton_on_a_driver import SMALL, config, driver, product

    driver.install()
    product([*SMALL, config(64, 64, 32), config(16, 16, 32), config(16, 32, 32)])[1]()
    assert len(driver.loaded) >= 3
    assert not sys.modules.keys() & {"cupy", "xgboost", "sklearn", "pandas", "scipy.optimize"}
    """
    finished(script(text))


def test_a_list_of_three_is_not_ranked_and_compiles_side_by_side(monkeypatch):
    together, real = threading.Barrier(3, timeout=60), triton.compiler.compile
    calls = itertools.count()

    def compile_together(*given, **how):
        if next(calls) < 3:
            together.wait()
        return real(*given, **how)

    monkeypatch.setattr(triton.compiler, "compile", compile_together)
    monkeypatch.delattr("costmodel.search.ranker.model_for")
    product(SMALL)[1]()
    assert [row["error"] or row["status"] for row in exported()] == ["ok"] * 3


def test_a_race_in_pythons_parser_fails_no_config(monkeypatch):
    real, calls = triton.compiler.compile, itertools.count()

    def compile_unless_first(*given, **how):
        if not next(calls):
            raise SystemError("AST constructor recursion depth mismatch (before=21, after=26)")
        return real(*given, **how)

    monkeypatch.setattr(triton.compiler, "compile", compile_unless_first)
    product(SMALL)[1]()
    assert [row["error"] or row["status"] for row in exported()] == ["ok"] * 3


def test_one_config_is_timed_while_another_compiles(monkeypatch):
    timed, real = threading.Event(), triton.compiler.compile
    calls = itertools.count()

    def compile_after_a_trial(*given, **how):
        assert not next(calls) or timed.wait(60)
        return real(*given, **how)

    monkeypatch.setattr(triton.compiler, "compile", compile_after_a_trial)
    product(SMALL, on_trial=lambda _: timed.set())[1]()
    assert [row["error"] or row["status"] for row in exported()] == ["ok"] * 3


def test_a_launch_that_was_queued_late_is_left_out(monkeypatch):
    def seconds(built):
        if is_late := len(driver.launched) % 4 == 0:
            time.sleep(1e-3)
        return 1e-5 + 1e-3 * is_late

    monkeypatch.setattr(driver, "seconds", seconds)
    product(SMALL)[1]()
    assert [float(row["seconds"]) for row in exported()] == [pytest.approx(1e-5)] * 3


def test_without_the_flush_the_gpu_is_kept_busy_in_another_way(monkeypatch):
    gpu, slept = driver.get_device_interface(), []
    gpu._sleep = lambda _: slept.append(len(driver.launched))
    monkeypatch.setattr(driver, "get_device_interface", lambda: gpu)
    product(SMALL, flush_l2=False)[1]()
    assert {*slept} >= {*range(len(driver.launched) - 1)}


def test_the_gpu_is_kept_busy_for_as_long_as_the_host_takes_to_launch(monkeypatch):
    gpu, cycles = driver.get_device_interface(), []
    gpu._sleep = cycles.append
    monkeypatch.setattr(driver, "get_device_interface", lambda: gpu)
    monkeypatch.setattr(driver, "seconds", lambda _: time.sleep(5e-4) or 1e-5)
    product(SMALL)[1]()
    assert max(cycles) > 5e-4 * 2e9


def test_tritons_own_options_for_a_launch_and_its_asynchronous_mode():
    product(SMALL)[1](extern_libs={})
    for n in 256, 512:  # with a search, and with a stored winner
        with ThreadPoolExecutor(2) as threads, triton.AsyncCompileMode(threads):
            product(SMALL)[1](n, extern_libs={})
    assert {row["status"] for row in exported()} == {"ok"}


def test_torchs_own_operators_accept_it():
    assert torch.library.wrap_triton(kernel := product(SMALL)[0]).kernel is kernel


def test_a_captured_graph_gets_the_winner_of_its_bucket(monkeypatch):
    monkeypatch.setattr(driver, "seconds", lambda built: 1e-5 * (1 + (built.num_warps != 2)))
    run = product(SMALL, dynamic=["M", "N", "K"])[1]
    run(512)
    monkeypatch.setattr(driver, "is_capturing", True)
    driver.launched.clear()
    run(448)
    assert [built.num_warps for built in driver.launched] == [2]


def test_an_illegal_access_ends_the_search_and_names_its_config(monkeypatch):
    def seconds(built):
        if built.num_warps == 2:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return 1e-5

    monkeypatch.setattr(driver, "seconds", seconds)
    with pytest.raises(cm.SetupError, match=r'"num_warps":2.* broke'):
        product(SMALL)[1]()
    assert [row["config.num_warps"] for row in exported() if row["status"] != "ok"] == ["2"]


def test_a_checked_launch_moves_next_to_nothing_to_the_host():
    with bytes_to_host() as moved:
        product(SMALL)[1](1024)
    assert 0 < sum(moved) < 64 << 10


def test_the_callers_memory_is_freed_at_once_also_after_a_failed_build():
    tensors = [torch.randn(512, 512).half() for _ in "abc"]
    alive = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
    gc.disable()
    try:
        product([*SMALL, config(64, 64, 256, stages=8)])[1](tensors=tensors)
        tensors.clear()
        assert not any(storage() for storage in alive)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("name", "gfx", "units", "model", "cores"),
    [
        ("", "gfx942:sramecc+:xnack-", 304, "MI300X", 304),
        ("AMD Radeon Graphics", "gfx950:sramecc+:xnack-", 256, "amd instinct mi350x", 256),
        ("AMD Radeon RX 7900 XTX", "gfx1100", 48, "amd radeon rx 7900 xtx", 96),
        ("AMD Radeon Graphics", "gfx1151", 20, "amd gfx1151 with 40 compute units", 40),
    ],
)
def test_rocms_gpus_are_known_by_their_architecture(name, gfx, units, model, cores, monkeypatch):
    gpu = driver.get_device_interface()
    about = {"name": name, "gcnArchName": gfx, "multi_processor_count": units}
    about["shared_memory_per_multiprocessor"] = units << 16
    gpu.get_device_properties = lambda _: SimpleNamespace(major=9, minor=4, **about)
    monkeypatch.setattr(driver, "get_device_interface", lambda: gpu)
    product(SMALL)[1]()
    target = stored_runs()[0].problem.target
    assert (target.model, target.cores, target.arch) == (model, cores, None)
    assert target.shared_bytes <= 160 << 10 and machine_of(target).generation == 0


def test_a_pickle_is_a_working_copy():
    kernel, tensors = (
        pickle.loads(cloudpickle.dumps(product(SMALL)[0])),
        torch.ones(3, 64, 64).half(),
    )
    assert kernel[(1,)](*tensors, 64, 64, 64).metadata.num_warps == kernel.best_config.num_warps
