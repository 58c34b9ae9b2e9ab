"""Programs that were written for a GPU, on the CPU as they are."""

import re
import subprocess
import sys

import numpy as np
import pytest

import costmodel as cm

from ..helpers import ROOT, needs_tileiras

ct = pytest.importorskip("cuda.tile")
PROGRAM = """
import sys
import cuda.tile as ct
import torch
from cuda.tile import launch
from cuda.tile.tune import exhaustive_search
from beside import FACTOR

@ct.kernel
def scale(x, out, kind: ct.Constant, tile: ct.Constant[int]):
    ct.store(out, ct.bid(0), (ct.load(x, ct.bid(0), tile) * FACTOR).astype(kind))

if __name__ == "__main__":
    x, out = torch.randn(100), torch.zeros(100).to(torch.float8_e4m3fn)
    stream = torch.cuda.current_stream()
    def args(tile):
        return x, out, out.dtype, tile
    found = exhaustive_search([16, 64, 16, 3], stream, lambda t: (ct.cdiv(100, t),), scale, args)
    assert sorted(one.config for one in found.successes) == [16, 16, 64]
    assert len(found.failures) == 1
    start, end = (torch.cuda.Event(enable_timing=True) for _ in "12")
    with torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        launch(torch.cuda.current_stream().cuda_stream, (7,), scale, args(16))
        end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0
    assert torch.equal(out.float(), (3 * x).to(out.dtype).float())
    print(sys.argv[1:])
    raise ValueError("the script's own")
"""


@ct.kernel
def double(x):
    ct.store(x, ct.bid(0), 2 * ct.load(x, ct.bid(0), 4))


@pytest.mark.slow
def test_a_script_runs_with_no_edit(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "beside.py").write_text("FACTOR = 3")
    line = [sys.executable, "-m", "costmodel", "run", tmp_path / "program.py", "--help", "-m", "x"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.endswith("['--help', '-m', 'x']\n"), done.stderr
    assert done.returncode == 1 and done.stderr.endswith("ValueError: the script's own\n")
    assert "runpy" not in done.stderr


def test_it_holds_until_the_last_block_ends():
    before, x = (ct.launch, sys.meta_path.copy()), np.ones(8, np.float32)
    with pytest.raises(KeyError), cm.cutile_on_cpu():
        with cm.cutile_on_cpu():
            ct.launch(None, (2,), double, (x,))
        ct.launch(object(), (1,), double, (x,))
        raise KeyError
    assert x.tolist() == [4] * 4 + [2] * 4 and (ct.launch, sys.meta_path) == before


@needs_tileiras
def test_it_accepts_and_refuses_what_the_real_launcher_does(on_doubles, tmp_path):
    pytest.importorskip("torch")
    printed = on_doubles("""
    import os, runpy, cupy, numpy as np, cuda.tile as ct, costmodel as cm
    cases = runpy.run_module("tests.backends.launch_cases", run_name="__main__", alter_sys=True)
    os.remove(os.environ["DOUBLE_LAUNCH_LOG"])
    with cm.cutile_on_cpu():
        ct.launch(0, (1,), cases["plain"], (cupy.asarray(np.ones(4, "f4")), 1))
    """)
    assert re.fullmatch(r"\d{3} calls, \d\d of them good\n", printed), printed
    assert (tmp_path / "launches").exists()
