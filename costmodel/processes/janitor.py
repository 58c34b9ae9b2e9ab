"""A script that waits for its parent to finish or die, then removes what the parent started.

Arguments: the parent's process id, the variable that marks its descendants, and a folder.
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import time

import psutil

_PATIENCE_S = 5


def main(parent: str, marker: str, folder: str) -> None:
    # A forked copy of the parent may hold the pipe open, so its id is watched too.
    while not select.select([sys.stdin], [], [], 0.25)[0] and os.getppid() == int(parent):
        pass
    deadline = time.monotonic() + _PATIENCE_S
    while _kill_marked(marker) and time.monotonic() < deadline:
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


def _kill_marked(marker: str) -> bool:
    found = False
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if marker in process.environ():
                found = True
                os.killpg(os.getpgid(process.pid), signal.SIGKILL)
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
