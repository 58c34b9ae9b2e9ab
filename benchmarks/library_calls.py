"""Calls of flash-linear-attention and Liger as users make them, forward and backward."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import torch

# A letter for each argument: see `Inputs`.
_FLA = {
    "ops:chunk_simple_gla": "uuxh",
    "ops:chunk_gla": "uuxg",
    "ops:chunk_delta_rule": "uuxb",
    "ops:chunk_gated_delta_rule": "uuxhb",
    "ops:chunk_comba": "uuxuhb",
    "ops:chunk_iplr_delta_rule": "uuxss",
    "ops:chunk_rwkv6": "uuxgw",
    "ops:chunk_gsa": "uuxxg",
    "ops:fused_chunk_simple_gla": "uuxh",
    "ops:fused_recurrent_gla": "uuxg",
    "ops:fused_recurrent_hgrn": "fl",
    "ops:parallel_simple_gla": "uuxh",
    "modules.activations:swish": "f",
    "modules.activations:sigmoid": "f",
    "modules.activations:logsigmoid": "f",
    "modules.activations:swiglu": "ff",
    "modules.norm.l2norm:l2norm": "x",
    "modules.token_shift:token_shift": "f",
}


class Inputs:
    """Seeded tensors of `length` tokens, `heads` heads and `width` features."""

    def __init__(self, device: str, length: int, heads: int, width: int) -> None:
        self.device, self.shape = device, (1, length, heads, width)
        self.dtype = torch.float16 if device == "cpu" else torch.bfloat16
        self._generator, self.leaves = torch.Generator().manual_seed(0), list[torch.Tensor]()

    def drawn(self, *shape: int, change: Callable[[Any], Any] = lambda x: x) -> torch.Tensor:
        values = change(torch.randn(shape, generator=self._generator))
        self.leaves.append(values.to(self.device, self.dtype).requires_grad_())
        return self.leaves[-1]

    def of(self, letter: str) -> torch.Tensor:
        _, length, heads, width = full = self.shape
        flat, unit = (
            (1, length, heads * width),
            functools.partial(torch.nn.functional.normalize, dim=-1),
        )

        def decay(x: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.logsigmoid(x) / 16

        shape, change = {
            "x": (full, torch.clone),  # values
            "u": (full, unit),  # queries and keys
            "s": (full, lambda x: unit(x) / 4),  # a small update of the state
            "g": (full, decay),  # a decay for each feature
            "h": (full[:3], decay),  # a decay for each head
            "b": (full[:3], torch.sigmoid),  # a rate for each head
            "w": (full[2:], torch.clone),  # a weight
            "f": (flat, torch.clone),  # values with no heads
            "l": (flat, decay),  # their decay
        }[letter]
        return self.drawn(*shape, change=change)


def _fla(name: str, letters: str, inputs: Inputs) -> Any:
    return pkgutil.resolve_name(f"fla.{name}")(*map(inputs.of, letters))


def _norm(name: str, inputs: Inputs) -> Any:
    size = inputs.shape[2] * inputs.shape[3]
    module = pkgutil.resolve_name(f"fla.modules:{name}")(size).to(inputs.device, inputs.dtype)
    return module(*(inputs.of("f") for _ in range(1 + ("Gated" in name))))


def _convolution(inputs: Inputs) -> Any:
    x = inputs.of("f")
    convolve = pkgutil.resolve_name("fla.modules.causal_conv1d:causal_conv1d")
    return convolve(x, inputs.drawn(x.shape[-1], 4), inputs.drawn(x.shape[-1]), activation="silu")


def _rotary(inputs: Inputs) -> Any:
    module = pkgutil.resolve_name("fla.modules:RotaryEmbedding")(inputs.shape[3])
    return module.to(inputs.device)(inputs.of("x"), inputs.of("x"))


def _liger(name: str) -> Any:
    return pkgutil.resolve_name(f"liger_kernel.ops.{name}").apply


def _dyt(inputs: Inputs) -> Any:
    x, width = inputs.drawn(inputs.shape[1], 2500), 2500
    return _liger("dyt:LigerDyTFunction")(
        x, inputs.drawn(1), inputs.drawn(width), inputs.drawn(width)
    )


def _experts(inputs: Inputs) -> Any:
    tokens, size, inner, experts = inputs.shape[1], 160, 144, 3
    x, up = (
        inputs.drawn(tokens, size),
        inputs.drawn(experts, 2 * inner, size, change=lambda x: x / 12),
    )
    down = inputs.drawn(experts, size, inner, change=lambda x: x / 12)
    chosen = (torch.arange(tokens)[:, None] + torch.arange(2)).remainder(experts).int()
    weights = inputs.drawn(tokens, 2, change=torch.sigmoid)
    return _liger("fused_moe:LigerFusedMoEFunction")(x, up, down, chosen.to(x.device), weights)


CALLS: dict[str, Callable[[Inputs], Any]] = {
    **{name.partition(":")[2]: functools.partial(_fla, name, own) for name, own in _FLA.items()},
    **{name: functools.partial(_norm, name) for name in ("LayerNorm", "FusedRMSNormGated")},
    "causal_conv1d": _convolution,
    "rotary": _rotary,
    "dyt": _dyt,
    "fused_moe": _experts,
}


def run(name: str, inputs: Inputs) -> list[torch.Tensor]:
    """Its output, and then the gradients of its inputs."""
    given = CALLS[name](inputs)
    output, leaves = given[0] if isinstance(given, tuple) else given, inputs.leaves[:]
    try:
        found = torch.autograd.grad(output, leaves, inputs.drawn(*output.shape), allow_unused=True)
    except NotImplementedError:  # it has only a forward pass
        found = ()
    except RuntimeError as error:
        if "upgrade Triton" not in str(error):  # fla refuses some backward passes on an older one
            raise
        found = ()
    return [output.detach(), *(gradient for gradient in found if gradient is not None)]
