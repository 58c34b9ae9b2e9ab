"""`costmodel collect`."""

import collections
from typing import Annotated, Any, Literal

import typer

from .common import IsolateOption, StoreOption, parse_shape, progress_bar


def collect(
    name: Annotated[
        str, typer.Argument(metavar="WORKLOAD", help="A bundled one, or module:function.")
    ],
    limit: Annotated[int, typer.Option(min=1, help="New trials, over all shapes.")] = 500,
    shape: Annotated[
        list[str] | None,
        typer.Option(help="As in m=512,n=64,k=64; may be repeated. By default, the workload's."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu or cuda; by default a GPU if there is one.")
    ] = None,
    engine: Annotated[Literal["local", "ray"], typer.Option(help="Where to measure.")] = "local",
    address: Annotated[
        str | None, typer.Option(help="Of a Ray cluster; by default one is started.")
    ] = None,
    target: Annotated[str | None, typer.Option(help="Only devices of this model.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    store: StoreOption = None,
    isolate: IsolateOption = True,
) -> None:
    """Measure a workload on many shapes, for training. Run again, it goes on where it stopped."""
    from .. import collect as collecting
    from .. import display
    from ..options import Options
    from ..workloads import workload

    chosen, out = workload(name), display.console()
    shapes = (
        [chosen.check_shape(parse_shape(text)) for text in shape or ()] or chosen.shapes or [{}]
    )
    statuses: collections.Counter[str] = collections.Counter()
    with progress_bar(out) as bar:
        task = bar.add_task(name, total=limit)

        def on_trial(shape: Any, trial: Any) -> None:
            statuses[trial.status] += 1
            bar.update(task, advance=1, description=f"{name} {display.fields(shape)}")

        where = {"store": store, "engine": engine, "address": address, "isolate": isolate}
        options = Options.of(k=limit, seed=seed, **where)
        spent = collecting.collect(
            chosen, shapes, options, on_trial=on_trial, device=device, target=target
        )
    by_status = "".join(f", {count:,} {status}" for status, count in statuses.most_common())
    out.print(f"{spent:,} new trials{by_status}")
