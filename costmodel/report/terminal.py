"""Results in the terminal. Users' text is never read as markup."""

from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from ..values import normalise_fields

if TYPE_CHECKING:
    from ..tuning.result import Result


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale * 0.9995:
            return f"{seconds / scale:.3g} {unit}" if seconds < 999 else f"{seconds:.0f} s"
    return f"{seconds * 1e9:.3g} ns"


def timing(seconds: float, low: float, high: float) -> str:
    return f"{duration(seconds)} (95%: {duration(low)} to {duration(high)})"


def fields(record: Any) -> str:
    return " ".join(f"{name}={value}" for name, value in normalise_fields(record).items())


def table(*headings: str, left: int = 1) -> Table:
    """The first `left` columns hold text, and the rest numbers."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, heading in enumerate(headings):
        made.add_column(heading, justify="left" if position < left else "right", overflow="fold")
    return made


def summary(result: "Result") -> Group:
    best, compiled = result.best, sum(not trial.resumed for trial in result.trials)
    lines = [Text(f"winner    {fields(best.config)}", style="bold green")]
    lines.append(Text(f"time      {timing(best.seconds, *best.interval)}"))
    if result.speedup is not None:
        lines.append(Text(f"speed-up  {result.speedup:.2f}x over the default config"))
    lines.append(
        Text(f"compiled  {compiled} of {result.space_size} configs in {result.cost.total_s:.1f} s")
    )
    lines += [Text(f"note      {note}", style="yellow") for note in result.notes]
    return Group(*lines, _ranks(result))


def _ranks(result: "Result") -> Table:
    ranks = table("config", "predicted rank", "measured rank", "time")
    trials = sorted(result.trials, key=lambda trial: trial.seconds or float("inf"))
    for place, trial in enumerate(trials, 1):
        unranked = "default" if trial == result.baseline else "spread out"
        is_tied = trial.config in result.ties
        ranks.add_row(
            fields(trial.config),
            f"{trial.predicted_rank} of {result.space_size}" if trial.predicted_rank else unranked,
            f"{'(tie) ' * is_tied}{place}" if trial.seconds else "",
            duration(trial.seconds) if trial.seconds else trial.status,
            style="bold" if trial.config == result.best.config else None,
        )
    return ranks
