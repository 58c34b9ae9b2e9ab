"""Print AMD's fused MoE profile (aiter/configs/profile_fmoe.csv) as costmodel's plain CSV."""

import argparse
import csv
import gzip
import json
import math
import re
import sys
from pathlib import Path

CONFIG = ["library", "tile_m", "tile_n", "tile_k", "waves", "split_k", "bnt", "go", "output"]
SHAPE = ["tokens", "batch", "m", "n", "k"]
WRONG_PERCENT = 5


def config_of(name: str) -> dict[str, object]:
    """The profile keeps a config only as part of the kernel's name."""
    tile = re.search(r"_(?:t|\d+x)(\d+)x(\d+)x(\d+)", name)
    if not tile:
        raise ValueError(f"no tile can be read from the kernel name {name!r}")
    options = dict(re.findall(r"_(w|kb|bnt)(\d+)", name))
    return {
        "library": "flydsl" if name.startswith("flydsl") else "ck",
        **dict(zip(("tile_m", "tile_n", "tile_k"), tile.groups(), strict=True)),
        "waves": options.get("w", 1),
        "split_k": options.get("kb", 1),
        "bnt": options.get("bnt", "default"),
        "go": name.endswith("_go"),
        "output": "reduce" if name.endswith("_reduce") else "direct",
    }


def shape_of(row: dict[str, str]) -> list[int]:
    """One matrix product for each expert in use, if tokens are routed evenly."""
    routed = int(row["token"]) * int(row["topk"])
    experts = min(routed, int(row["expert"]))
    wide, narrow = int(row["model_dim"]), int(row["inter_dim"])
    n, k = (2 * narrow, wide) if row["stage"] == "stage1" else (wide, narrow)
    return [int(row["token"]), experts, math.ceil(routed / experts), n, k]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", type=Path, help="profile_fmoe.csv, which may be gzipped")
    path = parser.parse_args().profile
    writer = csv.writer(sys.stdout)
    named = [*(f"shape.{name}" for name in SHAPE), *(f"config.{name}" for name in CONFIG)]
    writer.writerow(["kernel", "target", *named, "seconds", "status", "properties"])
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        for row in csv.DictReader(file):
            seconds = float(row["us"]) / 1e6
            outcome: tuple[object, str] = (seconds, "ok")
            if not 0 < seconds < math.inf:
                outcome = ("", "runtime_error")
            elif float(row["err"].rstrip("%")) > WRONG_PERCENT:
                outcome = ("", "wrong_result")
            target = f"AMD GPU with {row['cu_num']} compute units"
            known = json.dumps({"kind": "gpu", "cores": int(row["cu_num"]), "warp_size": 64})
            values = [*shape_of(row), *config_of(row["kernelName"]).values()]
            writer.writerow([f"moe_{row['stage']}", target, *values, *outcome, known])


if __name__ == "__main__":
    main()
