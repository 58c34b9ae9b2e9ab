"""What can be told from a user's function without calling it."""

import ast
import contextlib
import dis
import enum
import functools
import inspect
import numbers
import textwrap
from types import CodeType
from typing import Any

from ..backends.identity import describe
from ..values import digest, normalise, to_json


def code_digest(value: Any) -> str:
    """Of a function's own code. What it reaches may change as the application runs."""
    if isinstance(value, list | tuple):
        return digest([code_digest(item) for item in value])
    if isinstance(value, functools.partial):
        return code_digest(value.func)
    for function in (value, type(value).__call__):
        if code := getattr(function, "__code__", None):
            return _of_code(code, code.co_filename)
    return digest(describe(value))


def closed_over(function: Any) -> list[str]:
    """The numbers and enums that tell it from other closures of one definition."""
    if isinstance(function, functools.partial):
        held = [*enumerate(function.args), *function.keywords.items()]
        return closed_over(function.func) + _constants(held)
    if not inspect.isfunction(function):
        return []
    code, held = function.__code__, []
    changed = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF"}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            held += [] if name in changed else [(name, cell.cell_contents)]
    return _constants(held)


def _constants(named: list[tuple[Any, Any]]) -> list[str]:
    def is_constant(value: Any) -> bool:
        is_tuple = isinstance(value, tuple) and all(map(is_constant, value))
        return is_tuple or isinstance(value, numbers.Number | enum.Enum)

    return [f"{name}={to_json(normalise(value))}" for name, value in named if is_constant(value)]


def reads_parameter(function: Any, where: int | str) -> bool:
    """Whether it may use the argument at this position, or of this name."""
    if not inspect.isfunction(function):
        return True
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount * isinstance(where, str)]
    name = dict(enumerate(names)).get(where) if isinstance(where, int) else where
    return name not in names or name in _names_read(code) or "locals" in code.co_names


@functools.lru_cache(maxsize=256)
def _names_read(code: CodeType) -> set[str]:
    operands = (step.argval for step in dis.get_instructions(code) if "FAST" in step.opname)
    # One instruction may load two variables.
    loaded = {name for one in operands for name in (one if isinstance(one, tuple) else [one])}
    return loaded | set(code.co_cellvars)


@functools.lru_cache(maxsize=256)
def _of_code(code: CodeType, _file: str) -> str:
    """By its source where it has one, which is the same under every Python."""
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    except (OSError, SyntaxError, ValueError):
        definition = None
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
        return digest(describe(code))
    body = definition.body[ast.get_docstring(definition) is not None :]
    return digest([ast.unparse(node) for node in (definition.args, *body)])
