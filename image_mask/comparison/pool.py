"""Runs each job in a process of its own, a few at a time, so that a crash costs that job alone."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress

from image_mask.comparison.layout import ERROR_FILE, LOG_FILE, Job
from image_mask.errors import UserError
from image_mask.processes import ending

# -P, or a folder of the user's that is named like a library would be imported in its place.
WORKER = (sys.executable, "-P", "-u", "-m", "image_mask.comparison.worker")
POLL_SECONDS = 0.1
VISIBLE = "CUDA_VISIBLE_DEVICES"

Slot = dict[str, str]  # what a process has in its environment, beyond ours


def make_slots(gpus: int, threads: int, at_once: int | None, environment: Mapping[str, str]) -> list[Slot]:
    """One for each process that may run at a time: by default one a GPU, or one in all.

    Args:
        gpus: How many GPUs torch sees, which are the first that the user's CUDA_VISIBLE_DEVICES lists.
        threads: How many threads the processes share, unless the user has set OMP_NUM_THREADS.
    """
    listed = environment[VISIBLE].split(",") if VISIBLE in environment else map(str, range(gpus))
    devices = [name.strip() for name in listed][:gpus]
    count = at_once or max(1, gpus)
    each = environment.get("OMP_NUM_THREADS", str(max(1, threads // count)))
    shared = {"OMP_NUM_THREADS": each, "MKL_NUM_THREADS": environment.get("MKL_NUM_THREADS", each)}
    return [shared | ({VISIBLE: devices[slot % gpus]} if gpus else {}) for slot in range(count)]


def run_jobs(
    jobs: Sequence[Job], slots: Sequence[Slot], command: Sequence[str] = WORKER
) -> Generator[tuple[Job, str | None]]:
    """Yields each job as it ends, with the cause if it failed. Closing the generator ends the processes."""
    waiting, running = list(jobs), dict[int, tuple[Job, subprocess.Popen]]()
    try:
        while waiting or running:
            for number, slot in enumerate(slots):
                if waiting and number not in running:
                    job = waiting.pop(0)
                    print(f"Starting {job}. Its log is {job.directory / LOG_FILE}", file=sys.stderr)
                    running[number] = job, _start(job, slot, command)
            time.sleep(POLL_SECONDS)
            for number, (job, process) in list(running.items()):
                if process.poll() is not None:
                    _finish(running.pop(number)[1])
                    yield job, _failure(job, process.returncode)
    finally:
        for _, process in running.values():
            _finish(process)


def _start(job: Job, slot: Slot, command: Sequence[str]) -> subprocess.Popen:
    # Our own search path, so that the process finds the modules that the config imports.
    environment = os.environ | slot | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        job.directory.mkdir(parents=True, exist_ok=True)
        (job.directory / ERROR_FILE).unlink(missing_ok=True)
        with (job.directory / LOG_FILE).open("ab") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            )
    except OSError as error:
        raise UserError(f"{job.directory}: no run can be started here ({error.strerror})") from None
    assert process.stdin is not None
    # The config as it was planned, which later edits to its file cannot change.
    with suppress(BrokenPipeError):
        pickle.dump(job, process.stdin)
        process.stdin.flush()
    return process


def _finish(process: subprocess.Popen) -> None:
    """Closes its input, which ends it if it is still running, and waits."""
    process.communicate()


def _failure(job: Job, status: int) -> str | None:
    if status == 0:
        return None
    with suppress(OSError):
        return (job.directory / ERROR_FILE).read_text(encoding="utf-8")
    return f"Its process {ending(status)}"
