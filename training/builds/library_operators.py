"""Calls of the operators of three libraries, as their users make them.

Each is a function's name and its arguments. A word in capitals is a tensor with a letter for each
axis, and perhaps a dtype after a colon; `Sizes` gives the letters' values. Any other is a literal.
"""

import ast
import pkgutil
from dataclasses import dataclass
from typing import Any

import torch

_ATTENTION = "BHTD BHTD BHTD"
_DELTA = "BTHD BTHD BTHD BTH:float32 BTH"
_TILEGYM = {
    "ops.cutile.activation.geglu:geglu": "TW",
    "ops.cutile.activation.gelu:gelu": "TW",
    "ops.cutile.activation.relu:relu": "TW",
    "ops.cutile.attention:tile_fmha": _ATTENTION,
    "ops.cutile.attention:tile_fmha_with_backward": _ATTENTION,
    "ops.cutile.attention_sink:attention_sink": "BTHGD BTHD BTHD Q",
    "ops.cutile.attention_variant:fmha_variant_cutile": _ATTENTION,
    "ops.cutile.attention_varlen:tile_fmha_varlen": _ATTENTION,
    "ops.cutile.bmm:bmm": "HTW HWT",
    "ops.cutile.chunk_gated_delta_rule:chunk_gated_delta_rule": _DELTA,
    "ops.cutile.recurrent_gated_delta_rule:recurrent_gated_delta_rule": _DELTA,
    "ops.cutile.dropout:dropout": "TW 7",
    "ops.cutile.experimental.swa_attention:tile_swa_attention": f"{_ATTENTION} 256",
    "ops.cutile.flash_decode:fmha_decode": "BQID BHTD BHTD 0.1",
    "ops.cutile.fp8_quantization_matmul:w8a8_block_fp8_matmul": (
        "TW:float8_e4m3fn WW:float8_e4m3fn TS:float32 SS:float32 block_size=[128,128]"
    ),
    "ops.cutile.gemma_attention:gemma_attention_cutile": _ATTENTION,
    "ops.cutile.gemma_attention_decode:gemma_fmha_decode": "BQID BHTD BHTD",
    "ops.cutile.layer_norm_legacy:persistent_layer_norm": "TW None W W 1e-5",
    "ops.cutile.layer_norm_legacy:layer_norm_legacy": "TW None W W 1e-5",
    "ops.cutile.linear_gluact_linear:linear_gluact_linear": "TW TW TW WT",
    "ops.cutile.matmul:matmul": "WW WW",
    "ops.cutile.matmul:matmul ": "WW WW static_persistent=True",
    "ops.cutile.mla:tile_mla": "BHTD BHTD BHTD BHTR BITR True 0.1",
    "ops.cutile.mla_decoding:mla_decoding": "BQD BQR BTD BTR 0.1",
    "ops.cutile.mla_decoding_split_kv:mla_decoding_split_kv": "BQD BQR BTD BTR",
    "ops.cutile.rms_norm:rms_norm": "TW None W 1e-5",
    "ops.cutile.rope:apply_rope_base": "BHTD BHTD BTD BTD",
    "ops.cutile.silu_and_mul:silu_and_mul": "TW",
    "ops.cutile.softmax:softmax": "TW",
    "ops.cutile.softmax:softmax ": "TW use_tma=True",
    "ops.cutile.transpose:transpose": "TW",
    "suites.flashinfer.cutile.gemm.gemm_alpha_beta:gemm_alpha_beta": "WW WW WW",
    "suites.flashinfer.cutile.gemm.masked_bmm:masked_bmm": "HTW HTW H:int32 transpose_b=True",
    "suites.flashinfer.cutile.per_token_group_quant_8bit:per_token_group_quant_8bit": "TW 128",
    "suites.liger.cutile.cross_entropy:cross_entropy": "TW T:int64",
    "suites.liger.cutile.dyt:dyt": "TW I W W",
    "suites.liger.cutile.fused_add_rms_norm:fused_add_rms_norm": "TW TW W",
    "suites.liger.cutile.fused_neighborhood_attention:fused_neighborhood_attention": _ATTENTION,
    "suites.liger.cutile.geglu:geglu": "TW TW",
    "suites.liger.cutile.group_norm:group_norm": "HRT 64 8 R R",
    "suites.liger.cutile.jsd:jsd": "TW TW",
    "suites.liger.cutile.kl_div:kl_div": "TW TW",
    "suites.liger.cutile.layer_norm:layer_norm": "TW W W",
    "suites.liger.cutile.poly_norm:poly_norm": "TW E I",
    "suites.liger.cutile.relu_squared:relu_squared": "TW",
    "suites.liger.cutile.rms_norm:rms_norm": "TW W 1e-5",
    "suites.liger.cutile.rope:rope": "BHTD BHTD BTD BTD",
    "suites.liger.cutile.softmax:softmax": "TW",
    "suites.liger.cutile.swiglu:swiglu": "TW TW",
    "suites.liger.cutile.tvd:tvd": "TW TW",
    "suites.unsloth.cutile.cross_entropy_loss:cross_entropy_loss": "BTW BT:int64",
    "suites.unsloth.cutile.fp8:act_quant": "TW",
    "suites.unsloth.cutile.layernorm:layernorm": "TW W W",
    "suites.unsloth.cutile.rms_layernorm:rms_layernorm": "TW W",
}
_THREE = "BTHD BTHD BTHD"
_FLA = {
    "ops:chunk_simple_gla": f"{_THREE} BTH",
    "ops:chunk_gla": f"{_THREE} BTHD",
    "ops:chunk_delta_rule": f"{_THREE} BTH",
    "ops:chunk_gated_delta_rule": f"{_THREE} BTH BTH",
    "ops:chunk_comba": f"{_THREE} BTHD BTH BTH",
    "ops:chunk_iplr_delta_rule": f"{_THREE} BTHD BTHD",
    "ops:chunk_dplr_delta_rule": f"{_THREE} {_THREE}",
    "ops:chunk_kda": f"{_THREE} BTHD BTH",
    "ops:chunk_rwkv6": f"{_THREE} BTHD HD",
    "ops:chunk_gsa": f"{_THREE} BTHR BTHR",
    "ops:chunk_abc": f"{_THREE} BTHR",
    "ops:fused_chunk_simple_gla": f"{_THREE} BTH",
    "ops:fused_recurrent_gla": f"{_THREE} BTHD",
    "ops:fused_recurrent_rwkv6": f"{_THREE} BTHD HD",
    "ops:fused_recurrent_delta_rule": f"{_THREE} BTH",
    "ops:fused_recurrent_hgrn": "BTW BTW",
    "ops.hgrn:chunk_hgrn": "BTW BTW",
    "ops:parallel_simple_gla": f"{_THREE} BTH",
    "ops:parallel_attn": _THREE,
    "ops:parallel_forgetting_attn": f"{_THREE} BTH",
    "modules.activations:swish": "BTW",
    "modules.activations:logsigmoid": "BTW",
    "modules.activations:swiglu": "BTW BTW",
    "modules.norm.l2norm:l2norm": "BTHD",
    "modules.token_shift:token_shift": "BTW",
    "modules.norm.layernorm:layer_norm": "BTW W W",
    "modules.causal_conv1d:causal_conv1d": "BTW WG W activation='silu'",
}
_LIGER = {
    "cross_entropy:LigerCrossEntropyFunction": "TW T:int64 None",
    "dyt:LigerDyTFunction": "TW I W W",
    "fused_add_rms_norm:LigerFusedAddRMSNormFunction": "TW TW W 1e-5",
    "fused_moe:LigerFusedMoEFunction": "TD HWD HDV TG:int32 TG",
    "fused_neighborhood_attention:LigerFusedNeighborhoodAttentionFunction": _ATTENTION,
    "geglu:LigerGELUMulFunction": "TW TW",
    "group_norm:LigerGroupNormFunction": "HRT R R 64 8 1e-5",
    "jsd:LigerJSDFunction": "TW TW",
    "kl_div:LigerKLDivLossFunction": "TW TW",
    "layer_norm:LigerLayerNormFunction": "TW W W 1e-5",
    "poly_norm:LigerPolyNormFunction": "TW E I",
    "relu_squared:LigerReLUSquaredFunction": "TW",
    "rms_norm:LigerRMSNormFunction": "TW W 1e-5",
    "rope:LigerRopeFunction": "BHTD BHTD BTD BTD",
    "softmax:LigerSoftmaxFunction": "TW",
    "swiglu:LigerSiLUMulFunction": "TW TW",
    "tvd:LigerTVDLossFunction": "TW TW",
}
OPERATORS = {
    "tilegym": [(f"tilegym.{name.strip()}", words) for name, words in _TILEGYM.items()],
    "fla": [(f"fla.{name}", words) for name, words in _FLA.items()],
    "liger": [(f"liger_kernel.ops.{name}.apply", words) for name, words in _LIGER.items()],
}


@dataclass(frozen=True)
class Sizes:
    tokens: int
    head_width: int
    width: int
    dtype: str

    def argument(self, word: str) -> Any:
        axes, _, dtype = word.partition(":")
        if not axes.isupper() or not axes.isalpha():
            return ast.literal_eval(word)
        extents = {"B": 2, "H": 8, "G": 4, "Q": 32, "I": 1, "E": 3, "R": 64, "T": self.tokens}
        extents |= {
            "D": self.head_width,
            "W": self.width,
            "V": self.width // 2,
            "S": self.width // 128,
        }
        shape = [extents[axis] for axis in axes]
        tensor = torch.zeros(shape, dtype=getattr(torch, dtype or self.dtype), device="cuda")
        return tensor.requires_grad_(not dtype)


def call(name: str, words: str, sizes: Sizes) -> None:
    """Forward, and backward if it has that."""
    pairs = [word.rpartition("=")[::2] for word in words.split()]
    keywords = {key: sizes.argument(word) for key, word in pairs if key}
    given = pkgutil.resolve_name(name)(
        *(sizes.argument(w) for key, w in pairs if not key), **keywords
    )
    outputs = [
        one
        for one in (given if isinstance(given, tuple) else [given])
        if getattr(one, "grad_fn", None)
    ]
    if outputs:
        torch.autograd.backward(outputs, list(map(torch.zeros_like, outputs)))
