"""Rewrites that leave the code generator fewer cases."""

from ..ir import Block, Function, Op

_NARROW = ("float16", "bfloat16")


def simplify(function: Function) -> Function:
    _widen(function.body)
    return function


def plain_combiner(op: Op) -> str | None:
    """The function of a reduction or scan whose block does nothing else."""
    [block] = op.blocks
    match block.ops:
        case [Op("map", operands, results) as only, Op("yield", yielded)]:
            if operands == block.parameters and yielded == results and not only["flush"]:
                return str(only["fn"])
    return None


def _widen(block: Block) -> None:
    """Sums and matrix products of 16-bit floats run in float32, and are rounded once.

    A GPU adds in a tree. Rounding after every step of a loop would be far less accurate.
    """
    ops, block.ops = block.ops, []
    for op in ops:
        for inner in op.blocks:
            _widen(inner)
        is_sum = op.kind in ("reduce", "scan") and plain_combiner(op) in ("add", "mul")
        if not (is_sum or op.kind == "mma") or op.result.dtype not in _NARROW:
            block.ops.append(op)
            continue
        for inner in op.blocks:
            for value in (*inner.parameters, inner.ops[0].result):
                value.dtype = "float32"
        operands = [*op.operands[:-1], block.cast(op.operands[-1], "float32")]
        wide = block.add(op.kind, operands, "float32", op.result.shape, **op.attributes)
        block.ops[-1].blocks = op.blocks
        block.ops.append(Op("map", [wide], op.results, {"fn": "cast"}))
