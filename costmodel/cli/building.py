"""Building the bundled GPU workloads for an architecture, with no GPU."""

import contextlib
import re
from collections.abc import Iterator

from ..backends.cutile import set_backend
from ..errors import SetupError
from ..measure.builder import LocalBuilder
from ..processes import ProcessGroup
from ..targets import Target
from ..workloads import FOR_GPU, workload

_TIMEOUT_S = 120


def target_for(arch: str) -> Target:
    if not (found := re.fullmatch(r"sm_(\d{1,2})(\d)", arch)):
        raise ValueError(f"an architecture is written as in sm_90, not as {arch!r}")
    return Target(arch, kind="gpu", compute_capability=(int(found[1]), int(found[2])))


def build_all(target: Target) -> Iterator[tuple[str, str, str]]:
    """For each workload its name, "ok", "FAILED" or "skipped", and the details."""
    with contextlib.closing(ProcessGroup()) as group:
        builder, kernels = LocalBuilder(group, target, _TIMEOUT_S), {}
        for name in FOR_GPU:
            try:
                chosen = workload(name)
                case = chosen.case(**dict.fromkeys(chosen.shapes[0], 64), device="host")
                with set_backend("cuda"):
                    kernel = case.factory(chosen.default)
                kernel.toolchain()
                kernels[name] = kernel
            except SetupError as error:
                yield name, "skipped", str(error)
        with contextlib.closing(builder):
            builds = builder.build_all([[kernel] for kernel in kernels.values()])
    for (name, kernel), build in zip(kernels.items(), builds, strict=True):
        if build.failure:
            yield name, "FAILED", str(build.failure).strip().partition("\n")[0]
        else:
            needs = kernel.resources(build.binaries[0])
            yield (
                name,
                "ok",
                ", ".join(f"{what} {amount}" for what, amount in sorted(needs.items())),
            )
