"""Which device a program sees for each tensor. It imports torch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..errors import CannotStandIn
from ..interop.pytorch import NO_VALUES, ON_GPU, is_marked, mark, storage_of
from . import adapter
from .operations import missing_values

_GPU, _CPU = torch.device("cuda", 0), torch.device("cpu")
_OF_A_GPU_TENSOR = {
    Tensor.device.__get__: _GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}
# These read a tensor's memory without going through an operator.
_READERS = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.__reduce_ex__}
_SPLITS = {torch.tensor_split, Tensor.tensor_split}  # at the values of their second argument
_COPIERS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}  # of tensors in a list
_SHARE_MEMORY = {torch.as_tensor, torch.asarray}  # with an array that is no tensor


class Placement(torch.overrides.TorchFunctionMode):
    """Puts on the CPU what a program asks for on a GPU, and marks it as being on the GPU."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _OF_A_GPU_TENSOR and is_marked(args[0], ON_GPU):
            return _OF_A_GPU_TENSOR[function]
        read = args[:1] if function in _READERS else args[1:2] if function in _SPLITS else ()
        if _lacks_values(read):
            raise missing_values()
        if function is Tensor.__repr__ and is_marked(args[0], NO_VALUES):
            return f"tensor(..., size={tuple(args[0].shape)}, dtype={args[0].dtype})"
        if function in (torch.device, adapter.PARSE_TO) and args and type(args[0]) is int:
            args = (_device_named(args[0]), *args[1:])
        if function in (torch.device, adapter.PARSE_TO):
            return function(*args, **kwargs)
        inputs, wanted = adapter.tensors_in([args, kwargs]), _wanted(function, args, kwargs)
        is_for_gpu = wanted == _GPU if wanted else any(is_marked(t, ON_GPU) for t in inputs)
        result = _on_the_cpu(_ON_A_GPU.get(function, function), args, kwargs, wanted == _GPU)
        if function == Tensor.grad.__get__ and result is not None:
            mark(storage_of(result), ON_GPU, is_for_gpu)
        if function in _COPIERS and _lacks_values(args[function is Tensor.new_tensor :]):
            mark(storage_of(result), NO_VALUES)
        given = [storage_of(tensor) for tensor in inputs]
        if wanted and isinstance(result, Tensor) and is_marked(result, ON_GPU) != is_for_gpu:
            is_shared = function in _SHARE_MEMORY or storage_of(result) in given
            result = result.clone() if is_shared else result
        for storage in map(storage_of, adapter.tensors_in(result) if wanted or is_for_gpu else ()):
            if storage not in given:
                mark(storage, ON_GPU, is_for_gpu)
        return result


def _lacks_values(arguments: Any) -> bool:
    return bool(arguments) and any(is_marked(t, NO_VALUES) for t in adapter.tensors_in(arguments))


def _attention(*args: Any, **kwargs: Any) -> Any:
    """A program may have asked for a backend that only a GPU has."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return functional.scaled_dot_product_attention(*args, **kwargs)


def _one_hot(tensor: Any, num_classes: int = -1) -> Any:
    """On the CPU it reads the values, to test their range."""
    if num_classes < 0 or not is_marked(tensor, NO_VALUES):
        return functional.one_hot(tensor, num_classes)
    return (tensor[..., None] == torch.arange(num_classes)).long()


def _histogram(values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """On a GPU it also takes integers."""
    counted = values if values.is_floating_point() else values.double()
    return torch.histc(counted, *args, **kwargs).to(values.dtype)


# Functions that the CPU has in another form, or not at all.
_ON_A_GPU: dict[Any, Any] = {
    functional.scaled_dot_product_attention: _attention,
    functional.one_hot: _one_hot,
    torch.histc: _histogram,
    Tensor.pin_memory: lambda tensor, *_, **__: tensor.clone(),
    Tensor.record_stream: lambda *_, **__: None,
}


def _wanted(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The device that a call asks for, or None if its result goes where its inputs are."""
    if function is Tensor.cpu:
        return _CPU
    if function is Tensor.cuda:
        return _device_named([*args[1:2], kwargs.get("device"), _GPU][0] or _GPU)
    if function in (Tensor.to, Tensor.type_as) and args[1:] and not _is_dtype(args[1]):
        return _device_named(args[1])
    if (named := kwargs.get("device")) is None:
        named = adapter.default_device(function)
    return _device_named(named)


def _is_dtype(value: Any) -> bool:
    return isinstance(value, torch.dtype)


def _device_named(name: Any) -> Any:
    if name is None:
        return None
    if isinstance(name, Tensor):
        return _GPU if is_marked(name, ON_GPU) else name.device
    found = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    if found.type == "cuda" and found.index:
        raise CannotStandIn(f"the program asks for {found}, but only one GPU is stood in for")
    return _GPU if found.type == "cuda" else found


def _on_the_cpu(function: Any, args: Any, kwargs: dict[str, Any], asks_for_gpu: bool) -> Any:
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    if not asks_for_gpu:
        return function(*args, **kwargs)
    if function is Tensor.cuda:
        return args[0].to(_CPU, memory_format=kwargs.get("memory_format", torch.preserve_format))
    if function in (Tensor.to, Tensor.type_as) and args[1:] and not _is_dtype(args[1]):
        other = args[1] if isinstance(args[1], Tensor) else _CPU
        return function(args[0], other, *args[2:], **kwargs)
    return function(*args, **kwargs | {"device": _CPU})
