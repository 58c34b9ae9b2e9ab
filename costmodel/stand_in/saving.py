"""Keeps tensors without values out of files, where they would replace real weights by zeros."""

import contextlib
import io
import pickle
from collections.abc import Callable
from typing import Any

from ..core.imports import after_import
from ..core.patching import override
from ..interop import pytorch
from .operations import missing_values


class _Inspector(pickle.Pickler):
    """It goes through an object as a save would, and raises at a tensor that has no values."""

    def persistent_id(self, value: Any) -> Any:
        if pytorch.is_tensor(value) and pytorch.is_marked(value, pytorch.NO_VALUES):
            raise missing_values()
        torch = pytorch.loaded()  # pickling a storage would call torch.save again
        leaves = (torch.Tensor, torch.UntypedStorage, torch.TypedStorage, type)
        return 0 if isinstance(value, leaves) else None


def guard_saves() -> contextlib.ExitStack:
    """Make torch and safetensors refuse them before they open the file. The result undoes that."""
    torch = pytorch.loaded()
    undo = override(torch, save=_guarded(torch.save))

    def guard(module: Any) -> None:
        undo.push(override(module, save_file=_guarded(module.save_file)))

    undo.callback(after_import("safetensors.torch", guard))
    return undo


def _guarded(save: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        saved = args[0] if args else kwargs.get("obj", kwargs.get("tensors"))
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):  # it will say so
            _Inspector(io.BytesIO()).dump(saved)
        return save(*args, **kwargs)

    return checked
