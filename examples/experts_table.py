"""Make vLLM's or SGLang's table of fused experts for a model and a GPU.

    python examples/experts_table.py config.json --engine vllm --target H100 --out tables

With --target the configs are predicted, and nothing is timed or checked. Without it they are
measured on this machine's GPU. The kernel is read from the engine's installed files, and the engine
is not imported, so `pip install --no-deps vllm` is enough.
"""

import argparse
import ast
import contextlib
import functools
import importlib.util
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

import costmodel as cm

KERNEL_FILES = {
    "vllm": "model_executor/layers/fused_moe/fused_moe.py",
    "sglang": "kernels/ops/moe/fused_moe_triton_kernels.py",
}
TOKENS = [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096]
SPACE = cm.Space(
    BLOCK_SIZE_M=[16, 32, 64, 128, 256],
    BLOCK_SIZE_N=[32, 64, 128, 256],
    BLOCK_SIZE_K=[64, 128, 256],
    GROUP_SIZE_M=[1, 16, 32, 64],
    num_warps=[4, 8],
    num_stages=[2, 3, 4, 5],
)


@functools.cache
def kernel_of(engine: str) -> Any:
    """The engine's `fused_moe_kernel`. Of its file, only the Triton functions are run."""
    if not (spec := importlib.util.find_spec(engine)) or not spec.origin:
        sys.exit(f"error: {engine} is not installed; `pip install --no-deps {engine}` is enough")
    path = Path(spec.origin).parent / KERNEL_FILES[engine]
    module, scope = ast.parse(path.read_bytes()), {"triton": triton, "tl": tl, "__name__": engine}
    module.body = [
        node
        for node in module.body
        if isinstance(node, ast.FunctionDef)
        and "triton.jit" in map(ast.unparse, node.decorator_list)
    ]
    exec(compile(module, path, "exec"), scope)
    return scope["fused_moe_kernel"]


@dataclass(frozen=True)
class Layer:
    """One GPU's share of a layer of experts."""

    experts: int
    chosen: int  # for each token
    hidden: int
    inner: int
    block: tuple[int, ...]  # of weights that share a scale, if they are float8

    @classmethod
    def of(cls, file: Path, ranks: int) -> "Layer":
        about = json.loads(file.read_bytes())
        about |= about.get("text_config", {})

        def entry(*names: str) -> int:
            if not (found := [about[name] for name in names if type(about.get(name)) is int]):
                raise ValueError(f"it has no {' or '.join(names)}, so it is no model of experts")
            return found[0]

        quantised = about.get("quantization_config") or {}
        block = tuple(quantised.get("weight_block_size") or ())
        if quantised and (quantised.get("quant_method") != "fp8" or not block):
            raise ValueError("only 16-bit weights, and float8 ones in blocks, are covered")
        experts = entry("num_local_experts", "n_routed_experts", "num_experts")
        inner = entry("moe_intermediate_size", "intermediate_size")
        if inner % ranks:
            raise ValueError(f"its experts' width of {inner} cannot be split among {ranks} GPUs")
        return cls(
            experts, entry("num_experts_per_tok"), entry("hidden_size"), inner // ranks, block
        )

    def shape(self, tokens: int) -> dict[str, Any]:
        """In the words of `costmodel export`, which names the file by them."""
        shape = {
            "E": self.experts,
            "N": self.inner,
            "M": tokens,
            "H": self.hidden,
            "topk": self.chosen,
        }
        if not self.block:
            return shape
        return shape | {"dtype": "fp8_w8a8", "block_n": self.block[0], "block_k": self.block[1]}


class Product:
    """Rows times their experts' weights. A layer has two, and one config serves both."""

    def __init__(self, layer: Layer, width: int, depth: int, is_first: bool) -> None:
        self.layer, self.rows_per_input = layer, layer.chosen if is_first else 1
        self.weights, self.scales = self.drawn((layer.experts, width, depth), layer.block)

    def drawn(self, shape: tuple[int, ...], block: tuple[int, ...]) -> tuple[Any, Any]:
        values = torch.randn(shape, device="cuda", dtype=torch.bfloat16)
        if not block:
            return values, None
        counts = [*shape[:-2], *map(triton.cdiv, shape[-2:], block)]
        return values.to(torch.float8_e4m3fn), 0.5 + torch.rand(counts, device="cuda")

    def arrays(self, tokens: int) -> tuple[Any, ...]:
        """Its input, the input's scales, and its output."""
        (_, width, depth), rows = self.weights.shape, tokens * self.layer.chosen
        block = self.layer.block and (1, self.layer.block[1])
        out = torch.empty(rows, width, device="cuda", dtype=torch.bfloat16)
        return *self.drawn((rows // self.rows_per_input, depth), block), out

    def launch(self, engine: str, config: Any, routes: Any, arrays: tuple[Any, ...]) -> Any:
        (x, x_scales, out), (rows, owners, used), block = arrays, routes, self.layer.block
        kernel, (_, width, depth) = kernel_of(engine), self.weights.shape
        tile_m, tile_n = config["BLOCK_SIZE_M"], config["BLOCK_SIZE_N"]
        swaps = (
            bool(block) and torch.cuda.get_device_capability() == (9, 0) and tile_m < 64 <= tile_n
        )
        named = {
            **{"a_ptr": x, "b_ptr": self.weights, "c_ptr": out, "N": width, "K": depth},
            **{"sorted_token_ids_ptr": rows, "expert_ids_ptr": owners, "EM": len(rows)},
            **{"num_tokens_post_padded_ptr": used, "num_valid_tokens": len(out)},
            **{"a_scale_ptr": x_scales, "b_scale_ptr": self.scales, "use_fp8_w8a8": bool(block)},
            **dict(zip(("group_n", "group_k"), block, strict=False)),
            **{"top_k": self.rows_per_input, "compute_type": tl.bfloat16, "SPLIT_K": 1},
            **{"even_Ks": depth % config["BLOCK_SIZE_K"] == 0, "swap_ab": swaps, "SWAP_AB": swaps},
            **config,
        }
        axes = {"a": "mk", "b": "enk", "c": "mn", "as": "mk", "bs": "enk"}
        for name, array in zip(axes, (x, self.weights, out, x_scales, self.scales), strict=True):
            for axis, stride in zip(
                axes[name], () if array is None else array.stride(), strict=False
            ):
                named[f"stride_{name}{axis}"] = stride
        # All that the two engines have beyond this is switched off.
        args = tuple(named.get(parameter.name, _off(parameter)) for parameter in kernel.params)
        grid = triton.cdiv(len(rows), tile_m) * triton.cdiv(width, tile_n)
        options = {name: config[name] for name in ("num_warps", "num_stages")}
        return cm.TritonKernel(kernel, grid=grid, args=args, meta=options, outputs=out)

    def expected(self, experts: Any, arrays: tuple[Any, ...]) -> Any:
        x, x_scales, out = arrays
        x = _scaled(x, x_scales, (1, *self.layer.block[1:])).repeat_interleave(
            self.rows_per_input, 0
        )
        answer = torch.empty_like(out)
        for expert in experts.unique().tolist():
            scales = None if self.scales is None else self.scales[expert]
            weights, is_own = (
                _scaled(self.weights[expert], scales, self.layer.block),
                experts == expert,
            )
            answer[is_own] = (x[is_own] @ weights.T).to(out.dtype)
        return answer


def _off(parameter: Any) -> Any:
    if parameter.has_default:
        return parameter.default
    return None if parameter.name.endswith(("_ptr", "_desc")) else 0


def _scaled(values: Any, scales: Any, block: tuple[int, ...]) -> Any:
    if scales is None:
        return values.float()
    spread = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return values.float() * spread[: len(values), : values.shape[1]]


def routes_for(experts: Any, count: int, tile: int) -> tuple[Any, ...]:
    """The rows sorted by expert and padded to whole tiles; each tile's expert; and the total."""
    rows, sizes = len(experts), torch.bincount(experts, minlength=count)
    padded, order = (sizes + tile - 1) // tile * tile, experts.argsort(stable=True)
    shifts = (padded - sizes).cumsum(0) - (padded - sizes)
    most = min(rows + count * (tile - 1), rows * tile)
    places = torch.full((most,), rows, device="cuda")
    places[torch.arange(rows, device="cuda") + shifts[experts[order]]] = order
    starts = torch.arange(0, most, tile, device="cuda")
    owners = torch.searchsorted(padded.cumsum(0), starts, right=True).clamp(max=count - 1)
    return places.int(), owners.int(), padded.sum()[None].int()


def problem(engine: str, products: list[Product], tokens: int) -> tuple[Any, Any]:
    """A factory for this many tokens, which are routed at random, and its reference."""
    layer, draws = products[0].layer, torch.Generator().manual_seed(tokens)
    even = torch.ones(1, layer.experts)
    experts = torch.cat([even.multinomial(layer.chosen, generator=draws)[0] for _ in range(tokens)])
    routes = functools.cache(
        functools.partial(routes_for, experts := experts.cuda(), layer.experts)
    )
    pairs = [(product, product.arrays(tokens)) for product in products]

    def factory(config: Any) -> list[cm.TritonKernel]:
        own = routes(config["BLOCK_SIZE_M"])
        return [product.launch(engine, config, own, arrays) for product, arrays in pairs]

    return factory, lambda: tuple(product.expected(experts, arrays) for product, arrays in pairs)


def products_of(layer: Layer) -> list[Product]:
    sizes = (2 * layer.inner, layer.hidden, True), (layer.hidden, layer.inner, False)
    return [Product(layer, *one) for one in sizes]


def space_for(layer: Layer) -> cm.Space:
    depth = layer.block[1] if layer.block else None
    return SPACE.require(lambda c: not depth or depth >= c.BLOCK_SIZE_K, "a step has one scale")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("config", type=Path, help="the model's config.json")
    parser.add_argument("--engine", choices=list(KERNEL_FILES), default="vllm")
    parser.add_argument("--target", help="a GPU that need not be here, such as H100")
    parser.add_argument("--tp", type=int, default=1, help="GPUs that share each expert")
    parser.add_argument("--tokens", type=int, nargs="+", default=TOKENS)
    parser.add_argument("--tries", type=int, default=8, help="to measure for each count of tokens")
    parser.add_argument("--out", type=Path, default=Path("tables"))
    parser.add_argument("--launches", type=Path, help="with --target, save the launches here")
    given = parser.parse_args()
    if min(given.tp, given.tries, *given.tokens) < 1:
        parser.error("--tp, --tokens and --tries must be at least 1")
    if given.target is None and not torch.cuda.is_available():
        parser.error("there is no GPU to measure on; name one with --target")
    try:
        layer = Layer.of(given.config, given.tp)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        parser.error(f"{given.config}: {error}")
    kernel_of(given.engine)
    export = [sys.executable, "-m", "costmodel", "export", "--kernel", "fused_moe"]
    export += ["--format", given.engine, "--out", given.out]
    with contextlib.ExitStack() as stack:
        if given.target is not None:
            export += ["--winners", winners := given.out / "predicted" / f"{given.engine}.json"]
            try:
                stack.enter_context(cm.pretune(given.target, out=winners, launches=given.launches))
            except ValueError as error:
                parser.error(str(error))
        products = products_of(layer)
        for tokens in given.tokens:
            factory, reference = problem(given.engine, products, tokens)
            how = {"name": "fused_moe", "shape": layer.shape(tokens), "k": given.tries}
            if given.target is not None:
                cm.autotune(space_for(layer), **how)(factory)()
                continue
            how |= {"reference": reference, "isolate": False, "rtol": 0.02}
            best = cm.rank_then_measure(factory, space_for(layer), **how).best
            print(f"{tokens} tokens: {best.seconds * 1e6:.1f} us with {best.config}", flush=True)
    sys.exit(subprocess.call(export))


if __name__ == "__main__":
    main()
