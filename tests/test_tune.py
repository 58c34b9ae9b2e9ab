import dataclasses
import math
import sys
import time

import numpy as np
import pytest

import costmodel as cm
from costmodel.workloads import workload

from .helpers import SLOW, Doubling, by_body, finished, stored_runs


def test_matmul_end_to_end(empty_cache):
    matmul = workload("matmul")
    case, asked = matmul.case(m=70, n=130, k=90), []

    def factory(config):
        asked.append(config)
        return case.factory(config)

    result = cm.rank_then_measure(factory, matmul.space, k=5, reference=case.reference)
    assert matmul.space.size == result.space_size >= 500
    assert [trial.status for trial in result.trials] == ["ok"] * 5
    assert len(list(empty_cache.glob("*/build-*"))) == 5 and len(set(asked)) <= 6
    assert [run.config for run in stored_runs()] == [trial.config for trial in result.trials]
    assert (result.name, result.check) == ("matmul", "reference")
    assert result.shape == {"m": 70, "n": 130, "k": 90, "dtype": "float32", "layout": "CCC"}
    assert result.best.interval[0] <= result.best.seconds <= result.best.interval[1]
    result.best.run()
    np.testing.assert_allclose(case.factory(asked[0]).outputs[0], case.reference, atol=1e-4)

    second = matmul.tune({"m": 33, "n": 17, "k": 300}, k=2)
    assert all(trial.predicted_rank for trial in second.trials)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 0, 3), (4, 6, 0), (385, 513, 257)])
def test_matmul_is_right_at_the_edges(shape):
    # With no model every shape gets the same configs, which are built once.
    how = {"k": 2, "store": False, "model": False}
    result = workload("matmul").tune(dict(zip("mnk", shape, strict=True)), **how)
    assert {trial.status for trial in result.trials} == {"ok"}


def test_the_baseline_comes_on_top_and_sets_the_cost():
    result = Doubling().tune("RIGHT", "RIGHT spin(50);", baseline={"body": SLOW})
    assert len(result.trials) == 3 and result.trials[0] == result.baseline
    assert result.best.config == {"body": "RIGHT"} and result.speedup > 10
    cost, saved = result.cost, result.baseline.seconds - result.best.seconds
    assert result.break_even_calls == pytest.approx(cost.total_s / saved, rel=0.01)
    stages = (cost.rank_s, cost.compile_s, cost.check_s, cost.timing_s)
    assert min(stages) > 0 and sum(stages) < cost.total_s


def test_a_tie_is_reported_and_goes_to_the_baseline():
    baseline = {"body": "RIGHT spin(1000);"}
    result = Doubling().tune("RIGHT spin(995);", "RIGHT spin(3000);", baseline=baseline)
    assert result.best.config == baseline and result.ties == [{"body": "RIGHT spin(995);"}]
    assert (result.speedup, result.break_even_calls) == (1, math.inf)


def test_a_failed_baseline_is_a_warning():
    with pytest.warns(cm.CostmodelWarning, match="baseline failed with wrong_result"):
        result = Doubling().tune("RIGHT", baseline={"body": ""})
    assert result.best.config == {"body": "RIGHT"} and result.speedup is None


def test_the_budget_returns_the_best_so_far():
    def factory(config):
        return cm.Call(time.sleep, args=(1000 if config.n == hanging else 0.01,))

    space = cm.Space(n=range(500))
    hanging = cm.Search(space, store=False).ask(3)[2].n
    result = cm.rank_then_measure(factory, space, k=500, budget_s=8)
    assert [trial.status for trial in result.trials] == ["ok", "ok"]
    assert "budget_s ended the search" in result.notes[0] and result.check == "none"


def test_a_list_runs_in_order_and_is_timed_whole():
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    out, total = np.empty(64, np.float32), np.full(1, 7.0)

    def factory(config):
        packed = np.empty(64 + config.pad, np.float32)

        def pack(source, destination):
            time.sleep(config.delay)
            destination[:64] = source.T.ravel()

        return [
            cm.Call(pack, args=(x, packed), scratch=(packed,)),
            Doubling.kernel("RIGHT", packed, out),
            cm.Call(lambda: np.add(total, out.sum(), out=total), outputs=total, zeroed=total),
        ]

    reference = lambda: (2 * x.T.ravel(), 2 * x.sum())  # noqa: E731
    result = cm.rank_then_measure(factory, cm.Space(pad=[0, 9], delay=[0.005]), reference=reference)
    assert all(trial.seconds > 0.005 for trial in result.trials) and total == 7
    result.best.run()
    result.best.run()
    assert total == 2 * x.sum()


def test_arrays_are_found_inside_containers():
    @dataclasses.dataclass
    class Pair:
        inputs: list
        out: np.ndarray

    pair = Pair([np.ones(4), np.ones(4)], np.zeros(4))
    kernel = cm.Call(lambda p: np.add(*p.inputs, out=p.out), args=(pair,))
    result = cm.rank_then_measure(lambda _: kernel, [1], reference=np.full(4, 2.0))
    assert result.check == "reference" and not pair.out.any()


def test_a_factory_that_refills_one_array_for_each_config():
    x, out = np.zeros(8), np.zeros(8)

    def factory(config):
        x[:] = 12 / config
        return cm.Call(np.multiply, args=(x, config, out), outputs=out)

    result = cm.rank_then_measure(factory, [1, 2, 3, 4, 6, 12], reference=np.full(8, 12.0))
    assert {trial.status for trial in result.trials} == {"ok"}
    result.best.run()
    assert (out == 12).all()


def test_a_factory_that_changes_its_config():
    problem = Doubling()

    def factory(config):
        config.setdefault("seen", True)
        return problem(config)

    result = cm.rank_then_measure(
        factory, [{"body": "RIGHT"}], baseline={"body": "RIGHT spin(99);"}
    )
    assert result.best.config["body"] == "RIGHT" and result.check == "baseline"
    assert {run.details["check"] for run in stored_runs()} == {"baseline"}


def test_a_factory_that_raises_costs_one_trial():
    def factory(config):
        assert config["body"] != "no", "unsupported"
        return Doubling()(config)

    trials = by_body(cm.rank_then_measure(factory, [{"body": "no"}, {"body": "RIGHT"}]).trials)
    assert trials["no"].status == "compile_error" and "unsupported" in trials["no"].error
    assert trials["RIGHT"].status == "ok"


def test_when_nothing_passes_the_error_carries_the_trials():
    with pytest.raises(cm.TuningError, match=r"(?s)2 compile_error.*undeclared") as error:
        Doubling().tune("oops;", "again;")
    assert [trial.status for trial in error.value.trials] == ["compile_error"] * 2


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"space": []}, ValueError, "space is empty"),
        ({"k": 0}, ValueError, "k must be at least 1"),
        ({"k": 2.5}, TypeError, "k must be a whole number"),
        ({"timeout_s": 0}, ValueError, "timeout_s must be positive"),
        ({"factory": lambda config: None}, TypeError, "returned NoneType"),
        ({"factory": lambda config: []}, TypeError, "returned list"),
        ({"factory": lambda config: 1 / 0}, cm.TuningError, "factory raised ZeroDivisionError"),
        ({"factory": lambda c: cm.Call(print, outputs=np.ones(1))}, ValueError, "not receive it"),
        ({"reference": np.ones(7)}, ValueError, r"reference has shape \(7,\)"),
        ({"reference": (np.ones(1000),) * 2}, ValueError, "reference has 2 arrays"),
        ({"reference": "x"}, TypeError, "reference must be an array"),
        ({"exact": True, "rtol": 0.1}, ValueError, "one or the other"),
        ({"also_check": [Doubling()]}, TypeError, "pairs"),
        ({"factory": Doubling(flags=["-Ofast"])}, ValueError, "fast_math=True"),
        ({"space": cm.Space(body=[""]), "baseline": {"x": 1}}, ValueError, "must set exactly body"),
    ],
)
def test_bad_input_is_refused_before_any_compile(change, error, cause, empty_cache):
    with pytest.raises(error, match=cause):
        cm.rank_then_measure(**{"factory": Doubling(), "space": [{"body": "RIGHT"}], **change})
    assert not list(empty_cache.glob("*/build-*"))


@pytest.mark.parametrize("variable", ["PATH", "CC"])
def test_no_compiler(variable, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, "/nowhere")
    with pytest.raises(cm.SetupError, match="C compiler"):
        Doubling().tune("RIGHT")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.tile", None)
    with pytest.raises(cm.SetupError, match=r"\[cutile\]"):
        cm.rank_then_measure(lambda _: cm.CuTileKernel(print, grid=(1,)), [1])


def test_a_store_that_cannot_be_written_is_one_warning(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("not a folder")
    monkeypatch.setenv("COSTMODEL_HOME", str(tmp_path / "file"))
    with pytest.warns(cm.CostmodelWarning, match="saved if that is mended") as warnings:
        result = Doubling().tune("RIGHT", SLOW)
    assert len(warnings) == 1 and result.best.config == {"body": "RIGHT"}
    result.best.run()


UNGUARDED = """
import numpy as np, costmodel as cm
print("started")
x, out = np.ones(8), np.zeros(8)
def add(amount):
    out[:] = x + amount
factory = lambda c: cm.Call(add, args=(c,), outputs=out)
result = cm.rank_then_measure(factory, [1, 2], reference=x + 2)
print("best", result.best.config, out.sum())
"""


@pytest.mark.parametrize("how", ["script", "imported module", "notebook cell"])
def test_no_main_guard_is_needed(how, script, tmp_path):
    (tmp_path / "tunes_on_import.py").write_text(UNGUARDED)
    text = {
        "script": UNGUARDED,
        "imported module": "import tunes_on_import",
        "notebook cell": f"exec(compile({UNGUARDED!r}, '<cell>', 'exec'), {{}})",
    }[how]
    assert finished(script(text)) == "started\nbest 2 0.0\n"


def test_importing_the_package_loads_nothing_heavy(script):
    text = "import sys, costmodel; print({'numpy', 'xgboost', 'rich', 'cupy'} & set(sys.modules))"
    assert finished(script(text)) == "set()\n"
    text = "import sys, costmodel.tune; print({'ml_dtypes', 'xgboost'} & set(sys.modules))"
    assert finished(script(text)) == "set()\n"
    assert all(getattr(cm, name) for name in cm.__all__)


def test_cpu_tensors_stay_tensors():
    torch = pytest.importorskip("torch")
    x = torch.randn(8, 6).bfloat16().T
    out = torch.zeros(6, 8, dtype=torch.bfloat16)
    kernel = cm.Call(lambda x, out: torch.mul(x, 2, out=out), args=(x, out), outputs=out)
    result = cm.rank_then_measure(lambda _: kernel, [1], reference=2 * x)
    assert result.shape["dtype"] == "bfloat16" and not out.any()
