"""The real CuPy on the stand-in driver. Its Python, its arrays and NVRTC are real; no kernel runs.

CuPy has CUDA's runtime linked in, which refuses any driver but NVIDIA's. So each of the runtime's
functions is made to jump to its namesake in cudart.c. This works on x86-64 only.
"""

import ctypes
import mmap
import os
import re
import subprocess

_READ_WRITE_EXECUTE = 7


def real_cupy():
    os.environ["CUPY_ACCELERATORS"] = ""
    import cupy
    from cupy.cuda import thrust
    from cupy_backends.cuda.api import runtime

    _redirect(runtime.__file__, "PyInit_runtime")
    thrust.sort = lambda *_: None  # it has a runtime of its own, and comes compiled
    cupy.cuda.runtime.setDevice(0)
    return cupy


def _redirect(path, exported):
    double, protect = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None).mprotect
    listing = subprocess.run(["nm", path], capture_output=True, text=True, check=True).stdout
    offsets = {name: int(at, 16) for at, name in re.findall(r"(\w+) [tT] (\w+)\n", listing)}
    base = _address(ctypes.CDLL(path)[exported]) - offsets[exported]
    for name in filter(re.compile("cuda[A-Z]").match, offsets):
        start, target = base + offsets[name], _address(getattr(double, name, double.succeed))
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        protect(page, ctypes.c_size_t(2 * mmap.PAGESIZE), _READ_WRITE_EXECUTE)
        jump = b"\x48\xb8" + target.to_bytes(8, "little") + b"\xff\xe0"  # mov rax, target; jmp rax
        ctypes.memmove(start, jump, len(jump))


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value
