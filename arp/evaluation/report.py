"""One HTML page, with nothing outside it, from one or more work directories."""

from collections import Counter
from dataclasses import dataclass
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2

from arp.evaluation import analyses, pictures
from arp.evaluation.journal import METRICS_FILE, RUN_FILE, Journal
from arp.evaluation.statistics import Estimate
from arp.evaluation.table import PAPER, TASKS, coverage
from image_mask.errors import UserError
from image_mask.files import replacing

FAILURES_FOR_EACH_SPLIT = 2


@dataclass
class Run:
    label: str
    note: str
    answers: list[analyses.Answer]
    figures: dict[str, Estimate]
    bias_chart: str | None
    failures: list[dict[str, Any]]


def read_run(folder: Path) -> Run:
    if not (folder / RUN_FILE).exists():
        raise UserError(f"{folder}: is no work directory of `arpgrounding eval`.")
    if not (folder / METRICS_FILE).exists():
        raise UserError(f"{folder}: its evaluation has not finished. Run the same command again to go on.")
    journal = Journal(folder)
    description, answers = journal.description(), journal.answers()
    worst = analyses.worst_failures(answers, FAILURES_FOR_EACH_SPLIT)
    shown = {answer["image"] for answer in worst}
    records = {record["image"]: record for record in journal.records() if record["image"] in shown}
    bias = analyses.object_bias(answers)
    return Run(
        label=description["model"],
        note=coverage(description, **analyses.failure_counts(answers)),
        answers=answers,
        figures=analyses.accuracies(answers),
        bias_chart=pictures.bias_chart(bias) if bias else None,
        failures=[dict(each, pictures=pictures.failure(each, records[each["image"]])) for each in worst],
    )


def write_report(folders: list[Path], out: Path) -> None:
    runs = [read_run(folder) for folder in folders]
    uses = Counter(run.label for run in runs)
    for run, folder in zip(runs, folders, strict=True):
        run.label += f", {folder.resolve().name}" * (uses[run.label] > 1)
    tasks = {task: title for task, title in TASKS.items() if any(task in run.figures for run in runs)}
    paper = {name: dict(zip(TASKS, row, strict=False)) for name, row in PAPER.items()}
    template = files("arp.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(
        template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    ).render(
        runs=runs,
        tasks=tasks,
        paper={name: row for name, row in paper.items() if row.keys() & tasks.keys()},
        comparisons=[
            (first.label, second.label, found)
            for first, second in combinations(runs, 2)
            if (found := analyses.compare(first.answers, second.answers))
        ],
        category_chart=pictures.category_chart([(run.label, run.figures) for run in runs]),
    )
    with replacing(out) as partial:
        partial.write_text(page, encoding="utf-8")
