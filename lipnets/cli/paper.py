"""Reproduce SortNet's or ERNN's paper: train what is missing, and write our tables beside theirs."""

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
    from lipnets.paper.plan import Campaign, Result, Run

log = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        "paper", __doc__, "The same command resumes. --config.FIELD=VALUE changes a field in every run."
    )
    parser.add_argument(
        "results",
        nargs="*",
        metavar="RESULT",
        help="SortNet's table1, 2, 3, 6, 9, 10 or figure1 (default: all of these); "
        "ernn-table7, 8 or 9, ernn-figure7, or ernn for all four",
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
    only.add_argument(
        "--rivals", type=Path, metavar="RUN", help="only score ERNN's rivals on this run's data"
    )
    rest, changes = flags.split_overrides(argv)
    args = parser.parse_args(rest)

    if args.rivals:
        from lipnets.paper import rivals
        from lipnets.runs.kind import Request

        rivals.score(args.rivals, Request(fields=changes))
        return 0

    from lipnets.paper import ernn, sortnet
    from lipnets.paper.plan import Campaign

    known = sortnet.RESULTS | ernn.RESULTS
    names = [name for word in args.results for name in (ernn.RESULTS if word == "ernn" else [word])]
    if unknown := [name for name in names if name not in known]:
        parser.error(f"There is no result {unknown[0]}. Choose from {', '.join(known)}, or ernn")
    if fixed := sorted(changes.keys() & {"seed", "data.name", "data.dir", "train.max_steps", "task"}):
        parser.error(f"{fixed[0]} cannot be set for every run. Seeds and data have --seeds and --data")
    seeds = tuple(dict.fromkeys(args.seeds or range(1 if args.shrink else 8)))
    out = args.out or Path("runs", "paper-shrunk" if args.shrink else "paper")
    plan = Campaign(out, seeds, args.shrink, changes, _places(args.data))
    chosen = {name: known[name] for name in names} or sortnet.RESULTS
    runs = plan.runs(experiment for result in chosen.values() for experiment in result.experiments())
    for run in runs:
        run.check()
    left = [run for run in runs if not (run.is_scored or run.lacks_data)]
    if absent := dict.fromkeys(run.experiment.data for run in runs if run.lacks_data and not run.is_scored):
        log.warning(
            "warning: Graphs are not downloaded, so the runs on %s are left out. Give your copies, as in "
            "--data %s=PATH.",
            *(", ".join(absent), next(iter(absent))),
        )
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
    from lipnets.paper.plan import DATA_SETS, GRAPHS

    places = dict(each.partition("=")[::2] for each in given)
    if not places.keys() <= {*DATA_SETS, *GRAPHS}:
        raise UserError(f"--data takes NAME=PATH, where NAME is one of {', '.join([*DATA_SETS, *GRAPHS])}.")
    return {name: files.user_path(path, f"--data {name}=").absolute() for name, path in places.items()}


def _forecast(runs: list["Run"], left: list["Run"]) -> None:
    from lipnets.paper import cost
    from lipnets.runs.forecast import duration

    if left:
        print(f"{len(left)} of {len(runs)} runs are left.", flush=True)
    if images := [run for run in left if run.experiment.task == "images"]:
        print("Timing a few steps...", flush=True)
        print(f"Those on images will take roughly {duration(cost.seconds(images))} here.", flush=True)
        if not left[0].plan.shrunk:
            print("--shrink makes them fit a laptop, and --list prints them for a cluster.", flush=True)


def _work(plan: "Campaign", left: list["Run"], chosen: dict[str, "Result"]) -> int:
    """The exit code. A data set that cannot be read costs only its own runs."""
    from lipnets import data
    from lipnets.graphs.readers import loading

    unreadable = set()
    for name, task in {run.experiment.data: run.experiment.task for run in left}.items():
        try:
            if task == "images":
                data.load(name, plan.data.get(name, ""))
            else:
                (loading.load_pair if task == "matching" else loading.load_graph)(plan.data[name], name)
        except UserError as error:
            log.error("error: %s\nIts runs are left out. Give a copy with --data %s=PATH.", error, name)
            unreadable.add(name)
    possible = [run for run in left if run.experiment.data not in unreadable]
    for number, run in enumerate(possible, 1):
        log.info("\nRun %d of %d: %s", number, len(possible), run.workdir.name)
        for command, *arguments in run.commands():
            if code := {"train": train.main, "certify": certify.main, "paper": main}[command](arguments):
                return code
        _write(plan, chosen)
    return 2 if unreadable else 0


def _write(plan: "Campaign", chosen: dict[str, "Result"]) -> None:
    with files.writing(plan.out):
        plan.out.mkdir(parents=True, exist_ok=True)
    for name, result in chosen.items():
        table = dataclasses.replace(result.table(plan), caveat=plan.caveat(graphs=name.startswith("ernn")))
        table.write(plan.out / name)
        if result.plot:
            result.plot(plan.out / f"{name}.png", table)
