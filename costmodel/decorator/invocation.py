"""One call that has not been seen before, as a tuning problem. Nothing is copied or compiled."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import cuda
from ..arrays import arrays_in, at_rest, device_index, is_array, layout_of, leaves_in, words_of
from ..backends import as_kernels
from ..backends.identity import describe
from ..backends.inline import InlineBuilder
from ..backends.naming import name_of, problem_arrays, shape_of
from ..errors import SetupError, refuse_if_disk_is_full
from ..measure.blindness import Blindness, Inputs
from ..measure.checker import saved
from ..measure.device_worker import DeviceWorker
from ..measure.in_process import preserved
from ..measure.provenance import toolchain_of
from ..options import Options, check_shape
from ..space import Candidates, Config, Space, candidates_of
from ..store import StoredChoice
from ..targets import Target, properties_of
from ..tuning.problem import as_config
from ..tuning.task import Task
from ..values import digest, is_number, normalise, normalise_fields
from .code import closed_over, code_digest
from .keys import describe_call, numbers_in
from .settings import Settings


@dataclass(frozen=True)
class Choice:
    """The config that a call gets."""

    config: Any
    seconds: float | None = None  # if it is to be watched
    needs_alignment: bool = False  # beyond the 16 bytes that every key has
    is_final: bool = True
    why: str = "it has passed a check, with no timing"
    blind: Blindness = field(default_factory=Blindness)  # what its checks could not have seen
    record: StoredChoice | None = None


class Invocation:
    """A call's arguments, with the keys under which its choice is stored."""

    def __init__(self, settings: Settings, args: Any, kwargs: Mapping[str, Any]) -> None:
        bound = settings.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self._settings, self._args, self._kwargs = settings, args, kwargs
        options = settings.options.replace(shape=self._resolved(settings.options.shape))
        task = self._task = Task(self.factory, self._resolved(settings.space), options)
        self.space, self.store, kernels = task.space, task.store, task.kernels
        layouts = [layout_of(array) for k in kernels for array in arrays_in(k.args)]
        layouts += [layout_of(array) for array in arrays_in([args, kwargs])]
        self.device = max((layout.device for layout in layouts), default="cpu")
        self.uses_torch = any(layout.is_torch for layout in layouts)
        self.is_over_aligned = any(layout.address % 32 == 0 for layout in layouts)
        self.target = _target_of(self.device)
        self.name: str = options.name or name_of(kernels)
        extra = settings.extra_key and normalise(settings.extra_key(args, kwargs))
        named = extra if isinstance(extra, dict) else {} if extra is None else {"key": extra}
        self.shape = check_shape(options.shape)
        if options.shape is None:
            self.shape = shape_of(problem_arrays(kernels), {}) | named
        task.options = options.replace(name=self.name, shape=self.shape, store=self.store)
        task.worker = DeviceWorker(self.device, self.target)
        self.ranker = task.ranker  # the one that a search would start with

        # From the loosest likeness to the strictest: another shape, another release, the very same.
        arguments = {name: value for name, value in bound.arguments.items() if name != "stream"}
        dtypes = [(layout.dtype.name, len(layout.shape)) for layout in layouts]
        self.family = digest([self.name, self.target.model, dtypes, extra])
        layout, self.alignments = describe_call(arguments)
        self.call = digest([self.name, layout, extra, self.shape])
        self.space_digest = settings.digest_of(self.space)
        # A function gives each shape a space of its own, so then its code stands for them all.
        is_function = callable(settings.space)
        self.space_source = code_digest(settings.space) if is_function else self.space_digest
        sources = [kernel.identity()["source"] for kernel in kernels]
        self._toolchain, self._source = toolchain_of(kernels), digest(sources)[:16]
        build: list[Any] = [sources, self._toolchain, properties_of(self.target), self.target.model]
        build.append(None if self.device == "cpu" else cuda.driver_version())
        self.key = digest([self.call, self.space_digest, build, options.contract])
        self.closure = settings.closure
        self.key = digest([self.key, self.closure]) if self.closure else self.key

    def factory(self, config: Any) -> Any:
        return self._settings.factory(config, *self._args, **self._kwargs)

    @functools.cached_property
    def options(self) -> Options:
        """With this call's own name, shape, baseline and reference."""
        given = self._task.options.reference
        reference = self._reference_from(given) if callable(given) else given
        return self._task.options.replace(baseline=self.baseline, reference=reference)

    def task_for(self, configs: Sequence[Any]) -> Task:
        (task := Task(self.factory, configs, self.options)).validate()
        return task

    @functools.cached_property
    def candidates(self) -> Candidates:
        options = self._settings.options
        return candidates_of(self.space, self.shape, self.target, options.seed, options.budget_s)

    @functools.cached_property
    def baseline(self) -> Any:
        given = self._resolved(self._settings.options.baseline)
        baseline = None if given is None else as_config(given, self.candidates, self.space)
        if baseline is not None and isinstance(self.space, Space):
            known = {"shape": Config(self.shape), "target": self.target}
            tests = (c for c in self.space.definition.constraints if c.needs)
            if not all(c.test(baseline, **{name: known[name] for name in c.needs}) for c in tests):
                return None
        return baseline

    @property
    def checks(self) -> list[str]:
        """What a stored choice must have passed."""
        options = self._settings.options
        given = [check for check in (options.reference, *options.also_check) if check is not None]
        judged = [digest([code_digest(f), closed_over(f)]) for f in [options.compare] if f]
        return [*map(code_digest, given), *judged, *["sanitize"] * options.sanitize]

    def legal(self, configs: Iterable[Mapping[str, Any]]) -> list[Any]:
        """The caller's own objects for those of these stored configs that may run here."""
        found = {}
        for fields in configs:
            is_baseline = self.baseline is not None and normalise_fields(self.baseline) == fields
            own = self.baseline if is_baseline else self.candidates.own(fields)
            if own is not None:
                found[digest(fields)] = own
        return list(found.values())

    def code_of(self, config: Any) -> str | None:
        try:
            identities = [kernel.identity() for kernel in as_kernels(self.factory(config))]
        except Exception:  # then it is no winner here
            return None
        # The factory's code stands for the arguments that it derives.
        return digest([identities, self._settings.factory_code])

    def inputs_of(self, config: Any) -> Inputs:
        kernels, is_lent = as_kernels(self.factory(config)), not self._settings.options.isolate
        return Inputs(kernels, [self._args, self._kwargs], is_lent)

    def arguments_of(self, config: Any) -> str:
        """A digest of what its kernels get, but for data and the numbers that the call hands on."""
        given = {(type(n), n) for n in numbers_in([self._args, self._kwargs])}
        kernels = as_kernels(self.factory(config))
        own = [
            [None if is_number(arg) and (type(arg), arg) in given else arg for arg in kernel.args]
            for kernel in kernels
        ]
        return digest(describe([own, [kernel.constants() for kernel in kernels]]))[:12]

    def differences_from(self, choice: StoredChoice) -> list[str]:
        """Beside the shape, of a choice for this kernel and device."""
        then, is_same_call, found = choice.details, choice.call == self.call, []
        own = self.legal([choice.config]) if is_same_call else []
        if then.get("source", self._source) != self._source:
            found.append("the kernel's source differs")
        elif own and then.get("code") != self.code_of(own[0]):
            found.append("the kernel's source, defines or flags, or its factory, differ")
        if then.get("toolchain", self._toolchain) != self._toolchain:
            found.append(f"the toolchain was {then['toolchain']}, and is {self._toolchain}")
        if then.get("space_source", self.space_source) != self.space_source:
            found.append("the space differs")
        if is_same_call and not found and "closure" in then and not self.is_for_this_call(choice):
            found.append("the tolerances, the driver, the device or the factory's closure differ")
        return found

    def builds(self, config: Any) -> bool:
        try:
            for kernel in as_kernels(self.factory(config)):
                kernel.build(InlineBuilder(self.device))
        except SetupError:
            raise
        except Exception as error:  # whatever the cause, the next config may do
            refuse_if_disk_is_full(error)
            return False
        return True

    def is_for_this_call(self, choice: StoredChoice) -> bool:
        """Whether all is as it was then, apart from any alignment that the choice needs."""
        return choice.key == self._key_for(choice.details)

    def stored_as(self, choice: Choice, **details: Any) -> StoredChoice:
        config, needs_alignment = choice.config, choice.needs_alignment
        details = {n: v for n, v in details.items() if n not in ("alignments", "blind")}
        details |= {"alignments": self.alignments} if needs_alignment else {}
        details |= {"blind": vars(choice.blind)} if choice.blind else {}
        identities = [kernel.identity() for kernel in self._task.kernels]
        details |= {
            "variant": digest([identities, self.arguments_of(self._task.first)])[:16],
            "arguments": [self.arguments_of(config)],
            "closure": self.closure,
            "source": self._source,
            "code": self.code_of(config),
            "space": self.space_digest,
            "space_source": self.space_source,
            "checks": self.checks,
            "toolchain": self._toolchain,
        }
        about = self.name, self.target.model, self.shape, normalise_fields(config)
        key = self._key_for(details)
        return StoredChoice(key, self.call, self.family, *about, choice.seconds, details)

    def changed(self, record: StoredChoice, **details: Any) -> StoredChoice:
        details = record.details | details
        return dataclasses.replace(record, key=self._key_for(details), details=details)

    def is_capturing(self, stream: Any) -> bool:
        if self.device == "cpu":
            return False
        return cuda.launch_on(device_index(self.device), stream, self.uses_torch, cuda.is_capturing)

    def _key_for(self, details: Mapping[str, Any]) -> str:
        """Kernels that one factory makes for the same call must not take each other's place."""
        parts = [details[name] for name in ("alignments", "variant") if details.get(name)]
        return digest([self.key, *parts]) if parts else self.key

    def _reference_from(self, function: Any) -> Any:
        """It may work in place, so it gets copies, or else what the kernels may write is saved."""

        def answer(args: Any, kwargs: Any) -> Any:
            return saved(self._settings.resolved(function, args, kwargs))

        if self._settings.options.isolate:
            with at_rest(self.device):
                return answer(*_copied(self._args, self._kwargs))
        written = [
            array
            for k in self._task.kernels
            for array in arrays_in([k.roles, k.outputs or k.inouts or k.args])
            if not isinstance(array, np.ndarray) or array.flags.writeable
        ]
        unique = {layout_of(array): array for array in written}
        with preserved(list(map(words_of, unique.values())), self.device):
            return answer(self._args, self._kwargs)

    def _resolved(self, given: Any) -> Any:
        return self._settings.resolved(given, self._args, self._kwargs)


def _copied(args: Any, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """With copies of the arrays and of their containers, and of nothing else."""
    made = {}
    for leaf in leaves_in([args, kwargs]):
        make = is_array(leaf) and (getattr(leaf, "clone", None) or getattr(leaf, "copy", None))
        made[id(leaf)] = make() if make else leaf
    return copy.deepcopy((args, dict(kwargs)), made)


@functools.cache
def _target_of(device: str) -> Target:
    return Target.detect(device)
