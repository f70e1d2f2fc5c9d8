"""Classify images, folders, arrays or a table. Writes CSV: each example's class, probability and radius."""

import argparse
import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from lipnets import files, ownership
from lipnets.cli import flags
from lipnets.errors import UserError

if TYPE_CHECKING:
    from lipnets.evaluation.stored_run import Subject

log = logging.getLogger(__name__)

SOME_UNREAD = 1


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        "predict", __doc__, "Exit code 1 means that some inputs could not be read; their rows say why."
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help="a run folder or a model file")
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="an image, a folder, an .npy, an .npz or a table"
    )
    parser.add_argument(
        "--eps", help="such as 0.1, 8/255 or weight=50,age=1 (default: what the model was trained for)"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="(default: standard output)")
    parser.add_argument("--force", action="store_true", help="replace FILE even if predict did not write it")
    rest, overrides = flags.split_overrides(argv)
    args = parser.parse_intermixed_args(rest)

    from lipnets.classifier import Classifier
    from lipnets.data import streaming
    from lipnets.evaluation import predictions
    from lipnets.evaluation.stored_run import Subject
    from lipnets.reports import tables

    out = None if args.out == Path("-") else args.out
    subject = Subject.load(args.model)
    model = subject.classifier
    flags.check_table_fields(overrides, subject)
    if subject.is_table:
        return _predict_table(subject, args, overrides, out)
    if not isinstance(model, Classifier):
        raise UserError(
            f"{args.model} is a model of graphs. For its nodes, use `lipnets certify --data PATH`."
        )
    eps = None if args.eps is None and "eps" not in subject.settings else subject.eps(args.eps)
    model.prover.resolve("auto")  # before any row, this warns of users' own layers
    if out:
        _check_replaceable(out, ",".join(predictions.COLUMNS), [args.model, *args.paths], args.force)
    examples = streaming.items(args.paths, model.inputs, [out] if out else [])
    with ownership.forced(args.force), _opened(out) as file:
        counts = predictions.write(file, model, streaming.batches(examples, model.inputs), eps)
    verdict = (
        "The model records no eps: give --eps to fill the column certified"
        if eps is None
        else f"Certified at eps {tables.eps_text(eps)}: {counts['certified']:,}"
    )
    log.info("Classified: %s. %s.", f"{counts['classified']:,}", verdict)
    if counts["unprovable"]:
        log.info("%s", tables.unprovable_note(counts["unprovable"]))
    return _exit_code(counts)


def _predict_table(
    subject: "Subject", args: argparse.Namespace, overrides: dict[str, str], out: Path | None
) -> int:
    from lipnets import config as configs
    from lipnets.estimators import predict_command, table_task

    model, settings = subject.classifier, configs.flatten(configs.override(subject.config(None), overrides))
    eps, header = table_task.asked_tolerances(model, args.eps), predict_command.header(model)
    if out:
        _check_replaceable(out, ",".join(header), [args.model, *args.paths], args.force)
    with ownership.forced(args.force), _opened(out) as file:
        counts = predict_command.write(file, model, args.paths, eps, settings)
    verdict = f" Certified within the tolerances: {counts['certified']:,}." if "certified" in header else ""
    log.info("Predicted: %s.%s", f"{counts['classified']:,}", verdict)
    return _exit_code(counts)


def _exit_code(counts: Mapping[str, int]) -> int:
    if counts["unread"]:
        log.error("Not read: %s. The column error says why.", f"{counts['unread']:,}")
    return 0 if not counts["unread"] else SOME_UNREAD


def _check_replaceable(out: Path, header: str, inputs: Sequence[Path], force: bool) -> None:
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file with --out, such as {out / 'predictions.csv'}.")
    if not out.is_file():
        return
    if any(os.path.exists(path) and out.samefile(path) for path in inputs):
        raise UserError(f"{out} is also an input. Choose another --out.")
    with ownership.forced(force):
        ownership.check(out, header=header.encode())


@contextlib.contextmanager
def _opened(out: Path | None) -> Iterator[IO[str]]:
    """A file appears only once it is whole."""
    if out is None:
        yield sys.stdout
    elif out.exists() and not out.is_file():  # a pipe or a device, which must not be replaced
        with out.open("w", encoding="utf-8", newline="") as file:
            yield file
    else:
        with files.writing(out):
            out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            yield file
