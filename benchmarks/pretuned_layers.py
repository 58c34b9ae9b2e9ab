"""Layers of flash-linear-attention and Liger at the sizes of a model with 7 billion parameters.

It is an ordinary program for a GPU, with a forward and a backward pass. `pretuning.py` runs it.
"""

import fla.modules
import fla.ops
import torch
from fla.modules.activations import swiglu
from liger_kernel.transformers.dyt import LigerDyT
from liger_kernel.transformers.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyLoss
from liger_kernel.transformers.rms_norm import LigerRMSNorm
from liger_kernel.transformers.swiglu import LigerSiLUMulFunction
from torch import nn
from torch.nn.functional import logsigmoid

LAYERS, WIDTH, HEADS, INNER, WORDS = 32, 4096, 32, 11008, 32000
BATCH, LENGTH = 4, 4096


class Mixer(nn.Module):
    """Linear attention of one of four kinds, between a short convolution and a gated norm."""

    def __init__(self, kind: int) -> None:
        super().__init__()
        self.kind, self.norm = kind, fla.modules.FusedRMSNormGated(WIDTH // HEADS)
        self.into, self.out = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.rates, self.near = nn.Linear(WIDTH, HEADS), fla.modules.ShortConvolution(WIDTH, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v, gate = self.into(self.near(x)[0]).unflatten(-1, (4, HEADS, -1)).unbind(2)
        rate, decay = self.rates(x).sigmoid(), logsigmoid(self.rates(x).float())
        if self.kind == 0:
            mixed = fla.ops.chunk_gated_delta_rule(
                q, k, v, decay, rate, use_qk_l2norm_in_kernel=True
            )
        elif self.kind == 1:
            mixed = fla.ops.chunk_gla(q, k, v, logsigmoid(gate))
        elif self.kind == 2:
            mixed = fla.ops.chunk_simple_gla(q, k, v, decay)
        else:
            mixed = fla.ops.chunk_delta_rule(q, k, v, rate)
        return self.out(self.norm(mixed[0], gate).flatten(2))


class Block(nn.Module):
    def __init__(self, number: int) -> None:
        super().__init__()
        norms = LigerRMSNorm, fla.modules.RMSNorm, LigerDyT, fla.modules.LayerNorm
        self.first, self.second = (norms[number % 4](WIDTH) for _ in "12")
        self.mixer, self.gated = Mixer(number % 4), (LigerSiLUMulFunction.apply, swiglu)[number % 2]
        self.up, self.down = nn.Linear(WIDTH, 2 * INNER), nn.Linear(INNER, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.mixer(self.first(x))
        return x + self.down(self.gated(*self.up(self.second(x)).chunk(2, -1)))


def main(layers: int = LAYERS) -> torch.Tensor:
    body = nn.Sequential(nn.Embedding(WORDS, WIDTH), *map(Block, range(layers)))
    head = nn.Linear(WIDTH, WORDS, bias=False)
    model = nn.ModuleList([body, head]).to("cuda", torch.bfloat16)
    print(f"{sum(p.numel() for p in model.parameters()) / 1e9:.1f} billion parameters")
    tokens = torch.randint(WORDS, (BATCH, LENGTH), device="cuda")
    loss = LigerFusedLinearCrossEntropyLoss()(
        head.weight, body(tokens).flatten(0, 1), tokens.flatten()
    )
    loss.backward()
    torch.optim.AdamW(model.parameters()).step()
    return loss


if __name__ == "__main__":
    main()
