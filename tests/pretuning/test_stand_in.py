"""What a program of torch's sees of the stand-in for a GPU, with data and without."""

import contextlib
import copy
import io
import pickle
import threading

import numpy as np
import psutil
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import costmodel as cm
from costmodel.backends.absent import absent_gpu
from costmodel.targets import boards, catalogue

GPU = torch.device("cuda", 0)
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="is about a missing GPU")


@pytest.fixture(params=[True, False], ids=["with data", "without"])
def gpu(request):
    with absent_gpu(cm.Target("H100"), computes=request.param):
        yield


@pytest.fixture
def hollow():
    with absent_gpu(cm.Target("H100"), computes=False):
        yield


def test_each_way_to_the_gpu_and_back(gpu):
    host, array = torch.arange(4.0), np.arange(4.0)
    with torch.device("cuda"):
        by_default = torch.arange(4.0)
    on_gpu = [
        *(host.cuda(), host.cuda(0), host.to("cuda"), host.to(0), host.to(device=GPU), by_default),
        *(host.to("cuda:0", torch.half), host.pin_memory().cuda(non_blocking=True)),
        *(torch.tensor([0, 1, 2, 3], device="cuda"), torch.as_tensor(array, device="cuda")),
        *(host.to(by_default), host.type_as(by_default), copy.deepcopy(by_default), by_default[:]),
    ]
    for tensor in on_gpu:
        assert (tensor.device, tensor.is_cuda, tensor.is_cpu, tensor.get_device()) == (GPU, 1, 0, 0)
        assert not tensor.cpu().is_cuda and tensor.cpu().tolist() == [0, 1, 2, 3]
    assert (
        by_default.cuda() is by_default and not torch.zeros_like(by_default, device="cpu").is_cuda
    )
    for tensor in on_gpu:
        tensor.zero_()
    assert host.tolist() == array.tolist() == [0, 1, 2, 3]
    assert not host.copy_(by_default).is_cuda


def test_the_answers_are_those_of_a_real_h100(gpu):
    about = torch.cuda.get_device_properties("cuda")
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    assert (about.name, about.multi_processor_count) == ("NVIDIA H100 80GB HBM3", 132)
    assert (about.shared_memory_per_block_optin, about.L2_cache_size) == (232448, 52428800)
    assert torch.cuda.get_device_capability() == (9, 0) and torch.cuda.is_bf16_supported()
    assert torch.accelerator.current_accelerator().type == "cuda"
    driver = pytest.importorskip("triton").runtime.driver.active
    assert driver.get_current_target().arch == 90
    assert driver.utils.get_device_properties(0)["max_shared_mem"] == 232448
    assert pytest.importorskip("cuda.tile._compile").get_sm_arch() == "sm_90"


def test_a_drivers_name_stands_for_the_gpu_that_it_was_made_from():
    for model in catalogue.GPUS:
        assert catalogue.listed_as(boards.driver_name(cm.Target(model))) == model
    names = [boards.driver_name(cm.Target(name)) for name in ("h100 sxm", "sm_90", "H20-3e")]
    assert names == ["NVIDIA H100 80GB HBM3", "NVIDIA H100 80GB HBM3", "NVIDIA H20-3e"]


@pytest.mark.parametrize("width", [8, 512])
def test_a_step_of_training(gpu, width):
    seen = []

    class Watched(torch.autograd.Function):
        forward = staticmethod(lambda _, x: 2 * x)

        @staticmethod
        def backward(_, grad):
            seen.append(grad.device)
            return 2 * grad + torch.zeros(1, device=grad.device)

    model = nn.TransformerEncoderLayer(width, 2, width, batch_first=True).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    x = torch.randn(2, 4, width, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    with torch.autocast("cuda"), torch.cuda.stream(torch.cuda.Stream()), torch.cuda.nvtx.range("f"):
        assert model.linear1(x).dtype == torch.get_autocast_dtype("cuda") == torch.float16
    Watched.apply(checkpoint(model, x, use_reentrant=False)).sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    assert seen == [GPU] and all(p.is_cuda and p.grad.is_cuda for p in model.parameters())
    with torch.inference_mode():
        assert torch.compile(model.eval())(x).shape == x.shape


def test_threads_and_saved_tensors(gpu):
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(2, device="cuda")))
    thread.start(), thread.join()
    torch.save(made[0], file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cuda").is_cuda and made[0].is_cuda


@pytest.mark.parametrize(
    ("act", "said"),
    [
        (lambda: torch.ones(1, device="cuda:1"), "only one GPU"),
        (lambda: torch.cuda.current_blas_handle(), "only a real GPU has"),
        (lambda: torch.cuda.CUDAGraph(), "graphs cannot be stood in for"),
        (
            lambda: torch.cudnn_grid_sampler(torch.ones(1, 1, 2, 2), torch.ones(1, 2, 2, 2)),
            "on the CPU",
        ),
    ],
)
def test_what_cannot_be_stood_in_for_says_so(act, said):
    with absent_gpu(cm.Target("H100"), computes=True), pytest.raises(cm.SetupError, match=said):
        act()


def test_all_is_undone_even_after_an_error():
    with contextlib.suppress(KeyError), absent_gpu(cm.Target("H100"), computes=False):
        kept = torch.ones(2, device="cuda")
        raise KeyError
    assert not torch.cuda.is_available() and kept.is_cpu and torch.ones(1 << 20).sum() == 1 << 20


def test_a_model_of_70_gb_takes_no_room(hollow):
    before = psutil.Process().memory_info().rss
    model = nn.Sequential(*(nn.Linear(32768, 32768) for _ in range(33))).to("cuda", torch.bfloat16)
    cache = torch.zeros(60 << 30, dtype=torch.uint8, device="cuda")
    out = model(torch.randn(4096, 32768, device="cuda", dtype=torch.bfloat16))
    out.sum().backward()
    assert sum(p.grad.nbytes for p in model.parameters()) > 70e9 and cache[5:].data_ptr() % 16 == 5
    assert psutil.Process().memory_info().rss - before < 300e6
    assert repr(out) == "tensor(..., size=(4096, 32768), dtype=torch.bfloat16)"


def test_small_integers_keep_their_values(hollow):
    large, lengths = torch.empty(4096, 4096, device="cuda"), torch.tensor([3, 5], device="cuda")
    offsets = large.new_empty(3, dtype=torch.int32)
    offsets[0], offsets[1:] = 0, lengths.cumsum(0)
    assert offsets.tolist() == [0, 3, 8] and large[offsets[1] : offsets[2]].shape == (5, 4096)
    assert (offsets > 0).nonzero().shape == (2, 1) and large[offsets].shape == (3, 4096)
    offsets.copy_(large[0, :3])
    with pytest.raises(cm.SetupError, match="needs the values"):
        offsets.tolist()
    assert offsets.fill_(7).sum().item() == 21


@pytest.mark.parametrize(
    "read",
    [
        float,
        bool,
        lambda x: x.cpu().numpy(),
        torch.nonzero,
        lambda x: f"{x:.2f}",
        lambda x: x.equal(x),
    ],
)
def test_a_missing_value_is_never_made_up(hollow, read):
    with pytest.raises(cm.SetupError, match=rf"{__file__}, line \d+, needs the values"):
        read(torch.ones(4096, 4096, device="cuda").sum())


def test_a_mistake_in_the_shapes_is_still_the_programs_own(hollow):
    with pytest.raises(RuntimeError, match=r"reduction dim|cannot be multiplied"):
        torch.empty(512, 512, device="cuda") @ torch.empty(511, 512, device="cuda")


def test_a_checkpoint_is_not_overwritten_with_zeros(tmp_path):
    torch.save(nn.Linear(512, 512).state_dict(), file := tmp_path / "weights.pt")
    before = file.read_bytes()
    with absent_gpu(cm.Target("H100"), computes=False):
        (model := nn.Linear(512, 512).cuda()).load_state_dict(torch.load(file))
        with pytest.raises(cm.SetupError, match="needs the values"):
            torch.save({"model": model.state_dict(), "step": 1}, file)
    assert file.read_bytes() == before


def test_idioms_that_need_only_shapes(hollow):
    weight = nn.init.trunc_normal_(torch.empty(512, 512, device="cuda"))
    assert nn.functional.one_hot(weight.argmax(0), 8).shape == (512, 8)
    with pytest.raises(cm.SetupError, match="needs the values"):
        torch.tensor([weight.sum(), weight.sum()]).tolist()


def test_seeds_backends_and_gradients_on_the_host(gpu):
    draws = [(torch.cuda.manual_seed(3), torch.randn(1, 1, 4, 8, device="cuda"))[1] for _ in "12"]
    assert torch.equal(*draws) and torch.get_device_module() is torch.cuda
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.CUDNN_ATTENTION):
        assert nn.functional.scaled_dot_product_attention(*draws, draws[0]).is_cuda
    leaf = torch.ones(2, requires_grad=True)
    torch.compile(lambda x: x.cuda().sum(), fullgraph=True)(leaf).backward()
    assert leaf.grad.is_cpu and pickle.loads(pickle.dumps(draws[0])).is_cuda
