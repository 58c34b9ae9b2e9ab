"""What `torch.cuda` and its relatives answer where there is no GPU."""

import contextlib
import functools
import math
import time
import uuid
from types import SimpleNamespace
from typing import Any

import psutil

from ..core.patching import override
from ..errors import CannotStandIn
from ..interop import pytorch
from ..targets import Target, boards, cpu, machine_of

_LARGEST_CLUSTER = 16  # programs divide the count of multiprocessors by `num_ctas`
_CAPABILITY = (10, 0)  # so that programs take their paths for float4 and `mma_scaled`
_BUS_BITS = 5120
_NAME_A_TARGET = (
    "To let the CPU stand in for a GPU, name one: `costmodel run --target H100`, or "
    'cutile_on_cpu(target="H100")'
)


def for_a_host(torch: Any) -> contextlib.ExitStack:
    """Patch what cuTile programs use of `torch.cuda`, if there is no GPU. The result undoes it."""
    if torch.cuda.is_available():
        return contextlib.ExitStack()
    name, start = pytorch.cuda_start(torch)

    def start_or_advise() -> None:
        try:
            start()
        except (AssertionError, RuntimeError) as error:
            raise type(error)(f"{str(error).rstrip('. ')}. {_NAME_A_TARGET}") from None

    about = SimpleNamespace(
        name="CPU",
        major=_CAPABILITY[0],
        minor=_CAPABILITY[1],
        multi_processor_count=math.ceil(cpu.usable_cores() / _LARGEST_CLUSTER) * _LARGEST_CLUSTER,
        total_memory=psutil.virtual_memory().total,
    )
    return override(torch.cuda, **_streams_and_device(torch, about), **{name: start_or_advise})


def for_a_gpu(torch: Any, target: Target, computes: bool) -> contextlib.ExitStack:
    """Patch torch to answer as it does with this one GPU. The result undoes it."""
    about = properties_of(target)
    own, usual_module = _streams_and_device(torch, about), torch.get_device_module

    def module_of(device: Any = None) -> Any:
        return usual_module(device or "cuda")

    present = _answers(is_available=True, device_count=1, synchronize=None)
    memory = _answers(mem_get_info=(about.total_memory,) * 2, reset_peak_memory_stats=None)
    others = _answers(init=None, is_bf16_supported=about.major >= 8)
    others |= dict.fromkeys(["manual_seed", "manual_seed_all"], torch.default_generator.manual_seed)
    others |= {"initial_seed": torch.initial_seed, "device_of": own["device"]}
    others["get_rng_state"] = lambda *_, **__: torch.get_rng_state()
    others["set_rng_state"] = lambda state, *_, **__: torch.set_rng_state(state)
    undo = override(torch.cuda, **own | present | memory | others | _graphs(computes))
    accelerator = _answers(
        current_accelerator=torch.device("cuda"),
        current_device_index=0,
        set_device_index=None,
        empty_cache=None,
    )
    undo.push(
        override(torch.accelerator, **present, **accelerator, current_stream=own["current_stream"])
    )
    undo.push(override(torch.cuda.nvtx, **_answers(range_push=0, range_pop=0, mark=None)))
    is_amd = not target.compute_capability
    versions = {"cuda": None, "hip": "7.0"} if is_amd else {"cuda": "13.0", "hip": None}
    undo.push(override(torch.version, **versions))
    undo.push(override(torch, Generator=_generator(torch), get_device_module=module_of))
    undo.push(_autocast(torch))
    return undo


def properties_of(target: Target) -> SimpleNamespace:
    """As `torch.cuda.get_device_properties` has them."""
    machine, name = machine_of(target), boards.driver_name(target)
    gfx = machine.architecture.removeprefix("gfx")
    major, minor = target.compute_capability or (int(gfx[:-2]), int(gfx[-2]))
    for_a_block = machine.shared_bytes - 1024 * (machine.generation >= 8)  # the driver keeps that
    lanes = 64 if 0 < machine.generation <= 8 else 128  # of float32, in a core
    return SimpleNamespace(
        name=name,
        major=major,
        minor=minor,
        gcnArchName=name if machine.generation else machine.architecture,
        multi_processor_count=machine.cores,
        total_memory=boards.memory_bytes(target),
        L2_cache_size=machine.l2_bytes,
        shared_memory_per_block=48 << 10 if machine.generation else for_a_block,
        shared_memory_per_block_optin=for_a_block,
        shared_memory_per_multiprocessor=machine.shared_bytes,
        regs_per_multiprocessor=machine.register_bytes // 4,
        max_threads_per_multi_processor=machine.threads,
        max_threads_per_block=1024,
        warp_size=machine.warp_size,
        # Made up so that the rates which programs work out from them are the nominal ones.
        clock_rate=round(machine.flops / (2e3 * lanes * machine.cores)),
        memory_bus_width=_BUS_BITS,
        memory_clock_rate=round(machine.bytes_per_s / (2e3 * _BUS_BITS / 8)),
        uuid=uuid.UUID(int=0),
        **dict.fromkeys(["pci_bus_id", "pci_device_id", "pci_domain_id"], 0),
        is_integrated=0,
        is_multi_gpu_board=0,
    )


def _streams_and_device(torch: Any, about: SimpleNamespace) -> dict[str, Any]:
    """Replacements by their names in `torch.cuda`. CPU launches need no synchronising."""

    class Event(torch.Event):
        """An event that records the host's clock."""

        synchronize = wait = _answering(None)
        query = _answering(True)

        def __new__(cls, *_: Any, **__: Any) -> Any:
            return super().__new__(cls, "cpu")

        def record(self, stream: Any = None) -> None:
            self.seconds = time.perf_counter()

        def elapsed_time(self, later: Any) -> float:
            return float(1e3 * (later.seconds - self.seconds))

    class Stream(torch.Stream):
        """A stream that never has work pending."""

        cuda_stream = 0
        synchronize = wait_stream = wait_event = __exit__ = _answering(None)
        query, is_capturing = _answering(True), _answering(False)

        def __new__(cls, *_: Any, **__: Any) -> Any:
            return super().__new__(cls, "cpu")

        def __enter__(self) -> Any:
            return self

        def record_event(self, event: Any = None) -> Any:
            event = Event() if event is None else event
            event.record()
            return event

    class HostDevice(torch.cuda.device):
        """A context that does nothing. It must be a class, since torch uses it in `isinstance`."""

        idx = 0
        __init__ = __enter__ = __exit__ = _answering(None)

    functions = _answers(
        **dict.fromkeys(["current_stream", "default_stream"], Stream()),
        **dict.fromkeys(["synchronize", "set_device", "set_stream"]),
        stream=contextlib.nullcontext(),
        current_device=0,
        is_current_stream_capturing=False,
        get_device_properties=about,
        get_device_name=about.name,
        get_device_capability=(about.major, about.minor),
    )
    return functions | {"Stream": Stream, "Event": Event, "device": HostDevice}


def _graphs(computes: bool) -> dict[str, Any]:
    """Where nothing is computed, a capture simply runs its block, and a replay does nothing."""

    class CUDAGraph:
        """A graph that holds nothing."""

        capture_begin = capture_end = replay = reset = pool = _answering(None)

        def __init__(self, *_: Any, **__: Any) -> None:
            if computes:
                raise CannotStandIn("CUDA graphs cannot be stood in for; call the code directly")

    return _answers(graph=contextlib.nullcontext(), graph_pool_handle=None) | {
        "CUDAGraph": CUDAGraph
    }


def _generator(torch: Any) -> type:
    real = torch.Generator

    class OfAnyGenerator(type(real)):  # type: ignore[misc]
        """So that torch's own generators stay instances of `torch.Generator`."""

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

    class Generator(real, metaclass=OfAnyGenerator):  # type: ignore[misc,valid-type]
        """It is the CPU's, whichever device is named."""

        def __new__(cls, device: Any = None) -> Any:
            return real()

    return Generator


def _autocast(torch: Any) -> contextlib.ExitStack:
    """The CPU's autocast serves for CUDA's."""
    start = torch.autocast.__init__

    def start_on_cpu(
        self: Any, device_type: str, dtype: Any = None, *rest: Any, **how: Any
    ) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        start(self, device_type, dtype, *rest, **how)

    def of_the_cpu(ask: Any, device_type: str = "cuda") -> Any:
        return ask("cpu" if device_type == "cuda" else device_type)

    names = "is_autocast_enabled", "get_autocast_dtype"
    asks = {name: functools.partial(of_the_cpu, getattr(torch, name)) for name in names}
    undo = override(torch, **asks, get_autocast_gpu_dtype=asks["get_autocast_dtype"])
    undo.push(override(torch.autocast, __init__=start_on_cpu))
    return undo


def _answers(**answers: Any) -> dict[str, Any]:
    return {name: _answering(answer) for name, answer in answers.items()}


def _answering(answer: Any) -> Any:
    return lambda *_, **__: answer
