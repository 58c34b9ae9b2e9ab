import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import costmodel as cm
from costmodel.decorator.dispatch import measuring, searching
from costmodel.store import StoredChoice

from ..helpers import PRELUDE, command, finished, stored_runs

SOURCE = f"""{PRELUDE}
void scale(float *x, long n, float by) {{
    for (long i = 0; i < n - n % STEP; i++) x[i] *= by;
    spin(WAIT + (access(SLOWDOWN, F_OK) ? 0 : 3000));
}}"""
SPACE = [{"wait": 0, "step": 4}, {"wait": 150, "step": 1}, {"wait": 300, "step": 1}]
APPLICATION = """
import sys, numpy as np
from tests.decorator.test_autotune import scaler
x = np.ones(int(sys.argv[1]), "f4")
used = []
scaler(used=used)(x)
print(x[-1], used[-1], "xgboost" in sys.modules)
"""


def scaler(space=SPACE, source=SOURCE, used=None, slowdown="/absent", **options):
    """x *= by. The fastest config is wrong unless 4 divides the length."""

    @cm.autotune(space=space, **{"reference": lambda x, by=2.0: x * by} | options)
    def scale(config, x, by=2.0):
        if used is not None:
            used.append(config["wait"])
        defines = {"WAIT": config["wait"], "STEP": config["step"], "SLOWDOWN": f'"{slowdown}"'}
        return cm.CKernel(source, "scale", defines=defines, args=(x, len(x), by), inouts=x)

    return scale


def applied(function, n=64, **kwargs):
    x = np.ones(n, np.float32)
    assert function(x, **kwargs) is None
    assert (x == kwargs.get("by", 2)).all()


@pytest.fixture
def searches(monkeypatch):
    """The number of trials in each."""
    counts, tune = [], measuring.tune

    def counted(*args, **options):
        result = tune(*args, **options)
        counts.append(len(result.trials))
        return result

    monkeypatch.setattr(measuring, "tune", counted)
    return counts


def test_each_call_has_its_effect_once_and_only_keyed_numbers_tune_again(searches):
    plain = scaler()
    for by in (2.0, 2.0, 3.0, -0.5):
        applied(plain, by=by)
    applied(plain)
    assert searches == [3]
    keyed = scaler(space=SPACE[:1], key="by")
    for by in (2.0, 9.0, 2.0):
        applied(keyed, by=by)
    assert searches == [3, 1, 1]


def test_two_threads_make_one_search(searches):
    scale = scaler()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(applied, [scale] * 2))
    assert len(searches) == 1


@pytest.mark.slow
def test_processes_share_one_search_and_the_next_compiles_nothing(script, tmp_path, empty_cache):
    compiler = tmp_path / "cc"
    compiler.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] || echo >> {tmp_path}/builds\nexec cc "$@"'
    )
    compiler.chmod(0o755)
    together = [script(APPLICATION, 64, CC=str(compiler)) for _ in range(3)]
    assert [finished(one).split()[:2] for one in together] == [["2.0", "0"]] * 3
    assert finished(script(APPLICATION, 64, CC=str(compiler))) == "2.0 0 False\n"
    assert len(stored_runs()) == len((tmp_path / "builds").read_text()) == 3


def test_nearby_lengths_share_a_winner_only_where_it_passes(searches):
    used = []
    scale = scaler(used=used)
    for n, wait in ((1000, 0), (1004, 0), (1001, 150), (1100, 0)):
        applied(scale, n)
        assert used[-1] == wait
    assert searches == [3]


@pytest.mark.parametrize("anchor", [{"baseline": SPACE[2]}, {}])
def test_sharing_with_no_reference(anchor):
    scale = scaler(reference=None, **anchor)
    for n in (1000, 1001):
        applied(scale, n)


def test_a_winner_that_is_illegal_for_a_new_shape_gives_way(searches):
    scale = scaler(
        space=lambda x, by=2.0: [c for c in SPACE if len(x) % c["step"] == 0], reference=None
    )
    for n in (1000, 1002):
        applied(scale, n)
    assert searches == [3]


def test_after_an_edit_the_finalists_are_checked_again_before_any_search(searches):
    space = [*SPACE, *({"wait": wait, "step": 1} for wait in (400, 500))]
    applied(scaler(space[1:]))
    applied(scaler(space[1:], SOURCE + "/* edited */"))
    assert searches == [4, 3]
    applied(scaler(space[1:], SOURCE.replace("spin(WAIT", "spin(900 - WAIT")))
    assert searches == [4, 3, 3, 4]


def test_a_time_that_no_longer_holds_is_noticed(searches, tmp_path):
    scale = scaler(SPACE[:2], slowdown=tmp_path / "slow")
    for _ in range(400):
        applied(scale)
    assert searches == [2]
    (tmp_path / "slow").touch()
    for _ in range(400):
        applied(scale)
    assert searches == [2, 2, 2]


def test_k_shrinks_as_the_model_proves_right_and_grows_when_it_does_not():
    def k_after(*needed):
        family = [StoredChoice(*"kcfkt", {}, {}, 1.0, {"needed": n}) for n in needed]
        return searching._k_for(8, family, least=2)

    assert [k_after(), k_after(1, 1), k_after(*[1] * 6), k_after(4, 4, 4, 6, 1, 1)] == [8, 6, 2, 4]


def test_several_kernels_with_a_workspace_and_a_result_of_their_own():
    source = """
    void part(const double *x, double *sums, long n) {
        for (long i = 0; i < n; i++) sums[i % SPLIT] += x[i];
    }
    void total(const double *sums, double *out) {
        *out = 0;
        for (int i = 0; i < SPLIT; i++) *out += sums[i];
    }"""

    @cm.autotune(cm.Space(split=[1, 8]), reference=lambda x: x.sum())
    def total(config, x):
        sums, out, defines = np.empty(config.split), np.empty(1), {"SPLIT": config.split}
        return [
            cm.CKernel(
                source, "part", defines=defines, args=(x, sums, len(x)), zeroed=sums, scratch=sums
            ),
            cm.CKernel(source, "total", defines=defines, args=(sums, out), returns=out),
        ]

    results = [total(np.full(100, value)) for value in (1.0, 2.0, 3.0)]
    assert [result.item() for result in results] == [100, 200, 300]


def test_cutile_and_values_that_the_factory_derives():
    from ..backends.test_cutile_on_cpu import affine

    @cm.autotune([16, 64], reference=lambda x: x * x.max() + 1)
    def stretched(tile, x):
        out = np.empty_like(x)
        args = x, out, float(x.max()), tile
        return cm.CuTileKernel(
            affine, grid=-(-len(x) // tile), args=args, hints={"occupancy": 2}, returns=out
        )

    for top in (2, 3):
        assert (stretched(np.full(100, top, np.float32)) == top * top + 1).all()


def test_predict_and_frozen_time_nothing(searches, monkeypatch):
    monkeypatch.setenv("COSTMODEL_MODE", "frozen")
    with pytest.raises(cm.TuningError, match="no winner is stored, and there is no baseline"):
        applied(scaler())
    applied(scaler(mode="tune"))
    used = []
    for mode, n, wait in (
        (None, 64, 0),
        (None, 800, 300),
        ("predict", 800, 0),
        ("predict", 801, 150),
    ):
        applied(scaler(used=used, mode=mode, baseline=SPACE[2]), n)
        assert used[-1] == wait
    assert searches == [3]
    monkeypatch.setenv("COSTMODEL_MODE", "fast")
    with pytest.raises(ValueError, match="COSTMODEL_MODE must be one of"):
        applied(scaler())


def test_when_tuning_fails_the_baseline_runs_with_one_warning():
    scale = scaler(baseline=SPACE[1], reference=lambda x: 1 / 0)
    with pytest.warns(cm.CostmodelWarning, match="baseline runs.*ZeroDivisionError") as caught:
        for n in (64, 64, 999):
            applied(scale, n)
    assert len(caught) == 1
    with pytest.raises(cm.TuningError, match="runtime_error"):
        applied(scaler(SPACE[:1], SOURCE.replace("spin(WAIT", "abort(), (WAIT"), baseline=SPACE[0]))


def test_a_winner_is_checked_again_where_arrays_overlap():
    source = """#include <string.h>
    #include <unistd.h>
    void move(float *out, float *x) {
        if (SAFE) usleep(200), memmove(out, x, 32);
        else for (int i = 0; i < 8; i++) ((volatile float *)out)[i] = x[i];
    }"""

    @cm.autotune([0, 1], reference=lambda out, x: x)
    def move(safe, out, x):
        return cm.CKernel(source, "move", defines={"SAFE": safe}, args=(out, x), outputs=out)

    whole = np.arange(24, dtype=np.float32)
    move(whole[16:], whole[:8])
    move(whole[4:12], whole[:8])
    assert whole[4:12].tolist() == list(range(8))


def test_a_new_reference_is_heeded_and_may_work_in_place():
    scaler(SPACE[:1], reference=None)(np.ones(65, np.float32))
    with pytest.raises(cm.TuningError, match="wrong_result"):
        applied(scaler(SPACE[:1]), 65)
    applied(scaler(reference=lambda x, by: np.multiply(x, by, out=x)))


def test_no_fallback_does_what_was_forbidden():
    space = cm.Space(wait=[0], step=[1, 4]).require(
        lambda c, shape: shape["array0.0"] % c.step == 0
    )
    frozen = scaler(space, mode="frozen", baseline=SPACE[0])
    applied(frozen, 8)
    with pytest.raises(cm.TuningError, match="no baseline"):
        applied(frozen, 6)
    with pytest.raises(ValueError, match="read-only"):
        frozen(np.frombuffer(bytes(48), np.float32))


def test_the_memory_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("costmodel.decorator.dispatch.memory.MOST_KEYS", 4)
    spaces = []
    scale = scaler(lambda x: spaces.append(len(x)) or SPACE, mode="frozen", baseline=SPACE[1])
    for n in (1, 2, 1, 3, 4, 5, 5, 1):
        applied(scale, n)
    assert spaces == [1, 2, 3, 4, 5, 1]


def test_nothing_is_tuned_during_graph_capture(on_doubles):
    printed = on_doubles(
        """
    import cupy, numpy as np, costmodel as cm
    from costmodel.interop import cuda
    from tests.helpers import exported
    seen = []
    @cm.autotune([1, 2], baseline=2)
    def note(config, x):
        return cm.Call(lambda x: seen.append(cuda.current_stream()), args=(x,), inouts=x)
    x = cupy.asarray(np.ones(4))
    cupy.gpu.capturing[99] = True
    note(x, stream=99)
    assert cupy.gpu.capturing.pop(99)
    print(len(exported()))
    note(x, stream=7)
    print(len(exported()), seen)
    """
    )
    assert printed == "0\n2 [99, 7]\n"


@pytest.mark.slow
def test_a_deployed_file_needs_no_store_and_no_xgboost(script, tmp_path):
    for n in (64, 1001, 4000):
        applied(scaler(), n)
    file = tmp_path / "winners.json"
    assert "3 winners and 1 selector\n" in command("deploy", "--out", file)[1]
    elsewhere = {"COSTMODEL_HOME": str(tmp_path / "new"), "COSTMODEL_MODE": "frozen"}
    for n, wait in ((1001, 150), (256, 0), (255, 150)):
        printed = finished(script(APPLICATION, n, COSTMODEL_WINNERS=str(file), **elsewhere))
        assert printed == f"2.0 {wait} False\n"

    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 99}))
    assert "newer" in command("deploy", "--out", file)[0]
    with pytest.raises(ValueError, match="version 99, which is newer"):
        applied(scaler(winners=file))


def test_cache_lists_explains_and_prunes_but_keeps_the_runs(searches, empty_cache):
    applied(scaler())
    listed = command("cache")[1]
    assert "-> step=4 wait=0" in listed and "1 choice, 1 winner and 3 runs" in listed
    assert "searched" in command("cache", "explain", listed.split()[0])[1]
    assert "deleted 0" in command("cache", "prune", "--winners", "--older-than", 1)[1]
    assert command("cache", "prune", "--winners", "--builds")[0] == 0
    assert "0 choices, 0 winners and 3 runs" in command("cache", "list")[1]
    assert not list(empty_cache.glob("v1/*"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"key": ["alpha"]}, "key names 'alpha'"),
        ({"mode": "x"}, "mode must"),
        ({"kk": 1}, "kk"),
        ({"k": 0}, "k must"),
        ({"budget_s": -1}, "budget_s must"),
    ],
)
def test_bad_settings_are_refused_at_once(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        scaler(**options)


def test_a_method_of_a_plain_object():
    class Shift:
        @cm.autotune([1, 2], dynamic={"x": 0})
        def apply(self, config, x):
            return cm.Call(lambda x, by: x.__iadd__(by), args=(x, self.by), inouts=x)

    (shift := Shift()).by = np.float64(3)
    for n in (5, 7):
        shift.apply(x := np.arange(float(n)))
        assert x.tolist() == list(range(3, n + 3))
