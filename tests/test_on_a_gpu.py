"""What only a GPU can show. `make gpu-check` runs these."""

import numpy as np
import pytest

import costmodel as cm
from costmodel.interop import cuda
from costmodel.interop.arrays import to_numpy
from costmodel.workloads import FOR_GPU, installed

from .backends.test_contract import ON_GPU, N
from .helpers import needs_gpu

pytestmark = needs_gpu
VALUES = np.arange(1, N + 1, dtype=np.float32)
BACKENDS = [pytest.param(make, marks=marks) for make, marks in ON_GPU.items()]
GROUPED = """
__global__ void grouped(long long *table) {
    ((float *)table[1])[threadIdx.x] = FACTOR * ((float *)table[0])[threadIdx.x];
}"""


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    return module


def tuned(make, **options):
    return cm.autotune(["wrong", "none"], reference=lambda x, out: 2 * x, **options)(make)


@pytest.mark.parametrize("make", BACKENDS)
@pytest.mark.parametrize("is_first_call", [False, True])
def test_a_tuned_call_in_a_graph(make, is_first_call):
    cupy, twice = cuda.cupy(), tuned(make, baseline="none")
    x, out = cupy.asarray(VALUES), cupy.zeros(N, "f4")
    if not is_first_call:
        twice(x, cupy.zeros(N, "f4"))
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        twice(x, out)
        stream.end_capture().launch()
        assert cupy.cuda.get_current_stream() is stream
    assert (to_numpy(out) == 2 * VALUES).all()


@pytest.mark.parametrize("make", BACKENDS)
def test_torchs_tensors_and_graphs(make, torch):
    x, twice, graph = torch.from_numpy(VALUES).cuda(), tuned(make), torch.cuda.CUDAGraph()
    twice(x, out := torch.zeros_like(x))
    assert torch.equal(out, 2 * x)
    with torch.cuda.graph(graph):
        twice(x, out)
    x += 1
    graph.replay()
    assert torch.equal(out, 2 * x)


def test_a_table_of_addresses():
    cupy = cuda.cupy()
    x, out = cupy.asarray(VALUES), cupy.zeros(N, "f4")
    table = cupy.asarray(np.array([x.data.ptr, out.data.ptr]))

    def factory(factor):
        launch = {"grid": 1, "block": N, "defines": {"FACTOR": factor}}
        return cm.CudaKernel(GROUPED, "grouped", args=(table,), outputs=out, **launch)

    result = cm.rank_then_measure(factory, [2, 3], reference=2 * VALUES, isolate=False)
    assert sorted((t.config, t.status) for t in result.trials) == [(2, "ok"), (3, "wrong_result")]
    assert not to_numpy(out).any()


def test_work_on_a_side_stream_is_timed(torch):
    a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    out = torch.empty_like(a)

    def product(is_aside, a, out):
        with torch.cuda.stream(torch.cuda.Stream() if is_aside else None):
            torch.matmul(a, a, out=out)

    result = cm.rank_then_measure(
        lambda c: cm.Call(product, args=(c, a, out), outputs=out), [False, True], reference=a @ a
    )
    seconds = {trial.config: trial.seconds for trial in result.trials}
    assert seconds[True] > seconds[False] / 2


def test_tf32_in_triton():
    pytest.importorskip("triton")
    from .triton_kernels import square

    values = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    x, out = cuda.cupy().asarray(values), cuda.cupy().zeros((64, 64), "f4")
    result = cm.rank_then_measure(
        lambda how: cm.TritonKernel(square, grid=1, args=(x, out, how), outputs=out),
        ["tf32"],
        reference=values @ values,
    )
    assert result.contract["tf32"]


@pytest.mark.parametrize("name", FOR_GPU)
def test_each_workload(name):
    try:
        chosen = installed(name)
    except cm.SetupError as error:
        pytest.skip(str(error))
    result = chosen.tune(chosen.shapes[0], k=2, baseline=chosen.default)
    assert result.baseline.status == "ok" and result.target.kind == "gpu"
    assert {trial.status for trial in result.trials} <= {"ok", "compile_error"}


@pytest.mark.parametrize("case", range(6))
def test_triton_autotune_beside_tritons_own(case, torch):
    triton = pytest.importorskip("triton")
    from .triton.kernels import CASES

    (ours, run), (_, theirs) = (
        CASES[case](f, "cuda") for f in (cm.triton_autotune, triton.autotune)
    )
    for size in (21, 21, 32, 1000):
        (got, expected), (given, _) = run(size), theirs(size)
        torch.testing.assert_close([got, got], [expected, given], atol=1e-3, rtol=2e-3)
    assert all(0 < times[0] < 10 for times in ours.configs_timings.values())


def test_triton_autotune_in_a_graph_and_under_torch_compile(torch):
    triton = pytest.importorskip("triton")
    from .triton.kernels import split_sum

    kernel, run = split_sum(cm.triton_autotune, "cuda")
    compiled = torch.compile(run, options={"compile_threads": 1})  # or it leaves processes behind
    torch.testing.assert_close(*compiled(100))
    x, total, graph = torch.ones(4096).cuda(), torch.ones(1).cuda(), torch.cuda.CUDAGraph()
    with pytest.warns(cm.CostmodelWarning, match="being captured"), torch.cuda.graph(graph):
        kernel[lambda meta: (triton.cdiv(4096, meta["BLOCK"]),)](x, total, 4096)
    graph.replay()
    assert total.item() == 4096
