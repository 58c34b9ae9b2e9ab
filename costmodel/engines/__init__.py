"""Where builds and measurements take place: on this host, or on a Ray cluster."""

import contextlib
from collections.abc import Iterator, Sequence

from .station import DeviceLost, LocalStation, Station, local_stations

ENGINES = ("local", "ray")


@contextlib.contextmanager
def stations(engine: str, address: str | None, kind: str) -> Iterator[Sequence[Station]]:
    """One for each device of this kind, "cpu" or "gpu"."""
    check_engine(engine, address)
    if engine == "local":
        yield local_stations(kind)
    else:
        from .ray_cluster import ray_stations

        with ray_stations(address, kind) as found:
            yield found


def check_engine(engine: str, address: str | None, isolate: bool = True) -> None:
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")
    if address and engine != "ray":
        raise ValueError("an address is that of a Ray cluster, so it needs the engine 'ray'")
    if not isolate and engine != "local":
        raise ValueError("isolate=False measures in this process, so it needs the engine 'local'")


__all__ = ["DeviceLost", "LocalStation", "Station", "check_engine", "stations"]
