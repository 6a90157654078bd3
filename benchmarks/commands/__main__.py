"""Times every command and Python entry point, on a small input and on ten times the usual one.

    python benchmarks/commands DIR [CASE ...] [--times N ...]

DIR gets the generated inputs, which a later run uses again. CASE is the start of a case's name, such as
`check` or `check-voc`. Each run is a process of its own, so its figures include the start. The cost of an
item is the CPU time beyond the small run's, over the added items. The first use of a detector after
installing compiles its kernels, so run `train` once before a timing that counts.
"""

import argparse
import math
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from cases import CASES, Case, Sizes

COLUMNS = ("Case", "Input", "Wall, s", "CPU, s", "Peak, MiB", "CPU for each item, ms")


class Cost(NamedTuple):
    wall: float
    cpu: float
    mebibytes: float


FAILED = Cost(math.inf, math.nan, math.nan)  # shown as such, so that the other cases still run


def measure(words: list[str], status: int, folder: Path) -> Cost:
    with tempfile.TemporaryDirectory(dir=folder) as scratch, Path(scratch, "output").open("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(words, cwd=scratch, stdout=output, stderr=output)
        _, ending, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(ending)
        if process.returncode != status:
            output.seek(0)
            print(shlex.join(words)[:400], output.read()[-3000:], sep="\n", file=sys.stderr)
            return FAILED
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def prepare(name: str, folder: Path, sizes: Sizes) -> list[list[str]]:
    """Writes what a case needs, and gives its command lines."""
    import lines

    made = getattr(lines, CASES[name].line)(folder, **CASES[name].options, **sizes)
    return [[str(word) for word in words] for words in (made if isinstance(made, tuple) else [made])]


def runs_of(case: Case, times: list[int]) -> list[Sizes]:
    """The small sizes, and then the usual ones with one of them multiplied."""
    grown = [case.usual | {axis: n * case.usual[axis]} for n in times for axis in case.grown]
    return [sizes for at, sizes in enumerate([case.small, *grown]) if at == 0 or sizes not in grown[: at - 1]]


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("cases", metavar="CASE", nargs="*", help=", ".join(CASES))
    parser.add_argument("--times", metavar="N", type=int, nargs="+", default=[10], help="1 is the usual size")
    parser.add_argument("--show", action="store_true", help="print the command lines, for a profiler")
    args = parser.parse_args()
    if unknown := [start for start in args.cases if not any(name.startswith(start) for name in CASES)]:
        parser.error(f"no case begins with {unknown[0]!r}")
    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    chosen = [name for name in CASES if name.startswith(tuple(args.cases or [""]))]
    runs = [(name, sizes) for name in chosen for sizes in runs_of(CASES[name], args.times)]
    # In another process, as a child's peak memory starts from its parent's. Only a fork has `prepare`.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        prepared = [pool.submit(prepare, name, folder, sizes) for name, sizes in runs]
    commands = [each.result() for each in prepared]
    if args.show:
        print("\n".join(shlex.join(words) for lines in commands for words in lines))
        return

    row(*COLUMNS)
    row(*["---"] * len(COLUMNS))
    costs = []
    for (name, sizes), lines in zip(runs, commands, strict=True):
        case = CASES[name]
        costs.append(cost := max(measure(words, case.status, folder) for words in lines))
        each = ""
        if sizes is case.small:
            small = cost
        else:
            item = next(iter(sizes))
            each = f"{1000 * max(0, cost.cpu - small.cpu) / (sizes[item] - case.small[item]):.3g} ({item})"
        described = ", ".join(f"{count:,} {axis}" for axis, count in sizes.items())
        figures = f"{cost.wall:.2f}", f"{cost.cpu:.2f}", f"{cost.mebibytes:,.0f}"
        row(name, f"the slowest of {len(lines)}" if lines[1:] else described, *figures, each)
    if FAILED in costs:
        sys.exit(f"{costs.count(FAILED)} runs failed.")


if __name__ == "__main__":
    main()
