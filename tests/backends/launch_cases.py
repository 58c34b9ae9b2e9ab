"""Calls of `ct.launch`, good and bad. Run on the doubles, it prints where the CPU's differs.

The double cannot carry out a launch with a good list of arrays, so there is none.
"""

import collections
import dataclasses
import enum
from typing import Annotated

import cuda.tile as ct
import numpy as np
import torch


@ct.kernel
def plain(x, given):
    ct.store(x, 0, ct.load(x, 0, 4))


@ct.kernel
def constant(x, given: ct.Constant):
    ct.store(x, 0, ct.load(x, 0, 4))


@ct.kernel
def pair(x, given: tuple[int, ct.Constant[int]]):
    ct.store(x, 0, ct.load(x, 0, 4))


@ct.kernel
def static(x, given: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(1,))]):
    ct.store(x, 0, ct.load(x, 0, 4))


@ct.kernel
def wide(x, given: ct.ScalarInt64):
    ct.store(x, 0, ct.load(x, 0, 4))


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


@dataclasses.dataclass
class Thawed:
    value: object


Colour, Level = enum.Enum("Colour", "RED"), enum.IntEnum("Level", "LOW")
Named = collections.namedtuple("Named", "one other")


def calls(array):
    """`array` makes one from a NumPy array."""
    x = array(np.ones(8, "f4"))
    values = {
        **{repr(v): v for v in (1, 2.5, True, None, "text", b"bytes", 1j, -(2**31))},
        **{repr(v): v for v in (ct.float16, torch.float16, np.float16, np.dtype("f2"), float)},
        **{repr(v): v for v in (np.float32(1), np.float64(1), np.int32(1), np.bool_(True))},
        **{
            repr(v): v for v in (Colour.RED, Level.LOW, ct.PaddingMode.ZERO, {}, [], [1], (), 1e300)
        },
        **{repr(v): v for v in ((1, 2), (1, 2, 3), (1, None), (1, (2.0, "a")), Named(1, 2))},
        **{repr(v): v for v in (Frozen(1), Thawed(1), Frozen(torch.int8), (torch.int8, 1))},
        "function": len,
        "array": x,
        "matrix": array(np.ones((2, 2), "f4")),
        "no axes": array(np.ones((), "f4")),
        "empty": array(np.ones(0, "f4")),
        "complex": array(np.ones(2, "c8")),
        "six axes": array(np.ones((1,) * 6, "f4")),
        "mixed list": [x, array(np.ones(8, "f2"))],
        "ranks in a list": [x, array(np.ones((2, 2), "f4"))],
        "list in a list": [[x]],
        "arrays in a tuple": (x, x),
        "array in a record": Frozen(x),
    }
    for kernel in (plain, constant, pair, static, wide):
        for name, value in values.items():
            yield f"{kernel._pyfunc.__name__} of {name}", (0, (1,), kernel, (x, value)), {}
    for value in (2**31, 2**63):
        for kernel in (plain, constant, wide):
            yield f"{kernel._pyfunc.__name__} of {value}", (0, (1,), kernel, (x, value)), {}
    for grid in (
        1,
        [1],
        (),
        (0,),
        (-1,),
        (1.0,),
        (True,),
        (np.int64(1),),
        (1,) * 4,
        (2**32,),
        None,
    ):
        yield f"grid {grid!r}", (0, grid, plain, (x, 1)), {}
    for name, args in {"list": [x, 1], "few": (x,), "many": (x, 1, 1), "array": x}.items():
        yield f"arguments as {name}", (0, (1,), plain, args), {}
    yield "no kernel", (0, (1,), plain._pyfunc, (x, 1)), {}
    yield "keywords", (0, (1,), plain), {"kernel_args": (x, 1)}
    for word in ("programmatic_dependent_launch", "other"):
        yield word, (0, (1,), plain, (x, 1)), {word: False}


def outcomes(array):
    for name, args, keywords in calls(array):
        try:
            ct.launch(*args, **keywords)
        except Exception as error:
            yield name, type(error), str(error)
        else:
            yield name, type(None), ""


if __name__ == "__main__":
    import cupy

    import costmodel as cm

    theirs = list(outcomes(cupy.asarray))
    with cm.cutile_on_cpu():
        for (name, kind, said), ours in zip(theirs, outcomes(np.asarray), strict=True):
            if not issubclass(ours[1], kind):
                print(f"{name}: {kind} {said:.150} | {ours[1]} {ours[2]:.100}")
    print(len(theirs), "calls,", sum(not said for _, _, said in theirs), "of them good")
