"""Certify a trained model on every test image, or on new ones, and attack what is left open.

For a classifier of nodes or of whole graphs, count the edge flips that each prediction survives,
and search for flips that change it.
"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from lipnets.cli import flags
from lipnets.errors import UserError

log = logging.getLogger(__name__)

BROKEN_CERTIFICATE = 3


def main(argv: Sequence[str]) -> int:
    args, fields = _parse(argv)

    from lipnets import kinds
    from lipnets.reports import text, writer
    from lipnets.runs import folder

    request = flags.request(args, fields)
    kind, stored = kinds.opened(args.run or args.workdir or args.model, request)
    if args.out and folder.is_run(args.out):
        raise UserError(
            f"{args.out} is a run folder, whose {folder.REPORT} is its own. Choose another --out."
        )
    writer.check_folder(args.out, stored.source)
    findings = kind.examine(stored, request)
    findings.scores = {"model": str(stored.source)} | findings.scores
    print(writer.terminal(findings))
    out = args.out or writer.new_folder(findings, stored.source)
    *names, last = writer.write(findings, out)
    print(text.visible(f"Wrote {', '.join(names)} and {last} in {out}"))
    if broken := findings.report.get("broken_certificates"):
        log.error(
            "\nAUDIT FAILED: attacks broke %d of the certificates. This is a bug in lipnets or in the "
            "device's arithmetic: trust none of these results. Please report it, with the model and %s.",
            len(broken),
            out / (writer.BROKEN if findings.counterexamples else writer.REPORT),
        )
    return BROKEN_CERTIFICATE if broken else 0


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    parser = flags.Parser(
        "certify",
        __doc__,
        "If the run's data has moved, add --config.data.dir=PATH. Exit code 3 means a broken certificate.",
    )
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("run", nargs="?", type=Path, metavar="RUN", help=flags.MODEL_HELP)
    model.add_argument("--workdir", type=Path, metavar="DIR", help="a run folder")
    model.add_argument("--model", type=Path, metavar="FILE", help="a file from lipnets export or import")
    parser.add_argument(
        "--eps", help="such as 0.1, 8/255 or weight=50,fare=5%% (default: what the model was trained for)"
    )
    parser.add_argument("--flips", type=int, metavar="K", help="for graphs: the edges changed (default: 1)")
    parser.add_argument(
        "--method",
        default="auto",
        choices=("auto", "margin", "interval", "crown"),
        help="(default: auto, the tightest that applies)",
    )
    examples = parser.add_mutually_exclusive_group()
    examples.add_argument(
        "--data",
        type=Path,
        metavar="PATH",
        help="new examples: an image, a folder, an .npz, a table or a graph",
    )
    examples.add_argument(
        "--split", choices=("test", "validation", "train"), help="of the model's own data (default: test)"
    )
    parser.add_argument("--limit", type=int, metavar="N", help="only N examples, drawn at random")
    parser.add_argument("--no-radii", action="store_true", help="skip the radii and the curve, to save time")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the reports (default: a new folder in the run)"
    )
    attack = parser.add_argument_group("attacks")
    attack.add_argument(
        "--attack",
        metavar="NAME",
        help="all, or one of the model's attacks, such as pgd, square or greedy (default: none)",
    )
    attack.add_argument(
        "--audit", action="store_true", help="attack certified examples too (by default with all attacks)"
    )
    attack.add_argument("--restarts", type=int, metavar="N", help="PGD runs after the paper's (default: 3)")
    attack.add_argument("--queries", type=int, metavar="N", help="Square's budget (default: 1000)")
    attack.add_argument("--seed", type=int, metavar="N", help="of the attacks (default: 0)")
    rest, overrides = flags.split_overrides(argv)
    args = parser.parse_args(rest)
    if "data.dir" in overrides and args.data:
        parser.error("Give either --data or --config.data.dir")
    if args.limit is not None and args.limit < 1:
        parser.error(f"--limit must be at least 1; got {args.limit}")
    for name in ("flips", "seed"):
        if (vars(args)[name] or 0) < 0:
            parser.error(f"--{name} must be at least 0; got {vars(args)[name]}")
    if args.audit and args.attack == "none":
        parser.error("--audit needs an attack, so it cannot go with --attack none")
    args.attack = args.attack or ("all" if args.audit else "none")
    for name in ("restarts", "queries", "seed"):
        if vars(args)[name] is not None and args.attack == "none":
            raise UserError(f"--{name} sets up an attack. Add --attack all, or name one.")
    return args, overrides
