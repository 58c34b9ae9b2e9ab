"""A small transformer whose products, norms and attention are autotuned Triton kernels."""

import torch
import triton
import triton.language as tl
from torch import nn

import costmodel as cm

WIDTH, HEAD = 256, 64
# The last needs more shared memory than an A100 or an H100 has.
TILES = [(32, 32, 32, 2), (64, 64, 32, 3), (256, 256, 128, 5)]
PRODUCTS = [triton.Config({"BM": m, "BN": n, "BK": k}, num_stages=s) for m, n, k, s in TILES]


@triton.autotune(PRODUCTS, key=["M", "N", "K"])
@triton.jit
def product(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns, steps = tl.program_id(1) * BN + tl.arange(0, BN), tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for at in range(0, K, BK):
        left = tl.load(a + rows * K + at + steps, rows < M)
        total += tl.dot(left, tl.load(b + (at + steps[:, None]) * N + columns))
    tl.store(out + rows * N + columns, total.to(tl.float16), rows < M)


@cm.triton_autotune([triton.Config({}, num_warps=warps) for warps in (1, 4)], key=["N"])
@triton.heuristics({"N": lambda args: args["x"].shape[-1]})
@triton.jit
def normalise(x, out, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + at).to(tl.float32)
    tl.store(out + at, row * tl.rsqrt(tl.sum(row * row) / N + 1e-6))


@triton.autotune([triton.Config({"B": rows}) for rows in (16, 32)], key=["T"])
@triton.jit
def attend(qkv, out, T, B: tl.constexpr, D: tl.constexpr, W: tl.constexpr):
    rows, columns = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * D + tl.arange(0, D)
    queries = tl.load(qkv + rows[:, None] * 3 * W + columns)
    total, mixed = tl.zeros((B,), tl.float32), tl.zeros((B, D), tl.float32)
    for start in range(0, T, B):
        keys = qkv + (start + tl.arange(0, B))[:, None] * 3 * W + W + columns
        weights = tl.exp(tl.dot(queries, tl.load(keys).T) / D)
        total += tl.sum(weights, 1)
        mixed += tl.dot(weights.to(tl.float16), tl.load(keys + W))
    tl.store(out + rows[:, None] * W + columns, mixed / total[:, None])


def times(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, device=a.device, dtype=a.dtype)
    product[lambda meta: (triton.cdiv(m, meta["BM"]), n // meta["BN"])](a, b, out, m, n, k)
    return out


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return times(x, weight)

    @staticmethod
    def backward(context, grad):
        x, weight = context.saved_tensors
        return times(grad.contiguous(), weight.T.contiguous()), times(x.T.contiguous(), grad)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(1000, WIDTH)
        self.into = nn.Parameter(torch.randn(WIDTH, 3 * WIDTH))
        self.out = nn.Parameter(torch.randn(WIDTH, WIDTH))

    def forward(self, tokens):
        x, length = self.words(tokens), len(tokens)
        normal, mixed = torch.empty_like(x), torch.empty_like(x)
        normalise[(length,)](x, normal)
        grid = lambda meta: (length // meta["B"], WIDTH // HEAD)  # noqa: E731
        attend[grid](times(normal, self.into), mixed, length, D=HEAD, W=WIDTH)
        return Product.apply(x + mixed, self.out)


def step(device, length=512):
    model = Transformer().to(device, torch.float16)
    out = model(torch.randint(1000, (length,), device=device))
    out.backward(torch.ones_like(out))
    return model


if __name__ == "__main__":
    step("cuda")
    print("ran on", torch.cuda.get_device_name())
