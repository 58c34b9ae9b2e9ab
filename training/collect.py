"""The same as `costmodel collect`."""

import sys

from costmodel.cli import main

if __name__ == "__main__":
    main(["collect", *sys.argv[1:]])
