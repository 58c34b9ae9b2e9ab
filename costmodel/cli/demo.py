"""`costmodel demo`."""

import time
from typing import Annotated

import typer

from .common import IsolateOption, StoreOption, progress_bar

_TOTAL_S = 75.0  # for each backend
_ON_A_GPU = ("matmul_cutile", "matmul_cuda", "matmul_triton")


def demo(
    k: Annotated[int, typer.Option(min=1, help="Configs to measure for each shape.")] = 10,
    store: StoreOption = None,
    isolate: IsolateOption = True,
) -> None:
    """Tune a matrix product: on a GPU in each backend that is installed, or else on the CPU."""
    from ..core import display
    from ..errors import SetupError
    from ..targets import Target
    from ..workloads import installed, workload
    from .summary import summary

    out, target, found = display.console(), Target.detect(), []
    for name in _ON_A_GPU if target.kind == "gpu" else _ON_A_GPU[:1]:
        try:
            found.append(installed(name))
        except SetupError as error:
            out.print(f"Leaving out {name}, because {error}")
    if not found:
        out.print("Using a C kernel on the CPU.")
        found, target = [workload("matmul")], Target.detect("cpu")
    for chosen in found:
        deadline, shapes = time.monotonic() + _TOTAL_S, chosen.demo_shapes
        learning = " Each shape learns from those before it." * (len(shapes) > 1)
        out.print(f"Tuning {chosen.name} on {target.name}.{learning}\n")
        for done, shape in enumerate(shapes):
            with progress_bar(out) as bar:
                task = bar.add_task(display.fields(shape), total=k + 1)
                result = chosen.tune(
                    shape,
                    k=k,
                    baseline=chosen.default,
                    store=store,
                    fresh=True,
                    isolate=isolate,
                    budget_s=max(1, deadline - time.monotonic()) / (len(shapes) - done),
                    on_trial=lambda _, task=task: bar.advance(task),
                )
                bar.update(task, total=len(result.trials), completed=len(result.trials))
            out.print(summary(result), "")
    out.print("`costmodel export` prints the stored trials.")
