"""The problems for which only the best configs are known: the packages' tables, and experts/."""

import ast
import collections
import json
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas

import costmodel as cm
from costmodel.importers import FileError, Given, read_files
from costmodel.importers.tables.names import fields_in
from costmodel.targets import machine_of

from .launches import GROUP, STAGES, TUNABLES, WARPS, Axes, Config, K, M, N, Shape, powers
from .packages import FOLDER, WHEELS

_KINDS = {None: "bfloat16", "bf16": "bfloat16"}
_KINDS |= {name: name for name in ("fp8_w8a8", "int8_w8a8", "int8_w8a16")}
_GEMLITE_KERNELS = {"GEMM": "low_bit_gemm", "GEMM_SPLITK": "low_bit_split"}
_GEMLITE_KERNELS |= {"GEMV_SPLITK": "low_bit_gemv", "GEMV_REVSPLITK": "low_bit_packed_gemv"}
_GEMLITE_GPUS = {"4090": "RTX 4090", "5090": "RTX 5090", "6000_ada": "RTX 6000 Ada"}
_GEMLITE_GPUS |= {"a6000": "RTX A6000"}
_GEMLITE_TYPES = {1: "float16", 4: "int8"}
_NEAR_BEST_AXES = {M: powers(16, 256), N: powers(16, 256), K: powers(32, 256)}
_NEAR_BEST_AXES |= {GROUP: [1, 4, 8, 16, 32, 64], WARPS: [4, 8], STAGES: [2, 3, 4, 5]}


class Tuned(NamedTuple):
    """A problem, its space, and the configs of it that won."""

    kernel: str
    target: cm.Target
    shape: Shape
    axes: Axes
    winners: Sequence[Config]

    @property
    def family(self) -> str:
        return TUNABLES[self.kernel].family

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def has_won(self, configs: Sequence[Config]) -> np.ndarray:
        best = {tuple(config.values()) for config in self.winners}
        return np.array([tuple(config.values()) in best for config in configs])


Table = list[tuple[str, cm.Target, Shape, Config]]


def from_tables(most: int) -> list[Tuned]:
    """At most so many of each family on each GPU, drawn at random, so that none drowns the rest."""
    groups = collections.defaultdict(list)
    for table in _distinct([*_of_engines(), *_of_mamba(), *_of_gemlite()]):
        for kernel, target, shape, config in table:
            axes = TUNABLES[kernel].axes_for(shape, target)
            if kernel.startswith("low_bit"):  # older releases allowed fewer stages on some GPUs
                axes[STAGES] = sorted({own[STAGES] for *_, own in table} & {*axes[STAGES]})
            if all(config.get(name) in values for name, values in axes.items()):
                tuned = Tuned(kernel, target, shape, axes, [{name: config[name] for name in axes}])
                groups[tuned.family, target.model].append(tuned)
    rng = random.Random(0)
    return [one for own in groups.values() for one in rng.sample(own, len(own))[:most]]


def near_best(folder: Path) -> list[Tuned]:
    """Every config within 1% of the best is a winner."""
    found = []
    for file in sorted(folder.glob("moe_dse_*.csv.gz")):
        target, sizes = cm.Target(file.name.split("_")[2]), ["M", "E", "topk", "H", "N"]
        for values, rows in pandas.read_csv(file).groupby(sizes):
            shape = dict(zip(sizes, map(int, values), strict=True))
            shape |= {"engine": "sglang", "dtype": "bfloat16", "block": 0, "down": False}
            shape["even"] = True  # its times stop growing once each expert can have a row
            winners = rows[list(_NEAR_BEST_AXES)].to_dict("records")
            found.append(Tuned("fused_experts", target, shape, _NEAR_BEST_AXES, winners))
    return found


def _distinct(tables: list[Table]) -> Iterator[Table]:
    """Of copies, one is kept; or none, if they name GPUs of different generations.

    A table with one config throughout was not tuned, and a GPU without figures teaches nothing.
    """
    copies = collections.defaultdict(list)
    for table in tables:
        configs = [json.dumps(config, sort_keys=True) for *_, config in table]
        if len(set(configs)) > 1 and table[0][1].cores:
            copies[tuple(configs)].append(table)
    for own in copies.values():
        if len({machine_of(table[0][1]).architecture for table in own}) == 1:
            yield own[0]


def _of_engines() -> Iterator[Table]:
    for engine in WHEELS:
        for file in sorted((FOLDER / engine).rglob("[EN]=*device_name=*.json")):
            try:
                runs = read_files([file], Given())[0].runs
            except FileError:
                continue
            yield [
                (kernel, run.problem.target, shape, run.config)
                for run in runs
                if not _is_another_launch(run.config)
                for kernel, shape in _in_our_words(run.problem.shape, engine)
            ]


def _is_another_launch(config: Config) -> bool:
    return config.get("USE_TMA") or config.get("SWAP_AB") or config.get("SPLIT_K", 1) > 1


def _in_our_words(named: Shape, engine: str) -> Iterator[tuple[str, Shape]]:
    """Nothing for a kind of weights that the factories do not cover."""
    kind, block = _KINDS.get(named.get("dtype")), named.get("block_k", 0)
    if not kind or (block and not kind.endswith("a8")) or named.get("block_n", 0) != block:
        return
    shape = {"M": named["M"], "N": named["N"], "dtype": kind, "block": block}
    if "K" in named:
        yield "block_scaled", shape | {"K": named["K"]}
        return
    # A table states neither of these, so they are those of the best-known models of its size.
    experts = named["E"]
    chosen = min(experts, 2 if experts <= 16 else 8)
    hidden = 2048 if experts >= 512 else 7168 if experts >= 256 else 4096
    shape |= {"E": experts, "topk": chosen, "H": hidden, "down": named.get("down", False)}
    yield "fused_experts", shape | {"engine": engine}


def _of_mamba() -> Iterator[Table]:
    for file in sorted((FOLDER / "vllm").rglob("headdim=*.json")):
        named, entries = fields_in(file.name), json.loads(file.read_bytes())
        target = cm.Target(named["device_name"].replace("_", " "))
        shape = {name: int(named[name]) for name in ("headdim", "dstate")}
        shape["dtype"] = named["cache_dtype"]
        yield [
            ("state_update", target, shape | {"rows": int(rows)}, config)
            for rows, config in entries.items()
            if rows.isdecimal()
        ]


def _of_gemlite() -> Iterator[Table]:
    for file in sorted((FOLDER / "gemlite/configs").glob("*.json")):
        target = cm.Target(_GEMLITE_GPUS.get(file.stem, file.stem.upper()))
        tables, content = collections.defaultdict(list), json.loads(file.read_bytes())
        for section, kernel in _GEMLITE_KERNELS.items():
            for key, config in content[section].items():
                *sizes, kind = ast.literal_eval(key)
                shape = dict(zip(("M", "N", "K", "group", "packed"), sizes, strict=True))
                if dtype := _GEMLITE_TYPES.get(kind // 100):
                    shape |= {"dtype": dtype, "bits": kind % 100}
                    tables[kernel, kind].append((kernel, target, shape, config))
        yield from tables.values()
