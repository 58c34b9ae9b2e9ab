"""A transformer is pretuned for two GPUs, and then served over the double of Triton's driver."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton

import costmodel as cm
from costmodel.cli.common import read_dataset
from costmodel.core.paths import default_store

from ..doubles.triton_driver import Driver
from ..helpers import command, exported

pytestmark = pytest.mark.filterwarnings("ignore:.*proves little")  # the double computes nothing
PROGRAM = Path(__file__).with_name("model.py")


def new_model():
    """A copy of the module whose kernels have never been called."""
    spec = importlib.util.spec_from_file_location("transformer", PROGRAM)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pretuned")


@pytest.fixture
def winners(folder):
    if not (file := folder / "winners.json").exists():
        with cm.pretune(["H100", "A100"], out=file, launches=folder / "launches.gz", quiet=True):
            new_model().step("cuda")
    return file


@pytest.fixture
def serve(monkeypatch, winners):
    def on(gpu, mode="frozen", length=512, model=None, file=winners):
        monkeypatch.setattr(triton.runtime.driver, "_active", driver := Driver(gpu))
        monkeypatch.setenv("COSTMODEL_MODE", mode)
        monkeypatch.setenv("COSTMODEL_WINNERS", str(file))
        with cm.patch_triton():
            (model := model or new_model()).step("cpu", length)
        return model, driver.launched

    return on


def choices_in(file, **wanted):
    found = json.loads(file.read_text())["predictions"]
    return [one for one in found if wanted.items() <= (one | one["shape"]).items()]


def test_the_file_has_each_launch_for_each_gpu_and_says_that_it_is_unchecked(winners):
    data = json.loads(winners.read_text())
    assert data["version"] == 2 and "None was timed or checked" in data["notice"]
    for gpu in "H100", "A100":
        kernels = sorted(one["kernel"] for one in choices_in(winners, target=gpu))
        assert kernels == ["attend", "normalise", *["product"] * 3]  # one only in the backward pass
    assert {c["BM"] for one in choices_in(winners, kernel="product") for c in one["configs"]} == {
        32,
        64,
    }
    assert all(one["limited_by"] and one["headroom"] >= 1 for one in data["predictions"])


@pytest.mark.parametrize(
    ("board", "planned"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA H100 PCIe", "H100"),
        ("NVIDIA A100-SXM4-80GB", "A100"),
    ],
)
def test_frozen_mode_serves_it_with_no_search_and_no_warning(board, planned, serve, winners):
    model, launched = serve(board)
    assert [one.name for one in launched] == ["normalise", "product", "attend", *["product"] * 3]
    [choice] = choices_in(winners, target=planned, kernel="attend")
    assert model.attend.best_config.kwargs["B"] == choice["configs"][0]["B"]
    assert not default_store().exists()


def test_another_size_gets_the_nearest_choice(serve, winners, tmp_path):
    data = json.loads(winners.read_text())
    [near] = (c for c in data["predictions"] if (c["kernel"], c["target"]) == ("attend", "H100"))
    data["predictions"].append(
        near | {"shape": near["shape"] | {"T": 64}, "configs": near["configs"][::-1]}
    )
    (file := tmp_path / "edited.json").write_text(json.dumps(data))
    picks = [
        serve("H100", length=n, file=file)[0].attend.best_config.kwargs["B"] for n in (384, 96)
    ]
    assert picks == [config["B"] for config in near["configs"]]


def test_another_chip_gets_a_warning_and_another_architecture_no_choice(serve):
    with pytest.warns(cm.CostmodelWarning, match="predicted for H100, and this is NVIDIA H200"):
        assert len(serve("NVIDIA H200")[1]) == 6
    with (
        pytest.warns(cm.CostmodelWarning, match=r"another device \(A100, H100\), not L4"),
        pytest.raises(cm.TuningError, match="no winner is stored"),
    ):
        serve("L4")


def test_tune_mode_tries_the_choice_first(serve, winners, tmp_path):
    for order in (1, -1):
        data = json.loads(winners.read_text())
        [own] = (c for c in data["predictions"] if (c["kernel"], c["target"]) == ("attend", "H100"))
        own["configs"] = own["configs"][::order]
        (file := tmp_path / f"{order}.json").write_text(json.dumps(data))
        default_store().unlink(missing_ok=True)
        serve("H100", "tune", file=file)
        assert int(exported("--kernel", "attend")[0]["config.B"]) == own["configs"][0]["B"]


def test_kernels_keep_nothing_of_the_stand_in_and_other_entries_stay(
    serve, winners, tmp_path, capsys
):
    file, model = Path(shutil.copy(winners, tmp_path)), new_model()
    with cm.pretune("H100", out=file, builds=1) as choices:
        model.step("cuda", 256)
    assert len(choices) == 4 and len(choices_in(file)) == 10 + 3
    printed = capsys.readouterr()
    assert "limited by" in printed.out and "none has been timed or checked" in printed.out
    assert "ranked 3 configs of product" in printed.err
    assert not torch.cuda.is_available() and len(serve("A100", model=model)[1]) == 6


def test_deploy_keeps_the_predictions(serve, winners, tmp_path):
    serve("H100", "tune")
    assert command("deploy", "--out", file := Path(shutil.copy(winners, tmp_path)))[0] == 0
    assert json.loads(file.read_text())["winners"] and choices_in(file) == choices_in(winners)


def test_a_missing_value_names_its_line_and_what_was_gathered_is_kept(tmp_path):
    model, file = new_model(), tmp_path / "winners.json"
    with (
        pytest.raises(cm.SetupError, match=rf"{Path(__file__).name}, line \d+, needs the values"),
        cm.pretune("H100", out=file, quiet=True),
    ):
        x = torch.ones(4, 256, device="cuda").half()
        model.normalise[(4,)](x, out := torch.zeros_like(x))
        assert x.sum().item() == 1024
        out.sum().item()
    assert [one["kernel"] for one in choices_in(file)] == ["normalise"]


def test_a_kernel_that_fits_in_no_config_is_left_out_with_its_reason(tmp_path):
    model = new_model()
    model.product.configs = [triton.Config(model.PRODUCTS[2].kwargs, num_stages=n) for n in (5, 6)]
    with (
        pytest.warns(cm.CostmodelWarning, match="product is left out .* bytes of shared memory"),
        cm.pretune("H100", out=tmp_path / "winners.json", quiet=True) as choices,
    ):
        model.times(*[torch.empty(512, 512, device="cuda").half()] * 2)
    assert not choices and not (tmp_path / "winners.json").exists()


def test_a_launch_inside_a_custom_operator_is_met(tmp_path):
    times = new_model().times
    operator = torch.library.custom_op(
        "pretuned::times",
        times,
        mutates_args=(),
        device_types="cuda",
        schema="(Tensor a, Tensor b) -> Tensor",
    )
    with cm.pretune("H100", out=tmp_path / "winners.json", builds=1, quiet=True) as choices:
        assert operator(*[torch.empty(512, 512, device="cuda").half()] * 2).is_cuda
    assert [choice.kernel for choice in choices] == ["product"]


def test_saved_launches_describe_timings_and_winners_from_elsewhere(winners, folder, tmp_path):
    (runs := tmp_path / "runs.csv").write_text(
        "kernel,target,shape.M,shape.N,shape.K,shape.dtype,config.BM,config.BN,config.BK,"
        "config.num_stages,seconds,status\n"
        "product,L4,512,256,256,float16,32,32,32,2,2e-5,ok\n"
        "product,L4,512,256,256,float16,64,64,32,3,1e-5,ok\n"
        "product,L4,512,768,256,float16,64,64,32,3,,best\n"
        "product,L4,512,768,256,bfloat16,64,64,32,3,,best\n"
    )
    command("import", runs)
    data = read_dataset(None, None, [folder / "launches.gz"])
    found = {
        (
            data.problems[data.problem[row]].shape["N"],
            data.records()[row]["BM"],
            data.is_bound[row],
        ): blocks
        for row, blocks in zip(data.described, data.structure["blocks"], strict=True)
    }
    assert found == {
        **{(256, 32, False): 128, (256, 64, False): 32, (768, 64, False): 96},
        **{(768, 32, True): 384, (768, 256, True): 6},
    }
    assert set(data.structure["likely_steps"]) == {8, 2}
    (damaged := tmp_path / "cut.gz").write_bytes((folder / "launches.gz").read_bytes()[:200])
    assert "cut.gz is damaged" in str(command("evaluate", "--launches", damaged)[0])


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"target": "B2OO"}, "did you mean 'B200'"),
        ({"target": []}, "needs a target"),
        ({"builds": 0}, "builds"),
        ({"out": PROGRAM}, "not a file of winners"),
        ({"out": PROGRAM.parent}, "cannot be written"),
        ({"launches": PROGRAM}, "not a file of launches"),
    ],
)
def test_bad_options_are_refused_before_the_program_runs(given, said, tmp_path):
    with pytest.raises(ValueError, match=said):
        cm.pretune(**{"target": "H100", "out": tmp_path / "winners.json"} | given)


@pytest.mark.slow
def test_the_command_runs_the_program_once_for_each_gpu(tmp_path, serve):
    words = ["pretune", "--target", "H100,MI300X", "--out", file := tmp_path / "w.json", PROGRAM]
    printed = subprocess.check_output([sys.executable, "-m", "costmodel", *words], text=True)
    assert "ran on NVIDIA H100 80GB HBM3" in printed and "ran on AMD Instinct MI300X" in printed
    assert len(choices_in(file, target="MI300X")) == 5 and len(serve("H100", file=file)[1]) == 6


def test_each_library_can_make_and_serve_a_file_of_its_own(tmp_path, monkeypatch):
    file, model = tmp_path / "winners.json", new_model()
    with (
        cm.patch_triton(only="transformer.*", mode="frozen", winners=file),
        cm.patch_triton(only="another.*", mode="frozen", winners=tmp_path / "absent.json"),
    ):
        with cm.pretune("H100", out=file, builds=1, quiet=True):
            model.times(*[torch.empty(512, 512, device="cuda").half()] * 2)
        monkeypatch.setattr(triton.runtime.driver, "_active", driver := Driver())
        model.times(*[torch.ones(512, 512).half()] * 2)
    assert len(driver.launched) == 1


def test_two_spaces_of_one_kernel_each_get_a_choice(tmp_path, monkeypatch):
    file, model = tmp_path / "winners.json", new_model()
    own = [[triton.Config({}, num_warps=n) for n in warps] for warps in ((1, 2), (4, 8))]
    kernels = [
        cm.triton_autotune(c, [], mode="frozen", winners=file)(model.normalise.fn) for c in own
    ]
    with cm.pretune("H100", out=file, builds=1, quiet=True):
        for kernel in kernels:
            launched = kernel[(4,)](*[torch.empty(4, 256, device="cuda")] * 2)
        assert launched.n_regs > 0
    monkeypatch.setattr(triton.runtime.driver, "_active", driver := Driver())
    for kernel in kernels:
        kernel[(4,)](torch.ones(4, 256), torch.ones(4, 256))
    assert [one.num_warps > 2 for one in driver.launched] == [False, True]


@pytest.mark.slow
def test_a_program_that_crashes_is_not_told_that_it_has_nothing_to_tune(tmp_path, script):
    (tmp_path / "program.py").write_text("import absent_library")
    run = "from costmodel.cli import main; main(['pretune', '--target', 'H100', 'program.py'])"
    printed = (process := script(run)).communicate(timeout=280)[0]
    assert process.returncode == 1 and "absent_library" in printed and "no launch" not in printed
