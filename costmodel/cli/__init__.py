"""The `costmodel` command. Each subcommand imports what it needs when it runs."""

import os
import sys
from collections.abc import Sequence

import typer

from ..errors import SetupError, StoreError, TuningError
from .demo import demo
from .doctor import doctor
from .reproduce import reproduce
from .transfer import export

app = typer.Typer(
    help="A kernel autotuner that ranks configurations and measures only the best few.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, doctor, export, reproduce):
    app.command()(command)


def main(args: Sequence[str] | None = None) -> None:
    try:
        app(args, prog_name="costmodel")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (SetupError, StoreError, TuningError, ValueError, OSError) as error:
        sys.exit(f"error: {error}")
