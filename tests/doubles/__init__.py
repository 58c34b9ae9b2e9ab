"""Stand-ins for a GPU's driver and for CuPy. They show that our calls are made as meant.

They prove nothing about a GPU. These variables change them, in every process:

    DOUBLE_LAUNCH_LOG  a file that gets a line for each launch
    DOUBLE_HOST_LOG    a file that gets the size of each copy to the host
    DOUBLE_EXCLUSIVE   a file whose lock is the GPU, which only one process may have
    DOUBLE_GPUS        how many there are
    DOUBLE_EMULATES    if set, a launched kernel is carried out on the host
"""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def environment(folder, real_cupy=False):
    """Builds the driver in the folder, and gives the variables with which a process finds it."""
    library = Path(folder) / "libcuda.so.1"
    flags = "-O1", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"
    subprocess.run(["cc", *flags, HERE / "libcuda.c", HERE / "cudart.c", "-o", library], check=True)
    paths = search_path(*[HERE] * (not real_cupy), HERE.parents[1])
    return {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": paths}


def search_path(*first):
    return os.pathsep.join(filter(None, [*map(str, first), os.environ.get("PYTHONPATH")]))
