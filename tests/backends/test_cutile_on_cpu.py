"""Whole cuTile kernels on the CPU: memory, control flow, launching and tuning."""

import dataclasses
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import costmodel as cm
from costmodel.backends.c import compiler
from costmodel.workloads import CUTILE, workload

from ..helpers import ROOT, command, finished, sweep
from ..tiles import bfloat16, ct, kernel_from, sample

Size = ct.Constant[int]
PADDINGS = {"ZERO": 0, "NEG_ZERO": -0.0, "NAN": np.nan, "POS_INF": np.inf, "NEG_INF": -np.inf}


@ct.kernel
def affine(x, out, scale, tile: Size):
    ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile) * scale + 1)


@ct.kernel
def copy_3d(x, out):
    index = ct.bid(0), ct.bid(1), ct.bid(2)
    ct.store(out, index, ct.load(x, index, (2, 4, 8)))


@st.composite
def views(draw):
    """A function from a large array to a strided part of it."""
    shape = [draw(st.integers(0, most)) for most in (5, 9, 20)]
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    order = draw(st.sampled_from([(0, 1, 2), (2, 1, 0)]))
    parts = tuple(slice(1, 1 + n) for n in shape)
    return lambda whole: whole.transpose(order)[:: steps[0], :: steps[1], :: steps[2]][parts]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, bfloat16, np.float32, np.uint64])
@settings(max_examples=15)
@given(view=views())
def test_tails_and_strides_touch_nothing_else(dtype, view):
    source, whole = sample(dtype, (44, 44, 44)), np.zeros((44, 44, 44), dtype)
    expected = whole.copy()
    view(expected)[...] = view(source)
    grid = [ct.cdiv(n, tile) for n, tile in zip(view(source).shape, (2, 4, 8), strict=True)]
    cm.launch(grid, copy_3d, (view(source), view(whole)))
    assert (whole == expected).all()


@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_and_order(padding):
    mode = ct.PaddingMode[padding]

    @ct.kernel
    def padded(x, out, back):
        tile = ct.load(x, (1, 0, 0), (4, 2, 4), order=(2, 0, 1), padding_mode=mode)
        ct.store(out, (0, 0, 0), tile)
        ct.store(back, (1, 0, 0), tile, order=(2, 0, 1))

    x, out = sample(np.float32, (2, 3, 7)), np.ones((4, 2, 4), np.float32)
    expected, back = np.full_like(out, PADDINGS[padding]), np.zeros_like(x)
    expected[:3, :, :3] = x.transpose(2, 0, 1)[4:]
    cm.launch(1, padded, (x, out, back))
    assert out.tobytes() == expected.tobytes()
    assert (back[..., 4:] == x[..., 4:]).all() and not back[..., :4].any()


def test_views_slices_and_advanced_indexing():
    @ct.kernel
    def windows(x, out, rows, counts):
        view = x.tiled_view((2, 4), traversal_steps=(1, 3), padding_mode=ct.PaddingMode.ZERO)
        out.tiled_view((2, 4)).store((0, 0), view.load((3, 2)))
        ct.store(out, (1, 0), ct.load(x.slice(0, 2, 5), (0, 1), (2, 4)))
        picked = ct.load(rows, 0, 2), ct.Slice(6, 4)
        tile = ct.load_advanced_indexing(x, picked, padding_mode=ct.PaddingMode.ZERO)
        ct.store_advanced_indexing(out, (ct.astile((5, 4), dtype=ct.int32), ct.Slice(0, 4)), tile)
        ct.store(counts, 0, view.num_tiles(1))
        ct.store(counts, 1, ct.num_tiles(x, 0, (2, 4)) * 10 + ct.num_blocks(1))

    x, out, counts = sample(np.float32, (5, 9)), np.ones((6, 4), np.float32), np.zeros(2, np.int32)
    cm.launch((1, 1), windows, (x, out, np.int32([4, -1]), counts))
    padded = np.pad(x, ((0, 1), (0, 1)))
    assert (out == np.vstack([padded[3:5, 6:], x[2:4, 4:8], padded[[5, 4], 6:]])).all()
    assert counts.tolist() == [3, 31]


@ct.kernel
def shuffle(x, rows, out):
    places = ct.bid(0) * 8 + ct.arange(8, dtype=ct.int32)
    row, column = ct.gather(rows, places)[:, None], ct.arange(4, dtype=ct.int32)[None]
    picked = ct.gather(x, (row, column), padding_value=7)
    ct.scatter(out, (places[:, None], column), picked, mask=column != 1)


@settings(max_examples=20)
@given(st.lists(st.integers(-2, 6), max_size=20), st.sampled_from([np.float16, np.int64]))
def test_gather_and_scatter(rows, dtype):
    x, out, rows = sample(dtype, (5, 6))[:, ::2], np.zeros((len(rows), 4), dtype), np.int32(rows)
    cm.launch(ct.cdiv(len(rows), 8), shuffle, (x, rows, out))
    expected = np.pad(x, ((0, 4), (0, 1)), constant_values=7)[rows] * [1, 0, 1, 1]
    assert (out == expected).all()


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float16])
def test_atomics_from_many_blocks(dtype):
    is_integer = np.dtype(dtype).kind != "f"

    @ct.kernel
    def count(out, tickets):
        one, own = ct.ones((4,), out.dtype), ct.bid(0).astype(out.dtype)
        ct.scatter(tickets, ct.bid(0), ct.atomic_add(out, 0, one.extract((0,), (1,)).item()))
        ct.atomic_add(out, ct.astile((1, 1, 99, -1), dtype=ct.int32), one)
        out.tiled_view(2).atomic_store_add(1, ct.ones((2,), out.dtype))
        if is_integer:
            ct.atomic_max(out, 4, own)
            ct.atomic_min(out, 5, own + 3)
            ct.atomic_or(out, 6, own)
            ct.atomic_xor(out, 7, own)
            ct.atomic_and(out, 8, own | 5)

    out, tickets = np.array([0, 0, 0, 0, 0, 9, 0, 0, 15], dtype), np.zeros(1001, dtype)
    cm.launch(1001, count, (out, tickets))
    rest = [1000, 3, 1023, 1000, 5] if is_integer else [0, 9, 0, 0, 15]
    assert out.tolist() == [1001, 2002, 1001, 1001, *rest]
    assert sorted(tickets) == list(range(1001))


def test_a_lock_and_waiting_for_the_block_before():
    @ct.kernel
    def in_turn(turn, lock, log):
        while ct.atomic_cas(turn, 0, ct.bid(0), ct.bid(0)) != ct.bid(0):
            pass
        while ct.atomic_xchg(lock, 0, 1) == 1:
            pass
        ct.store(log, 0, ct.load(log, 0, 1) * 3 + ct.bid(0))
        ct.atomic_xchg(lock, 0, 0)
        ct.atomic_add(turn, 0, 1)

    arrays = tuple(np.zeros(1, np.int32) for _ in range(3))
    cm.launch(12, in_turn, arrays)
    assert arrays[2][0] == sum(block * 3 ** (11 - block) for block in range(12))


PROGRAM = """
def helper(a, b, limit):
    if limit > 4:
        return a + b
    return a - b

def program(x, limit):
    a, b, count = x, x * 2, 0
    for i in range(1, limit, 2):
        a, b = b + 1, swapped(a)
        if i == 5:
            continue
        for j in range(i):
            a = a + j
            b = a * 0.5 + b
            if j == 3:
                break
        count += 1
    while count < 3 and limit != 2:
        before = a
        a = swapped(a) + 1
        b = b + before
        count += 1
    for _ in range(2):
        before = b
        b = b @ x + b
        a = a + before
    return helper(a, b, limit) if count else b
"""


def test_control_flow_matches_python():
    as_kernel = """
def swapped(x):
    return ct.transpose(x)

@ct.kernel
def k(x, out):
    if ct.bid(0) == 7:
        return
    ct.store(out, (ct.bid(0), 0, 0), program(ct.load(x, (0, 0), (16, 16)), ct.bid(0))[None])
"""
    scope, x, out = {"swapped": np.transpose}, sample(float, (16, 16)), np.zeros((10, 16, 16))
    exec(PROGRAM, scope)
    cm.launch(10, kernel_from(PROGRAM + as_kernel), (x, out))
    expected = [scope["program"](x, limit) * (limit != 7) for limit in range(10)]
    np.testing.assert_allclose(out, expected, 1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_match_numpy(seed):
    """Whatever is fused, kept or updated in place, the answer is the same."""
    rng = np.random.default_rng(seed)
    forms = ["{} + {}", "{} * {} / 9", "ct.tanh({}) - {}", "ct.transpose({}) + 0.5 * {}", "{}"]
    forms += [
        "ct.mma({}, {}, {}) / 30",
        "ct.mma({}, {} / 30, {})",
        "{} - ct.max({}, 1, keepdims=True)",
    ]
    forms += ["ct.reshape(ct.transpose(ct.reshape({}, (4, 64))), (16, 16))", "ct.cumsum({}, 0) / 9"]

    def statements(indent):
        picks = (rng.choice(forms).format(*rng.choice(list("abc"), 3)) for _ in range(5))
        return "".join(f"{' ' * indent}{rng.choice(list('abc'))} = {text}\n" for text in picks)

    program = f"def program(a, b, c, n):\n for i in range(n):\n{statements(2)}  if i == 1:\n"
    program += f"{statements(3)}  for j in range(i):\n{statements(3)} return a + 2 * b - c\n"
    loads = ", ".join(f"ct.load(x, ({row}, 0), (16, 16))" for row in range(3))
    kernel = f"@ct.kernel\ndef k(x, out, n):\n ct.store(out, (0, 0), program({loads}, n))\n"
    x, out = sample(float, (48, 16)) / 9, np.zeros((16, 16))
    cm.launch(1, kernel_from(program + kernel), (x, out, 3))
    scope = {"ct": type("numpy", (), vars(np) | {"mma": lambda a, b, c: a @ b + c})}
    exec(program, scope)
    np.testing.assert_allclose(out, scope["program"](*x.reshape(3, 16, 16), 3), 1e-7, 1e-9)


@pytest.mark.parametrize("is_same_argument", [True, False])
def test_a_loaded_tile_does_not_change_with_its_array(is_same_argument):
    @ct.kernel
    def transposing(x, out):
        tile = ct.load(x, (0, 0), (32, 32))
        ct.store(x if is_same_argument else out, (0, 0), ct.transpose(tile))

    x = sample(np.float32, (32, 32))
    expected = x.T.copy()
    cm.launch(1, transposing, (x, x[:]))
    assert (x == expected).all()


@dataclasses.dataclass(frozen=True)
class Pair:
    array: object
    shift: float


def test_lists_tuples_dataclasses_and_constants():
    Fixed = Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(0,), index_dtype=ct.int64)]

    @ct.kernel
    def mix(parts, both, pair, out: Fixed, big: ct.ScalarInt64, flag, by: ct.Constant[float]):
        total = ct.zeros((out.shape[0],), ct.float32)
        for i in range(len(parts)):
            total += ct.load(parts[i], 0, 4, padding_mode=ct.PaddingMode.ZERO)
        total += ct.load(both[0], 0, 4) * both[1] + ct.load(pair.array, 0, 4) + pair.shift
        ct.store(out, 0, total * by + (big >> 40).astype(ct.float32) if flag else total)

    x, out = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    for count, by in ((1, 2.0), (3, 2.0), (3, -1.0)):
        cm.launch(1, mix, ([x[:3]] * count, (x, 10), Pair(x, 0.5), out, 3 << 40, True, by))
        assert (out == (count * x * (x < 3) + 11 * x + 0.5) * by + 3).all()


def test_large_tiles_and_long_chains_overflow_no_stack():
    @ct.kernel
    def long(x, out):
        tile = ct.load(x, 0, 4)
        for _ in ct.static_iter(range(600)):
            tile = ct.maximum(tile + 1, tile)
        ct.store(out, 0, tile)

    x, out = np.ones(2**24 - 5, np.float32), np.zeros(2**24 - 5, np.float32)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(cm.launch, 2, affine, (x, out, 2.0, 2**23)).result()
    assert (out == 3).all()
    cm.launch(1, long, (x, out))
    assert out[:5].tolist() == [601] * 4 + [3]


def test_assertions_and_printing(capfd):
    @ct.kernel
    def noisy(x):
        tile = ct.load(x, (0, 0), (2, 2))
        ct.printf('"%d" 100%% %.1f\n', ct.bid(0), tile)
        ct.assert_(tile < 3, 'it is "*/ large')

    cm.launch(1, noisy, (np.eye(2),))
    assert capfd.readouterr().out == '"0" 100% [[1.0, 0.0], [0.0, 1.0]]\n'
    with pytest.raises(RuntimeError, match=r'failed: it is "\*/ large, at .*line \d+: ct.assert_'):
        cm.launch(1, noisy, (np.eye(2) * 5,))


def test_code_that_never_runs_raises_nothing():
    @ct.kernel
    def guarded(x, parts, out, n):
        tile, block = ct.load(x, 0, 8), ct.bid(0)
        for _ in range(block, 2):
            ct.store(out, block, ct.extract(tile, (block,), (4,)))
        for _ in range(n):
            for step in range(0, 8, n):
                ct.store(out, step, ct.load(parts[5], 0, 4))

    x, out = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    cm.launch(4, guarded, (x, [x], out, 0))
    assert (out == x).all()


def test_a_block_that_fails_frees_those_that_wait_for_it():
    @ct.kernel
    def chain(flags):
        if ct.bid(0) == 0:
            while ct.atomic_add(flags, 1, 0) == 0:
                pass
            ct.assert_(ct.load(flags, 0, ()) > 0, "never set")
        ct.atomic_xchg(flags, 1, 1)
        while ct.atomic_add(flags, 0, 0) == 0:
            pass

    with cm.backend_options(threads=2), pytest.raises(RuntimeError, match="never set"):
        cm.launch(2, chain, (np.zeros(2, np.int32),))


X = np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("grid", "args", "cause"),
    [
        (1, (X, X.copy(), 2.0), "takes 4 arguments, but args has 3"),
        (1, (X, np.broadcast_to(X, 8), 2.0, 8), "writes to argument 2, which is read-only"),
        (1, (X.astype(">f4"), X.copy(), 2.0, 8), "byte order"),
        (1, (X.astype(complex), X.copy(), 2.0, 8), "argument 1 of affine .* no dtype complex128"),
        (1, (X, X.copy(), 2**31, 8), "argument 3 is 2147483648, which does not fit in int32"),
        (1, (X, X.copy(), {}, 8), "argument 3 of affine cannot be passed"),
        (1, (X, X.copy(), np.float32(2), 8), "not a NumPy float32"),
        (1, (X, X.copy(), 2.0, 6), "power of two"),
        ((1, -1), (X, X.copy(), 2.0, 8), "at least 0"),
        ((1, 1, 1, 1), (X, X.copy(), 2.0, 8), "one to three dimensions"),
    ],
)
def test_bad_launches(grid, args, cause):
    with pytest.raises((TypeError, ValueError, OverflowError, ct.TileError), match=cause):
        cm.launch(grid, affine, args)


def test_builds_are_kept_in_memory_and_on_disk(empty_cache, monkeypatch):
    builds, build = [], compiler.compile_source
    monkeypatch.setattr(compiler, "compile_source", lambda *a: builds.append(1) or build(*a))
    for kernel in (affine.replace_hints(occupancy=2), affine.replace_hints(occupancy=4)):
        for n in (5, 64, 64, 100):
            x, out = np.arange(n, dtype=np.float32), np.zeros(n, np.float32)
            cm.launch(ct.cdiv(n, 16), kernel, (x, out, float(n), 16))
            assert (out == x * n + 1).all()
    assert len(builds) == 1


def test_threads_and_forks(script):
    printed = script("""
    import os, numpy as np, costmodel as cm
    from tests.backends.test_cutile_on_cpu import affine
    x, out = np.ones(64, "f4"), np.zeros(64, "f4")
    def threads_added():
        before = len(os.listdir("/proc/self/task"))
        cm.launch(8, affine, (x, out, 2.0, 8))
        return len(os.listdir("/proc/self/task")) - before
    cm.backend_options(threads=1)
    print(threads_added())
    with cm.backend_options(threads=5):
        print(threads_added(), flush=True)
        if not os.fork():
            os._exit(threads_added())
        print(os.wait()[1])
    """)
    assert finished(printed).split() == ["0", "4", "0"]


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16):
        x, out = torch.arange(40, dtype=dtype)[::2], torch.zeros(20, dtype=dtype)
        cm.launch(3, affine, (x, out, 2, 8))
        assert torch.equal(out, 2 * x + 1)


class ByNumpy(cm.TileBackend):
    def launch(self, grid, kernel, args, options):
        args[1][:] = args[0] * options["factor"]


def test_a_users_backend_launches_and_tunes():
    out = np.zeros(8, np.float32)
    cm.register_backend("numpy", ByNumpy())
    with cm.set_backend("numpy"), cm.backend_options(factor=7):
        cm.launch(1, affine, (X, out, 2.0, 8))
        kernel = cm.CuTileKernel(affine, grid=1, args=(X, out, 2.0, 8), outputs=out)
    assert (out == 7).all()
    assert cm.rank_then_measure(lambda _: kernel, [1], reference=7 * X).trials[0].status == "ok"
    cm.launch(1, affine, (X, out, 2.0, 8))
    assert (out == 3).all()
    with pytest.raises(ValueError, match="no backend 'tpu'"):
        cm.set_backend("tpu")
    with cm.set_backend("cuda"), pytest.raises(cm.SetupError, match="runs on an NVIDIA GPU"):
        cm.launch(1, affine, (X, out, 2.0, 8))


@pytest.mark.parametrize("name", sweep(CUTILE, always=["softmax", "matmul_cutile"]))
def test_the_bundled_workloads_tune(name):
    chosen = workload(name)
    shape = dict(zip(chosen.shapes[0], (3, 70, 300, 48)[-len(chosen.shapes[0]) :], strict=True))
    result = chosen.tune(shape, "cpu", k=1, baseline=chosen.default, sanitize=name == "attention")
    assert [trial.status for trial in result.trials] == ["ok"] * 2 and result.check == "reference"
    assert name != "softmax" or command("reproduce")[0] == 0


@pytest.mark.parametrize("machine", ["x86-64-v3", "x86-64"])
def test_narrower_vectors_give_the_same_answers(machine, monkeypatch):
    from costmodel.backends.cutile import cpu

    monkeypatch.setattr(cpu, "_FLAGS", [*cpu._FLAGS, f"-march={machine}"])
    case = workload("attention").case(2, 70, 90, 64, "cpu")
    kernel = case.factory({"tm": 32, "tn": 64})
    cm.launch(kernel.grid, kernel.kernel, kernel.args)
    np.testing.assert_allclose(kernel.outputs[0], case.reference, atol=2e-6)


def test_the_manual_lists_every_public_operation():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/cpu.md").read_text()))
    functions = {name for name in ct.__all__ if name.islower()}
    assert functions - listed == set()


@pytest.mark.parametrize("declared", ["shape", "stride"])
def test_a_lists_arrays_must_agree_on_what_is_declared_static(declared):
    about = ct.ArrayAnnotation(**{f"static_{declared}_dims": (0,)})

    @ct.kernel
    def bump(arrays: Annotated[list, ct.ListAnnotation(element=about)]):
        x = arrays[ct.bid(0)]
        ct.store(x, (0,), ct.load(x, (0,), (8,)) + 1)

    whole = np.zeros(40, np.float32)
    cm.launch(2, bump, ([whole[:8], whole[8:16]],))
    unlike = whole[8:12] if declared == "shape" else whole[8:24:2]
    with pytest.raises(TypeError, match=f"argument 1 .* {declared} is declared static.*index 1"):
        cm.launch(2, bump, ([whole[:8], unlike],))
    assert whole.tolist() == [1] * 16 + [0] * 24
    with pytest.raises(cm.TuningError, match="declared static"):
        kernel = cm.CuTileKernel(bump, grid=2, args=([whole[:8], unlike],))
        cm.rank_then_measure(lambda _: kernel, [1])


def test_other_declarations_are_held_against_the_arguments_too():
    @ct.kernel
    def first(
        x: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(1,))], at: tuple[int, int]
    ):
        ct.store(x, at, ct.ones((1, 1), ct.float32))

    x = np.zeros((2, 2), np.float32)
    for args, cause in (
        ((x[0], (0, 0)), "argument 1 .* has 1 axes"),
        ((x, (0, 0, 0)), "argument 2 .* tuple of 2"),
        ((x, 0), "argument 2 .* declared as a tuple"),
    ):
        with pytest.raises(TypeError, match=cause):
            cm.launch(1, first, args)
    assert not x.any()
