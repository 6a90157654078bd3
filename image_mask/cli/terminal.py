"""Printing users' text, to a terminal or a pipe."""

import os
import signal
import sys
from typing import TextIO


def show(stdout: TextIO, text: str) -> None:
    """Escapes what the terminal's encoding lacks, and stops quietly once a reader such as `head` has left."""
    encoding = stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", file=stdout, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())  # Python flushes once more as it exits.
        sys.exit(128 + signal.SIGPIPE)
