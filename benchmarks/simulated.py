"""Made-up kernels on made-up GPUs, for choosing the search's settings without touching test data.

Their times come from textbook effects: occupancy, spills, coalescing, reuse and quantisation, with
random coefficients and some luck in the compiler.

They are no measurements, and train no model.
"""

import argparse
import itertools
import math
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from costmodel.store import Problem, Run, Store
from costmodel.targets import Target

EXTENT = 4096
SPACES = {
    "stencil": {
        "bx": [8, 16, 24, 32, 48, 64, 96, 128, 192, 256],
        "by": [1, 2, 4, 8, 16, 32],
        "tx": [1, 2, 3, 4, 6],
        "ty": [1, 2, 3, 4, 8],
        "shared": [0, 1],
        "cached": [0, 1],
    },
    "gather": {
        "bx": [1, 2, 4, 8, 16, 32, 64],
        "by": list(range(8, 200, 8)),
        "tx": [1, 2, 4],
        "ty": [1, 2, 3, 4, 5, 6],
        "cached": [0, 1],
        "unroll": [1, 4],
    },
    "product": {
        "bx": [8, 16, 32],
        "by": [4, 8, 16, 32],
        "tx": [1, 2, 4, 8],
        "ty": [1, 2, 4, 8],
        "shared": [0, 1],
        "cached": [0, 1],
        "unroll": [1, 2, 4, 8],
        "vector": [1, 2, 4],
    },
}


def runs_of(kind: str, variant: int, gpu: int) -> Iterator[Run]:
    kernel = np.random.default_rng([zlib.crc32(kind.encode()), variant])
    device = np.random.default_rng([zlib.crc32(kind.encode()), variant, gpu + 1])
    halo, work, live = kernel.choice([2, 6, 14]), kernel.uniform(0.3, 3), kernel.uniform(1.5, 6)
    warp, cores = (32, 64)[gpu == 3], int(device.integers(28, 120))
    load, latency, cache = np.exp(device.normal([1, 0, -0.5], 0.6))
    registers = device.choice([64, 128, 255])
    lucks: dict[tuple[object, ...], float] = {}

    def luck(spread: float, *key: object) -> float:
        return lucks.setdefault(key, math.exp(device.normal(0, spread)))

    # On half of the kernels, each device has a fast path of its own, which no history shows.
    paths = np.random.default_rng([zlib.crc32(kind.encode()), variant, gpu, 1])
    names = paths.choice(list(SPACES[kind]), 3, replace=False)
    fast = {name: paths.choice(SPACES[kind][name]) for name in names} if variant % 4 >= 2 else None
    target = Target(f"made-up GPU {gpu}")
    problem = Problem(f"{kind}{variant}", target, {"x": EXTENT, "y": EXTENT})
    for values in itertools.product(*SPACES[kind].values()):
        config = dict(zip(SPACES[kind], values, strict=True))
        bx, by, tx, ty, cached = (config[name] for name in ("bx", "by", "tx", "ty", "cached"))
        shared, unroll = config.get("shared", 0), config.get("unroll", 1)
        vector, width, height = config.get("vector", 1), bx * tx, by * ty
        if not 16 <= bx * by <= 1024 or vector > tx:
            continue
        threads = math.ceil(bx * by / warp) * warp
        needed = 16 + live * tx * ty * unroll**0.3 * luck(0.15, "registers", tx, ty, shared)
        staged = 4 * (width + halo) * (height + halo)
        resident = min(16, 2048 // threads, 65536 // (threads * min(needed, registers)))
        resident = min(resident, 98304 // staged) if shared else resident
        if not resident:
            yield Run(problem, config, "runtime_error", None)
            continue
        reuse = (1 / tx + 1 / ty) / 2 if kind == "product" else (ty + halo) / ty / (1 + halo)
        wide = warp / min(bx, warp) * (1.3 if bx > warp and bx % warp else 1)
        memory = load * reuse * wide**0.5 * (cache if cached else 1) / vector**0.3
        if shared:
            memory = (
                load * 0.3 * (reuse + staged / (4 * width * height)) * luck(0.2, "banks", bx % 32)
            )
        stall = latency * 512 / (resident * threads * (tx * ty * unroll) ** 0.3)
        cost = (math.hypot(work, memory) + stall + 0.3 / unroll) * threads / (bx * by)
        cost *= 1 + 4 * max(0, needed / registers - 1)
        waves = math.ceil(-(-EXTENT // width) * -(-EXTENT // height) / (cores * resident))
        cost *= luck(0.08, "code", tx, ty, shared, cached, unroll) * luck(0.04, "block", bx, by)
        seconds = 1e-9 * cost * waves * resident * width * height * luck(0.015, *values)
        if fast:
            seconds *= 0.55 ** (sum(config[name] == value for name, value in fast.items()) / 3) ** 3
        yield Run(problem, config, "ok", seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="a new store for them")
    path = parser.parse_args().store
    if path.exists():
        parser.error(f"{path} exists, and made-up runs must not mix with real ones")
    with Store(path, create=True) as store:
        for kind, variant, gpu in itertools.product(SPACES, range(12), range(4)):
            store.add(runs_of(kind, variant, gpu))


if __name__ == "__main__":
    main()
