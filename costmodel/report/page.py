"""HTML for a store and for a result. The templates escape every value."""

import functools
from importlib import resources
from typing import Any

from ..store import Store
from . import terminal

_MOST_KERNELS = 10
_RUNS_TO_FIT = 24_000  # for all kernels together


def store_page(store: Store, kernel: str | None = None) -> str:
    from . import charts
    from .findings import study

    with store.reading():
        names = store.kernels_by_recency()
        store.check_kernel(kernel)
        shown = names[:_MOST_KERNELS] if kernel is None else [kernel]
        findings = [study(store, name, _RUNS_TO_FIT // len(shown)) for name in shown]
    left_out = names[_MOST_KERNELS:] if kernel is None else []
    return _render("store.html", findings=findings, left_out=left_out, charts=charts)


def result_page(result: Any) -> str:
    return _render("result.html", result=result)


def _render(name: str, **values: Any) -> str:
    page: str = _template(name).render(terminal=terminal, **values)
    return page.encode(errors="replace").decode()


@functools.cache
def _template(name: str) -> Any:
    from mako.template import Template

    text = resources.files(__package__).joinpath(name).read_text()
    return Template(text, default_filters=["h"], strict_undefined=True)
