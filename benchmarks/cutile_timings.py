"""Searches of recorded cuTile matmuls on an RTX 3090 and a GB10, which no model has learned from.

The file has only configs and times, so both kernels are written here from their descriptions.
"""

import argparse
import math
import sys
from pathlib import Path

import cuda.tile as ct
import numpy as np
import pandas
from common import new_home, report

import costmodel as cm

Size = ct.Constant[int]
GOALS, TRIES, HOLDS = {1: 0.85, 5: 0.97}, 10, 0.85


@ct.kernel
def on_a_plane(a, b, out, rows: Size, columns: Size, depth: Size, steps: Size):
    row, column = ct.bid(0), ct.bid(1)
    total = ct.zeros((rows, columns), ct.float32)
    for step in range(steps):
        left = ct.load(a, (row, step), (rows, depth))
        total = total + ct.matmul(left, ct.load(b, (step, column), (depth, columns)))
    ct.store(out, (row, column), total)


@ct.kernel
def in_a_row(a, b, out, rows: Size, columns: Size, depth: Size):
    across = ct.cdiv(out.shape[1], columns)
    row, column = ct.bid(0) // across, ct.bid(0) % across
    total = ct.zeros((rows, columns), ct.float32)
    for step in range(ct.cdiv(a.shape[1], depth)):
        left = ct.load(a, (row, step), (rows, depth), padding_mode=ct.PaddingMode.ZERO)
        right = ct.load(b, (step, column), (depth, columns), padding_mode=ct.PaddingMode.ZERO)
        total = ct.mma(left, right, total)
    ct.store(out, (row, column), total)


def curve(name: str, target: str, m: int, n: int, k: int, runs: pandas.DataFrame) -> np.ndarray:
    """After each try the fraction of the optimum, and below that whether the headroom held."""
    a, b = cm.ArraySpec((m, k), "float16"), cm.ArraySpec((k, n), "float16")
    arrays = a, b, cm.ArraySpec((m, n), "float32")

    def factory(config: tuple) -> cm.CuTileKernel:
        *tiles, occupancy = config
        grid, hints = (-(-m // tiles[0]), -(-n // tiles[1])), {"occupancy": occupancy or None}
        if name.endswith("1d"):
            return cm.CuTileKernel(
                in_a_row, grid=math.prod(grid), args=(*arrays, *tiles), hints=hints
            )
        args = *arrays, *tiles, k // tiles[2]
        return cm.CuTileKernel(on_a_plane, grid=grid, args=args, hints=hints)

    configs = runs[[f"config.{own}" for own in ("tm", "tn", "tk", "occupancy")]].fillna(0)
    times = dict(
        zip(
            map(tuple, configs.astype(int).values.tolist()),
            runs.seconds.fillna(math.inf),
            strict=True,
        )
    )
    search, tried = cm.Search(list(times), factory=factory, target=target, store=False), []
    left, held = dict(times), []
    for _ in range(TRIES):
        [config] = search.ask()
        tried.append(seconds := left.pop(config))
        search.tell(config, seconds, status="ok" if seconds < math.inf else "runtime_error")
        held.append(min(tried) / min(left.values()) <= search.headroom())
    return np.array([min(times.values()) / np.minimum.accumulate(tried), held])


def main(path: Path) -> bool:
    curves = []
    problems = pandas.read_csv(path).groupby(["kernel", "target", "shape.m", "shape.n", "shape.k"])
    for (name, target, *shape), runs in problems:
        curves.append(curve(name, target, *map(int, shape), runs))
        print(f"{target}, {' x '.join(map(str, shape))}: {np.round(curves[-1][0], 3)}")
    mean, held = np.mean(curves, axis=0)
    met = [report(f"Top-{k}", f"{mean[k - 1]:.3f}", mean[k - 1] >= at) for k, at in GOALS.items()]
    return report("The headroom holds", f"{held.mean():.3f}", held.mean() >= HOLDS) and all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path, help="the CSV file")
    with new_home():
        sys.exit(not main(parser.parse_args().timings))
