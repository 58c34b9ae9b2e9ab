"""Carrying out each launch on the host, so that whole programs can run on the doubles.

The real compilers and launchers still do their part. Then CUDA C++ runs on host threads, cuTile on
costmodel's CPU backend, and Triton in its interpreter. The times mean nothing.
"""

import ctypes
import hashlib
import importlib.util
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.doubles import host_threads

from . import arrays, cuda, gpu

_FOLDER = Path(os.environ["DOUBLE_EMULATES"])  # builds and launches are in different processes


def install():
    _FOLDER.mkdir(exist_ok=True)
    _emulate_cuda()
    sys.meta_path.insert(0, _AfterImport("cuda.tile", _emulate_cutile))
    sys.meta_path.insert(0, _AfterImport("triton", _emulate_triton))
    sys.meta_path.insert(0, _AfterImport("torch", _emulate_torch))
    sys.meta_path.insert(0, _AfterImport("costmodel.workloads.base", _shrink_workloads))
    sys.modules["cupy"].RawKernel = _raw_kernel
    sys.meta_path.insert(0, _AfterImport("costmodel.backends.triton", _emulate_triton_cubins))


class _AfterImport:
    """Loading every compiler in every process would take too long."""

    def __init__(self, name, then):
        self.name, self.then = name, then
        if sys.modules.get(name):
            then(sys.modules[name])

    def find_spec(self, name, path, target=None):
        if name != self.name:
            return None
        sys.meta_path.remove(self)
        if spec := importlib.util.find_spec(name):
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.then(module))
        return spec


def _on_host(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_on_host, value))
    return value.host if isinstance(value, arrays.ndarray) else value


def _emulate_cuda():
    real, programs, modules = cuda.nvrtc, {}, {}

    def record_at(image):
        """The section headers come after all the code."""
        length = int.from_bytes(ctypes.string_at(image + 40, 8), "little")
        return _FOLDER / f"{hashlib.sha256(ctypes.string_at(image, length)).hexdigest()}.json"

    def create(source, *rest):
        programs[program := real.createProgram(source, *rest)] = [source]
        return program

    def name(program, expression):
        programs[program].append(expression)
        real.addNameExpression(program, expression)

    def compile_program(program, options):
        programs[program][2:] = [[option for option in options if option.startswith("-D")]]
        real.compileProgram(program, options)

    def cubin(program):
        code = ctypes.create_string_buffer(bytes(real.getCUBIN(program)))
        record_at(ctypes.addressof(code)).write_text(json.dumps(programs[program]))
        return code.raw[:-1]

    def load(image, module):
        if ctypes.string_at(image, 4) == b"\x7fELF" and (record := record_at(image)).exists():
            modules[module] = host_threads.build(*json.loads(record.read_text()), _FOLDER)

    def launch(module, extents, parameters):
        if module in modules:
            modules[module](ctypes.c_void_p(extents), ctypes.c_void_p(parameters))

    own = {"createProgram": create, "addNameExpression": name, "getCUBIN": cubin}
    cuda.nvrtc = SimpleNamespace(**vars(real) | own | {"compileProgram": compile_program})
    gpu.hook("on_load", load, ctypes.c_void_p, ctypes.c_long)
    gpu.hook("on_launch", launch, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


def _emulate_cutile(ct):

    from cuda.tile.tune import _tune, _tune_utils

    real = ct.launch

    def launch(stream, grid, kernel, args):
        from costmodel.backends.cutile.cpu import CpuBackend

        real(stream, grid, kernel, args)
        CpuBackend().launch(tuple(grid), kernel, _on_host(args), {"threads": 1})

    def benchmark(stream, grid, kernel, args, flush_l2):
        started = time.perf_counter()
        launch(stream, grid, kernel, args)
        return (time.perf_counter() - started) * 1e6

    ct.launch, _tune._benchmark, _tune_utils._benchmark = launch, benchmark, benchmark


def _emulate_triton(triton):
    from triton.runtime import interpreter
    from triton.runtime.interpreter import InterpretedFunction

    # Triton 3.6 would turn a number into an array, which NumPy 2.5 refuses as a loop's bound.
    convert = interpreter._implicit_cvt
    interpreter._implicit_cvt = lambda value: value if type(value) is int else convert(value)

    def interpret(kernel, *args, grid, warmup=False, **meta):
        import torch

        args = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in _on_host(args)]
        own = {name: value for name, value in meta.items() if name in kernel.arg_names}
        InterpretedFunction(kernel.fn).run(*args, grid=grid, warmup=warmup, **own)

    triton.JITFunction.run = interpret
    triton.JITFunction.__call__ = lambda self, *a, **k: InterpretedFunction(self.fn)(*a, **k)
    timer = SimpleNamespace(Event=_TorchEvent, synchronize=gpu.synchronize)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_device_interface=lambda: timer,
            get_empty_cache_for_benchmark=lambda: None,
            clear_cache=lambda cache: None,
        )
    )


def _emulate_triton_cubins(backend):
    """Nothing leads from a cubin back to its function, so the kernel's description is asked."""
    bind, run = backend.TritonKernel.bind, backend.TritonKernel.run

    def interpret(made):
        made.kernel[made.grid](*made.args, **made.meta)

    def bound(made, binary):
        launch = bind(made, binary)
        return lambda: (launch(), interpret(made))

    backend.TritonKernel.bind = bound
    backend.TritonKernel.run = lambda made, *rest: (run(made, *rest), interpret(made))


def _raw_kernel(source, entry):
    from costmodel import CudaKernel

    memo = {}
    return lambda grid, block, args: CudaKernel(
        source, entry, grid=grid, block=block, args=args
    ).run(memo, 0)


def _shrink_workloads(base):
    """A GPU's shapes would take the host minutes."""

    def small(shapes):
        return [{name: n if n <= 128 else 48 + n // 64 for name, n in s.items()} for s in shapes]

    for name in ("shapes", "demo_shapes"):  # as properties, since some may have been made already
        getter = property(lambda self, name=name: small(vars(self)[name]))
        setattr(
            base.Workload, name, getter.setter(lambda self, v, n=name: vars(self).update({n: v}))
        )


def _emulate_torch(torch):
    """It has no GPU here, so it gets the same memory as the host's."""
    real = torch.from_dlpack
    torch.from_dlpack = lambda array: real(_on_host(array))


class _TorchEvent(cuda.Event):
    def __init__(self, enable_timing):
        super().__init__()

    def elapsed_time(self, end):
        return cuda.get_elapsed_time(self, end)
