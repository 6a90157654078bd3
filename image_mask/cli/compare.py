"""The `compare` command."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from image_mask.cli.runs import add_config_options, configure
from image_mask.cli.values import count, share
from image_mask.errors import UserError

if TYPE_CHECKING:
    from image_mask.comparison.plan import Plan


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "compare",
        help="train configs on the same subsets and seeds, and tabulate their AP",
        description="Run the same command again to resume. What has finished is never trained twice.",
    )
    parser.add_argument("configs", nargs="+", metavar="CONFIG", help="the others are compared with the first")
    parser.add_argument("--data", metavar="DIR", required=True, help="a folder of labelled images")
    parser.add_argument(
        "--work-dir", metavar="W", type=Path, required=True, help="for the runs and the report"
    )

    training = parser.add_argument_group("training")
    amounts = training.add_mutually_exclusive_group()
    amounts.add_argument("--shots", metavar="K", type=count, nargs="+", help="images a class (default: all)")
    amounts.add_argument("--fraction", metavar="F", type=share, nargs="+", help="shares of the images")
    training.add_argument("--seeds", metavar="N", type=count, default=3, help="seeds 0 to N-1 (default: 3)")
    training.add_argument("--epochs", metavar="N", type=count, help="for every config")
    training.add_argument(
        "--leave-out", metavar="CLASS", nargs="+", help="train without these, then score them"
    )
    add_config_options(training)
    parser.add_argument("--jobs", metavar="N", type=count, help="runs at a time (default: one a GPU, or one)")

    scoring = parser.add_argument_group("scoring, which can change without training again")
    scoring.add_argument(
        "--split",
        choices=["val", "test"],
        default="test",
        help="choose on val, confirm on test (the default)",
    )
    scoring.add_argument(
        "--cover",
        metavar="F",
        type=share,
        nargs="+",
        help="also score with this share of each object covered",
    )
    scoring.add_argument(
        "--forgetting", metavar="DIR", type=Path, help="also score on this data, before and after training"
    )
    parser.set_defaults(run=run)


def plan_for(args: argparse.Namespace) -> Plan:
    from image_mask.comparison.layout import Amount
    from image_mask.comparison.plan import Request, label_configs, make_plan

    amounts = [Amount(shots=each) for each in sorted(set(args.shots or ()))]
    amounts += [Amount(fraction=each) for each in sorted(set(args.fraction or ()))]
    request = Request(
        configs={
            label: configure(argparse.Namespace(**vars(args), config=name, launcher="none"))
            for label, name in label_configs(args.configs).items()
        },
        data=Path(args.data),
        work_dir=args.work_dir,
        amounts=amounts or [Amount()],
        seeds=args.seeds,
        epochs=args.epochs,
        split=args.split,
        covers=sorted(set(args.cover or ())),
        second_data=args.forgetting,
        left_out=args.leave_out or (),
    )
    return make_plan(request)


def run(args: argparse.Namespace) -> None:
    from image_mask.comparison.layout import LOG_FILE
    from image_mask.comparison.session import carry_out, report_folder
    from image_mask.comparison.tables import as_text
    from image_mask.data.folder import cached_folder
    from image_mask.data.records import Problem, first_few

    plan = plan_for(args)
    if problems := cached_folder(args.data).problems:
        print(f"Notes on the data:{first_few(problems)}", file=sys.stderr)
    result, failures = carry_out(plan, args.jobs)
    print(as_text(result))
    print(f"The tables and plots are in {args.work_dir}, and are kept in {report_folder(plan)}")
    if failures:
        causes = [Problem(job.directory / LOG_FILE, str(job), cause) for job, cause in failures.items()]
        raise UserError(
            f"{len(failures)} of {len(plan.jobs)} jobs failed. The same command tries them again."
            + first_few(causes)
        )
