"""Every tile operation against NumPy."""

import numpy as np
import pytest

from ..helpers import sweep
from ..tiles import bfloat16, check, evaluate, sample

FLOATS = {np.float16: 1e-3, bfloat16: 8e-3, np.float32: 6e-7, np.float64: 1e-15}
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def compared(x, y):
    return {
        **{"x == y": x == y, "x != y": x != y, "x < y": x < y},
        **{"x <= y": x <= y, "x > y": x > y, "x >= y": x >= y},
        "ct.where(x < y, x, y)": np.where(x < y, x, y),
    }


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_arithmetic_is_exact(dtype):
    x, y = (sample(dtype, 256, seed, edges=True) for seed in (0, 1))
    expected = {
        **{"x + y": x + y, "x - y": x - y, "x * y": x * y, "x / y": x / y, "-x": -x},
        **{"x // y": np.floor(x / y), "abs(x)": abs(x), "ct.sqrt(x)": np.sqrt(x)},
        **{"ct.floor(x)": np.floor(x), "ct.ceil(x)": np.ceil(x), "ct.isnan(x)": np.isnan(x)},
        **{"ct.minimum(x, y)": np.fmin(x, y), "ct.maximum(x, y)": np.fmax(x, y)},
        "ct.maximum(x, y, propagate_nan=True)": np.maximum(x, y),
        "ct.minimum(x, y, propagate_nan=True)": np.minimum(x, y),
        "(x + y) / 3 - 0.25": (x + y) / dtype(3) - dtype(0.25),
    }
    check(expected | compared(x, y), x=x, y=y)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(dtype):
    x, y = (sample(dtype, 256, seed, edges=True) for seed in (0, 1))
    wide, other = x.astype(float), y.astype(float)
    names = ["exp", "exp2", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    expected = {f"ct.{name}(x)": getattr(np, name)(wide) for name in names} | {
        "ct.rsqrt(x)": 1 / np.sqrt(wide),
        "ct.atan2(x, y)": np.arctan2(wide, other),
        "x ** y": wide**other,
        "x ** ct.full((256,), 3, ct.int32)": wide**3,
    }
    check({k: v.astype(dtype) for k, v in expected.items()}, FLOATS[dtype], 1e-44, x=x, y=y)
    x, y, z = (sample(dtype, 256, seed) for seed in (2, 3, 4))
    fused = (x.astype(np.longdouble) * y.astype(float) + z.astype(float)).astype(float)
    check(
        {"x % y": x % y, "x * y + z": fused.astype(dtype)}, 4 * FLOATS[dtype], 1e-16, x=x, y=y, z=z
    )


def test_float32_exponentials_over_their_whole_range():
    x = np.linspace(-160, 135, 2**16, dtype=np.float32)
    expected = {"ct.exp(x)": np.exp(x.astype(float)), "ct.exp2(x)": np.exp2(x.astype(float))}
    check({k: v.astype(np.float32) for k, v in expected.items()}, 2.4e-7, 1.5e-45, x=x)
    tiny = np.float32([1e-40, -1e-40, 1e-30, 1])
    check({"ct.add(x, x, flush_to_zero=True)": np.float32([0, 0, 2e-30, 2])}, x=tiny)


@pytest.mark.parametrize("dtype", sweep(INTEGERS, always=[np.int8, np.int32, np.uint64]))
def test_integer_arithmetic_wraps_and_rounds_as_python_does(dtype):
    x, y = (sample(dtype, 256, seed, edges=True) for seed in (0, 1))
    by, s = np.where(y == 0, dtype(3), y), (np.arange(256) % (8 * x.itemsize)).astype(dtype)
    expected = {
        **{"x + y": x + y, "x - y": x - y, "x * y": x * y, "-x": -x, "abs(x)": abs(x)},
        **{"x // by": x // by, "x % by": x % by, "ct.cdiv(x, by)": x // by + (x % by != 0)},
        **{"x & y": x & y, "x | y": x | y, "x ^ y": x ^ y, "~x": ~x, "x << s": x << s},
        **{"x >> s": x >> s, "min(x, y)": np.minimum(x, y), "max(x, y)": np.maximum(x, y)},
        **{"ct.wrapping_mul(x, y)": x * y, "ct.divmod(x, by)[1]": x % by},
        "ct.where(y == 0, x, x // y)": np.where(y == 0, x, x // by),
    }
    check(expected | compared(x, y), x=x, y=y, by=by, s=s)


def test_bool():
    x, y = sample(bool, 64), sample(bool, 64, 1)
    expected = {"x & y": x & y, "x | y": x | y, "x ^ y": x ^ y, "~x": ~x}
    check(expected | compared(x, y) | {"ct.sum(x, 0)": np.int32(x.sum())}, x=x, y=y)


@pytest.mark.parametrize("source", [bool, *INTEGERS, *FLOATS])
def test_casts(source):
    x, small = sample(source, 128, edges=True), abs(sample(source, 128))
    expected = {}
    for dtype in map(np.dtype, (bool, *INTEGERS, *FLOATS)):
        # Beyond an integer's range, the value of a float is not defined.
        name = "small" if source in FLOATS and dtype.kind in "iu" else "x"
        value = {"x": x, "small": small}[name]
        value = value.astype(float) if source is bfloat16 else value
        expected[f"{name}.astype(ct.{dtype.name.replace('bool', 'bool_')})"] = value.astype(dtype)
    check(expected, x=x, small=small)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_every_16_bit_float_survives_a_copy_and_rounds_to_even(dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    x, name = bits.view(dtype), np.dtype(dtype).name
    between = ((x.astype(float) + np.roll(x, -1).astype(float)) / 2).astype(np.float32)
    expected = {"ct.bitcast(x, ct.uint16)": bits, "x.astype(ct.float32)": x.astype(np.float32)}
    for text, value in (("y", between), ("up", np.nextafter(between, np.float32(np.inf)))):
        expected[f"{text}.astype(ct.{name})"] = value.astype(dtype)
    check(expected, x=x, y=between, up=np.nextafter(between, np.float32(np.inf)))


def test_float64_rounds_once_and_floats_saturate():
    x = np.array([1 + 2**-11 + 2**-40, 1e300, -3.9, np.nan])
    expected = {"x.astype(ct.float16)": np.float16([1 + 2**-10, np.inf, -3.9, np.nan])}
    expected["x.astype(ct.int8)"] = np.int8([1, 127, -3, 0])
    expected["x.astype(ct.tfloat32).astype(ct.float32)"] = expected["x.astype(ct.float16)"].astype(
        "f4"
    )
    check(expected, x=x)


@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_shapes(dtype):
    x, y = sample(dtype, (2, 4, 8)), sample(dtype, (4, 1), 1)
    inserted = x.copy()
    inserted[1:, :, 4:] = x[:1, :, :4]
    expected = {
        "x + y": x + y,
        "x.reshape((16, 4))": x.reshape(16, 4),
        "x.permute((2, 0, 1))": x.transpose(2, 0, 1),
        "x.permute((1, 2, 0)).reshape((8, 8)).transpose()": x.transpose(1, 2, 0).reshape(8, 8).T,
        "ct.expand_dims(y, 1)[None]": y[None, :, None],
        "ct.broadcast_to(y, (2, 4, 2))": np.broadcast_to(y, (2, 4, 2)),
        "ct.extract(x + y, (1, 1, 3), (1, 2, 2))": (x + y)[1:, 2:, 6:],
        "ct.extract(x, (1, 2, 3), (1, 1, 1)).item()": x[1, 2, 3],
        "ct.insert(x, (1, 0, 1), ct.extract(x, (0, 0, 0), (1, 4, 4)))": inserted,
        "ct.cat((x, x + y), 1)": np.concatenate([x, x + y], 1),
        "ct.cat((y, -y), -1)": np.hstack([y, -y]),
        "ct.pack_to_bytes(x)": x.view(np.uint8).ravel(),
        "ct.unpack_from_bytes(ct.pack_to_bytes(x), ct.int32)": x.view(np.int32).ravel(),
        "ct.arange(8, dtype=x.dtype) + ct.ones((2, 8), x.dtype)": np.tile(
            np.arange(1, 9, dtype=dtype), (2, 1)
        ),
        "ct.astile(((1, 2), (3, 4)), dtype=x.dtype)": np.array([[1, 2], [3, 4]], dtype),
    }
    check(expected, x=x, y=y)


@pytest.mark.parametrize(
    ("dtype", "shape"), sweep([np.float32, np.int32, np.float16], [(4, 2, 32), (1, 1024), (8, 1)])
)
def test_reductions_and_scans(dtype, shape):
    x, expected = sample(dtype, shape), {}
    near_one, wide = np.where(x > 0, 1, -1).astype(dtype), x.astype(float)
    for axis in (*range(len(shape)), None, (0, -1)):
        expected[f"ct.sum(x, {axis})"] = wide.sum(axis).astype(dtype)
        expected[f"ct.prod(near_one, {axis})"] = near_one.prod(axis, dtype)
        expected[f"ct.max(x, {axis}, keepdims=True)"] = x.max(axis, keepdims=True)
        expected[f"ct.min(x, {axis})"] = x.min(axis)
    for axis in (*range(len(shape)), None):
        expected[f"ct.argmax(x, {axis})"] = np.int32(x.argmax(axis))
        expected[f"ct.argmin(x, {axis})"] = np.int32(x.argmin(axis))
    for axis in range(len(shape)):
        backwards = np.flip(np.flip(wide, axis).cumsum(axis), axis)
        expected[f"ct.cumsum(x, {axis})"] = wide.cumsum(axis).astype(dtype)
        expected[f"ct.cumsum(x, {axis}, reverse=True)"] = backwards.astype(dtype)
        expected[f"ct.cumprod(near_one, {axis})"] = near_one.cumprod(axis, dtype)
    # A sum over several axes is rounded after each.
    check(
        expected,
        FLOATS.get(dtype, 0),
        0.05 if dtype is np.float16 else 2e-4,
        x=x,
        near_one=near_one,
    )


def test_long_sums_of_16_bit_floats_lose_nothing_however_they_are_written():
    both = "ct.reduce((x, x), 0, lambda a, b, c, d: (a + c, d + b), (0.0, 0.0))[1]"
    texts = ["ct.sum(x)", "ct.reduce(x, 0, lambda a, b: b + a, 0.0)", both]
    check(dict.fromkeys(texts, bfloat16(4096)), x=np.ones(4096, bfloat16))


def test_reductions_pass_over_nan_unless_told():
    x = np.float32([[1, np.nan, 3, 2], [np.nan] * 4])
    expected = {"ct.max(x, 1)": np.float32([3, np.nan]), "ct.argmax(x, 1)": np.int32([2, 0])}
    check(expected | {"ct.min(x, 1, propagate_nan=True)": x.min(1)}, x=x)


def test_custom_combiners_keep_their_order():
    a, b = sample(float, (2, 16)) / 4, sample(float, (2, 16), 1)
    recurrence = b.copy()
    for i in range(1, 16):
        recurrence[:, i] += a[:, i] * recurrence[:, i - 1]
    compose = "lambda a0, b0, a1, b1: (a0 * a1, a1 * b0 + b1), (1.0, 0.0)"
    expected = {f"ct.scan((a, b), 1, {compose})[1]": recurrence}
    expected[f"ct.reduce((a, b), 1, {compose})[1]"] = recurrence[:, -1]
    check(expected, 1e-12, a=a, b=b)


@pytest.mark.parametrize(
    ("dtype", "result", "rtol"),
    [
        *[(np.float32, np.float32, 1e-5), (np.float64, np.float64, 1e-13), (np.int8, np.int32, 0)],
        *[
            (np.float16, np.float32, 1e-5),
            (np.float16, np.float16, 1e-3),
            (bfloat16, np.float32, 1e-5),
        ],
    ],
)
def test_matrix_products(dtype, result, rtol):
    for seed, shapes in enumerate(
        [[(1, 1, 1), (2, 4, 8), (8, 16, 2)], [(16, 256, 32), (64, 32, 4)]]
    ):
        inputs, expected = {}, {}
        for i, (m, n, k) in enumerate(shapes):
            a, b = sample(dtype, (2, m, k), seed), sample(dtype, (k, n), 1 + seed)
            inputs |= {f"a{i}": a, f"b{i}": b, f"c{i}": (c := sample(result, (2, m, n), 2))}
            total = a.astype(float) @ b.astype(float) + c.astype(float)
            expected[f"ct.mma(a{i}, b{i}, c{i})"] = total.astype(result)
        check(expected, rtol, 30 * rtol, **inputs)


def test_matmul_of_vectors_and_transposes():
    a, v = sample(np.float32, (16, 32)), sample(np.float32, 32)
    check({"a @ v": a @ v, "v @ v": v @ v, "a @ a.transpose()": a @ a.T}, 1e-5, 1e-4, a=a, v=v)


def test_anything_else_names_the_operation_and_the_line():
    x, named = np.ones(4, np.float32), " in a reduce function"
    text = "ct.reduce(x, 0, lambda a, b: a + ct.extract(ct.full((2,), b, ct.float32), 0, ()), 0.0)"
    with pytest.raises(NotImplementedError) as raised:
        evaluate({text: x[0]}, x=x)
    assert named in str(raised.value) and f"line 4: ct.store(out0, (0,), {text})" in str(
        raised.value
    )
