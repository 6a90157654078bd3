"""What our programs' processes share: a quick start and exit, and ending with their parent."""

import gc
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress


def spare_the_collector() -> None:
    """Full collections would spend seconds on the libraries' objects while they load.

    `gc.freeze` would spare the one at exit too, but Triton then prints a page about leaks.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 200)


def end_after(wait: Callable[[], None]) -> None:
    """Ends this process and its children at once when `wait`, which gets a thread of its own, returns.

    An orphan would keep its GPU, and the lock on the run that the next command wants to resume.
    """
    import psutil  # not for --help

    def watch() -> None:
        wait()
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def ending(status: int) -> str:
    """The rest of a sentence about a process that left no message."""
    hint = " The system kills a process in this way when memory runs out." * (status == -signal.SIGKILL)
    return f"ended with {status}.{hint}"
