"""What can be told from a user's function without calling it."""

import ast
import dis
import functools
import inspect
import textwrap
from types import CodeType
from typing import Any

from ..backends.identity import describe
from ..values import digest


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
