"""From a cuTile kernel to C: `adapter` lowers to `ir`, `passes` study it, `codegen` writes it."""

from .codegen.program import Program, generate
from .ir import Function
from .passes.simplify import simplify


def translate(function: Function) -> Program:
    return generate(simplify(function))


__all__ = ["Program", "translate"]
