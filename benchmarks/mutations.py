"""The bundled kernels with one small fault each, and the data to run them on."""

import functools
import inspect
import linecache
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

import costmodel as cm
from costmodel.workloads import matmul_c

MASK = -1e9
_INNER = r"((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)"  # of a call, with parentheses in it
# Each rule makes a mutant for every place where its pattern occurs.
IN_C = {
    "bounds": [
        (r"; (\w+) < (\w+);", r"; \1 < \2 - 1;"),
        (r"; (\w+) < (\w+);", r"; \1 <= \2;"),
        (r"\(long (\w+) = 0;", r"(long \1 = 1;"),
    ],
    "strides": [
        (r"\* n\b", "* (n - 1)"),
        (r"\* k\b", "* n"),
        (r"\+= ([MNK][CR])\)", r"+= \1 + 1)"),
    ],
    "tails": [
        (r"min\(([A-Z]+), [^()]*\)", r"\1"),
        (r"columns == NR", "1"),
        (r"rows == MR", "1"),
        (r"\* columns\)", "* (columns - 1))"),
    ],
    "initial values": [
        (r"\(vec\)\{0\}", "(vec){0} + 1e-2f"),
        (r"front == 0", "0"),
        (r"front == 0", "1"),
        (r"!is_first_slice", "0"),
        (r"is_first_slice \?", "1 ?"),
        (r"best = x\[i \* n\]", "best = 0"),
        (r"= at;", "= at + (at > 100);"),
    ],
    "accumulation type": [
        (
            r"sum\[i\]\[v\] \+= (row\[i\]\[p\] \* right\[v\]);",
            r"{ typedef int bits __attribute__((vector_size(4 * LANES)));"
            rf" sum[i][v] = (vec)((bits)(sum[i][v] + \1) & -{1 << lost}); }}",
        )
        for lost in (13, 16)
    ],
    "synchronisation": [
        (r"#pragma omp for .*", ""),
        (
            r"(#pragma omp parallel\s*\{)\s*(float \*panels = .*)((?s:.*))free\(panels\);",
            r"\2\n\1\3",
        ),
    ],
}
IN_CUTILE = {
    "bounds": [
        (rf"in range\({_INNER}\)", r"in range(\1 - 1)"),
        (rf"in range\({_INNER}\)", r"in range(1, \1)"),
        (r"< n\b", "< n - 1"),
        (r"< n\b", "<= n"),
    ],
    "strides": [
        (r"ct\.bid\(\d\)", r"(\g<0> // 2 * 2)"),
        (r"(?<=[ (])step(?=[,)])", "(step // 2)"),
        (r"\((row|column), (row|column|step)\)", r"(\2, \1)"),
    ],
    "tails": [
        (rf"ct\.cdiv\({_INNER}, (\w+)\)", r"(\1 // \2)"),
        (r"Mode\.NEG_INF", "Mode.ZERO"),
        (r"Mode\.ZERO", "Mode.NEG_INF"),
        (r"ct\.where\(is_\w+,", "ct.where(True,"),
    ],
    "initial values": [(r"ct\.zeros\(", "ct.ones("), (r"-math\.inf", "0.0"), (r"EPSILON", "1e-3")],
    "accumulation type": [
        (rf"ct\.(mma|sum)\({_INNER}\)", rf"\g<0>.astype(ct.{narrow}).astype(ct.float32)")
        for narrow in ("float16", "bfloat16")
    ],
}
# No bundled kernel has an integer output, so this one runs beside them.
ARGMAX = """
void argmax(const float *x, int *indices, long m, long n) {
    for (long i = 0; i < m; i++) {
        float best = x[i * n];
        long at = 0;
        for (long j = 0; j < n; j++) if (x[i * n + j] > best) best = x[i * n + j], at = j;
        indices[i] = at;
    }
}"""


@dataclass(frozen=True)
class Subject:
    """A bundled kernel. Tiles are given as three numbers, of which it takes what it needs."""

    source: str
    shapes: Callable[[int, int, int], list[tuple[int, ...]]]  # of the inputs, then the output
    exact: Callable[..., np.ndarray]
    mask: Callable[..., None]  # changes the inputs so that parts of the work are masked
    kernel: Callable[..., Any]  # from source, tiles and arrays

    def mutants(self) -> Iterator[tuple[str, str]]:
        return mutants_of(self.source, IN_CUTILE if "ct.kernel" in self.source else IN_C)


def mutants_of(source: str, rules: dict[str, list[tuple[str, str]]]) -> Iterator[tuple[str, str]]:
    for kind, own in rules.items():
        for pattern, replacement in own:
            for found in re.finditer(pattern, source):
                yield (
                    kind,
                    source[: found.start()] + found.expand(replacement) + source[found.end() :],
                )


def subject(name: str) -> Subject:
    def product(m: int, n: int, k: int) -> list[tuple[int, ...]]:
        return [(m, k), (k, n), (m, n)]

    if name == "matmul":
        return Subject(matmul_c.SOURCE, product, np.matmul, _mask_blocks, _c_matmul)
    source = inspect.getsource(import_module(f"costmodel.workloads.{name}").make_kernel)
    shapes, exact, mask = {
        "matmul_cutile": (product, np.matmul, _mask_blocks),
        "softmax": (lambda m, n, _: [(m, n)] * 2, _softmax, _mask_future),
        "layer_norm": (lambda m, n, _: [(m, n), (n,), (n,), (m, n)], _layer_norm, _mask_last),
        "attention": (
            lambda m, n, _: [(2, rows, 32) for rows in (m, n, n, m)],
            lambda q, k, v: _softmax(q @ k.swapaxes(1, 2) / math.sqrt(32)) @ v,
            _mask_last,
        ),
        "transpose": (lambda m, n, _: [(m, n), (n, m)], np.transpose, _mask_future),
    }[name]
    return Subject(source, shapes, exact, mask, functools.partial(_cutile, name))


def drawn(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    values = rng.standard_t(2, shape) if kind == "heavy-tailed" else rng.standard_normal(shape)
    scale = {"sparse": rng.random(shape) < 0.05, "zeros": 0, "tiny": 1e-6}.get(kind, 1)
    return (values * scale).astype(np.float32)


def _c_matmul(source: str, tiles: tuple[int, ...], a: Any, b: Any, out: Any) -> cm.CKernel:
    defines = dict(zip(("MC", "NC", "KC"), tiles, strict=True)) | {"MR": 4, "NV": 1}
    return cm.CKernel(
        source, "matmul", defines=defines, args=(a, b, out, *out.shape, len(b)), outputs=out
    )


def _cutile(name: str, source: str, tiles: tuple[int, ...], *arrays: Any) -> cm.CuTileKernel:
    first, out = arrays[0], arrays[-1]
    rows, args = -(-first.shape[-2] // tiles[0]), arrays
    third = {"matmul_cutile": [tiles[2]], "softmax": [False], "attention": [32]}.get(name, [])
    grid: tuple[int, ...] = (rows,)
    if name == "attention":
        grid, args = (rows, len(first)), (*arrays, math.log2(math.e) / math.sqrt(32))
    elif name in ("matmul_cutile", "transpose"):
        grid = rows, -(-(first if name == "transpose" else out).shape[1] // tiles[1])
    kernel = _compiled(name, source, *tiles[:2], *third)
    return cm.CuTileKernel(kernel, grid=grid, args=args, outputs=out)


@functools.cache
def _compiled(name: str, source: str, *constants: Any) -> Any:
    file = f"<mutant {len(linecache.cache)} of {name}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    names = vars(import_module(f"costmodel.workloads.{name}")) | {"__name__": "__main__"}
    exec(compile(source, file, "exec"), names)
    return names["make_kernel"](*constants)


def _softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight + bias


def _mask_future(x: np.ndarray) -> None:
    x[~np.tri(*x.shape, dtype=bool)] = MASK


def _mask_last(*inputs: np.ndarray) -> None:
    inputs[-1][..., inputs[-1].shape[-1] // 3 :] = MASK


def _mask_blocks(a: np.ndarray, b: np.ndarray) -> None:
    """Four terms of the product add a mask that is causal by blocks."""
    rows, columns = (np.arange(count) * 4 // count for count in (len(a), b.shape[1]))
    for block in range(4):
        a[:, 5 + block], b[5 + block] = MASK * (rows == block), columns > block
