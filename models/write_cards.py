"""Write each shipped model's card from what the model file says of itself."""

from costmodel.model import files

BUILT = "\nBuilt with XGBoost {} by `models/rebuild RECORDED_DATA`.\n"
OWN = "The runs are this project's own, from [data/](../data/README.md)."
GPU = """It orders the configs of any GPU kernel by [its structure](../docs/first-use.md), and
foresees failures. [The figures page](../docs/figures.md#first-use) tests how it is made. The runs
of CUDA and OpenCL kernels, whose code cannot be read, teach it only about failures. It gets its
resources from [the model of the compilers](compilers/README.md).

It was trained on these times:

- `matmul`, `unified_attention`, `swiglu` and `swiglu_other`:
  github.com/besteguney/vllm-triton-backend at 7635cd3, a fork of IBM's vllm-triton-backend,
  measured with triton-dejavu (Apache-2.0).
- `Xgemm`, `convolution_kernel` and `dedispersion_kernel`: the FAIR Benchmark Hub for Auto-Tuning,
  by Floris-Jan Willemsen, Rob van Nieuwpoort and Ben van Werkhoven
  (doi 10.5281/zenodo.15364124, MIT).
- `moe_stage1` and `moe_stage2`: `aiter/configs/profile_fmoe.csv` in github.com/ROCm/aiter at
  adcd58c, by AMD (MIT).
- All that are not named here or below: this project's own, from [data/](../data/README.md).

It was also trained on these winners. For them, a "problem" in the table is
[a list of configs round a winner](../docs/training.md#winners), and a "run" is one of its configs.

- `fused_experts`, `block_scaled` and `state_update`: the tables and kernels of vLLM 0.36.0 and
  SGLang 1.0.1, by their contributors (Apache-2.0).
- `fused_experts`: `pipetuning_test/moe_dse/` in github.com/zksainx/pipeweave at 55e0317
  (Apache-2.0).
- `low_bit_*`: the tables and kernels of gemlite 0.6.0, by Hicham Badri of Mobius Labs (Apache-2.0).

The file holds trees only, and none of those timings, tables or kernels."""


def card_for_gpus(card: dict) -> str:
    lines = [
        f"# gpu.zip\n\n{GPU}\n",
        "| Kernel | Runs | Problems | Targets |\n|---|---|---|---|",
    ]
    for kernel, seen in card["kernels"].items():
        targets = ", ".join(seen["targets"])
        lines.append(f"| `{kernel}` | {seen['runs']:,} | {seen['problems']:,} | {targets} |")
    return "\n".join([*lines, BUILT.format(card["xgboost"])])


def card_of(name: str, card: dict) -> str:
    if name == "gpu":
        return card_for_gpus(card)
    about = f"The cost model of the bundled workload `{name}`. {OWN}"
    lines = [
        f"# {name}.zip\n\n{about}\n",
        "Scores are the mean fraction of the optimum with about a fifth of the shapes held out,\n"
        "and in brackets that of random search. The optimum is the best of the recorded configs.\n",
        "| Kernel | Runs | Problems | Targets | Top-1 | Top-3 | Top-5 |\n" + "|---" * 7 + "|",
    ]
    for kernel, seen in card["kernels"].items():
        figures = ["not tested"] * 3
        if scores := seen.get("held_out"):
            ours, random = (scores["fraction_of_optimum"][t] for t in ("costmodel", "random"))
            figures = [f"{ours[k]:.2f} ({random[k]:.2f})" for k in ours]
        cells = [f"`{kernel}`", f"{seen['runs']:,}", str(seen["problems"])]
        lines.append(f"| {' | '.join([*cells, ', '.join(seen['targets']), *figures])} |")
    lines.append(BUILT.format(card["xgboost"]))
    return "\n".join(lines)


if __name__ == "__main__":
    for name, path in files.shipped_paths().items():
        path.with_suffix(".md").write_text(card_of(name, dict(files.load(path).card)))
