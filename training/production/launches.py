"""A factory and a space for each kernel, with the arguments that its package's own tuner gives it.

Parameters that no structure shows are left out of the spaces: the order of gemlite's loads, and
AMD's `kpack`, `matrix_instr_nonkdim` and `waves_per_eu`.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl
from triton import cdiv

import costmodel as cm
from costmodel.options import Factory
from costmodel.targets import machine_of

from .packages import function_in, kernels_in

Shape = Config = Mapping[str, Any]
Axes = dict[str, list[int]]  # the values of each parameter; the space is their product
M, N, K, GROUP = "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M"
WARPS, STAGES = "num_warps", "num_stages"
_LAYERS = "vllm/model_executor/layers/"
_MOE, _MAMBA = _LAYERS + "fused_moe/fused_moe.py", _LAYERS + "mamba/ops/mamba_ssm.py"
_GEMLITE = {
    "low_bit_gemm": ("gemm_kernels", "gemm_INT_kernel"),
    "low_bit_split": ("gemm_splitK_kernels", "gemm_splitK_INT_kernel"),
    "low_bit_gemv": ("gemv_splitK_kernels", "gemv_INT_splitK_kernel"),
    "low_bit_packed_gemv": ("gemv_revsplitK_kernels", "gemv_INT_revsplitK_kernel"),
}


class Arrays:
    """Makes a launch's arrays. These hold no data, apart from the routes of the experts."""

    def new(self, shape: Sequence[int], dtype: str, strides: Sequence[int] | None = None) -> Any:
        return cm.ArraySpec(shape, dtype, strides=strides)

    def holding(self, values: np.ndarray) -> Any:
        return values


class Tunable(NamedTuple):
    family: str  # kernels that are held out together
    factory_for: Callable[[Shape, Arrays], Factory]
    axes_for: Callable[[Shape, cm.Target], Axes]
    default_for: Callable[[Shape, cm.Target], Config]  # what the package uses without a table


def powers(least: int, most: int) -> list[int]:
    return [1 << power for power in range(16) if least <= 1 << power <= most]


def space_of(axes: Axes) -> list[Config]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _is_amd(target: cm.Target) -> bool:
    return not machine_of(target).generation


def _strides(**arrays: tuple[Any, Sequence[str]]) -> dict[str, int]:
    return {
        f"stride_{name}{axis}": stride
        for name, (array, axes) in arrays.items()
        if array is not None
        for axis, stride in zip(axes, array.stride(), strict=False)
    }


def _launcher(kernel: Any, named: Shape, **roles: Any) -> Callable[..., cm.TritonKernel]:
    """Parameters without a value are switched off."""
    parameters = inspect.signature(kernel.fn).parameters
    off = {name: None if name.endswith(("_ptr", "_desc")) else 0 for name in parameters}
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    fixed = off | defaults | dict(named)

    def launch(grid: Any, config: Config, **more: Any) -> cm.TritonKernel:
        args = tuple(map({**fixed, **config, **more}.get, kernel.arg_names))
        options = {name: config[name] for name in (WARPS, STAGES) if name in config}
        return cm.TritonKernel(kernel, grid=grid, args=args, meta=options, **roles)

    return launch


def _experts(shape: Shape, arrays: Arrays) -> Factory:
    """One product of the layer, with tokens routed at random, or to each expert in turn."""
    experts, tokens, chosen, kind = (shape[name] for name in ("E", "M", "topk", "dtype"))
    width, depth = (shape["H"], shape["N"]) if shape["down"] else (2 * shape["N"], shape["H"])
    rows, block, per_input = tokens * chosen, shape["block"], 1 if shape["down"] else chosen
    narrow = "float8_e4m3fn" if kind == "fp8_w8a8" else "int8"
    x = arrays.new((rows // per_input, depth), narrow if kind.endswith("a8") else "bfloat16")
    weights = arrays.new((experts, width, depth), "bfloat16" if kind == "bfloat16" else narrow)
    out, x_scales, scales = arrays.new((rows, width), "bfloat16"), None, None
    if block:
        x_scales = arrays.new((rows // per_input, cdiv(depth, block)), "float32")
        scales = arrays.new((experts, cdiv(width, block), cdiv(depth, block)), "float32")
    elif kind != "bfloat16":
        x_scales, scales = arrays.new((1,), "float32"), arrays.new((experts, width), "float32")
    named = {"a_ptr": x, "b_ptr": weights, "c_ptr": out, "N": width, "K": depth, "SPLIT_K": 1}
    named |= {"a_scale_ptr": x_scales, "b_scale_ptr": scales, "group_n": block, "group_k": block}
    named |= {"num_valid_tokens": rows, "top_k": per_input, "compute_type": tl.bfloat16}
    named |= _strides(a=(x, "mk"), b=(weights, "enk"), c=(out, "mn"), bs=(scales, "enk"))
    named |= _strides(**{"as": (x_scales, "mk")}) | {f"use_{kind}": True}
    files = {"vllm": _MOE, "sglang": "sglang/kernels/ops/moe/fused_moe_triton_kernels.py"}
    launch = _launcher(kernels_in(files[shape["engine"]])["fused_moe_kernel"], named, outputs=out)
    owner = np.random.default_rng(0).random((tokens, experts)).argsort()[:, :chosen].ravel()
    owner = np.arange(rows) % experts if shape.get("even") else owner

    @functools.cache
    def routes(tile: int) -> dict[str, Any]:
        sizes, order = np.bincount(owner, minlength=experts), owner.argsort(kind="stable")
        padded, most = cdiv(sizes, tile) * tile, min(rows + experts * (tile - 1), rows * tile)
        places, shifts = np.full(most, rows), np.cumsum(padded - sizes) - (padded - sizes)
        places[np.arange(rows) + shifts[owner[order]]] = order
        owners = np.searchsorted(padded.cumsum(), range(0, most, tile), "right").clip(
            0, experts - 1
        )
        found = {"sorted_token_ids": places, "expert_ids": owners}
        found["num_tokens_post_padded"] = padded.sum(keepdims=True)
        held = {f"{name}_ptr": arrays.holding(own.astype(np.int32)) for name, own in found.items()}
        return held | {"EM": most}

    def factory(config: Config) -> cm.TritonKernel:
        own = routes(config[M])
        grid = cdiv(own["EM"], config[M]) * cdiv(width, config[N])
        return launch(grid, config, **own, even_Ks=depth % config[K] == 0)

    return factory


def _tiled_axes(shape: Shape, target: cm.Target) -> Axes:
    deepest = shape["block"] or 256
    if _is_amd(target):
        tiles = {M: powers(16, 256), N: powers(16, 256), K: powers(32, deepest)}
        return tiles | {GROUP: [1, 4, 8, 16, 32], WARPS: powers(1, 8), STAGES: [2]}
    tiles = {M: powers(16, 256), N: powers(32, 256), K: powers(min(64, deepest), deepest)}
    return tiles | {GROUP: [1, 16, 32, 64], WARPS: [4, 8], STAGES: [2, 3, 4, 5]}


@functools.cache
def _vllms_default(is_amd: bool) -> Callable[..., Config]:
    platform = SimpleNamespace(is_rocm=lambda: is_amd)
    settings = SimpleNamespace(VLLM_BATCH_INVARIANT=False)
    return function_in(_MOE, "get_default_config", envs=settings, current_platform=platform)


def _experts_default(shape: Shape, target: cm.Target) -> Config:
    given = (shape[name] for name in ("M", "E", "N", "H", "topk", "dtype"))
    return _vllms_default(_is_amd(target))(*given, [shape["block"]] * 2 if shape["block"] else None)


def _block_scaled(shape: Shape, arrays: Arrays) -> Factory:
    m, n, k, block = (shape[name] for name in ("M", "N", "K", "block"))
    narrow = "float8_e4m3fn" if shape["dtype"] == "fp8_w8a8" else "int8"
    a, b, out = (
        arrays.new((m, k), narrow),
        arrays.new((n, k), narrow),
        arrays.new((m, n), "float16"),
    )
    of_a, of_b = (arrays.new((rows, cdiv(k, block)), "float32") for rows in (m, cdiv(n, block)))
    named = {"A": a, "B": b, "C": out, "As": of_a, "Bs": of_b, "M": m, "N": n, "K": k}
    named |= _strides(a=(a, "mk"), b=(b, "nk"), c=(out, "mn"), As_=(of_a, "mk"), Bs_=(of_b, "nk"))
    kernel = kernels_in(_LAYERS + "quantization/utils/fp8_utils.py")["_w8a8_triton_block_scaled_mm"]
    launch = _launcher(kernel, named | {"group_n": block, "group_k": block}, outputs=out)
    return lambda config: launch(cdiv(m, config[M]) * cdiv(n, config[N]), config)


def _block_scaled_default(shape: Shape, _: cm.Target) -> Config:
    return {M: 64, N: shape["block"], K: shape["block"], GROUP: 32, WARPS: 4, STAGES: 2}


def _low_bit(name: str, shape: Shape, arrays: Arrays) -> Factory:
    """Packed weights have a scale and a shift for each group; int8 ones a scale for each column."""
    m, n, k, group, packed = (shape[name] for name in ("M", "N", "K", "group", "packed"))
    is_integer = shape["dtype"] == "int8"
    a, out = arrays.new((m, k), shape["dtype"]), arrays.new((m, n), "float16")
    word = f"int{packed * shape['bits']}"
    b = arrays.new((k // packed, n), word, (n, 1) if packed > 1 else (1, k))
    meta = "float32" if is_integer else "float16"
    scales, zeros = (arrays.new((k // group, n), meta) for _ in range(2))
    named = {"a_ptr": a, "b_ptr": b, "c_ptr": out, "scales_ptr": scales, "zeros_ptr": zeros}
    named |= {"scales_a_ptr": arrays.new((m, 1), meta) if is_integer else None}
    named |= {"M": m, "N": n, "K": k, "W_nbits": shape["bits"], "group_size": group}
    named |= {"unpack_mask": 2 ** shape["bits"] - 1, "elements_per_sample": packed}
    named |= _strides(a=(a, "mk"), b=(b, "kn"), c=(out, "mn"), meta_=(scales, "gn"))
    named |= {"input_dtype": getattr(tl, shape["dtype"]), "output_dtype": tl.float16}
    named |= {"acc_dtype": tl.int32 if is_integer else tl.float32, "meta_dtype": getattr(tl, meta)}
    named |= {"channel_scale_mode": 3 * is_integer, "W_group_mode": 4 * (packed > 1)}
    named |= {"data_contiguous": packed > 1, "use_tma": False, GROUP: 8, "SPLIT_K": 1, M: 1}
    file, function = _GEMLITE[name]
    files = (f"gemlite/triton_kernels/{own}.py" for own in ("utils", file))
    scope = kernels_in(*files, BLOCK_QUANT_SIZE=128)
    scope["swizzle_tile"] = scope["swizzle_tile_v1"]
    launch = _launcher(scope[function], named, outputs=out)

    def factory(config: Config) -> cm.TritonKernel:
        rows, parts = config.get(M, 1), config.get("SPLIT_K", 1)
        parts = cdiv(k, 2 * config[K]) if name == "low_bit_packed_gemv" else parts
        even = {"EVEN_M": m % rows == 0, "EVEN_N": n % config[N] == 0}
        even["EVEN_K"] = k % (config[K] * parts) == 0
        grid = cdiv(m, rows) * cdiv(n, config[N]), parts
        return launch(grid, config, **even, NUM_STAGES=config[STAGES])

    return factory


def _low_bit_axes(name: str, shape: Shape, target: cm.Target) -> Axes:
    """As its pruners leave them."""
    m, group = shape["M"], shape["group"]
    if name == "low_bit_packed_gemv":
        tiles = {N: powers(32, 512), K: powers(8, min(64, group // 2))}
        return tiles | {WARPS: [1, 2, 4], STAGES: [1, 2]}
    if name == "low_bit_gemv":
        return {N: powers(1, 64), K: powers(32, min(4096, group)), WARPS: [4, 8], STAGES: [1, 2]}
    least = 16 if m <= 32 else 32 if m <= 64 else 64
    axes = {M: powers(least, min(256, max(16, 2 * m - 1))), N: powers(32, 512)}
    axes |= {K: powers(32, min(512, group)), WARPS: [4, 8]}
    axes |= {STAGES: [1, 2] if _is_amd(target) else [1, 2, 3, 4, 5]}
    return axes | ({"SPLIT_K": powers(1, 8 if m >= 32 else 16)} if name == "low_bit_split" else {})


def _low_bit_default(name: str, shape: Shape, target: cm.Target) -> Config:
    if name == "low_bit_packed_gemv":
        return {N: 32, K: 16, WARPS: 1, STAGES: 1}
    if name == "low_bit_gemv":
        return {N: 2, K: 2048 if _is_amd(target) else 128, WARPS: 4, STAGES: 2}
    rows, side = 64 if name == "low_bit_gemm" else 16, 64 if _is_amd(target) else 128
    return {M: rows, N: side, K: side, "SPLIT_K": 1, WARPS: 4, STAGES: 2}


def _state_update(shape: Shape, arrays: Arrays) -> Factory:
    """As in Mamba-2, where a head has one step size and one rate of decay."""
    heads, width, states = min(shape["rows"], 128), shape["headdim"], shape["dstate"]
    batch, groups = shape["rows"] // heads, 8
    state = arrays.new((batch, heads, width, states), shape["dtype"])
    x, out = (arrays.new((batch, heads, width), "bfloat16") for _ in range(2))
    b, c = (arrays.new((batch, groups, states), "bfloat16") for _ in range(2))
    named = {"state_ptr": state, "x_ptr": x, "out_ptr": out, "B_ptr": b, "C_ptr": c}
    named |= {"dt_ptr": arrays.new((batch, heads), "bfloat16"), "stride_dt_batch": heads}
    for name in ("dt", "dt_bias", "A", "D"):
        named.setdefault(f"{name}_ptr", arrays.new((heads,), "float32"))
        named[f"stride_{name}_head"] = 1
    axes, grouped = ("batch", "head", "dim", "dstate"), ("batch", "group", "dstate")
    named |= _strides(state_=(state, axes), x_=(x, axes), out_=(out, axes))
    named |= _strides(B_=(b, grouped), C_=(c, grouped)) | {"BLOCK_SIZE_DSTATE": states}
    named |= {"N": batch, "nheads": heads, "dim": width, "dstate": states}
    named |= {"nheads_ngroups_ratio": max(1, heads // groups)}
    named |= dict.fromkeys(["DT_SOFTPLUS", "TIE_HDIM", "HAS_DT_BIAS", "HAS_D"], True)
    scope = kernels_in(_LAYERS + "mamba/ops/triton_helpers.py", _MAMBA)
    launch = _launcher(scope["_selective_scan_update_kernel"], named, outputs=out, inouts=state)
    return lambda config: launch((cdiv(width, config[M]), batch, heads), config)


def _state_update_default(shape: Shape, target: cm.Target) -> Config:
    rule = function_in(_MAMBA, "_get_default_ssm_launch_config")
    chosen = rule(shape["dstate"], 10 <= machine_of(target).generation < 11)
    return dict(zip((M, WARPS), chosen, strict=True))


def _state_update_axes(shape: Shape, _: cm.Target) -> Axes:
    return {M: powers(4, shape["headdim"]), WARPS: powers(1, 8)}


TUNABLES = {
    "fused_experts": Tunable("experts", _experts, _tiled_axes, _experts_default),
    "block_scaled": Tunable("block-scaled", _block_scaled, _tiled_axes, _block_scaled_default),
    "state_update": Tunable(
        "state-update", _state_update, _state_update_axes, _state_update_default
    ),
    **{
        name: Tunable(
            "low-bit-gemv" if "gemv" in name else "low-bit",
            *(functools.partial(own, name) for own in (_low_bit, _low_bit_axes, _low_bit_default)),
        )
        for name in _GEMLITE
    },
}


def default_in(axes: Axes, kernel: str, shape: Shape, target: cm.Target) -> Config:
    """The package's default, moved to the nearest values that the space has."""
    wanted = TUNABLES[kernel].default_for(shape, target)
    return {n: min(own, key=lambda value: abs(value - wanted[n])) for n, own in axes.items()}
