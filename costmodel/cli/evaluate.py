"""`costmodel evaluate`."""

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..core.values import counted
from ..report.plot import check_image_path, plot_curves
from .common import LaunchesOption, StoreOption, TilesOption, read_dataset, tiles_for

if TYPE_CHECKING:
    from ..model.dataset import Dataset
    from ..model.model import Model

_STATISTICS = {"mean": "mean", "p5": "5th percentile", "worst": "worst"}


def evaluate(
    holdout: Annotated[
        Literal["shape", "largest", "target", "kernel", "both"],
        typer.Option(help="What is kept unseen. 'both' is a kernel and a GPU, with --first-use."),
    ] = "shape",
    store: StoreOption = None,
    kernel: Annotated[str | None, typer.Option(help="Test only on this kernel.")] = None,
    k: Annotated[int, typer.Option(min=1, max=1000, help="Tries in each search.")] = 20,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Searches of each problem.")] = 1,
    batch: Annotated[int, typer.Option(min=1, help="Configs in each ask.")] = 1,
    noise: Annotated[
        float, typer.Option(min=0, max=10, help="Slow each time at random, by this on average.")
    ] = 0.0,
    by: Annotated[str, typer.Option(help="What tells shapes apart, as in m,k,n.")] = "",
    history: Annotated[
        Literal["true", "none", "backwards", "shuffled"],
        typer.Option(help="Withhold or spoil the runs that are learned from."),
    ] = "true",
    objective: Literal["regression", "ranking"] = "regression",
    model: Annotated[
        str | None, typer.Option(help="With --holdout kernel: a model file, or 'shipped'.")
    ] = None,
    tiles: TilesOption = None,
    goal: Annotated[float, typer.Option(min=0, max=1, help="For the recommended k.")] = 0.98,
    plot: Annotated[Path | None, typer.Option(help="Draw the curves in this image.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    first_use: Annotated[
        bool, typer.Option(help="Pretrain on the rest, and search as a user with no runs would.")
    ] = False,
    target: Annotated[str | None, typer.Option(help="Test only on this device.")] = None,
    least_configs: Annotated[
        int, typer.Option(min=0, help="Test only on problems where so many configs work.")
    ] = 0,
    launches: LaunchesOption = None,
) -> None:
    """Replay searches on stored runs that the ranker has not seen, beside two baselines."""
    from ..training.evaluation.searches import Protocol, search_held_out
    from ..training.evaluation.stand_ins import described_on_gpus
    from ..training.evaluation.summary import report_on

    if plot:
        check_image_path(plot)
    if math.isnan(noise + goal):
        raise ValueError("--noise and --goal must be numbers")
    if model and holdout != "kernel":
        raise ValueError("--model needs --holdout kernel; the others fit a model of their own")
    if holdout == "both" and not first_use:
        raise ValueError("--holdout both needs --first-use")
    if first_use and (history != "true" or tiles or objective != "regression"):
        raise ValueError("--history, --tiles and --objective do not apply with --first-use")
    is_one_of_many = bool(kernel and not model)
    data = read_dataset(store, kernel, None if is_one_of_many else launches)
    data = read_dataset(store, None, launches) if is_one_of_many else data
    declared = tiles_for(data, tiles)
    data = described_on_gpus(data) if first_use else data
    tested = data.where(lambda problem: kernel in (None, problem.kernel))
    protocol = Protocol(
        *(k, seeds, batch, noise, history, objective, declared),
        model=_stranger_to(tested, model, first_use) if model else None,
        jobs=os.cpu_count() or 1,
        least_configs=least_configs,
        target=target,
        first_use=first_use,
    )
    results = search_held_out(data, tested, holdout, by.replace(",", " ").split(), protocol)
    report = report_on(results, holdout, protocol, goal)
    if as_json:
        print(json.dumps(report))
    else:
        _show(report)
    if plot:
        panels = {
            _STATISTICS[key]: {tuner: curve[key] for tuner, curve in report["tuners"].items()}
            for key in ("mean", "p5")
        }
        plot_curves(plot, _title(report), range(1, k + 1), panels)


def _stranger_to(tested: "Dataset", choice: str, first_use: bool) -> "Model":
    """The chosen model, which is refused if it saw one of the tested kernels."""
    from ..model import files

    model = files.DEFAULT if choice == "shipped" else files.load(Path(choice))
    if first_use and not model.pretrained:
        raise ValueError(f"{choice} has no model for GPUs; `train --gpu-only` makes one")
    cards = [model.card]
    if choice == "shipped" or (model.shipped and len(tested.described)):
        cards += [files.cached(path).card for path in files.shipped_paths().values()]
    for name, own in tested.kernels.items():
        for seen, card in (pair for one in cards for pair in one.get("kernels", {}).items()):
            if seen == name or own.may_be_of(card["parameters"]):
                alias = "" if seen == name else f" as {seen!r}"
                raise ValueError(f"the model saw {name!r}{alias}, so that kernel is no test of it")
    return dataclasses.replace(model, kernels={})


def _title(report: dict[str, Any]) -> str:
    spoilt = "" if report["history"] == "true" else f", history: {report['history']}"
    noisy = f", noise: {report['noise']:g}" if report["noise"] else ""
    return f"Held out: {report['holdout']}, {counted(report['problems'], 'problem')}{spoilt}{noisy}"


def _show(report: dict[str, Any]) -> None:
    from ..core import display
    from ..training.evaluation.summary import marks

    out, table = display.console(), display.table("k", *report["tuners"])
    headroom, bounds = report["headroom"], display.table("k", "Median headroom", "Held")
    for k in marks(report["k"][-1]):
        curves = report["tuners"].values()
        table.add_row(
            str(k), *(" ".join(f"{c[s][k - 1]:.4f}" for s in _STATISTICS) for c in curves)
        )
        if (held := headroom["held_by_k"][k - 1]) is not None:
            bounds.add_row(str(k), f"{headroom['median_by_k'][k - 1]:.3f}", f"{held:.1%}")
    out.print(_title(report))
    out.print(f"Fraction of the optimum after k tries: {', '.join(_STATISTICS.values())}\n")
    out.print(table)
    if headroom["held"] is not None:
        out.print(f"\nHeadroom should hold 9 times in 10, and held in {headroom['held']:.1%}\n")
        out.print(bounds)
        out.print(
            f"\nWithin these tries, k='auto' took {headroom['auto_tries']:.1f} "
            f"and reached {headroom['auto_fraction']:.4f}"
        )
    if report["recommended_k"]:
        out.print(
            f"\nRecommended: k={report['recommended_k']}, to reach {report['goal']:g} on average"
        )
    else:
        out.print(
            f"\nRecommended: k above {report['k'][-1]}, which falls short of {report['goal']:g}"
        )
