"""`costmodel demo`."""

import time
from typing import Annotated

import typer

from .common import StoreOption, progress_bar

_TOTAL_S = 75.0


def demo(
    k: Annotated[int, typer.Option(min=1, help="Configs to measure for each shape.")] = 10,
    store: StoreOption = None,
) -> None:
    """Tune a matrix product on a few shapes: in cuTile if that is installed, on a GPU if any."""
    from ..errors import SetupError
    from ..report import terminal
    from ..targets import Target
    from ..workloads import workload
    from .summary import summary

    deadline, out = time.monotonic() + _TOTAL_S, terminal.console()
    try:
        chosen, target = workload("matmul_cutile"), Target.detect()
    except SetupError as error:
        out.print(f"Using a C kernel on the CPU, because {error}")
        chosen, target = workload("matmul"), Target.detect("cpu")
    out.print(f"Tuning {chosen.name} on {target.name}. Each shape learns from those before it.")
    for done, shape in enumerate(chosen.demo_shapes):
        out.print()
        with progress_bar(out) as bar:
            task = bar.add_task(terminal.fields(shape), total=k + 1)
            result = chosen.tune(
                shape,
                k=k,
                baseline=chosen.default,
                store=store,
                fresh=True,
                budget_s=max(1, deadline - time.monotonic()) / (len(chosen.demo_shapes) - done),
                on_trial=lambda _, task=task: bar.advance(task),
            )
        out.print(summary(result))
    out.print("\n`costmodel export` prints the stored trials.")
