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
    """Tune a matrix product on a few shapes: on the GPU if there is one, else on the CPU."""
    from ..errors import SetupError
    from ..report import terminal
    from ..targets import Target
    from ..workloads import workload

    deadline, out = time.monotonic() + _TOTAL_S, terminal.console()
    target = Target.detect()
    try:
        chosen = workload("matmul_cutile" if target.kind == "gpu" else "matmul")
    except SetupError as error:
        out.print(f"Using the CPU, because {error}")
        target, chosen = Target.detect("cpu"), workload("matmul")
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
        out.print(terminal.summary(result))
    out.print("\n`costmodel export` prints the stored trials.")
