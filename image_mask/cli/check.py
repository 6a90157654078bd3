"""The `check` command. It needs no torch."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from image_mask.cli.terminal import show
from image_mask.errors import UserError
from image_mask.files import replacing, require_outside

if TYPE_CHECKING:
    from image_mask.data.records import DataFolder, Problem


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("check", help="show a data folder's splits, classes and problems")
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder of labelled images")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--out", metavar="SHEET.jpg", type=Path, help="the contact sheet (default: work_dirs/check/NAME.jpg)"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from image_mask.data.folder import survey_folder
    from image_mask.data.loading import ImageError
    from image_mask.data.records import Problem, counted
    from image_mask.pictures.contact_sheet import contact_sheet

    sheet_path = _sheet_path(args.folder.expanduser().resolve(), args.out)
    survey = survey_folder(args.folder)
    folder, errors, sheet = survey.folder, survey.errors(), None
    try:
        sheet = contact_sheet(folder) if folder.splits else None
    except ImageError as error:  # damage that shows only in decoding
        errors.append(Problem(error.path, "", error.cause))
    report = json.dumps(_as_json(folder, errors), indent=2) if args.json else _as_text(folder, errors)
    show(sys.stdout, f"{report}\n")
    if sheet is not None:
        with replacing(sheet_path) as partial:
            sheet.save(partial, quality=90)
        show(sys.stderr if args.json else sys.stdout, f"The contact sheet is {sheet_path}\n")
    if errors:
        raise UserError(f"{counted(len(errors), 'error')} would stop training. The first: {errors[0]}")


def _sheet_path(root: Path, wanted: Path | None) -> Path:
    if wanted is None:
        usual = Path("work_dirs", "check", f"{root.name}.jpg")
        inside = usual.resolve().is_relative_to(root)
        return Path(tempfile.mkdtemp(prefix="image-mask-"), usual.name) if inside else usual
    if wanted.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UserError(f"{wanted}: the sheet's name must end in .jpg or .png")
    require_outside(root, wanted)
    return wanted


def _as_json(folder: DataFolder, errors: list[Problem]) -> dict[str, Any]:
    return {
        "formats": folder.formats,
        "splits": {
            split: {
                "images": len(samples),
                "boxes": folder.box_counts(split),
                "ignored": _ignored(folder, split),
            }
            for split, samples in folder.splits.items()
        },
        "problems": [
            {"file": str(problem.file), "record": problem.record, "cause": problem.cause, "fatal": fatal}
            for problems, fatal in ((errors, True), (folder.problems, False))
            for problem in problems
        ],
    }


def _as_text(folder: DataFolder, errors: list[Problem]) -> str:
    lines = [f"{folder.root}: {' and '.join(folder.formats) or 'not read'}"]
    if folder.splits:
        lines += ["", *_table(folder)]
    for title, problems in (("Problems that training goes past", folder.problems), ("Errors", errors)):
        if problems:
            lines += ["", f"{title} ({len(problems)}):", *(f"  {problem}" for problem in problems)]
    return "\n".join(lines if folder.problems or errors else [*lines, "", "No problems."])


def _table(folder: DataFolder) -> list[str]:
    counts = [folder.box_counts(split) for split in folder.splits]
    rows: list[tuple[str, list[Any]]] = [
        ("", list(folder.splits)),
        ("images", [len(samples) for samples in folder.splits.values()]),
        ("boxes", [sum(each.values()) for each in counts]),
        *((f"  {name}", [each[name] for each in counts]) for name in folder.classes),
    ]
    if any(ignored := [_ignored(folder, split) for split in folder.splits]):
        rows.append(("crowd or difficult", ignored))
    width = max(len(title) for title, _ in rows)
    return [title.ljust(width) + "".join(f"{cell:>9}" for cell in cells) for title, cells in rows]


def _ignored(folder: DataFolder, split: str) -> int:
    return sum(int(sample.ignore.sum()) for sample in folder.splits[split])
