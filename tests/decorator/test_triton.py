"""`@triton_autotune`: its reading of a kernel, and its tests that need a process of their own."""

import os
import subprocess
import sys

import pytest

from ..helpers import ROOT

triton = pytest.importorskip("triton")
tl = triton.language
from costmodel.backends.triton.effects import effects_of  # noqa: E402


@pytest.mark.parametrize(("name", "interpret"), [("beside_triton", "1"), ("on_a_driver", "0")])
def test_in_a_process_of_its_own(name, interpret, tmp_path):
    """Triton decides whether to interpret when it is imported."""
    pytest.importorskip("torch")
    command = ["-m", "pytest", "-q", "--tb=short", "--basetemp", tmp_path / "inner"]
    done = subprocess.run(
        [sys.executable, *command, f"tests/triton/{name}.py"],
        cwd=ROOT,
        env=os.environ | {"TRITON_INTERPRET": interpret},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@triton.jit
def put(where, what):
    tl.store(where, what)


@triton.jit
def offset(base, by):
    return base + by


@triton.jit
def through_helpers(a, b, c):
    put(what=tl.load(offset(a, 1)), where=offset(b, tl.load(c)))


@triton.jit
def reused_name(a, b, c):
    p = a + 1
    x = tl.load(p).to(c.dtype.element_ty)
    p, q = b + 1, c
    tl.store(p, x + tl.load(pointer=q))


@triton.jit
def swapped_in_a_loop(a, b, c):
    p, q = a, b
    for _ in range(4):
        tl.store(p, 1)
        p, q = q, p
    tl.atomic_max(c, tl.load(a))


@triton.jit
def either_branch(a, b, c):
    p = a
    if tl.program_id(0):
        p = b
    tl.make_tensor_descriptor(p, [8], [1], [8]).store([0], tl.load(c))


@triton.jit
def block_pointers(a, b, c):
    p = tl.advance(tl.make_block_ptr(base=b, shape=(8,), strides=(1,), offsets=(0,)), (1,))
    tl.store(p, tl.load(a))


@triton.jit
def out_of_sight(a, b, c):
    c(a)
    tl.inline_asm_elementwise("", "", [b], tl.int32, False, 1)


class Sink:
    @triton.jit
    def add(self, what):
        put(self.where, what)


@triton.jit
def through_an_aggregate(a, b, c):
    Sink(b).add(tl.load(a))


@pytest.mark.parametrize(
    ("kernel", "read", "written"),
    [
        (through_helpers, "ac", "b"),
        (reused_name, "ac", "b"),
        (swapped_in_a_loop, "ac", "abc"),
        (either_branch, "c", "ab"),
        (block_pointers, "a", "b"),
        (out_of_sight, "ab", "ab"),
        (through_an_aggregate, "ab", "b"),
    ],
)
def test_what_a_kernel_may_read_and_write(kernel, read, written):
    found = effects_of(kernel.fn)
    assert (found.read, found.written) == (set(read), set(written))
