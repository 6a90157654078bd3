"""The same as `image-mask test`."""

import sys

from image_mask.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
