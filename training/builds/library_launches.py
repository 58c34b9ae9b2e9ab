"""Launches of TileGym, flash-linear-attention and Liger, read from their packages on PyPI."""

import collections
import functools
import importlib
import logging
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import own
from library_operators import OPERATORS, Sizes, call

import costmodel as cm
from costmodel.backends import Kernel
from costmodel.backends.extraction import made_by
from costmodel.decorator.dispatch.pretuned import Signature
from costmodel.pretuning.recording import Recorder, recording
from costmodel.tuning.task import Task

PACKAGES = ["tilegym==1.5.1", "fla-core==0.6.2", "liger-kernel==0.8.7", "einops==0.8.2"]
SIZES = [
    Sizes(512, 64, 1024, "float16"),
    Sizes(512, 128, 4096, "bfloat16"),
    Sizes(256, 128, 14336, "bfloat16"),
]
_FOLDER = Path(__file__).parents[2] / "build/libraries"
logger = logging.getLogger(__name__)
Site = list[Kernel]  # the configs among which a library chooses for one launch


class Sites(Recorder):
    """It keeps every launch: a tunable one with all its configs, and any other alone."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Site] = []
        self._tunable: set[tuple[str, str]] = set()

    def choose(self, signature: Signature, task: Task) -> Any:
        made = (made_by(task.factory, config) for config in task.space)
        self.found.append([kernels[0] for kernels in made if kernels])
        self._tunable.add((task.kernels[0].module, task.kernels[0].name))
        return task.first

    def note(self, kernel: Kernel) -> None:
        if (kernel.module, kernel.name) not in self._tunable:
            self.found.append([kernel])


@functools.cache
def install() -> None:
    """Only wheels, so no set-up runs. Unless told not to, TileGym starts `cargo build` on use."""
    os.environ["CUTILE_RS_AUTOBUILD"] = "0"
    folders = (f"{name.replace('-', '_').replace('==', '-')}.dist-info" for name in PACKAGES)
    if not all((_FOLDER / folder).exists() for folder in folders):
        how = ["--quiet", "--upgrade", "--no-deps", "--only-binary=:all:", "--target", str(_FOLDER)]
        subprocess.run([sys.executable, "-m", "pip", "install", *how, *PACKAGES], check=True)
    sys.path.insert(0, str(_FOLDER))
    importlib.invalidate_caches()


def sites_of(name: str, words: str, sizes: Sizes, target: cm.Target) -> list[Site]:
    """What an operator launches on this GPU, up to any error."""
    install()
    for module in [module for key, module in sys.modules.items() if key.startswith("tilegym.")]:
        for key, value in vars(module).items():
            if "cache" in key.lower() and isinstance(value, dict):
                value.clear()  # of an earlier architecture's winners
    with recording(target, sites := Sites()):
        try:
            call(name, words, sizes)
        except Exception as error:
            logger.info("%s stopped on %s with %s: %r", name, target.name, sizes, error)
    return sites.found


@functools.cache
def sites_by_kernel(project: str, arch: str) -> dict[str, list[Site]]:
    found = collections.defaultdict(list)
    for name, words in OPERATORS[project]:
        for sizes in SIZES if "WW" not in words else SIZES[:2]:
            for site in sites_of(name, words, sizes, cm.Target(arch)):
                found[site[0].name].append(site)
    return dict(sorted(found.items()))


def drawn(project: str, arch: str, number: int) -> tuple[str, Kernel]:
    """One of the library's own configs, half of the time with other options or hints."""
    rng = random.Random(f"{project} {number}")
    # Only TileGym chooses its configs by architecture to any extent.
    kernels = sites_by_kernel(project, arch if project == "tilegym" else "sm_90")
    name = list(kernels)[number % len(kernels)]
    kernel = rng.choice(rng.choice(kernels[name]))
    is_triton = isinstance(kernel, cm.TritonKernel)
    others = (
        own.options_for("triton" if is_triton else "cutile", arch, rng)
        if rng.random() < 0.5
        else {}
    )
    launch = {"grid": kernel.grid, "args": kernel.args}
    if not is_triton:
        return name, cm.CuTileKernel(kernel.kernel, hints=others, **launch)
    unknown = {*kernel.kernel.arg_names, *["maxnreg"] * arch.startswith("gfx")}
    meta = {option: v for option, v in (kernel.meta | others).items() if option not in unknown}
    return name, cm.TritonKernel(kernel.kernel, meta=meta, **launch)
