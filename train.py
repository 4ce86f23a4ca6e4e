"""`python train.py FLAGS` is `fl train FLAGS`."""

import sys

from fl.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
