"""`costmodel evaluate`."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..report.plot import check_image_path, plot_curves
from .common import StoreOption, TilesOption, read_histories, tiles_for

if TYPE_CHECKING:
    from ..model.files import ModelFile
    from ..model.history import History

_STATISTICS = {"mean": "mean", "p5": "5th percentile", "worst": "worst"}


def evaluate(
    holdout: Annotated[
        Literal["shape", "largest", "target", "kernel"], typer.Option(help="What is kept unseen.")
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
) -> None:
    """Replay searches on stored runs that the ranker has not seen, beside two baselines."""
    from ..evaluation import evaluate as evaluation
    from ..evaluation.splits import folds
    from ..evaluation.summary import recommended_k, summarise

    if plot:
        check_image_path(plot)
    if math.isnan(noise + goal):
        raise ValueError("--noise and --goal must be numbers")
    if model and holdout != "kernel":
        raise ValueError("--model needs --holdout kernel; the others fit a model of their own")
    histories = read_histories(store, kernel)
    others = read_histories(store, None) if kernel and holdout == "kernel" else histories
    protocol = evaluation.Protocol(
        *(k, seeds, batch, noise, history, objective, tiles_for(others, tiles)),
        model=_stranger_to(histories, model) if model else None,
        jobs=os.cpu_count() or 1,
    )
    chosen = folds(others, holdout, by.replace(",", " ").split())
    results = list(evaluation.evaluate((f for f in chosen if f.kernel in histories), protocol))
    if not results:
        raise ValueError("no held-out problem has runs of two configs, so there is nothing to rank")
    curves = summarise(results)
    report = {
        "holdout": holdout,
        **{"history": history, "noise": noise, "seeds": seeds, "problems": len(results)},
        "k": list(range(1, k + 1)),
        "tuners": {tuner: dataclasses.asdict(curve) for tuner, curve in curves.items()},
        "goal": goal,
        "recommended_k": recommended_k(curves[evaluation.OURS], goal),
        "by_problem": [
            {"kernel": p.kernel, "target": p.target.name, "shape": p.shape}
            | {"mean": searches[evaluation.OURS].mean(0).round(5).tolist()}
            for p, searches in results
        ],
    }
    if as_json:
        print(json.dumps(report))
    else:
        _show(report)
    if plot:
        panels = {
            _STATISTICS[key]: {tuner: getattr(curve, key) for tuner, curve in curves.items()}
            for key in ("mean", "p5")
        }
        plot_curves(plot, _title(report), range(1, k + 1), panels)


def _stranger_to(histories: Mapping[str, "History"], choice: str) -> "ModelFile":
    from ..model import files
    from ..model.lookup import shipped_models

    model = files.load(shipped_models()["generic"] if choice == "shipped" else Path(choice))
    for name, history in histories.items():
        for seen, card in model.card["kernels"].items():
            if seen == name or set(card["parameters"]) == set(history.configs.columns):
                alias = "" if seen == name else f" as {seen!r}"
                raise ValueError(f"the model saw {name!r}{alias}, so that kernel is no test of it")
    return dataclasses.replace(model, kernels={})


def _title(report: dict[str, Any]) -> str:
    spoilt = "" if report["history"] == "true" else f", history: {report['history']}"
    noisy = f", noise: {report['noise']:g}" if report["noise"] else ""
    return f"Held out: {report['holdout']}, {report['problems']:,} problems{spoilt}{noisy}"


def _show(report: dict[str, Any]) -> None:
    from .. import display
    from ..evaluation.summary import marks

    out, table = display.console(), display.table("k", *report["tuners"])
    for k in marks(report["k"][-1]):
        curves = report["tuners"].values()
        table.add_row(
            str(k), *(" ".join(f"{c[s][k - 1]:.4f}" for s in _STATISTICS) for c in curves)
        )
    out.print(_title(report))
    out.print(f"Fraction of the optimum after k tries: {', '.join(_STATISTICS.values())}\n")
    out.print(table)
    if report["recommended_k"]:
        out.print(
            f"\nRecommended: k={report['recommended_k']}, to reach {report['goal']:g} on average"
        )
    else:
        out.print(
            f"\nRecommended: k above {report['k'][-1]}, which falls short of {report['goal']:g}"
        )
