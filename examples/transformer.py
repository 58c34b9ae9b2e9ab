"""A transformer block whose RMSNorm has a tuned forward and backward, on sequences of any length.

The kernels are cuTile's, so they run on a GPU if torch has one, and else on the CPU.
"""

import cuda.tile as ct
import torch

import costmodel as cm

WIDTH, HEADS, LONGEST, EPSILON = 64, 4, 8, 1e-6
ROWS = cm.Space(rows=[1, 4, 16])


@ct.kernel
def normalise(x, weight, out, rows: ct.Constant[int]):
    tile = ct.load(x, (ct.bid(0), 0), (rows, WIDTH), padding_mode=ct.PaddingMode.ZERO)
    scale = ct.rsqrt(ct.sum(tile * tile, 1, keepdims=True) / WIDTH + EPSILON)
    ct.store(out, (ct.bid(0), 0), tile * scale * ct.load(weight, 0, WIDTH))


@ct.kernel
def differentiate(grad, x, weight, grad_x, grad_weight, rows: ct.Constant[int]):
    tile = ct.load(x, (ct.bid(0), 0), (rows, WIDTH), padding_mode=ct.PaddingMode.ZERO)
    outer = ct.load(grad, (ct.bid(0), 0), (rows, WIDTH), padding_mode=ct.PaddingMode.ZERO)
    scale = ct.rsqrt(ct.sum(tile * tile, 1, keepdims=True) / WIDTH + EPSILON)
    normal, inner = tile * scale, outer * ct.load(weight, 0, WIDTH)
    along = ct.sum(inner * normal, 1, keepdims=True) / WIDTH
    ct.store(grad_x, (ct.bid(0), 0), (inner - normal * along) * scale)
    ct.atomic_add(grad_weight, ct.arange(WIDTH, dtype=ct.int32), ct.sum(outer * normal, 0))


def plain_norm(x, weight):
    return torch.nn.functional.rms_norm(x, [WIDTH], weight, EPSILON)


@cm.autotune(ROWS, dynamic={"x": 0}, reference=plain_norm)
def forward(config, x, weight):
    out, grid = torch.empty_like(x), ct.cdiv(len(x), config.rows)
    return cm.CuTileKernel(normalise, grid=grid, args=(x, weight, out, config.rows), returns=out)


@cm.autotune(ROWS, dynamic={"grad": 0, "x": 0})
def backward(config, grad, x, weight):
    grads, grid = (torch.empty_like(x), torch.empty_like(weight)), ct.cdiv(len(x), config.rows)
    args = grad, x, weight, *grads, config.rows
    return cm.CuTileKernel(differentiate, grid=grid, args=args, zeroed=grads[1], returns=grads)


# As custom operators, they can be part of one graph under torch.compile.
@torch.library.custom_op("example::norm", mutates_args=())
def norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return forward(x.contiguous(), weight)


@torch.library.custom_op("example::norm_backward", mutates_args=())
def norm_backward(
    grad: torch.Tensor, x: torch.Tensor, weight: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    return backward(grad.contiguous(), x.contiguous(), weight)


norm.register_fake(lambda x, weight: x.new_empty(x.shape))
norm_backward.register_fake(lambda _, x, weight: (x.new_empty(x.shape), torch.empty_like(weight)))
norm.register_autograd(
    lambda ctx, grad: norm_backward(grad, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(1 + 0.1 * torch.randn(2, WIDTH))
        self.project, self.mix = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x, norm=norm):
        heads = self.project(norm(x, self.weights[0])).view(len(x), 3, HEADS, -1)
        attended = torch.nn.functional.scaled_dot_product_attention(
            *heads.permute(1, 2, 0, 3), is_causal=True
        )
        x = x + self.mix(attended.transpose(0, 1).flatten(1))
        return x + self.down(self.up(norm(x, self.weights[1])).relu())


def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    block, (sample, grad) = Block().to(device), torch.randn(2, LONGEST, WIDTH, device=device)
    weight, lengths = block.weights[0].detach(), range(LONGEST, LONGEST // 2, -1)
    forward.prepare((sample[:n], weight) for n in lengths)
    backward.prepare((grad[:n], sample[:n], weight) for n in lengths)

    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (5, 6, 7):
        x = torch.randn(length, WIDTH, device=device, requires_grad=True)
        wrt = [x, *block.parameters()]
        ours, plain = compiled(x), block(x, plain_norm)
        grads = (torch.autograd.grad(y.square().sum(), wrt) for y in (ours, plain))
        torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)
        print(f"{length} tokens: {forward.explain(x, weight)}")
    print("The block's outputs and gradients are torch's own.")


if __name__ == "__main__":
    main()
