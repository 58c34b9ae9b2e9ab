"""The same as `costmodel evaluate`."""

import sys

from costmodel.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
