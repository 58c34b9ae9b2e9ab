import pytest

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def wrapped_matmul(
    a, b, c, m, n, k, a0, a1, b0, b1, X: tl.constexpr, Y: tl.constexpr, Z: tl.constexpr
):
    across = tl.cdiv(n, Y)
    rows = tl.program_id(0) // across * X + tl.arange(0, X)
    columns = tl.program_id(0) % across * Y + tl.arange(0, Y)
    depth = tl.arange(0, Z)
    left = a + (rows % m)[:, None] * a0 + depth[None, :] * a1
    right = b + depth[:, None] * b0 + (columns % n)[None, :] * b1
    total = tl.zeros((X, Y), tl.float32)
    for step in range(tl.cdiv(k, Z)):
        one = tl.load(left, depth[None, :] < k - step * Z, 0.0)
        total += tl.dot(one, tl.load(right, depth[:, None] < k - step * Z, 0.0))
        left += Z * a1
        right += Z * b0
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16), inside)


@triton.jit
def described_matmul(a, b, c, m, n, k, X: tl.constexpr, Y: tl.constexpr, Z: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [X, Z])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [Z, Y])
    row, column = tl.program_id(0) * X, tl.program_id(1) * Y
    total = tl.zeros((X, Y), tl.float32)
    for front in tl.range(0, k, Z, num_stages=5):
        total = tl.dot(left.load([row, front]), right.load([front, column]), total)
    out = tl.make_tensor_descriptor(c, [m, n], [n, 1], [X, Y])
    out.store([row, column], total.to(tl.float16))


@triton.jit
def ragged_sum(x, ends, out, TILE: tl.constexpr):
    start, stop = tl.load(ends + tl.program_id(0)), tl.load(ends + tl.program_id(0) + 1)
    total = tl.zeros((TILE,), tl.float32)
    for front in range(start, stop, TILE):
        places = front + tl.arange(0, TILE)
        total += tl.load(x + places, places < stop, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(total))


@triton.jit
def triangle(x, out, TILE: tl.constexpr):
    total = tl.zeros((TILE,), tl.float32)
    for step in range(tl.program_id(0) + 1):
        total += tl.load(x + step * TILE + tl.arange(0, TILE))
    tl.store(out + tl.program_id(0) * TILE + tl.arange(0, TILE), total)


@triton.jit
def persistent(x, out, tiles, TILE: tl.constexpr):
    tile = tl.program_id(0)
    while tile < tiles:
        places = tile * TILE + tl.arange(0, TILE)
        tl.atomic_add(out + places, tl.load(x + places))
        tile += tl.num_programs(0)


@triton.jit
def first_half(x, out, bias, TILE: tl.constexpr):
    if tl.program_id(0) >= tl.num_programs(0) // 2:
        return
    places = tl.program_id(0) * TILE + tl.arange(0, TILE)
    values = tl.load(x + places)
    if bias is not None:
        values += tl.load(bias + places)
    tl.store(out + places, values)


@triton.jit
def irregular(
    x, out, WIDTH: tl.constexpr, TILE: tl.constexpr, PARTS: tl.constexpr, HOW: tl.constexpr
):
    tl.static_assert(TILE != 128)
    total = tl.zeros((TILE * PARTS // 2,), tl.float32)
    for step in range((WIDTH + TILE - 1) // TILE):
        for part in tl.static_range(PARTS):
            total += tl.load(x + (step * PARTS + part) * TILE + tl.arange(0, TILE * PARTS // 2))
    if HOW == "soft":
        total = tl.exp(total)
    if TILE > 32:
        total = total * 2
    tl.store(out + tl.arange(0, TILE * PARTS // 2), total)


@triton.jit
def tapering(x, out, X: tl.constexpr, Y: tl.constexpr, Z: tl.constexpr):
    tl.static_assert(X >= Y)
    tl.static_assert(Y >= Z)
    tl.store(out + tl.arange(0, X), tl.load(x + tl.arange(0, X)))


@triton.jit
def assorted(x, out, n, ACTIVATE: tl.constexpr):
    places = tl.arange(0, 64)
    even, odd = tl.split(tl.reshape(tl.load(x + tl.arange(0, 128)), (64, 2)))
    if tl.program_id(0) < n:
        even += tl.load(x + places)
    counts = tl.zeros((64,), tl.int32)
    for outer in range(64):
        for _ in range(outer):
            counts += tl.load(x + places).to(tl.int32)
    tl.store(out + places, ACTIVATE(even + odd + counts))


@triton.jit
def grouped(pointers, sizes, groups, TILE: tl.constexpr):
    tile, done = tl.program_id(0), 0
    for group in range(groups):
        tiles = tl.cdiv(tl.load(sizes + group), TILE)
        x = tl.load(pointers + group).to(tl.pointer_type(tl.float32))
        while tile >= done and tile < done + tiles:
            tl.store(x + (tile - done) * TILE + tl.arange(0, TILE), 0.0)
            tile += tl.num_programs(0)
        done += tiles


@triton.jit
def plain(values):
    return values


@triton.jit
def soft(values):
    return tl.exp(values)


@triton.jit
def fixed(x, out):
    places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + places, tl.load(x + places))


@triton.jit
def scaled_product(a, b, out, STEPS: tl.constexpr):
    places = tl.arange(0, 64)[:, None] * 256 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(STEPS):
        left, right = tl.load(a + step * 64 + places), tl.load(b + step * 64 + places)
        total = tl.dot(left, right * right, total)
    tl.store(out + places, total.to(tl.float16))


@triton.jit
def host_matmul(a, b, out, k, X: tl.constexpr, Y: tl.constexpr, Z: tl.constexpr):
    row, column = tl.program_id(0) * X, tl.program_id(1) * Y
    total = tl.zeros((X, Y), tl.float32)
    for front in range(0, k, Z):
        total = tl.dot(a.load([row, front]), b.load([front, column]), total)
    out.store([row, column], total.to(tl.float16))


@triton.jit
def flattened(x, out, tiles, steps, TILE: tl.constexpr):
    tile, step = tl.program_id(0) - tl.num_programs(0), -1
    total = tl.zeros((TILE,), tl.float32)
    for _ in range(steps * (tiles // tl.num_programs(0))):
        step = tl.where(step == steps - 1, 0, step + 1)
        if step == 0:
            tile += tl.num_programs(0)
        total += tl.load(x + (tile * steps + step) * TILE + tl.arange(0, TILE))
        if step == steps - 1:
            tl.store(out + tile * TILE + tl.arange(0, TILE), total)
            total = tl.zeros((TILE,), tl.float32)


@triton.jit
def below_the_diagonal(x, out, TILE: tl.constexpr):
    row, column = tl.program_id(0), tl.program_id(1)
    if column <= row:
        places = (row * tl.num_programs(1) + column) * TILE + tl.arange(0, TILE)
        tl.store(out + places, tl.load(x + places))


@triton.jit
def four_sums(a, b, out, k):
    places = tl.arange(0, 128)[:, None] * k + tl.arange(0, 32)[None, :]
    w = tl.zeros((128, 128), tl.float32)
    x, y, z = w, w, w
    for front in range(0, k, 32):
        start = tl.program_id(0) * 256 * k + front
        top, bottom = tl.load(a + start + places), tl.load(a + start + 128 * k + places)
        left, right = tl.load(b + start + places).T, tl.load(b + start + 128 * k + places).T
        w, x = tl.dot(top, left, w), tl.dot(top, right, x)
        y, z = tl.dot(bottom, left, y), tl.dot(bottom, right, z)
    square = tl.program_id(0) * 16384 + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)
    tl.store(out + square, (w * x + y * z).to(tl.float16))


@triton.jit
def specialised_matmul(a, b, out, k, SPECIALISE: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [k, k], [k, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [k, k], [k, 1], [64, 128])
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for front in tl.range(0, k, 64, warp_specialize=SPECIALISE):
        total = tl.dot(left.load([row, front]), right.load([front, column]), total)
    result = tl.make_tensor_descriptor(out, [k, k], [k, 1], [128, 128])
    result.store([row, column], total.to(tl.float16))


@triton.jit
def unpack(words, scales, out, STEPS: tl.constexpr):
    """Eight rows share a word, and a float decides which scale is read."""
    rows, columns = tl.arange(0, 64)[:, None], tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros((64, 32), tl.float32)
    for step in range(STEPS):
        packed = tl.load(words + (8 * step + rows // 8) * 256 + columns)
        total += (packed >> rows % 8 * 4 & 15) * tl.load(scales + (step * 0.5).to(tl.int32))
    tl.store(out + rows * 256 + columns, total)


@triton.jit
def routed(x, owners, used, out, down, across, GROUP: tl.constexpr):
    """As in fused experts: the rows of the grid beyond `used` have no work."""
    band, inside = tl.program_id(0) // (GROUP * across), tl.program_id(0) % (GROUP * across)
    height = min(down - band * GROUP, GROUP)
    row, column = band * GROUP + inside % height, inside // height
    if row >= tl.load(used):
        return
    places = tl.load(owners + row * 128 + tl.arange(0, 128))
    total = tl.zeros((128,), tl.float32)
    for step in range(16):
        total += tl.load(x + places + step) * tl.load(x + column * 128 + step + tl.arange(0, 128))
    tl.store(out + tl.program_id(0) * 128 + tl.arange(0, 128), total)
