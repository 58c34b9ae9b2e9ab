"""One call of a decorated function or kernel, as a tuning problem."""

import functools
import logging
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

from ...backends import Kernel, as_kernels
from ...backends.builder import Builder
from ...backends.naming import name_of
from ...core.values import digest, normalise_fields
from ...errors import SetupError, refuse_if_disk_is_full
from ...interop.arrays import Layout, arrays_in, is_array, layout_of
from ...measure.check.coverage import InputData
from ...measure.provenance import toolchain_of
from ...measure.triton_worker import worker_for
from ...options import Options, check_shape
from ...space import Candidates, Space, candidates_of
from ...targets import Target, properties_of
from ...tuning.problem import as_config
from ...tuning.task import Task
from ..keys.buckets import divisors_in, tiles_in
from ..keys.layout import as_text
from . import deployed, pretuned
from .choice import Choice
from .settings import Settings

Verdict = dict[str, Any]  # the stored result of a check that a config has passed
logger = logging.getLogger(__name__)
_detected = functools.cache(Target.detect)


def as_call(given: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Split one of the calls given to `prepare`, a tuple or a dict, into args and kwargs."""
    if isinstance(given, Mapping):
        return (), dict(given)
    if not isinstance(given, tuple | list):
        raise TypeError(
            "prepare takes calls, each a tuple or a dict of arguments, as in [(x, out)], "
            f"but one is of type {type(given).__name__}"
        )
    return tuple(given), {}


class Invocation(ABC):
    """One call of a decorated function, and everything that the dispatcher asks about it.

    Its properties are lazy, so making one is cheap. A subclass says how configs become kernels, and
    which calls share a search. Trial launches are left to `measuring.py`.
    """

    factory: Any  # config to kernels; referring to `self` would keep the arrays alive
    space: Any
    space_source: Any  # a digest of how the space is defined, the same for every call
    bucket: Any  # a `Bucket`
    varying_sizes: Any
    extra_key: Any  # further values that separate its `family` from others
    constants: Any = MappingProxyType({})  # compile-time arguments other than the config's
    details: Any = MappingProxyType({})  # further details to store with its choice
    is_exact = False  # whether its bucket has one shape, so that stored times apply to it
    caps: Sequence[int] = ()  # block counts at which its grid may be capped
    may_hold_addresses = True  # whether its integer arrays may contain pointers
    is_preparing = False  # whether it comes from `prepare`
    is_synthetic = False  # whether it comes from `on_copies`

    def __init__(self, settings: Settings, args: Any, kwargs: Any, stream: Any = None) -> None:
        self.settings: Any = settings
        self.args, self.kwargs, self.stream = args, kwargs, stream

    @abstractmethod
    def resolved(self, given: Any) -> Any:
        """An option's value for this call, since it may be a function of the arguments."""

    @abstractmethod
    def default_shape(self, task: Task, name: str) -> dict[str, Any]:
        """The shape under which its runs are stored, if the caller gave no `shape`."""

    def default_name(self, task: Task) -> str:
        return name_of(task.kernels)

    @abstractmethod
    def answer(self, reference: Callable[..., Any]) -> Any:
        """Run `reference` for this call and save its results. The call's arrays are unchanged."""

    @abstractmethod
    def legality(self, target: Target, shape: Any, configs: Sequence[Any]) -> Callable[[Any], bool]:
        """Return a quick test of whether a stored config is legal for this call.

        `shape` comes from another call in the bucket. `configs` are ones that the factory probably
        accepts, in case it must be called to learn this call's shape.
        """

    @functools.cached_property
    def task(self) -> Task:
        """The tuning task for this call, with the call's name and shape in its options."""
        options = self.settings.options
        task = Task(self.factory, self.space, options.replace(shape=self.resolved(options.shape)))
        device = max((layout.device for layout in self._layouts(task.kernels)), default="cpu")
        task.worker = worker_for(task.kernels, device, _detected)
        name, given = options.name or self.default_name(task), task.options.shape
        shape = self.default_shape(task, name) if given is None else check_shape(given)
        task.options = task.options.replace(name=name, shape=shape, store=task.store)
        return task

    name = property(operator.attrgetter("task.options.name"))
    shape = property(operator.attrgetter("task.options.shape"))
    store = property(operator.attrgetter("task.store"))
    worker = property(operator.attrgetter("task.worker"))
    target = property(operator.attrgetter("task.worker.target"))
    space_digest: Any = property(operator.attrgetter("space_source"))
    uses_torch = property(lambda self: any(layout.is_torch for layout in self.layouts))

    @functools.cached_property
    def layouts(self) -> list[Layout]:
        return self._layouts(self.task.kernels)

    @functools.cached_property
    def options(self) -> Options:
        """The task's options, with the baseline and the reference worked out for this call."""
        given = self.task.options.reference
        reference = self.answer(given) if callable(given) else given
        return self.task.options.replace(baseline=self.baseline, reference=reference)

    @functools.cached_property
    def candidates(self) -> Candidates:
        how = self.settings.options
        return candidates_of(self.task.space, self.shape, self.target, how.seed, how.budget_s)

    @functools.cached_property
    def baseline(self) -> Any:
        given, space = self.resolved(self.settings.options.baseline), self.task.space
        baseline = None if given is None else as_config(given, self.candidates, space)
        if baseline is not None and isinstance(space, Space):
            is_legal = space.definition.sieve(self.shape, self.target).suits(baseline)
            return baseline if is_legal else None
        return baseline

    @functools.cached_property
    def signature(self) -> pretuned.Signature:
        return pretuned.Signature.of(self.settings.options.name, self.task.kernels, self.shape)

    @functools.cached_property
    def predicted(self) -> pretuned.PredictedChoice | None:
        """What `pretune` chose for this call or the likest one, if the winners file has that."""
        filed = deployed.load(self.settings.winners).predictions
        return pretuned.nearest(filed, self.signature, self.target, self.legal) if filed else None

    def predicted_configs(self) -> list[Any]:
        return self.legal(self.predicted.configs) if self.predicted else []

    # The digests that a choice is stored under, from the least specific to the most.

    @functools.cached_property
    def family(self) -> str:
        """Shared by calls of one kernel, device model and dtypes, whatever their sizes."""
        dtypes = [(layout.dtype.name, len(layout.shape)) for layout in self.layouts]
        return digest([self.name, self.target.model, dtypes, self.extra_key])

    @functools.cached_property
    def kind(self) -> str:
        """Covers only the name and the bucket key, so it survives an edit or an upgrade."""
        return digest([self.name, as_text(self.bucket.key)])

    @functools.cached_property
    def key(self) -> str:
        """Covers all that a search depends on: arguments, space, source, tools and device."""
        target, driver, options = self.target, self.worker.driver(), self.settings.options
        build = [self.sources, self.toolchain, properties_of(target), target.model, driver]
        key = digest([self.kind, self.space_digest, build, options.contract])
        return digest([key, closure]) if (closure := self.settings.closure) else key

    @functools.cached_property
    def sources(self) -> list[str]:
        return [type(k).__name__ + k.source_for_any_size() for k in self.task.kernels]

    @functools.cached_property
    def toolchain(self) -> dict[str, str]:
        return toolchain_of(self.task.kernels)

    # Questions about one config on this call.

    def kernels(self, config: Any) -> tuple[Kernel, ...]:
        return as_kernels(self.factory(config))

    def legal(self, configs: Iterable[Mapping[str, Any]], most: int | None = None) -> list[Any]:
        """Of these stored configs, the first `most` that are legal here, as the user's objects."""
        found = {}
        for fields in configs:
            is_baseline = self.baseline is not None and normalise_fields(self.baseline) == fields
            own = self.baseline if is_baseline else self.candidates.own(fields)
            if own is not None:
                found[digest(fields)] = own
            if len(found) == most:
                break
        return list(found.values())

    def builds(self, config: Any) -> bool:
        try:
            for kernel in self.kernels(config):
                kernel.build(Builder(self.worker.device))
        except SetupError:
            raise
        except Exception as error:  # whatever the cause, the next config may do
            refuse_if_disk_is_full(error)
            return False
        return True

    def code_of(self, config: Any) -> str | None:
        """A digest of the config's code, or None if the factory rejects the config."""
        try:
            return digest(self.code_in(self.kernels(config)))
        except Exception:  # such a config cannot run this call
            return None

    def code_in(self, kernels: Sequence[Kernel]) -> Any:
        return [kernel.code_for_any_size() for kernel in kernels]

    def tiles_of(self, fields: Mapping[str, Any]) -> tuple[int, ...]:
        """The numbers by which a stored config may divide a size."""
        own = tiles_in(fields) if self.bucket.sizes else []
        return *own, *(divisor for divisor in self.divisors if divisor not in own)

    @functools.cached_property
    def divisors(self) -> list[int]:
        sources = (kernel.source_text() for kernel in self.task.kernels if self.bucket.sizes)
        return [*divisors_in("\n".join(sources), self.constants), *self.caps]

    def guards_of(self, config: Any) -> Any:
        return digest(str(self.bucket.guards(self.tiles_of(normalise_fields(config)))))

    def verdict_on(self, choice: Choice, earlier: Verdict | None = None) -> Verdict:
        """The verdict to store for a choice that has just passed, merged with an earlier one."""
        own = self.bucket.alignments
        least = list(map(min, own, (earlier or {}).get("alignments", own)))
        verdict: Verdict = {"check": choice.check}
        verdict |= {"alignments": least} if choice.needs_alignment and least else {}
        verdict |= {"sizes": choice.checked_on} if choice.checked_on else {}
        return verdict | ({"blind": vars(choice.gaps)} if choice.gaps else {})

    def is_covered_by(self, verdict: Verdict) -> bool:
        """Whether a verdict with this call's guards applies: the arrays are aligned as well."""
        return all(map(operator.ge, self.bucket.alignments, verdict.get("alignments", ())))

    def input_data(self, kernels: Sequence[Kernel]) -> InputData:
        return InputData(kernels, [self.args, self.kwargs], not self.settings.options.isolate)

    def on_copies(self, copies: Mapping[Layout, Any]) -> Self:
        """The same call, with arrays replaced by `copies` by layout. It writes to no store."""

        def own(value: Any) -> Any:
            return copies.get(layout_of(value), value) if is_array(value) else value

        kwargs = {name: own(value) for name, value in self.kwargs.items()}
        other = type(self)(self.settings, tuple(map(own, self.args)), kwargs, self.stream)
        other.is_synthetic, other.options = True, other.options.replace(store=False)
        return other

    def report(self, outvoted: Mapping[str, str], disputes: Sequence[str]) -> None:
        """Tell the user which configs were outvoted and why, and where the vote was a tie."""
        for config, cause in outvoted.items():
            logger.info("%s rejects the config %s: %s", self.name, config, cause)

    def portable(self) -> tuple[Any, Any]:
        """The call's args and kwargs in a form that can be stored, as far as possible."""
        return self.args, self.kwargs

    def _layouts(self, kernels: Sequence[Kernel]) -> list[Layout]:
        return list(map(layout_of, arrays_in([[k.args for k in kernels], self.args, self.kwargs])))
