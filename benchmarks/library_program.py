"""The calls of `library_calls.py` as one program for a GPU."""

import argparse
from pathlib import Path

import library_calls
import torch

# It reads sizes that a kernel has computed, so it cannot be pretuned.
NAMES = [name for name in library_calls.CALLS if name != "fused_moe"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs=3, help="tokens, heads, and the width of a head")
    parser.add_argument("--results", type=Path, help="a file for a sample of each result")
    given, results = parser.parse_args(), {}
    for name in NAMES:
        found = library_calls.run(name, library_calls.Inputs("cuda", *given.sizes))
        if given.results:
            results[name] = [
                one.flatten()[:: 1 + one.numel() // 9973].float().cpu() for one in found
            ]
            torch.save(results, given.results)


if __name__ == "__main__":
    main()
