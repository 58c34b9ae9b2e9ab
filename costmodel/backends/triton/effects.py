"""Which of a Triton kernel's arguments it may read and write, from its source.

It follows each parameter through assignments and helpers to the loads and stores that use it as an
address. The source serves under the interpreter and on any GPU, where the IR would not.
"""

import ast
import builtins
import functools
import inspect
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

Origins = frozenset[str]  # the parameters that a value may point into
_NONE: Origins = frozenset()
_LOADS = {"load", "gather", "load_tensor_descriptor"}
_STORES = {"store", "scatter", "store_tensor_descriptor"}
_ADDRESSES = {"pointer", "desc"}  # as keywords
_MAY_DO_EITHER = re.compile("atomic|load|store|scatter|copy|asm|extern")
_NO_ADDRESS = {"dtype", "type", "shape", "block_shape", "element_ty"}
_HALVES = {"float16", "bfloat16"}


@dataclass
class Effects:
    """It errs toward more. An address that the kernel loads from a table is in neither set."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    stores: set[Origins] = field(default_factory=set)  # what each one's address is made of
    returned: set[str] = field(default_factory=set)
    halves: set[str] = field(default_factory=set)  # the 16-bit floats that it names


def function_in(kernel: Any) -> FunctionType | None:
    """The Python function under `@triton.jit` and whatever stands above that."""
    while not isinstance(kernel, FunctionType | None):
        kernel = getattr(kernel, "fn", None)
    return kernel


@functools.lru_cache(maxsize=1024)
def effects_of(function: FunctionType, callers: frozenset[FunctionType] = frozenset()) -> Effects:
    names = list(inspect.signature(function).parameters)
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    except (OSError, SyntaxError, ValueError):
        definition = None
    if not isinstance(definition, ast.FunctionDef) or function in callers:
        return Effects({*names}, {*names}, returned={*names})
    walk = _Walk(function, callers | {function})
    walk.block(definition.body, {name: frozenset([name]) for name in names})
    return walk.effects


class _Walk:
    def __init__(self, function: FunctionType, callers: frozenset[FunctionType]) -> None:
        self.effects, self._callers = Effects(), callers
        cells = inspect.getclosurevars(function).nonlocals if function.__closure__ else {}
        self._scope = {**vars(builtins), **function.__globals__, **cells}

    def block(self, body: list[ast.stmt], held: dict[str, Origins]) -> dict[str, Origins]:
        """From what the variables hold before it, to what they hold after."""
        held = dict(held)
        for step in body:
            match step:
                case ast.Assign(targets, value):
                    self._assign(targets, value, held)
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign([target], value, held)
                case ast.AugAssign(target, _, value):
                    self._assign([target], ast.BinOp(target, ast.Add(), value), held)
                case ast.Return(ast.expr() as value):
                    self.effects.returned |= self._origins(value, held)
                case ast.If(test, then, otherwise):
                    self._origins(test, held)
                    held = _merged(self.block(then, held), self.block(otherwise, held))
                case ast.For(target, items, inner):
                    held = self._loop([ast.Assign([target], items), *inner], held)
                case ast.While(test, inner):
                    held = self._loop([ast.Expr(test), *inner], held)
                case ast.With(_, inner):
                    held = self.block(inner, held)
                case _:
                    self._origins(step, held)
        return held

    def _loop(self, body: list[ast.stmt], held: dict[str, Origins]) -> dict[str, Origins]:
        while (after := _merged(held, self.block(body, held))) != held:
            held = after
        return held

    def _assign(self, targets: list[ast.expr], value: ast.expr, held: dict[str, Origins]) -> None:
        match targets, value:
            case [ast.Tuple(names)], ast.Tuple(values) if len(names) == len(values):
                pairs = [(n, self._origins(v, held)) for n, v in zip(names, values, strict=True)]
            case _:
                pairs = [(target, self._origins(value, held)) for target in targets]
        for target, origins in pairs:
            is_whole = isinstance(target, ast.Name | ast.Tuple)
            for name in (node.id for node in ast.walk(target) if isinstance(node, ast.Name)):
                held[name] = origins if is_whole else origins | held.get(name, _NONE)

    def _origins(self, node: ast.AST, held: dict[str, Origins]) -> Origins:
        match node:
            case ast.Name(name):
                return held.get(name, _NONE)
            case ast.Call():
                return self._call(node, held)
            case ast.Attribute(_, name) if name in _HALVES:
                self.effects.halves.add(name)
            case ast.ListComp(_, loops) | ast.GeneratorExp(_, loops):
                held = dict(held)
                for loop in loops:
                    self._assign([loop.target], loop.iter, held)
        inner = _NONE.union(*(self._origins(child, held) for child in ast.iter_child_nodes(node)))
        return _NONE if isinstance(node, ast.Attribute) and node.attr in _NO_ADDRESS else inner

    def _call(self, call: ast.Call, held: dict[str, Origins]) -> Origins:
        args = [self._origins(arg, held) for arg in call.args]
        keywords = {word.arg or "": self._origins(word.value, held) for word in call.keywords}
        callee, owner = self._resolved(call.func, held), _NONE
        name = getattr(callee, "__name__", None) or getattr(call.func, "attr", "")
        if isinstance(call.func, ast.Attribute):
            owner = self._origins(call.func.value, held)
        everything = owner.union(*args, *keywords.values())
        helper = function_in(callee) if hasattr(callee, "fn") else None
        is_spread = "" in keywords or any(isinstance(arg, ast.Starred) for arg in call.args)
        is_users = _is_users(callee)
        if helper and is_users and not is_spread:
            given = dict(zip(inspect.signature(helper).parameters, args, strict=False)) | keywords
            return self._through(effects_of(helper, self._callers), given)
        address = owner.union(
            *args[: callee is not None], *map(keywords.get, _ADDRESSES, [_NONE] * 2)
        )
        if not is_users and (name in _STORES or name.startswith("atomic")):
            self.effects.stores.add(address)
        if not is_users and name in _LOADS | _STORES:
            (self.effects.read if name in _LOADS else self.effects.written).update(address)
            return _NONE
        # An aggregate's methods are not followed, so it may do anything with what it is made of.
        has_methods = isinstance(callee, type) and any(map(_is_users, vars(callee).values()))
        if is_users or has_methods or not name or _MAY_DO_EITHER.search(name):
            reached = address if name.startswith("atomic") else everything
            self.effects.read |= reached
            self.effects.written |= reached
        return _NONE if name.startswith("atomic") else everything

    def _through(self, inner: Effects, given: dict[str, Origins]) -> Origins:
        def outer(names: Iterable[str]) -> Origins:
            return _NONE.union(*(given.get(name, _NONE) for name in names))

        self.effects.read |= outer(inner.read)
        self.effects.written |= outer(inner.written)
        self.effects.stores |= {*map(outer, inner.stores)}
        self.effects.halves |= inner.halves
        return outer(inner.returned)

    def _resolved(self, node: ast.expr, held: dict[str, Origins]) -> Any:
        """What a global name stands for; None for a variable, or a method of one."""
        if isinstance(node, ast.Attribute):
            owner = self._resolved(node.value, held)
            return None if owner is None else getattr(owner, node.attr, None)
        is_global = isinstance(node, ast.Name) and node.id not in held
        return self._scope.get(node.id) if is_global else None  # type: ignore[attr-defined]


def _is_users(callee: Any) -> bool:
    helper = function_in(callee) if hasattr(callee, "fn") else None
    return helper is not None and not helper.__module__.startswith("triton.")


def _merged(one: dict[str, Origins], other: dict[str, Origins]) -> dict[str, Origins]:
    return {name: one.get(name, _NONE) | other.get(name, _NONE) for name in one | other}
