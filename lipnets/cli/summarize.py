"""Compare finished runs: best, median and spread over the seeds of each config."""

from collections.abc import Sequence
from pathlib import Path

from lipnets.cli import flags
from lipnets.errors import UserError
from lipnets.io import files

TABLE, PLOT = "summary.csv", "summary.png"


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser("summarize", __doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run folders, or a folder of them")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"for {TABLE} and {PLOT} (default: beside the runs)"
    )
    args = parser.parse_intermixed_args(argv)

    from lipnets.reports import summary, text
    from lipnets.runs import compare

    # `runs/*` also matches what the last summary wrote.
    found = compare.collect([path for path in args.runs if path.name not in (TABLE, PLOT)])
    print(summary.terminal(found))
    first_run = next(run for scores in found[0].scores.values() for run in scores)
    out = args.out or Path(first_run).resolve().parent
    try:
        out.mkdir(parents=True, exist_ok=True)
        with files.replacing_set(out) as scratch:
            summary.write_csv(scratch / TABLE, found)
            summary.write_plot(scratch / PLOT, found)
    except OSError as error:
        raise UserError(f"Cannot write in {out}: {error.strerror}. Choose a folder with --out.") from None
    print(text.visible(f"Wrote {TABLE} and {PLOT} in {out}"))
    return 0
