"""The base class of all kernels, and the function that launches several in a row."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.values import to_json
from ..errors import TrialFailure, TuningError
from ..interop import cuda
from ..interop.arrays import arrays_in, fill_with_zeros, layout_of
from .builder import Builder
from .fingerprint import fingerprint

if TYPE_CHECKING:  # every worker imports this file, and few need the compiler
    from ..structure import LaunchDescriptor


Launch = Callable[[], object]
_ROLES = ("outputs", "inouts", "scratch", "zeroed")
_MOST_REMEMBERED = 32


class Kernel(ABC):
    """A description of one launch. Making one compiles nothing.

    `outputs` are only written, `inouts` are read and written, `scratch` is workspace whose
    content is undefined, and `zeroed` arrays are cleared before each launch, as part of its time.
    `returns` is what a call under `@autotune` gives back.
    """

    is_portable = True  # whether its binary is all that another host needs to launch it
    launches_itself = False  # whether its own library launches it on torch tensors, without CuPy
    timer: Callable[[Launch], float] | None = None  # if set, it replaces the device's clock
    takes_numpy = False  # whether a NumPy view may be passed in place of a CPU tensor
    quantises = False  # whether its 8-bit integer outputs may be rounded floats
    picks_streams = False  # whether it may queue work on other streams than the current one

    def __init__(
        self,
        args: Sequence[Any] = (),
        outputs: Any = (),
        inouts: Any = (),
        scratch: Any = (),
        zeroed: Any = (),
        returns: Any = None,
    ) -> None:
        # Under @autotune this runs on every call, so the roles are only looked at when needed.
        if type(args) is not tuple:
            if not isinstance(args, tuple | list):
                raise TypeError(f"args must be a tuple of arguments, not {type(args).__name__}")
            args = tuple(args)
        self.args, self.returns = args, returns
        self.roles = outputs, inouts, scratch, zeroed  # as given

    @functools.cached_property
    def outputs(self) -> tuple[Any, ...]:
        given, *others = (_role(name, role) for name, role in zip(_ROLES, self.roles, strict=True))
        return given if given or others[0] else tuple(arrays_in(self.returns))

    @property
    def inouts(self) -> tuple[Any, ...]:
        return _role("inouts", self.roles[1])

    @property
    def scratch(self) -> tuple[Any, ...]:
        return _role("scratch", self.roles[2])

    @property
    def zeroed(self) -> tuple[Any, ...]:
        return _role("zeroed", self.roles[3])

    @property
    def results(self) -> tuple[Any, ...]:
        """The arrays that are compared, in the order of a reference."""
        return *self.outputs, *self.inouts

    @property
    def at_risk(self) -> tuple[Any, ...]:
        """Arrays that a launch may change, whatever their roles. In-process trials restore them."""
        return ()

    @property
    @abstractmethod
    def name(self) -> str:
        """The name under which its runs are stored."""

    @property
    def module(self) -> str:
        """The name of the module that defines it, if it is written in Python."""
        return ""

    def written(self, memo: dict[Any, Any]) -> Sequence[Any]:
        """The arrays that a launch may write. In doubt they are all that it has."""
        declared = *self.outputs, *self.inouts, *self.scratch, *self.zeroed
        return declared or tuple(arrays_in(self.args))

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """JSON data that changes whenever the code or its launch does. `source` is a hash."""

    @abstractmethod
    def toolchain(self) -> dict[str, str]:
        """Versions by tool. Raises `SetupError` if one is missing."""

    @abstractmethod
    def bind(self, binary: bytes) -> Launch:
        """A function that launches the kernel on `args`, on the current stream."""

    @abstractmethod
    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The constructor's own arguments, without `args` and the roles."""

    def build(self, builder: Builder) -> bytes:
        return b""

    def run(self, memo: dict[Any, Any], stream: Any = None) -> None:
        """Launch once in this process, building first if necessary.

        `memo` caches builds between calls, and must be shared only by kernels that the same
        `recogniser` accepts. On a GPU, `stream` is the handle of a stream on the current device.
        Every tuned call runs this method, so backends override it with faster versions.
        """
        launch = self.bind(self.load(memo))
        launch() if stream is None else cuda.on_stream(stream, launch)

    def load(self, memo: dict[Any, Any]) -> Any:
        """Build and load into `memo` as the first `run` would, but without launching."""
        return self._built(memo, repr(self.identity() | {"grid": None}))

    def _built(self, memo: dict[Any, Any], key: Any) -> bytes:
        if (binary := memo.get(key)) is None:
            devices = {layout_of(array).device for array in arrays_in(self.args)}
            self.check_devices(devices)
            if len(memo) > _MOST_REMEMBERED:
                memo.clear()
            try:
                binary = memo[key] = self.build(Builder(max(devices, default="cpu")))
            except TrialFailure as failure:
                raise TuningError(f"{self.name} cannot be built: {failure}") from None
        return binary

    def parameters(self) -> Sequence[str]:
        """The names of `args`, as far as they are known without a build."""
        return ()

    def constants(self) -> list[Any]:
        """The arguments that are compiled into it."""
        return []

    def source_text(self) -> str:
        """The kernel's source code, or "" if it cannot be found."""
        return ""

    def recogniser(self) -> Callable[[Any], bool]:
        """A function that tells whether another kernel of this type has the same code.

        It must hold no reference to arrays. It runs on every tuned call, so backends override this
        with faster versions.
        """
        code = self.code()
        return lambda other: other.code() == code

    def code(self) -> Any:
        """The identity and constants, without the grid and shared memory, which vary with sizes."""
        launch = {"grid": None, "shared_bytes": None}
        return to_json([self.identity() | launch, fingerprint(self.constants())])

    def code_for_any_size(self) -> Any:
        """Identifies the code for all problem sizes, as JSON data that is the same in every run."""
        return self.code()

    def source_for_any_size(self) -> str:
        return str(self.identity()["source"])

    def launch_settings(self) -> dict[str, Any]:
        """What a launch depends on besides the binary and `args`. Equal launches are timed once."""
        return self.identity()

    def machine_code(self, binary: bytes) -> bytes:
        """The binary without what makes no difference to a launch."""
        return binary

    def resources(self, binary: bytes) -> dict[str, int]:
        """What the binary needs of a GPU: shared memory, stack, threads and registers."""
        return {}

    def needs(self, builder: Builder) -> dict[str, int]:
        """Its `resources` on the builder's target, which need not be here, or have room for it."""
        return self.resources(self.build(builder))

    def launch_descriptor(self, memo: dict[Any, Any]) -> "LaunchDescriptor | None":
        """The input of feature extraction. `memo` is shared by the configs of one extraction."""
        return None

    def on_copies(self) -> tuple[Any, list[tuple[Any, Any]]] | None:
        """The same launch on copies of its float inputs, so that a check can perturb them.

        Returns the new kernel and the (input, copy) pairs, or None if copies cannot be used. An
        input that the kernel also writes is not copied, and is paired with itself.
        """
        return None

    def check_devices(self, devices: set[str]) -> None:
        """Raise if arrays on these devices cannot reach this kind of kernel."""
        return

    def check_writable(self) -> None:
        for array in (*self.outputs, *self.inouts, *self.scratch, *self.zeroed):
            if isinstance(array, np.ndarray) and not array.flags.writeable:
                raise ValueError(f"{self.name} writes to an array that is read-only")

    def uses_tf32(self, binary: bytes) -> bool:
        """Whether it multiplies float32 values with only ten bits of their fractions."""
        return False

    def narrow_floats(self, binary: bytes) -> Iterable[np.dtype]:
        """The 8- and 16-bit float types whose rounding may show in the last launch's results."""
        return ()

    def fast_math(self) -> list[str]:
        """The options that let the compiler change results."""
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the public constructor, so that a stored kernel opens in later releases.
        positional, keywords = self.recipe()
        return functools.partial(type(self), *positional, **keywords | {"args": self.args}), ()


def as_kernels(made: Any) -> tuple[Kernel, ...]:
    kernels = tuple(made) if isinstance(made, list | tuple) and made else (made,)
    for kernel in kernels:
        if not isinstance(kernel, Kernel):
            raise TypeError(
                "the factory must return a CKernel, CuTileKernel, CudaKernel, TritonKernel or "
                f"Call, or a list of them, but it returned {type(kernel).__name__}: {kernel!r:.80}"
            )
    return kernels


def chain(
    kernels: Sequence[Kernel], binaries: Sequence[bytes], zeroed: Sequence[Any] | None = None
) -> Launch:
    """One function that launches the kernels in order, each after clearing its `zeroed` arrays."""
    steps: list[Launch] = []
    zeroed = [kernel.zeroed for kernel in kernels] if zeroed is None else zeroed
    for kernel, binary, arrays in zip(kernels, binaries, zeroed, strict=True):
        kernel.check_writable()
        steps += [functools.partial(fill_with_zeros, array) for array in arrays]
        try:
            steps.append(kernel.bind(binary))
        except OSError as error:
            raise TrialFailure("compile_error", f"the binary does not load: {error}") from error
    if len(steps) == 1:
        return steps[0]

    def launch() -> None:
        for step in steps:
            step()

    return launch


def _role(name: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, list | tuple):
        return tuple(array for item in given for array in _role(name, item))
    if not (found := tuple(arrays_in(given))) and given is not None:
        raise TypeError(f"{name} must hold arrays, not {given!r:.80}")
    return found
