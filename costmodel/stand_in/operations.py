"""How torch's operators run under the stand-in: on the CPU, or for their shapes alone.

A tensor without values is an ordinary one whose memory is reserved and never touched. So it has an
address, which libraries test for alignment and overlap, and yet takes no room. It imports torch.
"""

import inspect
import mmap
import os
from pathlib import Path
from typing import Any

import torch

from ..errors import CannotStandIn
from ..interop.pytorch import NO_VALUES, ON_GPU, is_marked, mark, storage_of
from . import adapter

MOST_INTEGERS, MOST_FLOATS = 1 << 20, 1 << 16  # in a tensor that keeps its values
_RESERVED_FROM = 1 << 20  # bytes
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, without which it refuses more than the RAM
_aten = torch.ops.aten
_UNFILLED = {_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty}
_UNFILLED |= {_aten.new_empty_strided}
# They take only the layout of their first argument, or else overwrite all of it.
_LIKE = {_aten.zeros_like, _aten.ones_like, _aten.full_like, *_UNFILLED}
_LIKE |= {_aten.new_zeros, _aten.new_ones, _aten.new_full}
_OVERWRITE = {_aten.zero_, _aten.fill_, _aten.copy_}
_NOT_THE_PROGRAM = tuple(
    f"{folder}{os.sep}" for folder in (*torch.__path__, Path(__file__).parents[1])
)


class Operations(adapter.DispatchMode):
    """It sees every operator, also those of a backward pass."""

    def __init__(self, placement: Any, computes: bool) -> None:
        super().__init__()
        self._placement, self._fake_mode = placement, None if computes else adapter.FakeMode()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # the subclass comes back with operators on plain tensors
        with adapter.unpatched():
            inputs = adapter.tensors_in([args, kwargs])
            is_on_gpu = any(is_marked(tensor, ON_GPU) for tensor in inputs)
        if is_on_gpu and adapter.is_written_in_python(operator):  # it may launch kernels
            with self, adapter.in_force(self._placement):
                return adapter.run_as_on_cuda(operator, args, kwargs)
        with adapter.unpatched():
            given = [storage_of(tensor) for tensor in inputs]
            result = self._run(operator, args, kwargs, inputs)
            for storage in map(storage_of, adapter.tensors_in(result) if is_on_gpu else ()):
                if storage not in given:
                    mark(storage, ON_GPU)
            return result

    def _run(self, operator: Any, args: Any, kwargs: dict[str, Any], inputs: list[Any]) -> Any:
        if not self._fake_mode:
            return _computed(operator, args, kwargs)
        if adapter.is_composite(operator):
            with self:
                return operator.decompose(*args, **kwargs)
        device = kwargs.get("device")
        is_meta = device.type == "meta" if device else inputs and all(t.is_meta for t in inputs)
        if is_meta or operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        kind = operator.overloadpacket
        is_replaced = kind in _OVERWRITE and _is_whole_and_small(args[0])
        can_compute = all(map(has_values, inputs[kind in _LIKE or is_replaced :]))
        try:
            layouts, originals = self._layouts(operator, args, kwargs)
        except Exception as error:
            if can_compute:
                return _computed(operator, args, kwargs)
            if isinstance(error, adapter.NEEDS_VALUES):
                raise missing_values() from None
            if isinstance(error, adapter.HAS_NO_SHAPE_RULE):
                raise CannotStandIn(
                    f"{operator} cannot be stood in for, since torch does not know the shapes of "
                    "its results; torch.library.register_fake tells it"
                ) from None
            raise
        new = [layout for layout in adapter.tensors_in(layouts) if id(layout) not in originals]
        if can_compute and all(map(_is_small, new)) and not any(t.is_meta for t in inputs):
            result = _computed(operator, args, kwargs)
            if is_replaced:
                mark(storage_of(result), NO_VALUES, False)
            return result.zero_() if kind in _UNFILLED else result
        for tensor in adapter.written_by(operator, args, kwargs):
            mark(storage_of(tensor), NO_VALUES)
        return adapter.map_tensors(lambda one: _like(one, originals.get(id(one))), layouts)

    def _layouts(self, operator: Any, args: Any, kwargs: Any) -> tuple[Any, dict[int, Any]]:
        """Its results as fake tensors; and by the id of each fake input, it and its original."""
        originals: dict[int, Any] = {}

        def fake(tensor: Any) -> Any:
            made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
            originals[id(made)] = made, tensor
            return made

        assert self._fake_mode
        with self._fake_mode:
            args, kwargs = adapter.map_tensors(fake, (args, kwargs))
            return operator(*args, **kwargs), originals


def has_values(tensor: Any) -> bool:
    return tensor.is_cpu and not is_marked(tensor, NO_VALUES)


def missing_values() -> CannotStandIn:
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_PROGRAM):
        frame = frame.f_back
    assert frame
    return CannotStandIn(
        f"{frame.f_code.co_filename}, line {frame.f_lineno}, needs the values of a tensor that has "
        "none. Under pretune no kernel runs, and a tensor holds values only if it is small and "
        "comes from others that do"
    )


def _computed(operator: Any, args: Any, kwargs: Any) -> Any:
    try:
        return operator(*args, **kwargs)
    except NotImplementedError as error:
        raise CannotStandIn(
            f"{operator} cannot be stood in for, since torch cannot run it on the CPU: "
            f"{str(error).partition('. ')[0]}"
        ) from None


def _is_small(tensor: Any) -> bool:
    is_float = tensor.is_floating_point() or tensor.is_complex()
    return tensor.numel() <= (MOST_FLOATS if is_float else MOST_INTEGERS)


def _is_whole_and_small(tensor: Any) -> bool:
    return _is_small(tensor) and tensor.nbytes == tensor.untyped_storage().nbytes()


def _like(layout: Any, known: tuple[Any, Any] | None) -> Any:
    """A tensor without values in place of a fake one. If that is an input, it is the original."""
    shape, strides, dtype = layout.shape, layout.stride(), layout.dtype
    if known and known[1].shape == shape:
        return known[1]
    if (size := layout.untyped_storage().nbytes()) < _RESERVED_FROM:
        storage = torch.UntypedStorage(size)
    else:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
        storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    mark(storage, NO_VALUES)
    made = known[1] if known else torch.empty(0, dtype=dtype)  # an `out=` may be resized
    return made.set_(storage, 0, shape, strides)
