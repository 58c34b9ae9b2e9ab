"""Curves of quality against measurements, as an image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

FORMATS = (".png", ".svg", ".pdf")


def check_image_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"a plot's name must end in {', '.join(FORMATS)}, not {path.name!r}")
    if not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent} for the plot")


def plot_curves(
    path: Path,
    title: str,
    tries: Sequence[int],
    panels: Mapping[str, Mapping[str, Sequence[float]]],
) -> None:
    """`panels` maps a statistic to each tuner's values. The first tuner stands out."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator

    figure = Figure(figsize=(2 + 4.5 * len(panels), 4), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    ticks = [k for k in tries if len(tries) < 9 or str(k).rstrip("0") in ("1", "2", "5")]
    for axes, (statistic, curves) in zip(row, panels.items(), strict=True):
        for position, (tuner, values) in enumerate(curves.items()):
            style = {"linewidth": 1.3 if position else 2.8, "marker": "." * (len(tries) < 9)}
            axes.plot(tries, values, label=tuner, **style)
        axes.set(xscale="log", xlabel="configs measured")
        axes.set(ylabel=f"fraction of the optimum, {statistic}")
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.3)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path)
