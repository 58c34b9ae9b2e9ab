"""The made-up device, which tests look into. CuPy has nothing like it."""

import ctypes
import fcntl
import functools
import os
import weakref

from cupy_backends.cuda.api import driver

L2_BYTES, TOTAL_BYTES = 50 << 20, 1 << 30
# Work happens at once, on the host. Each stream's clock has the time that it is said to take.
clocks = {0: 0.0}
events = weakref.WeakValueDictionary()
capturing = {}  # by stream, whether its capture is still whole
is_l2_cold = False
_hooks = []


def work(seconds, stream):
    global is_l2_cold
    clocks[stream] = clocks.get(stream, 0.0) + seconds
    is_l2_cold = False


def synchronize():
    refuse_in_capture("waiting")
    hold_all(max(clocks.values()))


def hold_all(clock):
    clocks.update({stream: max(own, clock) for stream, own in clocks.items()})


def refuse_in_capture(what):
    if capturing:
        capturing.update(dict.fromkeys(capturing, False))
        raise RuntimeError(f"cudaErrorStreamCaptureUnsupported: {what} during a capture")


def to_host(size):
    refuse_in_capture("a copy to the host")
    if path := os.environ.get("DOUBLE_HOST_LOG"):
        with open(path, "a") as log:
            print(size, file=log)


def set_device(index):
    _open()
    driver.ctxSetCurrent(64 << index)


def get_device():
    """As in CUDA, a thread with no context says 0."""
    return max(0, driver.ctxGetCurrent().bit_length() - 7)


def hook(name, function, *types):
    """Have the driver call it. An exception becomes the driver's error."""

    def guarded(*args):
        try:
            function(*args)
        except Exception:
            __import__("traceback").print_exc()
            return 1
        return 0

    _hooks.append(ctypes.CFUNCTYPE(ctypes.c_int, *types)(guarded))
    address = ctypes.cast(_hooks[-1], ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), name).value = address


@functools.cache
def _open():
    if path := os.environ.get("DOUBLE_EXCLUSIVE"):
        try:
            fcntl.flock(os.open(path, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable") from None
    hook("on_context_event", _on_context_event, ctypes.c_int, ctypes.c_long)


def _on_context_event(waits, event):
    if waits:
        hold_all(events[event].clock)
    else:
        events[event].clock = max(clocks.values())
