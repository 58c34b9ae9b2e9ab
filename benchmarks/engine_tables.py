"""Every table of experts and of block-scaled matmuls in vLLM's and SGLang's wheels, in and out.

It takes a folder into which `pip install --no-deps --target` has put both.
"""

import argparse
import collections
import json
import re
import sys
from pathlib import Path

from common import new_home, report

from costmodel.importers import FileError, Given, read_files
from costmodel.importers.tables.names import ENGINES
from costmodel.importers.tables.writing import entries_in, write_tables
from costmodel.store import Store


def in_order(path: Path) -> str:
    """Its content, whatever its spacing."""
    return json.dumps(json.loads(path.read_bytes()))


def main(site: Path) -> bool:
    met = []
    for engine in ENGINES:
        files = sorted((site / engine).rglob("[EN]=*device_name=*.json"))
        read, causes = [], collections.Counter[str]()
        with new_home() as home, Store(home / "runs.sqlite", create=True) as store:
            for file in files:
                try:
                    store.add(read_files([file], Given())[0].runs)
                    read.append(file)
                except FileError as error:
                    causes[re.split(r"[.;]", str(error).removeprefix(f"{file}: "))[0]] += 1
            entries = list(entries_in(store, None))
            written = {path.relative_to(home): path for path in write_tables(entries, engine, home)}
            pairs = [
                (file, path) for file in read for end, path in written.items() if _ends(file, end)
            ]
            same = sum(in_order(file) == in_order(path) for file, path in pairs)
            exact = sum(file.read_bytes() == path.read_bytes() for file, path in pairs)
        print(
            f"{engine}: {len(read)} of {len(files)} tables are read, with {len(entries):,} entries"
        )
        for cause, count in causes.most_common():
            print(f"  {count} are refused, as {cause}")
        value = (
            f"{same} of {len(read)} with the same name, entries and order; {exact} byte for byte"
        )
        met.append(report("  exported", value, same == len(read) > 0))
    return all(met)


def _ends(file: Path, end: Path) -> bool:
    return file.parts[-len(end.parts) :] == end.parts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    sys.exit(not main(parser.parse_args().site))
