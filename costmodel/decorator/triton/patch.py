"""`patch_triton`: tunes the `triton.autotune` kernels of a library without editing it."""

import contextlib
import fnmatch
import importlib.util
from collections.abc import Mapping
from typing import Any, Literal

from ...backends.functions import function_in
from ...core.cache import Transient
from ...core.imports import after_import
from ...core.values import counted
from ...errors import ContextLost, SetupError, TuningError, explain, import_extra, warn
from ...interop import pytorch
from ..dispatch.settings import mode_now
from .request import Request, as_group
from .tuner import Attachment

Kernels = Mapping[str, Mapping[str, Any] | Literal[False]]
_active: list["Patch"] = []  # for each kernel, only the last one that covers it acts


def patch_triton(*, kernels: Kernels | None = None, only: str = "*", **defaults: Any) -> "Patch":
    """From now on, kernels under `triton.autotune` are tuned as under `triton_autotune`.

    That includes those that are defined already. A `with` block undoes it at its end. A kernel that
    cannot be tuned here goes to Triton's own tuner, with one warning.

    Args:
        kernels: Keywords for the kernels whose `module.name` matches a pattern, as in
            `{"mamba_ssm.*": {"dynamic": ["seqlen"]}}`. False leaves them to Triton. Where several
            patterns match, the later ones override the earlier.
        only: A pattern for the kernels that this patch covers. The others stay with an earlier
            patch or with Triton, so that each library can have a patch of its own.
        defaults: The keywords that `triton_autotune` has beyond Triton's, such as `mode`.
    """
    if not importlib.util.find_spec("triton"):
        import_extra("triton", "triton")  # for its error
    return Patch(defaults, {} if kernels is None else kernels, only)


def patch_beneath_others() -> "Patch":
    """A patch for the kernels that no other covers."""
    patch = patch_triton()
    _active.insert(0, _active.pop())
    return patch


class Patch(contextlib.ExitStack):
    """The patch of `Autotuner.run`. It is active until `undo`, or the end of its `with` block."""

    def __init__(self, defaults: dict[str, Any], kernels: Kernels, only: str = "*") -> None:
        super().__init__()
        if not isinstance(only, str):
            raise TypeError(f"only must be a pattern of names, as in 'mylib.*', not {only!r:.80}")
        if not isinstance(kernels, Mapping):
            raise TypeError(f"kernels must map patterns of names to keywords, not {kernels!r:.80}")
        mode_now(Request(**defaults).mode)
        for pattern, own in kernels.items():
            if not isinstance(pattern, str) or not (own is False or isinstance(own, Mapping)):
                raise TypeError(f"kernels[{pattern!r}] must be a dict of keywords, or False")
            Request(**defaults | dict(own or {}))
        self._defaults, self._only = _with_group(defaults), only
        self._kernels = {name: own and _with_group(own) for name, own in kernels.items()}
        self.called: list[_Kernel] = []
        _active.append(self)
        self.callback(_active.remove, self)
        self.callback(after_import("triton", self._install))

    def undo(self) -> None:
        """Hand tuning back to Triton, which keeps the configs that have been chosen."""
        self.close()

    def summary(self) -> list[str]:
        """A line for each kernel that has been called: how it was tuned, or why Triton did that."""
        return sorted(f"{kernel.name}: {kernel.outcome()}" for kernel in self.called)

    def _install(self, triton: Any) -> None:
        owner = triton.runtime.Autotuner
        earlier = owner.run

        def run(theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
            kernel = None
            for patch in reversed(_active):
                if covered := patch._kernel_of(theirs):  # noqa: SLF001
                    kernel = covered if patch is self else None
                    break
            if not kernel or kernel.is_left or len(theirs.configs) < kernel.fewest_configs:
                return earlier(theirs, *args, **kwargs)
            try:
                ready = (tuner := kernel.attachment.tuner(theirs)).ready(theirs, args, kwargs)
            except (Warning, ContextLost):  # a `Warning` is raised if warnings are errors
                raise
            except Exception as error:
                is_ours = isinstance(error, SetupError | TuningError)
                cause = str(error) if is_ours else explain(error)
            else:
                theirs.best_config = ready.config
                return tuner.launch(ready, args, kwargs)
            launched = earlier(theirs, *args, **kwargs)  # it raises if the mistake is the caller's
            kernel.leave(cause)
            return launched

        def restore() -> None:
            # If another wrapper has come on top, this one stays beneath it and does nothing.
            if owner.run is run:
                owner.run = earlier

        pytorch.hide_from_compiler(run)
        owner.run = run
        self.callback(restore)

    def _kernel_of(self, theirs: Any) -> "_Kernel | None":
        """None if this patch does not cover it."""
        try:
            return vars(theirs)["_costmodel_patches"][self]
        except KeyError:
            new = _Kernel(theirs, self._defaults, self._kernels)
            by_patch = vars(theirs).setdefault("_costmodel_patches", Transient())
            is_covered = fnmatch.fnmatchcase(new.name, self._only)
            kernel = by_patch.setdefault(self, new if is_covered else None)
            for patch in _active if kernel is new else ():
                patch.called.append(new)
            return kernel


class _Kernel:
    """What one patch knows of one `Autotuner`."""

    def __init__(self, theirs: Any, keywords: dict[str, Any], kernels: Kernels) -> None:
        function = function_in(theirs.fn) or theirs.base_fn
        self.name, self._cause = f"{function.__module__}.{function.__name__}", None
        self.is_left = False
        for pattern, own in kernels.items():
            if fnmatch.fnmatchcase(self.name, pattern) or pattern == function.__name__:
                keywords, self.is_left = keywords | dict(own or {}), own is False
                self._cause = f"kernels[{pattern!r}] is False" if self.is_left else None
        (request := Request(**keywords)).adapt_to_library(theirs.arg_names)
        self.attachment = Attachment(request)
        self.fewest_configs = 1 + (request.options.reference is None)

    def leave(self, cause: str) -> None:
        """Hand the kernel to Triton's tuner after a failure, with one warning.

        In tune mode that is for good, since a search would fail again. In the other modes, later
        calls may still have stored winners.
        """
        is_news, self._cause = not self._cause, " ".join(cause.split())
        self.is_left = mode_now(self.attachment.request.mode) == "tune"
        if is_news:
            warn(f"{self.name} is left to Triton's own tuner: {cause}")

    def outcome(self) -> str:
        tally = self.attachment.tally
        keys, saved = counted(len(tally.keys), "key"), len(tally.offered - tally.built)
        own = f"tuned for {keys}, {saved} of {counted(len(tally.offered), 'compile')} saved"
        parts = [own] * bool(tally.keys) + [f"left to Triton: {self._cause}"] * bool(self._cause)
        return "; then ".join(parts) or "not tuned, since each call had one config or raised"


def _with_group(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the keywords, with `group=None` resolved at the time of patching."""
    return {name: as_group(own) if name == "group" else own for name, own in keywords.items()}
