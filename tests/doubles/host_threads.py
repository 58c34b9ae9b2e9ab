"""CUDA C++ built for the host, as far as threads.h goes."""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path


def build(source, entry, options, folder):
    """A function of six extents and of the table of parameters, both as the driver gets them."""
    text = f"""{source}
    extern "C" void run(const Place *extents, void **given) {{
        run_grid([] {{ run_thread(&{entry}); }}, extents, given);
    }}"""
    path = Path(folder) / f"{hashlib.sha256(repr([text, options]).encode()).hexdigest()}.so"
    if not path.exists():
        flags = ["-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-x", "c++", *options]
        header, partial = Path(__file__).with_name("threads.h"), f"{path}.{os.getpid()}"
        command = ["c++", *flags, "-include", header, "-", "-o", partial]
        subprocess.run(command, input=text.encode(), check=True)
        os.replace(partial, path)
    return ctypes.CDLL(path).run
