"""The `report` command."""

import argparse
from pathlib import Path

from image_mask.errors import UserError


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("report", help="one HTML page from the results of `eval`")
    parser.add_argument("folders", metavar="WORK_DIR", type=Path, nargs="+")
    parser.add_argument("--out", metavar="FILE.html", type=Path, required=True)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from arp.evaluation.report import write_report

    if args.out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{args.out}: the report's name must end in .html")
    write_report(args.folders, args.out)
    print(f"The report is {args.out}")
