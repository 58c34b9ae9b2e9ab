"""`costmodel train`."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.values import counted
from .common import KernelOption, LaunchesOption, StoreOption, TilesOption, read_dataset, tiles_for


def train(
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    store: StoreOption = None,
    kernel: KernelOption = None,
    tiles: TilesOption = None,
    generic_only: Annotated[
        bool, typer.Option(help="Keep only what carries over to other kernels.")
    ] = False,
    gpu_only: Annotated[
        bool, typer.Option(help="The same, and recorded kernels get their stand-ins' structure.")
    ] = False,
    from_scratch: Annotated[
        bool, typer.Option(help="Do not start from the shipped model, as when rebuilding it.")
    ] = False,
    launches: LaunchesOption = None,
) -> None:
    """Fit a model to the stored runs of one kernel or many, for `model=`."""
    from ..model import files
    from ..model.model import Model
    from ..training import train as training
    from ..training.evaluation.stand_ins import described_on_gpus

    out = out.expanduser()
    files.check_replaceable(out)
    data, per_kernel = read_dataset(store, kernel, launches), not (generic_only or gpu_only)
    given = described_on_gpus(data) if gpu_only else data, tiles_for(data, tiles)
    model = training.train(
        Model() if from_scratch else files.DEFAULT, *given, per_kernel=per_kernel
    )
    if not per_kernel and not model.gpu:
        lack = "only runs on a GPU, of code that could be read, carry over to other kernels"
        if from_scratch:
            raise ValueError(f"there is nothing to fit: {lack}")
        print(f"This model will rank as the shipped one does: {lack}.")
    files.save(model, out)
    for name, card in model.card["kernels"].items():
        chosen = f", {card['objective']} objective" if "objective" in card else ""
        runs, problems = counted(card["runs"], "run"), counted(card["problems"], "problem")
        print(f"{name}: {runs} of {problems}{chosen}")
        if scores := card.get("held_out"):
            means = scores["fraction_of_optimum"]
            figures = ", ".join(
                f"top-{k} {mean:.3f} (random {means['random'][k]:.3f})"
                for k, mean in means["costmodel"].items()
            )
            print(f"  held-out {scores['holdout']}: {figures}")
        elif per_kernel:
            print("  no held-out scores: they take timed runs on a second shape or target")
    print(f"wrote {out} ({out.stat().st_size / 1024:,.0f} KiB)")
