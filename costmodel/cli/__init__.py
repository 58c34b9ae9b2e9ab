"""The `costmodel` command. Each subcommand imports what it needs when it runs."""

import io
import os
import sys
from collections.abc import Sequence

import typer

from ..errors import SetupError, StoreError, TuningError
from .cache import cache
from .collect import collect
from .demo import demo
from .deploy import deploy
from .doctor import doctor
from .evaluate import evaluate
from .report import report
from .reproduce import reproduce
from .run import SETTINGS, pretune, run
from .train import train
from .transfer import export, import_files

app = typer.Typer(
    help="A kernel autotuner that ranks configurations and measures only the best few.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # its tables put <bool> after every flag
)
commands = demo, doctor, collect, train, evaluate, deploy, report, export, reproduce, run, pretune
for name, command in [*((one.__name__, one) for one in commands), ("import", import_files)]:
    summary = (command.__doc__ or "").partition("\n")[0]  # which would otherwise be cut short
    settings = SETTINGS if command in (run, pretune) else None
    app.command(name, short_help=summary, context_settings=settings)(command)
app.add_typer(cache, name="cache")


def main(args: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may be beyond the locale
    try:
        app(args, prog_name="costmodel")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (SetupError, StoreError, TuningError, ValueError, OSError) as error:
        sys.exit(f"error: {error}")
