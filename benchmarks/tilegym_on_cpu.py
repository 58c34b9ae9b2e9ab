"""TileGym's cuTile operators against torch, as an ordinary program for a GPU. Run it as

    CUTILE_RS_AUTOBUILD=0 costmodel run --target H100 benchmarks/tilegym_on_cpu.py [NAME...]

The variable keeps TileGym from starting `cargo build`.
"""

import os
import pkgutil
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

GOAL, TOLERANCE = 30, 5e-3  # the norm of the difference, over that of torch's result
ROWS, WIDTH, HEADS, LENGTH, HEAD = 48, 256, 2, 128, 64


def drawn(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def rms(x: torch.Tensor, weight: Any = None, eps: float = 1e-5) -> torch.Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, eps)


def layer_norm(x: torch.Tensor, *rest: Any) -> torch.Tensor:
    return F.layer_norm(x, x.shape[-1:], *[one for one in rest if one is not None])


def causal(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def windowed(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int) -> torch.Tensor:
    back = (at := torch.arange(LENGTH, device="cuda"))[:, None] - at
    return F.scaled_dot_product_attention(q, k, v, (back >= 0) & (back < window))


def decoded(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, scale=scale, enable_gqa=True)


def latent(q: Any, q_place: Any, kv: Any, k_place: Any, scale: float) -> torch.Tensor:
    return (scale * (q @ kv.mT + q_place @ k_place.mT)).softmax(-1) @ kv


def rotated(q: torch.Tensor, _: Any, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = q.chunk(2, -1)
    return q * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


def poly_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return sum(weight[at] * rms(x ** (3 - at), eps=1e-6) for at in range(3)) + bias


def cases() -> dict[str, tuple[tuple[Any, ...], Callable[..., torch.Tensor]]]:
    """By operator: its arguments, and what torch makes of them."""
    x, y, gain, bias = drawn(ROWS, WIDTH), drawn(ROWS, WIDTH), drawn(WIDTH), drawn(WIDTH)
    qkv = tuple(drawn(1, HEADS, LENGTH, HEAD) for _ in "qkv")
    decoding = drawn(1, 8 * HEADS, 1, HEAD), *qkv[1:], 0.125
    compressed = (
        drawn(1, 16, 128),
        drawn(1, 16, 64),
        drawn(1, LENGTH, 128),
        drawn(1, LENGTH, 64),
        0.1,
    )
    angles = drawn(1, LENGTH, HEAD // 2).repeat(1, 1, 2)
    rope = *qkv[:2], angles.cos(), angles.sin()
    p, q = (one.float().softmax(-1) for one in (x, y))
    labels, square = torch.randint(WIDTH, (ROWS,), device="cuda"), drawn(WIDTH, WIDTH)
    brain = [one.bfloat16() for one in (x, gain, bias)]
    ops = {
        "activation.geglu:geglu": ((x,), lambda x: x[:, :128] * F.gelu(x[:, 128:])),
        "activation.gelu:gelu": ((x,), F.gelu),
        "activation.relu:relu": ((x,), F.relu),
        "attention:tile_fmha": (qkv, causal),
        "attention:tile_fmha_with_backward": (qkv, causal),
        "attention_variant:fmha_variant_cutile": (qkv, causal),
        "attention_varlen:tile_fmha_varlen": (qkv, causal),
        "bmm:bmm": ((drawn(2, 128, 64), drawn(2, 64, 128)), torch.bmm),
        "experimental.swa_attention:tile_swa_attention": ((*qkv, 64), windowed),
        "flash_decode:fmha_decode": (decoding, decoded),
        "gemma_attention:gemma_attention_cutile": (qkv, causal),
        "gemma_attention_decode:gemma_fmha_decode": (decoding, decoded),
        "layer_norm_legacy:layer_norm_legacy": ((x, None, gain, bias, 1e-5), layer_norm),
        "layer_norm_legacy:persistent_layer_norm": ((brain[0], None, *brain[1:], 1e-5), layer_norm),
        "matmul:matmul": ((x, square), torch.matmul),
        "mla_decoding:mla_decoding": (compressed, latent),
        "mla_decoding_split_kv:mla_decoding_split_kv": (compressed, latent),
        "rms_norm:rms_norm": ((x, None, gain, 1e-5), lambda x, _, *rest: rms(x, *rest)),
        "rope:apply_rope_base": (rope, rotated),
        "silu_and_mul:silu_and_mul": ((x,), lambda x: F.silu(x[:, :128]) * x[:, 128:]),
        "softmax:softmax": ((x,), lambda x: x.softmax(-1)),
        "transpose:transpose": ((x,), torch.t),
    }
    liger = {
        "cross_entropy": ((x, labels), F.cross_entropy),
        "dyt": ((x, drawn(1), gain, bias), lambda x, a, g, b: g * (a * x).tanh() + b),
        "fused_add_rms_norm": ((x, y, gain, 1e-5), lambda x, y, *rest: rms(x + y, *rest)),
        "geglu": ((x, y), lambda x, y: F.gelu(x, approximate="tanh") * y),
        "group_norm": (
            (drawn(2, WIDTH, 32), WIDTH, 8, gain, bias),
            lambda x, _, *rest: F.group_norm(x, *rest),
        ),
        "kl_div": ((p.log(), q), lambda p, q: F.kl_div(p, q, reduction="batchmean")),
        "layer_norm": ((x, gain, bias), layer_norm),
        "poly_norm": ((x, drawn(3), drawn(1)), poly_norm),
        "relu_squared": ((x,), lambda x: F.relu(x) ** 2),
        "rms_norm": ((x, gain, 1e-5), rms),
        "rope": (rope, rotated),
        "softmax": ((x,), lambda x: x.softmax(-1)),
        "swiglu": ((x, y), lambda x, y: F.silu(x) * y),
        "tvd": ((p, q), lambda p, q: (p - q).abs().sum() / 2 / ROWS),
    }
    others = {
        "flashinfer.cutile.gemm.gemm_alpha_beta:gemm_alpha_beta": (
            (square, square, torch.zeros_like(square)),
            lambda a, b, _: a @ b.T,
        ),
        "unsloth.cutile.cross_entropy_loss:cross_entropy_loss": (
            (x[None], labels[None]),
            lambda x, labels: F.cross_entropy(x[0], labels[0]),
        ),
        "unsloth.cutile.layernorm:layernorm": ((x, gain, bias, 1e-5), layer_norm),
        "unsloth.cutile.rms_layernorm:rms_layernorm": ((x, gain, 1e-5), rms),
    }
    found = {f"ops.cutile.{name}": case for name, case in ops.items()}
    found |= {f"suites.liger.cutile.{name}:{name}": case for name, case in liger.items()}
    return found | {f"suites.{name}": case for name, case in others.items()}


def error_of(name: str, args: tuple[Any, ...], reference: Callable[..., torch.Tensor]) -> float:
    exact = [a.double() if torch.is_tensor(a) and a.is_floating_point() else a for a in args]
    expected = reference(*exact)
    got = pkgutil.resolve_name(f"tilegym.{name}")(
        *(a.clone() if torch.is_tensor(a) else a for a in args)
    )
    got = got[0] if isinstance(got, tuple) else got
    if not got.is_cuda or got.shape != expected.shape:
        raise ValueError(
            f"it gives {tuple(got.shape)} on {got.device}, not {tuple(expected.shape)}"
        )
    return ((got - expected).norm() / expected.norm()).item()


def main(wanted: list[str]) -> bool:
    torch.manual_seed(0)
    chosen = {n: case for n, case in cases().items() if not wanted or any(w in n for w in wanted)}
    agreeing = 0
    for name, case in chosen.items():
        started = time.monotonic()
        try:
            error = error_of(name, *case)
            outcome, agreeing = f"off by {error:.1e}", agreeing + (error < TOLERANCE)
        except Exception as failure:
            outcome = f"FAILED with {type(failure).__name__}: {failure!s:.300}"
        print(f"{name}: {outcome}, in {time.monotonic() - started:.0f} s", flush=True)
    print(
        f"{agreeing} of {len(chosen)} operators agree with torch on {torch.cuda.get_device_name()}"
    )
    return agreeing >= min(GOAL, len(chosen))


if __name__ == "__main__":
    if os.environ.get("CUTILE_RS_AUTOBUILD") != "0" or not torch.cuda.is_available():
        sys.exit(__doc__)
    sys.exit(not main(sys.argv[1:]))
