"""`costmodel run` and `costmodel pretune`, which run a program as it is."""

import atexit
import contextlib
import re
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}
Script = Annotated[str, typer.Argument(help="A Python file; or with -m, a module.")]
Args = Annotated[list[str] | None, typer.Argument(help="The script's own.")]
IsModule = Annotated[bool, typer.Option("-m", help="As in `-m pytest`.")]
# How CuPy, cuda-tile, NVIDIA's bindings and a CPU build of torch say that there is no GPU.
_NO_DRIVER = re.compile(
    r"InsufficientDriver|libcuda\.so|cudaErrorNoDevice|_cuda_|without CUDA|NCCL"
)
_NEEDS_A_GPU = "costmodel: this needs a real GPU, and cannot be stood in for."
_NO_GPU_FOR_TRITON = (
    "costmodel: Triton found no GPU. Set TRITON_INTERPRET=1, or use `costmodel pretune`."
)


def run(
    script: Script,
    args: Args = None,
    is_module: IsModule = False,
    triton: Annotated[
        bool, typer.Option("--triton", help="Tune its Triton kernels, in place of triton.autotune.")
    ] = False,
    target: Annotated[
        str | None, typer.Option(help='A GPU, such as H100, for which the CPU stands in as "cuda".')
    ] = None,
) -> None:
    """Run a program as it is. Without --triton, its cuTile kernels run on the CPU where its arrays
    are there.
    """
    if triton and target is not None:
        raise ValueError("--triton times kernels on a real GPU; with a --target, use `pretune`")
    _check_script(script, is_module)
    until_exit = contextlib.ExitStack()  # a program's threads and exit handlers outlive its script
    if triton:
        from ..decorator.triton.patch import patch_triton

        until_exit.callback(_report, until_exit.enter_context(patch_triton()))
    else:
        from ..exhaustive import cutile_on_cpu

        until_exit.enter_context(cutile_on_cpu(target))
    atexit.register(until_exit.close)
    if not _has_run(script, args or [], is_module, is_stood_in=target is not None):
        sys.exit(1)


def pretune(
    script: Script,
    target: Annotated[list[str], typer.Option(help="A GPU, such as H100. It may be repeated.")],
    args: Args = None,
    is_module: IsModule = False,
    out: Annotated[Path, typer.Option(help="The winners file to add to.")] = Path("winners.json"),
    launches: Annotated[
        Path | None, typer.Option(help="Also save the launches here, for `train --launches`.")
    ] = None,
    builds: Annotated[int, typer.Option(help="Configs to compile for each launch.")] = 3,
) -> None:
    """Choose a program's configs for a GPU that is not here. Nothing is timed or checked."""
    from .. import pretuning

    _check_script(script, is_module)
    names = list(dict.fromkeys(name.strip() for some in target for name in some.split(",")))
    session = pretuning.pretune(names, out=out, launches=launches, builds=builds)
    if len(names) > 1:
        # A library asks about the GPU once, as it is imported, so each GPU gets a process.
        options = [
            f"--out={out}",
            f"--builds={builds}",
            *[f"--launches={launches}"] * bool(launches),
        ]
        program = [*options, *["-m"] * is_module, "--", script, *(args or ())]
        command = [sys.executable, "-m", "costmodel", "pretune"]
        statuses = [subprocess.call([*command, f"--target={name}", *program]) for name in names]
        sys.exit(any(statuses))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # which keeps the work
    with session as choices:
        try:
            has_run = _has_run(script, args or [], is_module, is_stood_in=True)
        except SystemExit as ended:
            if ended.code:
                raise
            has_run = True
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            # An idle pool's threads end only with the interpreter.
            if not thread.daemon and "concurrent.futures" not in _origin_of(thread):
                thread.join()
        if not has_run:
            sys.exit(1)  # from within, so that no warning blames what pretune covers
    if not choices:
        sys.exit(1)


def _origin_of(thread: threading.Thread) -> str:
    return f"{type(thread).__module__} {getattr(vars(thread).get('_target'), '__module__', '')}"


def _check_script(script: str, is_module: bool) -> None:
    if not is_module and not Path(script).is_file():
        raise ValueError(f"there is no script {script}")


def _has_run(script: str, args: list[str], is_module: bool, is_stood_in: bool) -> bool:
    """Run the program. If it raises, show that as Python would, and not as an error of ours."""
    sys.argv = [script, *args]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(script).resolve().parent))
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            _run_as_main(Path(script).absolute())
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        if is_stood_in and _NO_DRIVER.search(str(error)):
            error.add_note(_NEEDS_A_GPU)
        elif "0 active drivers" in str(error):
            error.add_note(_NO_GPU_FOR_TRITON)
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return False
    return True


def _report(patch: Any) -> None:
    for line in patch.summary() or ["no kernel under triton.autotune was called"]:
        print(f"costmodel: {line}", file=sys.stderr)


def _run_as_main(path: Path) -> None:
    """`runpy` would take `__main__` back at the script's end, while its threads still pickle."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))
