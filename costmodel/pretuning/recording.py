"""Runs a program on the stand-in for a GPU, and hands its launches to a recorder."""

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ..backends import Kernel, as_kernels
from ..backends.absent import absent_gpu
from ..backends.call import Call
from ..backends.cuda import CudaKernel
from ..backends.cutile import CuTileKernel, dispatch
from ..backends.triton import TritonKernel, adapter
from ..core.imports import after_import
from ..core.patching import override
from ..core.values import to_json
from ..decorator.dispatch.call import Invocation
from ..decorator.dispatch.pretuned import Signature
from ..decorator.triton.patch import patch_beneath_others
from ..decorator.triton.request import Request
from ..decorator.triton.tuner import CompileCounts, Ready, Tuner
from ..errors import CannotStandIn
from ..exhaustive import cutile_on_cpu
from ..interop import pytorch
from ..interop.arrays import arrays_in
from ..targets import Target
from ..tuning.task import Task

_FOR_A_GPU = CuTileKernel, TritonKernel, CudaKernel


class Recorder:
    """It gets each launch in place of a GPU. A subclass overrides `choose`, and perhaps `note`."""

    def __init__(self) -> None:
        self._chosen: dict[Hashable, Any] = {}
        self._tuners: dict[int, tuple[Any, Tuner]] = {}
        self._settings: dict[int, Any] = {}  # kept, so that no other object gets their ids
        self._effects: dict[Any, Any] = {}

    def choose(self, signature: Signature, task: Task) -> Any:
        """The config with which the program goes on. It is asked once for each kind of call."""
        return task.first

    def note(self, kernel: Kernel) -> None:
        """It is told of every launch, tunable or not."""

    def launch(self, kernel: Kernel) -> None:
        """Nothing runs, so what the kernel would write has no values from now on."""
        self.note(kernel)
        tensors = filter(pytorch.is_tensor, arrays_in(kernel.args))
        if not all(pytorch.is_marked(tensor, pytorch.NO_VALUES) for tensor in tensors):
            for tensor in filter(pytorch.is_tensor, kernel.written(self._effects)):
                pytorch.mark(pytorch.storage_of(tensor), pytorch.NO_VALUES)

    def search(self, task: Task) -> Any:
        """The config for a call of `exhaustive_search`."""
        signature = Signature.of(task.options.name, task.kernels, task.shape)
        return self._once((to_json(signature), repr(task.space)), signature, task)

    def config_for(self, call: Invocation) -> Any:
        """The config for a call of a decorated function or kernel."""
        task = call.task
        if task.kernels[0].launches_itself:
            task = Task(lambda config: call.factory(config).detached(), call.space, task.options)
        self._settings[id(call.settings)] = call.settings
        return self._once((id(call.settings), call.kind), call.signature, task)

    def takes(self, call: Invocation) -> bool:
        """Whether a call under `@autotune` is meant for the GPU. Any other is tuned as usual."""
        tensors = filter(pytorch.is_tensor, arrays_in([k.args for k in call.task.kernels]))
        is_on_gpu = any(pytorch.is_marked(tensor, pytorch.ON_GPU) for tensor in tensors)
        return is_on_gpu or any(isinstance(k, TritonKernel | CudaKernel) for k in call.task.kernels)

    def call(self, call: Invocation) -> Any:
        """What a call under `@autotune` returns."""
        kernels = as_kernels(call.factory(self.config_for(call)))
        for kernel in kernels:
            if isinstance(kernel, _FOR_A_GPU):
                self.launch(kernel)
            elif isinstance(kernel, Call):
                kernel.bind(b"")()
            else:
                raise CannotStandIn(f"{kernel.name} runs on the CPU, but got tensors on the GPU")
        return next((k.returns for k in reversed(kernels) if k.returns is not None), None)

    def tuner_for(self, theirs: Any, request: Request) -> Tuner:
        """One that serves only this recording, so the kernel keeps nothing of the stand-in."""
        if id(theirs) not in self._tuners:
            self._tuners[id(theirs)] = theirs, _RecordingTuner(theirs, request, CompileCounts())
        return self._tuners[id(theirs)][1]

    def _once(self, key: Hashable, signature: Signature, task: Task) -> Any:
        if key not in self._chosen:
            self._chosen[key] = self.choose(signature, task)
        return self._chosen[key]


class _RecordingTuner(Tuner):
    """It asks the recorder for each config."""

    def ready(self, theirs: Any, args: Any, kwargs: dict[str, Any]) -> Ready:
        call = self.invocation(args, kwargs)
        is_open = len(theirs.configs) > 1 and not kwargs.get("warmup")
        config = pytorch.StandIn.recorder.config_for(call) if is_open else call.space[0]
        return Ready(config, config.all_kwargs(), None, None, None)

    def prepare(self, args: Any, kwargs: dict[str, Any]) -> None:
        self.ready(self.settings.theirs, args, kwargs)


class _Launched:
    """What a Triton launch returns. The kernel is compiled only if the program looks at this."""

    def __init__(self, compile_only: Callable[[], Any]) -> None:
        self._compile_only = compile_only

    def __getattr__(self, name: str) -> Any:
        adapter.load(compiled := self._compile_only())
        return getattr(compiled, name)


@contextlib.contextmanager
def recording(target: Target, recorder: Recorder) -> Iterator[None]:
    """Within it, torch has this GPU, large tensors hold no data, and no kernel runs."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(absent_gpu(target, computes=False))
        stack.push(override(pytorch.StandIn, recorder=recorder))
        stack.callback(after_import("triton", functools.partial(_patch_triton, stack, recorder)))
        stack.callback(after_import("cuda.tile", functools.partial(_patch_cutile, stack, recorder)))
        yield


def _patch_triton(stack: contextlib.ExitStack, recorder: Recorder, triton: Any) -> None:
    usual = triton.JITFunction.run

    def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        compile_only = functools.partial(usual, kernel, *args, grid=grid, warmup=True, **kwargs)
        if warmup:
            return compile_only()
        named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        recorder.launch(TritonKernel.of_launch(kernel, grid, named))
        return _Launched(compile_only)

    stack.push(override(triton.JITFunction, run=run))
    stack.enter_context(patch_beneath_others())


def _patch_cutile(stack: contextlib.ExitStack, recorder: Recorder, ct: Any) -> None:
    def launch(grid: Sequence[int], kernel: Any, args: Sequence[Any], _: Any) -> None:
        recorder.launch(CuTileKernel(kernel, grid=grid, args=args))

    import cuda.tile.tune  # noqa: F401

    owners = {"launch": ct, "exhaustive_search": ct.tune}
    usual = {name: getattr(owner, name) for name, owner in owners.items()}
    stack.enter_context(cutile_on_cpu())
    stack.push(override(dispatch.BUILT_IN["cpu"], launch=launch))
    # Libraries import the two by name, and may have done so already.
    for module_name, module in list(sys.modules.items()):
        for name, owner in () if module_name.startswith("cuda.") else owners.items():
            if getattr(module, "__dict__", {}).get(name) is usual[name]:
                stack.push(override(module, **{name: getattr(owner, name)}))
