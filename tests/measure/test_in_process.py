"""`isolate=False`, and the errors that lead to it."""

import ctypes
import os
import pickle
import tracemalloc

import numpy as np
import pytest

import costmodel as cm

from ..helpers import PRELUDE, Doubling, by_body, command, stored_runs

GROUPED = f"""{PRELUDE}
void grouped(int64_t *table, long n) {{
    for (int g = 0; g < 2; g++) {{
        float *x = (float *)table[2 * g], *out = (float *)table[2 * g + 1];
        EACH out[i] = FACTOR * x[i];
    }}
}}"""


def test_answers_are_checked_and_the_callers_data_is_left_as_it_was():
    problem = Doubling()
    problem.out[:] = 7
    result = problem.tune("RIGHT", "RIGHT out[5] = 0;", "", "oops", isolate=False)
    statuses = [by_body(result.trials)[body].status for body in ("RIGHT out[5] = 0;", "", "oops")]
    assert statuses == ["wrong_result", "wrong_result", "compile_error"]
    assert result.best.config == {"body": "RIGHT"} and (problem.out == 7).all()
    assert pickle.loads(pickle.dumps(result)).trials == result.trials
    result.best.run()
    assert (problem.out == 2 * problem.x).all()


def test_the_result_and_the_store_say_that_there_were_no_guard_zones():
    guarded, bare = (Doubling().tune("RIGHT", isolate=isolate) for isolate in (True, False))
    assert "guard_zones" not in guarded.contract
    assert bare.contract["guard_zones"] is False and "no guard zones" in str(bare.notes)
    told = [run.details["contract"].get("guard_zones", True) for run in stored_runs()]
    assert sorted(told) == [False, True]
    assert not bare.trials[0].resumed
    assert "caller's own arrays" in command("reproduce", "twice")[0]


def test_a_run_with_no_guard_zones_does_not_stand_for_one_with_them():
    Doubling().tune("RIGHT", isolate=False)
    assert not Doubling().tune("RIGHT").trials[0].resumed


def test_only_the_rows_with_a_role_are_saved():
    cache, row, pids = np.zeros((4096, 4096), np.float32), np.ones(4096, np.float32), set()
    cache[5:7] = 3

    def append(cache, row, times):
        pids.add(os.getpid())
        cache[5:7] += times * row

    def factory(times):
        return cm.Call(append, args=(cache, row, times), inouts=cache[5:7])

    options = {"reference": np.full((2, 4096), 4), "isolate": False, "model": False}
    cm.rank_then_measure(factory, [1], **options)  # what it imports is not to count
    tracemalloc.start()
    result = cm.rank_then_measure(factory, [1, 2], fresh=True, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted((t.config, t.status) for t in result.trials) == [(1, "ok"), (2, "wrong_result")]
    assert peak < cache.nbytes / 16 and pids == {os.getpid()}
    assert (cache[5:7] == 3).all() and np.count_nonzero(cache) == 2 * 4096


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("at_launch", [1, 4])
def test_the_data_is_put_back_whatever_is_raised(error, at_launch):
    x, out, launches = np.arange(100.0), np.ones(100), []

    def spoil(x, out):
        x += 1
        out[:] = 0
        launches.append(None)
        if len(launches) == at_launch:
            raise error("stop")

    with pytest.raises(cm.TuningError if error is ValueError else error, match="stop"):
        cm.rank_then_measure(
            lambda _: cm.Call(spoil, args=(x, out), inouts=x, outputs=out), [1], isolate=False
        )
    assert (x == np.arange(100)).all() and (out == 1).all()


def test_a_kernel_with_no_roles_has_all_of_its_arrays_saved():
    x, out = np.arange(100.0), np.zeros(100)

    def factory(factor):
        return cm.Call(lambda: np.multiply(x, factor, out=out))

    result = cm.rank_then_measure(factory, [2, 3], reference=2 * x, isolate=False)
    assert result.best.config == 2 and not result.ties and not out.any()


def test_a_table_of_addresses():
    xs, outs = [np.full(50, v, "f4") for v in (1, 2)], [np.zeros(50, "f4") for _ in "12"]
    table = np.array([a.ctypes.data for pair in zip(xs, outs, strict=True) for a in pair])

    def tune(roles, **options):
        def factory(factor):
            defines = {"FACTOR": factor}
            return cm.CKernel(GROUPED, "grouped", defines=defines, args=(table, 50), **roles)

        return cm.rank_then_measure(factory, [2, 3], **options)

    reference = tuple(2 * x for x in xs)
    with pytest.raises(ValueError, match="isolate=False"):
        tune({"outputs": outs}, reference=reference)
    with pytest.raises(cm.TuningError, match=r"hold addresses.*isolate=False"):
        tune({})
    result = tune({"outputs": outs}, reference=reference, isolate=False)
    assert sorted((t.config, t.status) for t in result.trials) == [(2, "ok"), (3, "wrong_result")]
    assert not np.any(outs)
    result.best.run()
    assert np.array_equal(outs, reference)


def test_a_factory_that_puts_new_arrays_into_one_table():
    x, table, made = np.ones(50, "f4"), np.zeros(4, np.int64), []

    def factory(factor):
        made.append(out := np.zeros(50, "f4"))
        table[:] = [x.ctypes.data, out.ctypes.data] * 2
        defines = {"FACTOR": factor}
        return cm.CKernel(GROUPED, "grouped", defines=defines, args=(table, 50), outputs=out)

    result = cm.rank_then_measure(factory, [2, 3], reference=2 * x, isolate=False)
    assert result.best.config == 2 and not np.any(made)
    result.best.run()
    assert (made[-1] == 2).all()


def test_with_no_outputs_every_array_that_can_be_written_is_saved():
    whole, other = np.zeros(16), np.zeros(16)
    (frozen := other.view()).flags.writeable = False

    def spoil(whole, _, other):
        whole[4:] += 1
        other += 1

    kernel = cm.Call(spoil, args=(whole, frozen, other), scratch=whole[:4])
    cm.rank_then_measure(lambda _: kernel, [1], isolate=False)
    assert not whole.any() and not other.any()


def test_an_answer_in_the_wrong_array():
    arrays = np.arange(100.0), np.zeros(100)

    def factory(into):
        return cm.Call(lambda *both: np.multiply(both[0], 2, out=both[into]), args=arrays)

    result = cm.rank_then_measure(factory, [0], baseline=1, isolate=False)
    assert [(t.config, t.status) for t in result.trials] == [(1, "ok"), (0, "memory_error")]


def test_an_ordinary_failure_gets_no_advice():
    with pytest.raises(cm.TuningError) as raised:
        Doubling().tune("abort();")
    assert "isolate" not in str(raised.value)


def test_what_cannot_be_sent_to_a_worker():
    out, handle = np.zeros(8), ctypes.pointer(ctypes.c_double(3))

    def factory(_):
        return cm.Call(lambda out: out.fill(handle[0]), args=(out,), outputs=out)

    with pytest.raises(TypeError, match="isolate=False"):
        cm.rank_then_measure(factory, [1])
    assert cm.rank_then_measure(factory, [1], reference=out + 3, isolate=False).check == "reference"


def test_a_factory_that_fills_one_array_anew_for_each_config():
    staged, out = np.zeros(8), np.zeros(8)

    def factory(step):
        staged[:] = step
        return cm.Call(lambda: np.divide(staged, step, out=out), outputs=out)

    result = cm.rank_then_measure(factory, [1, 2, 4], reference=np.ones(8), isolate=False)
    result.best.run()
    assert {trial.status for trial in result.trials} == {"ok"} and (out == 1).all()


def test_under_the_decorator_a_reference_may_work_in_place():
    def reference(cache, at):
        cache[at] += 1
        return cache[at]

    @cm.autotune([1, 2], reference=reference, isolate=False)
    def bump(step, cache, at):
        return cm.Call(lambda row: np.add(row, step, out=row), args=(cache[at],), inouts=cache[at])

    cache = np.zeros((10, 16))
    bump(cache, 3)
    bump(cache, 4)
    assert cache.sum(1).tolist() == [0, 0, 0, 16, 16, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("other", [{"sanitize": True}, {"engine": "ray"}])
def test_what_needs_another_process_is_refused(other):
    with pytest.raises(ValueError, match="isolate=False"):
        Doubling().tune("RIGHT", isolate=False, **other)


def test_a_gpu_in_exclusive_mode_and_arrays_that_fill_one(on_doubles, tmp_path):
    text = """
    import cupy, numpy as np, pytest, costmodel as cm
    def tune(cache, **options):
        factory = lambda step: cm.Call(lambda c: c[:2].fill(step), args=(cache,), outputs=cache[:2])
        result = cm.rank_then_measure(factory, [1, 2], reference=np.ones((2, 1024)), **options)
        print(result.best.config, cache[:2].get().any())
    for rows, cause in [(4, "exclusive-process mode"), (150_000, "no room")]:
        cache = cupy.empty((rows, 1024), "f4")
        with pytest.raises(cm.SetupError, match=f"{cause}.*isolate=False"):
            tune(cache)
        tune(cache, isolate=False)
    """
    assert on_doubles(text, DOUBLE_EXCLUSIVE=str(tmp_path / "gpu")) == "1 False\n" * 2
