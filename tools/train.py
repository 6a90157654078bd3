"""The same as `image-mask train`."""

import sys

from image_mask.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
