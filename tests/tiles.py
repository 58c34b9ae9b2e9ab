"""Running tile expressions on the CPU."""

import itertools
import linecache
import math

import ml_dtypes
import numpy as np
import pytest

import costmodel as cm

ct = pytest.importorskip("cuda.tile")
bfloat16 = ml_dtypes.bfloat16
_cells = itertools.count()


def kernel_from(text):
    """The kernel `k` in this text, which is in no file, like a notebook's cell."""
    name, scope = f"<cell {next(_cells)}>", {"ct": ct, "math": math}
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    exec(compile(text, name, "exec"), scope)
    return scope["k"]


def evaluate(expected, **inputs):
    """Each expression on whole arrays as tiles, into an array like the one that it is mapped to."""
    expected = {text: np.asarray(value) for text, value in expected.items()}
    outputs = [np.zeros(value.shape or 1, value.dtype) for value in expected.values()]
    names = [f"{name}_" for name in inputs] + [f"out{i}" for i in range(len(outputs))]
    lines = [f"{n} = ct.load({n}_, {(0,) * a.ndim}, {a.shape})" for n, a in inputs.items()]
    for i, (text, out) in enumerate(zip(expected, outputs, strict=True)):
        lines.append(f"ct.store(out{i}, {(0,) * out.ndim}, {text})")
    body = "".join(f"    {line}\n" for line in lines)
    kernel = kernel_from(f"@ct.kernel\ndef k({', '.join(names)}):\n{body}")
    cm.launch(1, kernel, (*inputs.values(), *outputs))
    return outputs


def check(expected, rtol=0.0, atol=0.0, **inputs):
    for (text, value), got in zip(expected.items(), evaluate(expected, **inputs), strict=True):
        wanted = np.asarray(value).reshape(got.shape)
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted, text)
        else:
            np.testing.assert_allclose(
                got.astype(float), wanted.astype(float), rtol, atol, True, text
            )


def sample(dtype, shape, seed=0, *, edges=False):
    """With `edges`, the start is the type's most awkward values."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.integers(max(low, -100), 100, shape).astype(dtype)
        awkward = [low, high, 0, 1, max(low, -1), low + 1, high - 1, 2]
    else:
        info = ml_dtypes.finfo(dtype)
        values = (3 * rng.standard_normal(shape)).astype(dtype)
        awkward = [np.nan, np.inf, -np.inf, 0, -0.0, info.max, info.smallest_subnormal, -1]
    if edges:
        pairs = np.array(awkward, dtype)
        values.flat[:64] = np.repeat(pairs, 8) if seed % 2 else np.tile(pairs, 8)
    return values
