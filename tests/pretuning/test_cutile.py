"""cuTile programs that say `device="cuda"`: run on the CPU, pretuned, and served."""

import functools
import json
import math
import sys
import types

import pytest

pytest.importorskip("cuda.tile")
pytest.importorskip("torch")

import cuda.tile as ct
import cuda.tile.tune
import torch

import costmodel as cm

from ..helpers import finished, needs_tileiras

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="is about a missing GPU")
TILES = [64, 256, 1024]
KERNEL = """
import cuda.tile as ct

@ct.kernel
def double(x, out, tile: ct.Constant[int]):
    ct.store(out, ct.bid(0), 2 * ct.load(x, ct.bid(0), tile))
"""


@ct.kernel
def double(x, out, tile: ct.Constant[int]):
    ct.store(out, ct.bid(0), 2 * ct.load(x, ct.bid(0), tile))


def search_with(search, x, out):
    return search(TILES, None, lambda t: (len(x) // t,), double, lambda t: (x, out, t), quiet=True)


def test_with_a_target_a_kernel_runs_on_cuda_tensors():
    with cm.cutile_on_cpu(target="B200"):
        x = torch.arange(1024.0, device="cuda")
        first, second = torch.empty_like(x), torch.empty_like(x)
        ct.launch(torch.cuda.current_stream(), (4,), double, (x, first, 256))
        cm.launch(4, double, (first, second, 256))
        assert second.is_cuda and torch.equal(second, 4 * x)
        assert torch.cuda.get_device_capability() == (10, 0)


def test_without_a_target_the_error_names_the_option():
    with cm.cutile_on_cpu(), pytest.raises((AssertionError, RuntimeError), match="--target H100"):
        assert not torch.cuda.is_available()
        torch.ones(1, device="cuda")


@pytest.mark.slow
def test_a_library_that_asks_about_the_gpu_as_it_loads(tmp_path, script):
    (site := tmp_path / "site-packages").mkdir()
    (site / "library.py").write_text(
        "import torch\nFACTOR = torch.cuda.get_device_capability()[0]\n"
        "def scaled(x):\n    return FACTOR * x\n"
        + KERNEL.replace("2 * ct.load(x, ct.bid(0), tile)", "scaled(ct.load(x, ct.bid(0), tile))")
    )
    program = f"""
        import sys; sys.path.append({str(site)!r})
        import torch, cuda.tile as ct
        from library import double
        x = torch.ones(64, device="cuda")
        out = torch.zeros_like(x)
        grid, args = lambda t: (64 // t,), lambda t: (x, out, t)
        best = ct.tune.exhaustive_search([32, 64], 0, grid, double, args).best
        ct.launch(0, (64 // best.config,), double, (x, out, best.config))
        print("sum", out.sum().item())
    """
    (tmp_path / "program.py").write_text("\n".join(map(str.strip, program.splitlines())))
    run = "from costmodel.cli import main; main(['run', '--target', 'H100', 'program.py'])"
    assert "sum 576.0" in finished(script(run))


@needs_tileiras
def test_a_search_and_a_decorated_function_are_pretuned(tmp_path, monkeypatch):
    library = types.ModuleType("library")  # which took the function before the block
    library.exhaustive_search = theirs = cuda.tile.tune.exhaustive_search
    monkeypatch.setitem(sys.modules, "library", library)

    @cm.autotune(cm.Space(tile=TILES), name="decorated")
    def doubled(config, x):
        out, grid = torch.empty_like(x), len(x) // config.tile
        return cm.CuTileKernel(double, grid=grid, args=(x, out, config.tile), returns=out)

    with cm.pretune("H100", out=tmp_path / "winners.json", builds=1, quiet=True) as choices:
        x, lengths = torch.empty(1 << 30, device="cuda"), torch.arange(1024, device="cuda")
        best = search_with(library.exhaustive_search, x, doubled(x)).best
        assert math.isnan(best.mean_us) and best.num_samples == 0
        ct.launch(0, (1,), double, (lengths, written := torch.zeros_like(lengths), 1024))
        assert lengths[-1].item() == 1023
        with pytest.raises(cm.SetupError, match="needs the values"):
            written[-1].item()
        with pytest.raises(cm.SetupError, match="cannot be timed under pretune"):
            cm.rank_then_measure(lambda t: cm.CuTileKernel(double, grid=1, args=(x, x, t)), TILES)
    assert [choice.kernel for choice in choices] == ["decorated", "double"]
    assert choices[1].configs == [{"value": best.config}] and library.exhaustive_search is theirs

    frozen = functools.partial(
        cm.exhaustive_search, mode="frozen", winners=tmp_path / "winners.json"
    )
    with pytest.warns(cm.CostmodelWarning, match="no choice for double on .* are timed"):
        assert search_with(frozen, torch.ones(1024), torch.zeros(1024)).best.num_samples


@needs_tileiras
@pytest.mark.slow
def test_the_file_is_served_on_the_drivers_double(tmp_path, script, on_doubles):
    common = (
        KERNEL
        + """
import costmodel as cm

@cm.autotune([64, 256, 1024], name="decorated")
def doubled(tile, x, out):
    return cm.CuTileKernel(double, grid=len(x) // tile, args=(x, out, tile), outputs=out)

def searched(search, x, out):
    return search([64, 256, 1024], 0, lambda t: (len(x) // t,), double, lambda t: (x, out, t)).best
"""
    )
    finished(
        script(f"""{common}
import torch
with cm.pretune("H100"):
    x, out = (torch.empty(1 << 16, device="cuda") for _ in "12")
    doubled(x, out), searched(cm.exhaustive_search, x, out)
""")
    )
    data = json.loads((file := tmp_path / "winners.json").read_text())
    for choice in data["predictions"]:
        choice["configs"] = [{"value": 3}, {"value": 256}]
    file.write_text(json.dumps(data))
    served = f"""{common}
import cupy, functools
x, out = (cupy.zeros(1 << 16, "f4") for _ in "12")
print(doubled.explain(x, out))
with cm.cutile_on_cpu():
    for search in cm.exhaustive_search, ct.tune.exhaustive_search:
        print(searched(search, x, out))
try:
    searched(functools.partial(cm.exhaustive_search, reference=cupy.ones(1 << 16, "f4")), x, out)
except ValueError as error:
    print(error)
"""
    printed = on_doubles(served, COSTMODEL_MODE="frozen", COSTMODEL_WINNERS=str(file))
    assert "value=256, from a prediction in the winners file; its answer is unchecked" in printed
    assert "No valid config" in printed  # a reference is heeded, and the double computes nothing
    assert printed.count("config=256, mean_us=nan, num_samples=0") == 2
