"""`costmodel run`."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def run(
    script: Annotated[str, typer.Argument(help="A Python file; or with -m, a module.")],
    args: Annotated[list[str] | None, typer.Argument(help="The script's own.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="As in `run -m pytest`.")] = False,
) -> None:
    """Run a cuTile program as it is. Its kernels run on the CPU where its arrays are there."""
    from ..exhaustive import cutile_on_cpu

    if not is_module and not Path(script).exists():
        raise ValueError(f"there is no script {script}")
    sys.argv = [script, *(args or ())]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(script).resolve().parent))
    with cutile_on_cpu():
        try:
            if is_module:
                runpy.run_module(script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(script, run_name="__main__")
        except Exception as error:  # as Python would show it, and not as one of ours
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
                frames = frames.tb_next
            traceback.print_exception(error.with_traceback(frames))
            sys.exit(1)
