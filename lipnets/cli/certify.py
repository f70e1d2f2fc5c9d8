"""Certify a trained model on every test image, or on new ones, and attack what is left open.

For a classifier of nodes or of whole graphs, count the edge flips that each prediction survives,
and search for flips that change it.
"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lipnets.cli import flags
from lipnets.errors import UserError

if TYPE_CHECKING:
    from lipnets.evaluation.stored_run import Subject

log = logging.getLogger(__name__)

BROKEN_CERTIFICATE = 3
IMAGE_ATTACKS, GRAPH_ATTACKS = ("pgd", "square", "all"), ("greedy", "rnd", "gc_rwcs", "nea", "gma", "rl_s2v")


def main(argv: Sequence[str]) -> int:
    args, moved_to = _parse(argv)

    from lipnets.attacks.suite import Plan
    from lipnets.evaluation import images, out_folder
    from lipnets.evaluation.stored_run import Subject
    from lipnets.graphs.graph_model import GraphModel
    from lipnets.graphs.vote_model import VoteModel
    from lipnets.reports import tables

    given = {
        name: vars(args)[name] for name in ("restarts", "queries", "seed") if vars(args)[name] is not None
    }
    if given and args.attack == "none":
        raise UserError(f"--{next(iter(given))} sets up an attack. Add --attack pgd, square or all.")
    plan = Plan(args.attack, **given) if args.attack in IMAGE_ATTACKS else None
    subject = Subject.load(args.run or args.workdir or args.model)
    flags.check_table_fields(args.table, subject)
    if isinstance(subject.classifier, GraphModel | VoteModel):
        return _certify_graph(subject, args, moved_to)
    if args.reading:
        raise UserError(
            f"--config.{min(args.reading)} is for models of graphs, and {subject.source} is none."
        )
    if args.flips is not None or args.attack in GRAPH_ATTACKS:
        wrong = "--flips" if args.flips is not None else f"--attack {args.attack}"
        raise UserError(f"{wrong} is for models of graphs, and {subject.source} is none.")
    if subject.is_table:
        from lipnets.estimators import certify_command

        overrides = args.table | ({"data.dir": moved_to} if moved_to else {})
        return _audited(certify_command.run(subject, args, plan, overrides))
    classifier, eps = subject.classifier, subject.eps(args.eps)
    method = classifier.prover.resolve(args.method)
    if args.method == "crown" and method != "crown":
        log.info("This model has no tanh head for crown to relax, so the method is %s.", method)
    split, rows, facts = subject.to_score(args.data, args.split or "test", moved_to, args.limit)

    request = images.Request(eps, method, plan, args.audit, not args.no_radii)
    with out_folder.reports_folder(
        args.out, subject.source, f"eps{tables.eps_text(eps)}".replace("/", "_")
    ) as out:
        facts = {"model": str(subject.source), **facts}
        report, findings = images.examine(classifier, split, request, out, facts, rows)
    print(tables.terminal(report, findings))
    print(tables.visible(f"Wrote report.json, {images.EXAMPLES} and {images.PAGE} in {out}"))
    return _audited(report.get("broken_certificates", []), out / images.BROKEN)


def _certify_graph(subject: "Subject", args: argparse.Namespace, moved_to: str | None) -> int:
    from lipnets.evaluation import graph_scores, graph_sets, nodes, out_folder
    from lipnets.inputs import parse_number
    from lipnets.reports import tables

    if args.method != "auto" or args.no_radii or args.restarts is not None or args.queries is not None:
        raise UserError("--method, --no-radii, --restarts and --queries are for images. Graphs need none.")
    request = nodes.Request(
        other=args.data,
        moved_to=moved_to,
        role=args.split or "test",
        limit=args.limit,
        flips=1 if args.flips is None else args.flips,
        eps=parse_number(args.eps or 0, "--eps"),
        attack=args.attack,
        seed=args.seed or 0,
        reading=args.reading,
    )
    task = subject.settings.get("task")
    examiner = graph_scores if task in graph_scores.TASKS else graph_sets if task == "graphs" else nodes
    with out_folder.reports_folder(args.out, subject.source, "flips") as out:
        report = examiner.examine(subject, request, out)
    print(examiner.terminal(report))
    examples = "" if examiner is graph_scores else f", {nodes.EXAMPLES}"
    print(tables.visible(f"Wrote report.json{examples} and {nodes.PAGE} in {out}"))
    return _audited(report.get("broken_certificates", []))


def _audited(broken: Sequence[int], evidence: Path | str = "report.json") -> int:
    if broken:
        log.error(
            "\nAUDIT FAILED: attacks broke %d of the certificates. This is a bug in lipnets or in the "
            "device's arithmetic: trust none of these results. Please report it, with the model and %s.",
            len(broken),
            evidence,
        )
    return BROKEN_CERTIFICATE if broken else 0


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, str | None]:
    parser = flags.Parser(
        "certify",
        __doc__,
        "If the run's data has moved, add --config.data.dir=PATH. Exit code 3 means a broken certificate.",
    )
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("run", nargs="?", type=Path, metavar="RUN", help="a run folder or a model file")
    model.add_argument("--workdir", type=Path, metavar="DIR", help="a run folder")
    model.add_argument("--model", type=Path, metavar="FILE", help="a file from lipnets export or import")
    parser.add_argument(
        "--eps", help="such as 0.1, 8/255 or weight=50,age=1 (default: what the model was trained for)"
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
        choices=("none", *IMAGE_ATTACKS, *GRAPH_ATTACKS),
        help="pgd and square take images and tables, all any model, and the rest graphs (default: none)",
    )
    attack.add_argument(
        "--audit", action="store_true", help="attack certified examples too (by default with all attacks)"
    )
    attack.add_argument("--restarts", type=int, metavar="N", help="PGD runs after the paper's (default: 3)")
    attack.add_argument("--queries", type=int, metavar="N", help="Square's budget (default: 1000)")
    attack.add_argument("--seed", type=int, metavar="N", help="of the attacks (default: 0)")
    rest, overrides = flags.split_overrides(argv)
    args = parser.parse_args(rest)
    moved_to = overrides.pop("data.dir", None)
    args.table = {field: overrides.pop(field) for field in flags.TABLE_FIELDS if field in overrides}
    args.reading = {field: overrides.pop(field) for field in flags.GRAPH_FIELDS if field in overrides}
    if overrides:
        parser.error(f"Of a trained model's config only data.dir can change, not {', '.join(overrides)}")
    if moved_to is not None and args.data:
        parser.error("Give either --data or --config.data.dir")
    if args.limit is not None and args.limit < 1:
        parser.error(f"--limit must be at least 1; got {args.limit}")
    for name in ("flips", "seed"):
        if (vars(args)[name] or 0) < 0:
            parser.error(f"--{name} must be at least 0; got {vars(args)[name]}")
    if args.audit and args.attack == "none":
        parser.error("--audit needs an attack, so it cannot go with --attack none")
    args.attack = args.attack or ("all" if args.audit else "none")
    return args, moved_to
