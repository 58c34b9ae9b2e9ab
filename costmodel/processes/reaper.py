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
    # As an orphan it survives a supervisor, such as Ray, that kills the parent with its children.
    if os.fork():
        os._exit(0)
    with contextlib.suppress(psutil.Error):
        # A forked copy of the parent may hold the pipe open, so the process is watched too.
        watched = psutil.Process(int(parent))
        while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
            if select.select([sys.stdin], [], [], 0.25)[0]:
                break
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
