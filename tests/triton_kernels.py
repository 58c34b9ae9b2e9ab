import triton
import triton.language as tl


@triton.jit
def doubled(values, FAULT: tl.constexpr):
    return values * (3 if FAULT == 1 else 2) + 0 * tl.sum(values)


@triton.jit
def twice(x, out, FAULT: tl.constexpr):
    i = tl.arange(0, 1024)
    values = doubled(tl.load(x + i), FAULT)
    if FAULT != 2:
        tl.store(out + i, values)
    if FAULT == 3:
        tl.store(out + 1024 + i, values)
    if FAULT == 4:
        tl.store(x + i, values)
    if FAULT == 5:
        tl.store(out + (1 << 40) + i, values)
    if FAULT == 6:
        while tl.atomic_add(x, 0.0) > 0:
            pass


@triton.jit
def square(x, out, HOW: tl.constexpr):
    i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + i, tl.dot(tl.load(x + i), tl.load(x + i), input_precision=HOW))
