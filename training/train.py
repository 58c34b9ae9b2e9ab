"""The same as `costmodel train`."""

import sys

from costmodel.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
