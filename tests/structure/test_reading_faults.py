"""Kernels that are easy to misread, each beside what a count by hand gives."""

import time

import numpy as np
import pytest

import costmodel as cm
from costmodel.features.usage import usage_of
from costmodel.structure import structure_of
from costmodel.targets import machine_of

from . import kernels
from .test_description import VECTOR, described, has, launch, matmul, matrices

ct = pytest.importorskip("cuda.tile")
TILES = {"X": 64, "Y": 64, "Z": 32}


def moved(record, way):
    each = record[f"once_{way}_bytes"] + record["likely_steps"] * record[f"step_{way}_bytes"]
    return record["blocks"] * each


def test_options_and_hints_are_entries():
    options = {"num_ctas": 2, "maxnreg": 96, "num_warps": 8}
    has(
        described(matmul(TILES | options, matrices())), cluster_blocks=2, register_limit=96, warps=8
    )

    @ct.kernel(occupancy=ct.ByTarget(sm_80=3, default=1), num_worker_warps=8)
    def copy(x, out):
        places = ct.arange(256, dtype=ct.int32)
        for step in range(x.shape[0] // 256):
            ct.scatter(out, places, ct.gather(x, 256 * step + places, latency=5))

    given = {"grid": 4, "args": (VECTOR, VECTOR)}
    has(described(cm.CuTileKernel(copy, **given)), occupancy=3, worker_warps=8, latency=5)
    has(described(cm.CuTileKernel(copy, hints={"occupancy": 6}, **given)), occupancy=6)


def test_operands_are_loaded_ahead_only_in_a_loop_that_repeats():
    def of(steps):
        square = cm.ArraySpec((256, 256), "float16")
        return described(launch(kernels.scaled_product, 4, *[square] * 3, STEPS=steps))

    # One operand is loaded as it is, and the other is computed from a load.
    has(of(4), ahead_operand_bytes=8192, ahead_input_bytes=8192, right_operand_bytes=8192)
    has(of(4), fixed_steps=4, loaded_operand_bytes=0, unstaged_operand_bytes=16384)
    has(of(1), ahead_operand_bytes=0, ahead_input_bytes=0, loaded_operand_bytes=8192, loops=0)


def test_descriptors_from_the_host_read_as_those_from_the_kernel():
    from triton.tools.tensor_descriptor import TensorDescriptor

    a, b, out, *_ = matrices(4096, 4096, 4096)

    def factory(c):
        blocks = [c.X, c.Z], [c.Z, c.Y], [c.X, c.Y]
        args = (
            TensorDescriptor(x, x.shape, x.strides, own)
            for x, own in zip((a, b, out), blocks, strict=True)
        )
        return launch(kernels.host_matmul, (4096 // c.X, 4096 // c.Y), *args, 4096, **c)

    space = cm.Space(X=[32, 64, 128], Y=[32, 64, 128], Z=[32, 64])
    has(described(factory(next(iter(space)))), steps=128, step_loaded_bytes=4096, fill=1)
    [best] = cm.Search(space, factory=factory, target="H100", store=False).ask()
    assert best.X * best.Y >= 128 * 64


@pytest.mark.parametrize(
    ("dtype", "gpu", "times_float16"),
    [("float8_e5m2", "H100", 2), ("float8_e4m3fnuz", "MI300X", 2), ("float8_e5m2", "A100", 1)],
)
def test_float8_has_its_own_rate(dtype, gpu, times_float16):
    def seconds(dtype):
        a, b = (cm.ArraySpec((512, 512), dtype) for _ in "ab")
        record = described(matmul(TILES, (a, b, *matrices(512, 512, 512)[2:])))
        return usage_of(structure_of([record]), machine_of(cm.Target(gpu))).matrix_s[0]

    assert seconds("float16") / seconds(dtype) == pytest.approx(times_float16)


def test_float32_on_amd_is_not_taken_for_tf32():
    a = cm.ArraySpec((512, 512), "float32")
    structure = structure_of([described(matmul(TILES, (a, a, *matrices(512, 512, 512)[2:])))])
    machine = machine_of(cm.Target("MI250X"))
    flops = 2 * 64 * 64 * 512 * machine.cores / usage_of(structure, machine).matrix_s[0]
    assert flops == pytest.approx(machine.matrix_flops / 4)  # 47.9 TFLOP/s for a die


def test_a_persistent_loop_stores_on_each_tiles_last_step():
    record = described(launch(kernels.flattened, 8, VECTOR, VECTOR, 40, 6, TILE=128))
    assert moved(record, "loaded") == pytest.approx(40 * 6 * 512, rel=0.1)
    assert moved(record, "stored") == pytest.approx(40 * 512, rel=0.25)


@pytest.mark.parametrize("side", [4, 16, 33])
def test_only_blocks_below_the_diagonal_work(side):
    record = described(launch(kernels.below_the_diagonal, (side, side), VECTOR, VECTOR, TILE=32))
    assert moved(record, "stored") == pytest.approx(side * (side + 1) / 2 * 128, rel=0.25)


@pytest.mark.parametrize("length", [100, 9000])
def test_lengths_are_read_from_a_small_array(length):
    ends = np.arange(9, dtype=np.int16 if length < 999 else np.int64) * length
    record = described(launch(kernels.ragged_sum, 8, VECTOR, ends, VECTOR, TILE=64))
    assert record["likely_steps"] == -(-length // 64)


def test_tensors_on_the_meta_device_are_array_specs():
    torch = pytest.importorskip("torch")
    *specs, m, n, k = matrices()
    args = *(torch.empty(x.shape, dtype=torch.half, device="meta") for x in specs), m, n, k
    made = launch(kernels.wrapped_matmul, 8, *args, k, 1, n, 1, **TILES)
    assert described(made) == described(matmul(TILES, matrices()))


@pytest.mark.parametrize("language", ["triton", "cutile"])
def test_helpers_that_double_fifteen_times_are_given_up_in_time(language, tmp_path, monkeypatch):
    mark = "@triton.jit\n" * (language == "triton")
    text = "import triton\nimport triton.language as tl\nimport cuda.tile as ct\n"
    text += f"{mark}def f0(x):\n    return x + 1\n"
    text += "".join(f"{mark}def f{n + 1}(x):\n    return f{n}(f{n}(x))\n" for n in range(15))
    if mark:
        text += f"{mark}def kernel(x):\n    tl.store(x, f15(tl.load(x)))\n"
    else:
        text += (
            "@ct.kernel\ndef kernel(x):\n    ct.store(x, (0,), own.f15(ct.load(x, (0,), (4,))))\n"
        )
        text += "import deep_cutile as own\n"
    (tmp_path / f"deep_{language}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    kernel, make = (
        __import__(f"deep_{language}").kernel,
        cm.TritonKernel if mark else cm.CuTileKernel,
    )
    space, started = cm.Space(blocks=[1, 2, 3]), time.process_time()
    with pytest.warns(
        cm.CostmodelWarning, match="kernel cannot be read.*(too long|operations)"
    ) as caught:
        search = cm.Search(
            space, factory=lambda c: make(kernel, grid=c.blocks, args=(VECTOR,)), target="H100"
        )
    assert len(caught) == 1 and len(search.ask(3)) == 3 and time.process_time() - started < 20


@pytest.mark.parametrize(("bits", "is_integer", "times_float16"), [(8, 1, 2), (4, 0, 4)])
def test_int8_and_float4_have_their_own_rates(bits, is_integer, times_float16):
    half = described(matmul(TILES, matrices()))
    narrow = half | {"matrix_item_bits": bits, "matrix_is_integer": is_integer}
    seconds = usage_of(structure_of([half, narrow]), machine_of(cm.Target("B200"))).matrix_s
    assert seconds[0] / seconds[1] == pytest.approx(times_float16)


def test_a_packed_word_is_fetched_once_and_a_stray_scalar_hides_no_layout():
    words, out = cm.ArraySpec((32, 256), "int32"), cm.ArraySpec((64, 256), "float32")
    record = described(launch(kernels.unpack, 8, words, VECTOR, out, STEPS=4))
    assert record["step_loaded_bytes"] == pytest.approx(8 * 32 * 4, abs=4)
    assert record["load_run_bytes"] == pytest.approx(128, rel=0.02) and record["reuse"] == 1


def test_arrays_are_streamed_only_as_far_as_they_are_touched():
    def streaming_s(rows):
        words, out = cm.ArraySpec((rows, 256), "int32"), cm.ArraySpec((64, 256), "float32")
        structure = structure_of(
            [described(launch(kernels.unpack, 8, words, VECTOR, out, STEPS=4))]
        )
        return usage_of(structure, machine_of(cm.Target("H100"))).array_s[0]

    assert 0 < streaming_s(1 << 20) == streaming_s(1 << 22) < 1e-7


@pytest.mark.parametrize("group", [1, 8, 16, 64])
@pytest.mark.parametrize(("down", "across"), [(32, 12), (152, 48)])
def test_idle_blocks_are_not_counted_whatever_the_order_of_the_grid(down, across, group):
    used, owners = np.array([25], np.int32), cm.ArraySpec(down * 128, "int32")
    arguments = VECTOR, owners, used, VECTOR, down, across
    record = described(launch(kernels.routed, down * across, *arguments, GROUP=group))
    usage = usage_of(structure_of([record]), machine_of(cm.Target("H100")))
    assert usage.blocks[0] == pytest.approx(25 * across, abs=0.015 * down * across)
    assert usage.steps[0] == pytest.approx(16, rel=0.01)
    assert record["gathered_share"] == pytest.approx(0.5, abs=0.02)
    assert record["neighbour_share"] == pytest.approx(0.5, abs=0.05)  # a row's, or a column's


def test_a_dense_matmul_gathers_nothing_and_has_no_idle_blocks():
    has(described(matmul(TILES, matrices())), gathered_share=0, idle_share=0)


def test_one_heavy_block_makes_no_other_idle():
    ends = np.r_[0, 200_000 + 1000 * np.arange(2048)].astype(np.int32)
    has(described(launch(kernels.ragged_sum, 2048, VECTOR, ends, VECTOR, TILE=64)), idle_share=0)
