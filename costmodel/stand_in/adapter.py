"""All that the stand-in needs of torch's private names. It imports torch."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo  # which dispatch modes import at their first use, when torch.cuda is patched
from torch._subclasses import fake_tensor
from torch.utils import _device, _python_dispatch, _pytree, checkpoint

from ..core.patching import override
from ..errors import CannotStandIn
from ..interop import pytorch

DispatchMode: Any = _python_dispatch.TorchDispatchMode
FakeMode = fake_tensor.FakeTensorMode
NEEDS_VALUES = fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException
HAS_NO_SHAPE_RULE = fake_tensor.UnsupportedOperatorException
PARSE_TO = torch._C._nn._parse_to
unpatched = torch._C.DisableTorchFunction  # a context in which tensors show their true device
_KEYS = torch._C.DispatchKey
_NEEDS_CUDA = (
    "the program has asked torch for something that only a real GPU has, and that cannot be stood "
    "in for. The traceback shows what it is"
)


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def map_tensors(change: Any, value: Any) -> Any:
    return _pytree.tree_map_only(torch.Tensor, change, value)


def default_device(function: Any) -> Any:
    """The device that `torch.set_default_device` would give this function, if any."""
    return _device.CURRENT_DEVICE if function in _device._device_constructors() else None


@contextlib.contextmanager
def in_force(mode: Any) -> Iterator[None]:
    """Enter a function mode unless it is active. torch leaves one while it handles a call."""
    is_active = mode in torch.overrides._get_current_function_mode_stack()
    with contextlib.nullcontext() if is_active else mode:
        yield


def written_by(operator: Any, args: Any, kwargs: Any) -> list[Any]:
    """The tensors among its arguments that an operator changes."""
    parameters = operator._schema.arguments
    named = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return tensors_in([named.get(p.name) for p in parameters if p.alias_info and p.is_write])


@functools.cache
def is_composite(operator: Any) -> bool:
    """Whether torch defines it by other operators. Only `inference_mode` lets those through."""
    key = _KEYS.CompositeImplicitAutograd
    return operator.namespace == "aten" and operator.has_kernel_for_dispatch_key(key)


def is_written_in_python(operator: Any) -> bool:
    """Whether a program has registered a Python function that would run for a CUDA tensor."""
    name = operator.name().replace("::", "/")
    keys = (f"{name}/{key}" for key in ("CUDA", "CompositeExplicitAutograd"))
    return operator.namespace not in ("aten", "prims") and not torch.library._impls.isdisjoint(keys)


def run_as_on_cuda(operator: Any, args: Any, kwargs: Any) -> Any:
    return operator.redispatch(torch._C.DispatchKeySet(_KEYS.CUDA), *args, **kwargs)


def prepare_torch(placement: Any) -> contextlib.ExitStack:
    """Patch the places where torch would get past the modes. The result undoes that."""
    run_backward = torch.autograd._engine_run_backward
    restore, locate = torch.serialization.default_restore_location, torch.serialization.location_tag
    draw = torch.nn.init._no_grad_trunc_normal_

    def run_backward_in_mode(*args: Any, **kwargs: Any) -> Any:
        with in_force(placement):
            return run_backward(*args, **kwargs)

    def restore_location(storage: Any, location: str) -> Any:
        if not location.startswith("cuda"):
            return restore(storage, location)
        pytorch.mark(storage, pytorch.ON_GPU)
        return storage

    def location_of(storage: Any) -> str:
        is_on_gpu = getattr(getattr(storage, "_untyped_storage", storage), pytorch.ON_GPU, False)
        return "cuda:0" if is_on_gpu else locate(storage)

    def draw_truncated(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        """It draws again until all values are in range, so it would read them."""
        is_hollow = pytorch.is_marked(tensor, pytorch.NO_VALUES)
        return tensor if is_hollow else draw(tensor, *args, **kwargs)

    def refuse() -> None:
        raise CannotStandIn(_NEEDS_CUDA)

    undo = override(torch.autograd, _engine_run_backward=run_backward_in_mode)
    undo.push(
        override(
            torch.serialization, default_restore_location=restore_location, location_tag=location_of
        )
    )
    undo.push(override(torch.cuda, _lazy_init=refuse))
    # A checkpoint notes each tensor's device outside the mode, and compares it inside.
    checks = checkpoint._allowed_determinism_checks_to_fns
    checks = checks | {"default": functools.partial(_truly, checks["default"])}
    undo.push(override(checkpoint, _allowed_determinism_checks_to_fns=checks))
    undo.push(torch.compiler.set_stance("force_eager"))
    undo.push(override(torch.nn.init, _no_grad_trunc_normal_=draw_truncated))
    return undo


def _truly(ask: Any, tensor: Any) -> Any:
    with unpatched():
        return ask(tensor)
