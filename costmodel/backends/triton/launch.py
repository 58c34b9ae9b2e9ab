"""A call of a Triton kernel through Triton's own launcher, as `@triton_autotune` measures it."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...core.values import digest, flattened, normalise_fields
from ...errors import TrialFailure
from ...interop import pytorch
from ...interop.arrays import dtype_named, layout_of, preserved
from ...interop.torch_arrays import TorchArray
from ...structure import LaunchDescriptor
from .. import binary as binaries
from .. import cubin
from ..base import Kernel, Launch
from ..fingerprint import Reach, fingerprint
from ..functions import function_in, source_of
from . import adapter, hooks
from .descriptors import READ_OPTIONS, TritonDescriptors
from .effects import Effects, effects_of
from .kernel import TritonKernel

_QUANTILES = (0.5, 0.2, 0.8)  # as Triton asks them of `do_bench`
_SHORTEST_S = 1e-12
_NO_CONTEXT = contextlib.nullcontext()
_LARGEST_COPIED_BYTES = 1 << 30  # of the inputs


class JitKernel:
    """A Triton kernel with its autotuner's settings for trials: hooks, timer and resets.

    Make it at the kernel's first call, since only then are its helpers sure to be defined.
    """

    def __init__(self, autotuner: Any, scratch: Sequence[str]) -> None:
        self.fn, self.scratch = autotuner.fn, {*scratch}
        self.reset_to_zero, self.restore_value = autotuner.reset_to_zero, autotuner.restore_value
        self.pre_hook, self.post_hook, self.do_bench = adapter.own_hooks(autotuner)
        self._hooks = [config.pre_hook for config in autotuner.configs]
        self.function, self.jit = function_in(self.fn), self.fn
        self.heuristics: list[Mapping[str, Callable[[Any], Any]]] = []
        while self.jit.fn is not self.function:
            self.heuristics.append(getattr(self.jit, "values", {}))
            self.jit = self.jit.fn
        self.is_compiled = isinstance(self.jit, adapter.triton().JITFunction)
        self.driver: Any = None  # Triton's, for the GPU
        with contextlib.suppress(RuntimeError):  # there is no GPU, which a launch will say
            self.driver = adapter.triton().runtime.driver.active if self.is_compiled else None
        if self.driver:
            adapter.start_on_key()
        notes = self.function.__annotations__
        self.constants = {name for name, note in notes.items() if "constexpr" in str(note)}

    @functools.cached_property
    def effects(self) -> Effects:
        return effects_of(self.jit)

    @functools.cached_property
    def source(self) -> str:
        named = (pair for heuristics in self.heuristics for pair in heuristics.items())
        rules = [[name, fingerprint(function, Reach.FLAGS)] for name, function in named]
        return digest([adapter.source_key(self.jit), rules])

    @functools.cached_property
    def launches_may_wait(self) -> bool:
        """Whether the kernel or one of its hooks may wait for another process."""
        return self.effects.may_wait or hooks.may_wait(self.pre_hook, self.post_hook, *self._hooks)

    @functools.cached_property
    def timer_may_wait(self) -> bool:
        return hooks.may_wait(self.do_bench)

    def is_capturing(self) -> bool:
        device = self.driver and self.driver.get_device_interface()
        return bool(device and device.is_current_stream_capturing())

    def compiler_key(self) -> str | None:
        return adapter.compiler_key(self.driver) if self.driver else None

    def reset(self, named: dict[str, Any], **how: bool) -> None:
        if self.pre_hook:
            self.pre_hook(named, **how)
        for name in () if self.pre_hook else self.reset_to_zero:
            for tensor in tensors_in(named.get(name)):
                pytorch.bits_of(tensor).zero_()


class JitCall:
    """The arguments of one `kernel[grid](...)`, and which tensors it reads and writes."""

    def __init__(self, kernel: JitKernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.kernel, self.args, self.kwargs = kernel, args, kwargs
        self.named = dict(zip(kernel.fn.arg_names, args, strict=False)) | dict(kwargs)
        present = (name for name in kernel.fn.arg_names if name in self.named)
        self.tensors = [(name, t) for name in present for t in tensors_in(self.named[name])]
        self.errors: list[Exception] = []  # that its configs have raised
        self.built: set[int] = set()  # the ids of configs

    def drop_errors(self) -> None:
        """Clear the errors' tracebacks, whose reference cycles keep the caller's tensors alive."""
        while self.errors:
            self.errors.pop().__traceback__ = None

    @property
    def launches_may_wait(self) -> bool:
        """Whether a launch may wait for another rank of a multi-process job."""
        has_peers = pytorch.is_one_of_several_ranks()
        return has_peers and (self.kernel.launches_may_wait or self.writes_unseen)

    @property
    def may_wait(self) -> bool:
        """Whether a launch or the user's timer may wait for another rank."""
        has_peers = pytorch.is_one_of_several_ranks()
        return self.launches_may_wait or (has_peers and self.kernel.timer_may_wait)

    @functools.cached_property
    def meets_peers(self) -> bool:
        """Whether the kernel polls and can reach other ranks, which may then write its tensors."""
        if not pytorch.is_one_of_several_ranks() or not self.kernel.effects.may_wait:
            return False
        tensors = [tensor for _, tensor in self.tensors]
        is_mapped = any(map(pytorch.is_mapped, tensors))
        return is_mapped or self.writes_unseen or len({tensor.device for tensor in tensors}) > 1

    @property
    def foreign_pointer(self) -> str | None:
        """The name of an argument whose memory cannot be saved here."""
        return next((name for name, value in self.named.items() if _is_foreign(value)), None)

    @functools.cached_property
    def writes_unseen(self) -> bool:
        """Whether it stores to an address that it has loaded, or was given as a number."""
        named = adapter.defaults_of(self.kernel.function) | self.named
        absent = {name for name, value in named.items() if value is None}
        return self.kernel.effects.writes_unseen({name for name, _ in self.tensors}, absent)

    @functools.cached_property
    def effects(self) -> tuple[set[str], set[str]]:
        """The names of the tensors whose content it may read, and of those that it may write."""
        kernel, present = self.kernel, {name for name, _ in self.tensors}
        written = {*kernel.effects.written, *kernel.reset_to_zero, *kernel.restore_value}
        read = {*kernel.effects.read, *kernel.restore_value}
        if self.writes_unseen or not written & present:  # it may write to any of them
            read = written = present
        cleared = () if kernel.pre_hook else kernel.reset_to_zero
        return read.difference(cleared), written | kernel.scratch

    @functools.cached_property
    def roles(self) -> dict[str, list[Any]]:
        """The tensors by role, in parameter order. A tensor that is passed twice is listed once."""
        (read, written), scratch = self.effects, self.kernel.scratch
        views = [(name, pytorch.without_repeats(tensor)) for name, tensor in self.tensors]
        layouts = [layout_of(tensor) for _, tensor in views]

        def among(names: Iterable[str]) -> dict[Any, Any]:
            return {at: t for at, (name, t) in zip(layouts, views, strict=True) if name in names}

        if self.meets_peers:  # restoring would undo the peers' writes, so save only as Triton does
            kept = [*among(self.kernel.restore_value).values()]
            return {"args": kept, "inputs": kept, "outputs": [], "inouts": kept, "results": []}
        inputs, changed = among(read), among(written)
        inouts = {at for at in changed if at in inputs or any(map(at.overlaps, inputs))}
        return {
            "args": [*among(self.named).values()],
            "inputs": [*inputs.values()],
            "outputs": [tensor for at, tensor in changed.items() if at not in inouts],
            "inouts": [tensor for at, tensor in changed.items() if at in inouts],
            "results": [*among(written - scratch).values()],
        }

    def with_tensors(self, others: Mapping[int, Any]) -> "JitCall":
        """The same call, with each argument whose id is in `others` replaced."""
        kwargs = {name: others.get(id(value), value) for name, value in self.kwargs.items()}
        return JitCall(self.kernel, [others.get(id(arg), arg) for arg in self.args], kwargs)


class TritonLaunch(Kernel):
    """One config of a call. Its `args` are only the tensors."""

    launches_itself = True

    def __init__(self, call: JitCall, config: Any) -> None:
        super().__init__(*(call.roles[role] for role in ("args", "outputs", "inouts")))
        self.config, self.call, self._kernel = config, call, call.kernel
        self._meta, self._cast_to = config.all_kwargs(), set[str]()
        self.quantises = any(tensor.is_floating_point() for tensor in call.roles["inputs"])
        if self._kernel.do_bench or not self._kernel.driver:
            self.timer = functools.partial(_timed_by, self._kernel.do_bench or _once)

    @property
    def name(self) -> str:
        return str(self._kernel.function.__name__)

    @property
    def module(self) -> str:
        return str(self._kernel.function.__module__)

    @property
    def results(self) -> tuple[Any, ...]:
        return tuple(self.call.roles["results"])

    @property
    def at_risk(self) -> tuple[Any, ...]:
        has_hook = self.config.pre_hook or self._kernel.pre_hook or self._kernel.post_hook
        return self.args if has_hook else (*self.outputs, *self.inouts)

    @functools.cached_property
    def grid(self) -> tuple[int, ...]:
        try:
            grid = self.call.kwargs["grid"]
            return cubin.as_extents("grid", grid(self._bound) if callable(grid) else grid, 0)
        except Exception:  # its launch will say why
            return ()

    def parameters(self) -> Sequence[str]:
        names = {layout_of(pytorch.without_repeats(t)): name for name, t in self.call.tensors}
        return [names[layout_of(tensor)] for tensor in self.args]

    def identity(self) -> dict[str, Any]:
        hook = fingerprint(self.config.pre_hook, Reach.FLAGS)
        meta = normalise_fields(self.config) | {"pre_hook": digest(hook)[:12]}
        return {"source": self._kernel.source, "flags": [], "meta": meta}

    def source_text(self) -> str:
        return source_of(self._kernel.jit) or ""

    def toolchain(self) -> dict[str, str]:
        versions = pytorch.loaded().version
        tools = {"triton": adapter.triton().__version__}
        tools |= {"torch for": str(versions.hip or versions.cuda)} if self._kernel.driver else {}
        return tools | ({"timer": "do_bench"} if self._kernel.do_bench else {})

    def compile(self) -> Any:
        """Compile into Triton's own caches. In its asynchronous mode this only starts the work."""
        adapter.start_on_key().join()
        call = self.call
        if self.config.pre_hook and any(map(adapter.is_descriptor, call.named.values())):
            # The hook sets the block shapes of tensor descriptors, so it must run first. Nothing
            # is saved during a graph capture, since each replay would repeat the copies.
            with preserved_tensors(() if self._kernel.is_capturing() else self.at_risk):
                self.config.pre_hook(call.named | self._meta)
        keywords = {"grid": None, **call.kwargs, "warmup": True, **self._meta}
        return self._kernel.fn.run(*call.args, **keywords)

    def build(self, builder: Any, compiled: Any = None) -> bytes:
        """Compile and load. Triton keeps the code, so the "binary" only describes it."""
        self.call.built.add(id(self.config))
        with self._noting_errors():
            about = adapter.load(compiled or self.compile()) if self._kernel.driver else {}
        return binaries.pack(about, b"")

    def resources(self, binary: bytes) -> dict[str, int]:
        return dict(binaries.about(binary).get("resources", {}))

    def launch_settings(self) -> dict[str, Any]:
        """Without the options and constants, which are in the binary, unless a hook sees them."""
        kernel = self._kernel
        has_hook = self.config.pre_hook or kernel.pre_hook or kernel.post_hook or kernel.do_bench
        if has_hook or not kernel.driver or not self.grid:
            return self.identity()
        given = set(self._meta).union(*kernel.heuristics)
        names = [p.name for p in kernel.jit.params if not p.is_constexpr and p.name in given]
        return {"grid": self.grid, "meta": [fingerprint(self._bound[name]) for name in names]}

    def uses_tf32(self, binary: bytes) -> bool:
        return "tf32" in binaries.about(binary).get("floats", ())

    def narrow_floats(self, binary: bytes) -> Iterable[np.dtype]:
        """The small floats among its arguments and intermediate values. They limit accuracy."""
        named = map(
            dtype_named, {*binaries.about(binary).get("floats", ()), *self._cast_to} - {"tf32"}
        )
        return [*named, *(layout_of(t).dtype for t in self.args if t.element_size() <= 2)]

    def bind(self, binary: bytes) -> Launch:
        return self.launch

    def launch(self, look: Callable[[], object] | None = None) -> None:
        """Launch as a trial, with hooks. `look` runs before the post-hook can undo the results."""
        kernel, call = self._kernel, self.call
        named = call.named | self._meta
        with self._noting_errors():
            if self.config.pre_hook:
                self.config.pre_hook(named)
            kernel.reset(named)
            try:
                with _NO_CONTEXT if kernel.is_compiled else adapter.noting_casts(self._cast_to):
                    kernel.fn.run(*call.args, **call.kwargs, **self._meta)
                if look:
                    look()
            except Exception as error:
                if kernel.post_hook:
                    kernel.post_hook(named, exception=error)
                raise
            if kernel.post_hook:
                kernel.post_hook(named, exception=None)

    def on_copies(self) -> tuple["TritonLaunch", list[tuple[Any, Any]]] | None:
        if self.call.launches_may_wait:  # the other ranks would not make these launches
            return None
        read, written = self.call.effects
        shared = {t.untyped_storage().data_ptr() for t in (*self.outputs, *self.inouts)}
        floats = [(n, t) for n, t in self.call.tensors if n in read and t.is_floating_point()]
        own = {id(t): t for _, t in floats if t.untyped_storage().data_ptr() not in shared}
        if sum(t.untyped_storage().nbytes() for t in own.values()) > _LARGEST_COPIED_BYTES:
            return None
        copies = {key: pytorch.copy_with_storage(tensor) for key, tensor in own.items()}
        pairs = [(tensor, copies[key]) for key, tensor in own.items()]
        pairs += [(t, t) for name, t in floats if name in written - self._kernel.scratch]
        return TritonLaunch(self.call.with_tensors(copies), self.config), pairs

    def launch_descriptor(self, memo: dict[Any, Any]) -> LaunchDescriptor | None:
        if not self._kernel.is_compiled or not self.grid:
            return None
        kernel, bound = self._kernel.jit, self._with_block_shapes()
        args = tuple(bound[name] for name in kernel.arg_names)
        options = {name: bound[name] for name in READ_OPTIONS if name in bound}
        if not (maker := memo.get(key := (TritonLaunch, *options))):
            maker = memo[key] = TritonDescriptors(kernel, len(args), list(options))
        if any(hasattr(v, "base") and not adapter.is_descriptor(v) for v in args):
            raise NotImplementedError("it has an argument from triton.reinterpret")
        return maker.launch_descriptor(args, options, self.grid)

    def detached(self) -> TritonKernel:
        """The same launch as a kernel that can be compiled for any GPU."""
        named = {n: v for n, v in self._with_block_shapes().items() if n not in ("grid", "warmup")}
        return TritonKernel.of_launch(self._kernel.jit, self.grid, named)

    def _with_block_shapes(self) -> dict[str, Any]:
        """Its arguments, once the config's hook has set the block shapes of any descriptors."""
        bound = self._bound
        if self.config.pre_hook and any(map(adapter.is_descriptor, bound.values())):
            # The hook gets tensors that it cannot harm.
            bound = {name: _without_memory(value) for name, value in bound.items()}
            if self.call.launches_may_wait or not _survives(self.config.pre_hook, bound):
                raise NotImplementedError("its pre_hook cannot run without the tensors' data")
        return bound

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        raise TypeError("a call under @triton_autotune cannot leave its process")

    @functools.cached_property
    def _bound(self) -> dict[str, Any]:
        bound = self.call.named | self._meta
        for values in self._kernel.heuristics:
            for name, heuristic in values.items():
                bound[name] = heuristic(bound)
        return adapter.defaults_of(self._kernel.function) | bound

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.call.errors.append(error)
            raise


def tensors_in(value: Any) -> list[Any]:
    """The tensors in an argument, also inside tuples, descriptors and `triton.reinterpret`."""
    leaves = flattened(value, (tuple, list))
    bases = (leaf if pytorch.is_tensor(leaf) else getattr(leaf, "base", None) for leaf in leaves)
    return list(filter(pytorch.is_tensor, bases))


def preserved_tensors(tensors: Sequence[Any]) -> contextlib.AbstractContextManager[list[Any]]:
    return preserved(list(map(TorchArray.words_of, tensors)), "cpu")


def _without_memory(value: Any) -> Any:
    if adapter.is_descriptor(value):
        (value := copy.copy(value)).base = _without_memory(value.base)
        value.block_shape = list(value.block_shape)
    return value.to("meta") if pytorch.is_tensor(value) else value


def _survives(hook: Callable[[Any], object], named: dict[str, Any]) -> bool:
    try:
        hook(named)
    except Exception:  # as when it reads a tensor's values
        return False
    return True


def _timed_by(do_bench: Callable[..., Any], launch: Launch) -> float:
    given = do_bench(launch, quantiles=_QUANTILES)
    milliseconds = float(given[0] if isinstance(given, list | tuple) else given)
    if not milliseconds < math.inf:
        raise TrialFailure("runtime_error", f"do_bench gave {milliseconds}")
    return max(_SHORTEST_S, milliseconds / 1e3)


def _once(launch: Launch, quantiles: Any) -> float:
    """A `do_bench` that times one launch. It is for the interpreter, whose times mean little."""
    started = time.perf_counter()
    launch()
    return 1e3 * (time.perf_counter() - started)


def _is_foreign(value: Any) -> bool:
    """Whether an argument points to memory that is not a plain tensor's, and cannot be saved.

    Meta, fake and distributed tensors count as such.
    """
    if isinstance(value, tuple | list):
        return any(map(_is_foreign, value))
    if not (tensors := tensors_in(value)):
        return hasattr(value, "data_ptr")
    plain = pytorch.loaded().Tensor.__torch_dispatch__
    return tensors[0].is_meta or type(tensors[0]).__torch_dispatch__ is not plain
