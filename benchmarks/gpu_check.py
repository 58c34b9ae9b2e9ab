"""All that needs a GPU, the most valuable first. It needs no network, and no step before it.

A call ends within its time limit, and says which parts are left for the next. Each part has a
process of its own, and its lines go to report.txt as they come.
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import gpu_kit

PARTS = ("demo", "tests", "times", "calls", "library", "pretuned", "ranking", "runs")
MISSED = 3  # the exit status of a part that ran to its end, and fell short of a figure
_MARKER = "GPU_CHECK_OF"
_LEAST_SHARE = 0.4  # of a call's time, without which no further part is begun
_NEEDED = ("cloudpickle", "platformdirs", "psutil", "xgboost", "cupy")


def stop() -> None:
    """Every process that a part has started, also in other sessions."""
    import psutil

    every = psutil.process_iter(["environ"])
    own = [one for one in every if (one.info["environ"] or {}).get(_MARKER) == str(os.getpid())]
    for process in own:
        with contextlib.suppress(psutil.Error):
            process.kill()


def run(words: list[str], variables: dict[str, str], limit_s: float, say: Callable) -> int:
    command = [sys.executable, "-u", str(Path(__file__).with_name("gpu_parts.py")), *words]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    variables = variables | {_MARKER: str(os.getpid())}
    # A part ends itself when its input closes, so it does not outlive this process.
    how = {"env": variables, "start_new_session": True, "stdin": subprocess.PIPE}
    with subprocess.Popen(command, **how, **streams) as part:
        (timer := threading.Timer(limit_s, stop)).start()
        try:
            for line in part.stdout:
                say(line.rstrip())
            return part.wait()
        finally:
            timer.cancel()
            stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", "build/gpu-runs")))
    parser.add_argument("--minutes", type=float, default=9, help="for the whole call")
    parser.add_argument("--first-shape", type=int, default=0, help="where `runs` starts")
    options, worst, begun = parser.parse_args(), 0, time.monotonic()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    variables = os.environ | gpu_kit.unpack()
    sys.path += variables["PYTHONPATH"].split(os.pathsep)
    if missing := [name for name in _NEEDED if not importlib.util.find_spec(name)]:
        sys.exit(
            f"error: this Python lacks {', '.join(missing)}. Install costmodel's 'gpu' extra; or "
            "run `make gpu-kit` where there is a network, and bring .gpu-kit/1 here"
        )
    options.out.mkdir(parents=True, exist_ok=True)
    with open(options.out / "report.txt", "a", buffering=1) as report:

        def say(line: str) -> None:
            print(line, flush=True)
            print(line, file=report)

        if run(["device"], variables, 60, say):
            return 1
        names = list(options.parts or PARTS)
        for at, name in enumerate(names):
            started = time.monotonic()
            limit_s = begun + 60 * options.minutes - started
            if at and limit_s < 60 * options.minutes * _LEAST_SHARE:
                say(f"left  for another call: {' '.join(names[at:])}")
                break
            given = options.out, limit_s, options.first_shape
            status = run([name, *map(str, given)], variables, limit_s, say)
            took = f"{time.monotonic() - started:.0f} s"
            if status in (0, MISSED):
                say(f"done  {name}: in {took}")
            else:
                cause = (
                    "it was killed, perhaps for time,"
                    if status < 0
                    else f"it ended with status {status}"
                )
                say(f"FAIL  {name}: {cause} after {took}")
            worst = max(worst, bool(status))
    return worst


if __name__ == "__main__":
    sys.exit(main())
