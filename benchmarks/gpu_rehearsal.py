"""`make gpu-check` as a bare GPU host would run it, with the doubles in place of the GPU.

It shows that the kit is complete and that every part runs to its end. Its figures mean nothing.
"""

import argparse
import gzip
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import gpu_kit
import psutil
from gpu_check import PARTS

sys.path.insert(0, str(gpu_kit.ROOT))
from tests import doubles

_OFFLINE = ["unshare", "--map-root-user", "--net"]
_WORKLOADS = 8


class Host:
    """A new environment with only the host's packages, and a copy of the checkout."""

    def __init__(self, folder: Path, python: str) -> None:
        self.checkout, self.out = folder / "checkout", folder / "out"
        subprocess.run([python, "-m", "venv", folder / "python"], check=True)
        print("Installing the host's packages, which are several GB.", flush=True)
        subprocess.run([folder / "python/bin/pip", "install", "-q", *gpu_kit.HOST], check=True)
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(listing, cwd=gpu_kit.ROOT, text=True).split("\0"):
            if (gpu_kit.ROOT / name).is_file():
                (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(gpu_kit.ROOT / name, self.checkout / name)
        self.variables = {
            "PATH": f"{folder}/python/bin:{os.defpath}",
            "HOME": str(folder),
            "OUT": str(self.out),
            "LD_LIBRARY_PATH": doubles.environment(folder)["LD_LIBRARY_PATH"],
            "PYTHONPATH": str(self.checkout / "tests/doubles"),
            "DOUBLE_EMULATES": str(folder / "emulated"),
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # so that torch leaves the double alone
        }

    def upload(self, folder: Path) -> None:
        shutil.copytree(folder, self.checkout / folder.relative_to(gpu_kit.ROOT))

    def run(self, *words: str, **more: str) -> int:
        variables = self.variables | more
        return subprocess.run([*_OFFLINE, *words], cwd=self.checkout, env=variables).returncode

    def check(self, *parts: str) -> dict[str, list[str]]:
        """What its report says has ended, has been skipped and has failed."""
        shutil.rmtree(self.out, ignore_errors=True)
        self.run("python3", "benchmarks/gpu_check.py", *parts)
        if left := [p for p in psutil.process_iter(["environ"]) if self._has_started(p)]:
            sys.exit(f"error: {parts} has left processes behind: {left}")
        text = (self.out / "report.txt").read_text()
        return {w: re.findall(rf"^{w}  (.*?):", text, re.M) for w in ("done", "skip", "FAIL")}

    def _has_started(self, process: psutil.Process) -> bool:
        return (process.info["environ"] or {}).get("OUT") == str(self.out)


def problems(host: Host, parts: list[str]) -> list[str]:
    found = []
    host.upload(gpu_kit.FIRST)
    if host.check("calls") != {"done": ["calls"], "skip": ["a tuned cuTile call"], "FAIL": []}:
        found.append("with one upload, cuTile and nothing else should be skipped")
    host.upload(gpu_kit.SECOND)
    for part in sorted(parts, key=PARTS.index):
        told = host.check(part, *["--minutes=3"] * (part == "runs"))  # it takes all that it gets
        if part == "pretuned":  # it needs a GPU in torch, which has no double
            told["skip"] = []
        if told != {"done": [part], "skip": [], "FAIL": []}:
            found.append(f"with both uploads, {part} should end whole: {told}")
    if "runs" in parts:
        with zipfile.ZipFile(host.out / "runs-from-shape-0.zip") as archive:
            tables = [gzip.decompress(archive.read(name)) for name in archive.namelist()]
        if sum(b",ok," in table for table in tables) != _WORKLOADS:
            found.append("some workload has no run that passed")
    real = {"PYTHONPATH": str(host.checkout / ".gpu-kit/unpacked/site"), "DOUBLE_EMULATES": ""}
    if host.run("python", "-m", "tests.doubles.shadow", **real):
        found.append("the real CuPy refuses an operation of the checks")
    return found


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument("--python", default=f"python{gpu_kit.PYTHON}")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    ask = [options.python, "-c", "import sys; print(*sys.version_info[:2], sep='.')"]
    if not shutil.which(options.python) or subprocess.getoutput(shlex.join(ask)) != gpu_kit.PYTHON:
        return f"error: {options.python} is not Python {gpu_kit.PYTHON}; name one in HOST_PYTHON"
    with tempfile.TemporaryDirectory() as folder:
        found = problems(Host(Path(folder), options.python), options.parts)
    print("The rehearsal", "failed." if found else "passed. Nothing has run on a GPU.")
    return "\n".join(found) or None


if __name__ == "__main__":
    sys.exit(main())
