"""Reproduce the SortNet paper: train what is missing, certify, attack, and write our tables beside theirs."""

import dataclasses
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lipnets.cli import certify, flags, train
from lipnets.errors import UserError
from lipnets.io import files

if TYPE_CHECKING:
    from lipnets.paper.plan import Campaign, Run

log = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        "paper", __doc__, "The same command resumes. --config.FIELD=VALUE changes a field in every run."
    )
    parser.add_argument(
        "results", nargs="*", metavar="RESULT", help="table1, 2, 3, 6, 9 or 10, or figure1 (default: all)"
    )
    parser.add_argument("--seeds", type=int, nargs="+", metavar="N", help="(default: 0 to 7, or 0 if shrunk)")
    parser.add_argument("--shrink", action="store_true", help="small networks and short runs, for a laptop")
    parser.add_argument("--out", type=Path, metavar="DIR", help="(default: runs/paper or runs/paper-shrunk)")
    parser.add_argument(
        "--data",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="a copy of a data set; may be repeated",
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument(
        "--list", action="store_true", help="print a line of commands for each run that is left"
    )
    only.add_argument("--no-runs", action="store_true", help="say what is left, and write the tables so far")
    rest, changes = flags.split_overrides(argv)
    args = parser.parse_args(rest)

    from lipnets.paper.plan import Campaign
    from lipnets.paper.sortnet import RESULTS

    if unknown := [name for name in args.results if name not in RESULTS]:
        parser.error(f"There is no result {unknown[0]}. Choose from {', '.join(RESULTS)}")
    if fixed := sorted(changes.keys() & {"seed", "data.name", "data.dir", "train.max_steps", "task"}):
        parser.error(f"{fixed[0]} cannot be set for every run. Seeds and data have --seeds and --data")
    seeds = tuple(dict.fromkeys(args.seeds or range(1 if args.shrink else 8)))
    out = args.out or Path("runs", "paper-shrunk" if args.shrink else "paper")
    plan, chosen = (
        Campaign(out, seeds, args.shrink, changes, _places(args.data)),
        args.results or list(RESULTS),
    )
    runs = plan.runs(experiment for name in chosen for experiment in RESULTS[name].experiments())
    for run in runs:
        run.check()
    left = [run for run in runs if not run.is_scored]
    if args.list:
        for run in left:
            print(" && ".join(shlex.join(["lipnets", *command]) for command in run.commands()))
        return 0
    _forecast(runs, left)
    _write(plan, chosen)  # a folder that cannot take them is refused before the work
    code = 0 if args.no_runs or not left else _work(plan, left, chosen)
    for name in chosen:
        print((out / f"{name}.md").read_text("utf-8").rpartition("<!--")[0])
    print(f"Wrote {', '.join(chosen)} as Markdown, CSV and LaTeX in {out}")
    return code


def _places(given: list[str]) -> dict[str, Path]:
    from lipnets.paper.plan import DATA_SETS

    places = dict(each.partition("=")[::2] for each in given)
    if not places.keys() <= DATA_SETS.keys():
        raise UserError(f"--data takes NAME=PATH, where NAME is one of {', '.join(DATA_SETS)}.")
    return {name: files.user_path(path, f"--data {name}=").absolute() for name, path in places.items()}


def _forecast(runs: list["Run"], left: list["Run"]) -> None:
    from lipnets.paper import cost
    from lipnets.runs.forecast import duration

    if left:
        print(f"{len(left)} of {len(runs)} runs are left. Timing a few steps...", flush=True)
        print(f"They will take roughly {duration(cost.seconds(left))} on this machine.", flush=True)
        if not left[0].plan.shrunk:
            print("--shrink makes them fit a laptop, and --list prints them for a cluster.", flush=True)


def _work(plan: "Campaign", left: list["Run"], chosen: list[str]) -> int:
    """The exit code. A data set that cannot be read costs only its own runs."""
    from lipnets import data

    needs = {run.experiment: plan.config(run.experiment).data.name for run in left}
    unreadable = set()
    for name in dict.fromkeys(needs.values()):
        try:
            data.load(name, plan.data.get(name, ""))
        except UserError as error:
            log.error("error: %s\nIts runs are left out. Give a copy with --data %s=PATH.", error, name)
            unreadable.add(name)
    possible = [run for run in left if needs[run.experiment] not in unreadable]
    for number, run in enumerate(possible, 1):
        log.info("\nRun %d of %d: %s", number, len(possible), run.workdir.name)
        for command, *arguments in run.commands():
            if code := {"train": train, "certify": certify}[command].main(arguments):
                return code
        _write(plan, chosen)
    return 2 if unreadable else 0


def _write(plan: "Campaign", chosen: list[str]) -> None:
    from lipnets.paper.sortnet import RESULTS

    with files.writing(plan.out):
        plan.out.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        table = dataclasses.replace(RESULTS[name].table(plan), caveat=plan.caveat())
        table.write(plan.out / name)
        if plot := RESULTS[name].plot:
            plot(plan.out / f"{name}.png", table)
