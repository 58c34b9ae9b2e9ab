"""The time, memory and coverage of `pretune` on unedited libraries, with empty caches.

It needs fla-core and liger-kernel. `pretuned_layers.py` is the program that is pretuned.
"""

import gc
import json
import os
import sys
import time
from pathlib import Path

import psutil
from common import new_home, report

MOST_S, MOST_GIB, LEAST_SHARE = 300, 4, 0.9


def program(operators: bool, called: Path) -> None:
    """It also notes which of the libraries' autotuned kernels it has called."""
    import library_calls
    import pretuned_layers
    from triton.runtime import Autotuner

    pretuned_layers.main()
    for name in library_calls.CALLS if operators else ():
        try:
            library_calls.run(name, library_calls.Inputs("cuda", 4096, 32, 128))
        except RuntimeError as error:
            print(f"{name} stopped: {error}")
    tuners = [one for one in gc.get_objects() if issubclass(type(one), Autotuner)]
    used = [one.base_fn for one in tuners if hasattr(one, "best_config") and len(one.configs) > 1]
    called.write_text(json.dumps([f"{one.__module__}.{one.__name__}" for one in used]))


def memory_of(process: psutil.Process) -> int:
    """The PSS of it and all that it has started."""
    try:
        return sum(one.memory_full_info().pss for one in (process, *process.children(True)))
    except psutil.Error:  # one has just ended
        return 0


def measured(title: str, *words: str) -> bool:
    with new_home() as home:
        out, called, started, peak = home / "winners.json", home / "called", time.monotonic(), 0
        command = [sys.executable, "-m", "costmodel", "pretune", "--target=H100", f"--out={out}"]
        variables = os.environ | {"TRITON_CACHE_DIR": str(home), "COSTMODEL_PROGRESS": "0"}
        with psutil.Popen([*command, __file__, str(called), *words], env=variables) as process:
            while process.poll() is None:
                peak = max(peak, memory_of(process))
                time.sleep(0.5)
        seconds, wanted = time.monotonic() - started, set(json.loads(called.read_text()))
        filed = json.loads(out.read_text())["predictions"]
    found = wanted & {f"{one['module']}.{one['kernel']}" for one in filed}
    value = f"{len(found)} of {len(wanted)} kernels, with {len(filed)} choices, "
    value += f"in {seconds:.0f} s and {peak / 2**30:.2f} GiB"
    is_cheap = seconds < MOST_S and peak < MOST_GIB << 30
    return report(title, value, is_cheap and len(found) >= LEAST_SHARE * len(wanted))


if __name__ == "__main__":
    if sys.argv[1:]:
        program("operators" in sys.argv[2:], Path(sys.argv[1]))
    else:
        met = measured("The model"), measured("With 24 further operators", "operators")
        sys.exit(not all(met))
