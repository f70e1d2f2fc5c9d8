"""Write a model as one portable file, without optimiser state or pickle, or as ONNX with its certificates."""

import argparse
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lipnets import files, ownership
from lipnets.cli import flags
from lipnets.errors import UserError

if TYPE_CHECKING:
    from lipnets.evaluation.stored_run import Subject

log = logging.getLogger(__name__)

NPZ, ONNX = ".npz", ".onnx"
PROPERTIES, INSTANCES, TIMEOUT_SECONDS = 100, "instances.csv", 300


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)
    with ownership.forced(args.force):
        return _export(args)


def _export(args: argparse.Namespace) -> int:
    run = args.run or args.workdir
    name = Path(os.path.realpath(run)).name
    default = name.removesuffix(NPZ) + ONNX if args.verifier else name + NPZ
    out = output_file(args.out or Path(default), args.force)
    suffix = out.suffix.lower() or NPZ
    if suffix not in ((ONNX,) if args.verifier else (NPZ, ONNX)):
        raise UserError(
            f"The suffix of --out chooses the format, and that of {out.name} does not fit. "
            f"Use {NPZ} for lipnets, or {ONNX} for ONNX Runtime and for --verifier."
        )

    from lipnets.evaluation.stored_run import Subject

    subject = Subject.load(run)
    if suffix == NPZ:
        save(subject.classifier, out, args.force)
    elif not hasattr(subject.classifier, "export_onnx"):
        raise UserError(f"{run} is a model of graphs, which has no ONNX form. Export it as {NPZ}.")
    elif args.verifier and subject.is_table:
        raise UserError(f"{run} is a table's model, which has no form for verifiers. Leave out --verifier.")
    elif args.verifier:
        _for_verifier(subject, out, args)
    else:
        subject.classifier.export_onnx(out)
        _announce(subject.classifier, out)
        regresses = hasattr(subject.classifier, "predict_interval")
        outputs = "prediction, lower and upper" if regresses else "logits and radius"
        print(f"Checked under ONNX Runtime. Input: x. Outputs: {outputs}.")
    return 0


def _for_verifier(subject: "Subject", out: Path, args: argparse.Namespace) -> None:
    from lipnets.classifier import vnnlib
    from lipnets.classifier.validation import Indices

    folder = out.with_name(f"{out.stem}-properties")
    if folder.exists() and not (args.force and folder.is_dir()):
        raise UserError(f"{folder} exists. Choose another --out, or add --force to replace its properties.")
    try:
        eps = subject.eps(args.eps)
        split, rows, _ = subject.to_score(args.data, "test", None, args.limit or PROPERTIES)
    except UserError as error:
        if args.data or args.eps or args.limit:
            raise
        log.warning("warning: No properties are written. %s", error)
        split = None
    subject.classifier.export_onnx(out, verifier=True)
    _announce(subject.classifier, out)
    if split is None:
        return
    from lipnets.reports import tables

    names = [f"example {row}" if split.names is None else split.names[row] for row in rows]
    folder.mkdir(exist_ok=True)
    stale = [path.name for path in folder.glob("*.vnnlib") if path.stem.isdigit()]
    with files.replacing_set(folder, [*stale, INSTANCES]) as scratch:
        paths = vnnlib.write(
            subject.classifier, scratch, split.images[rows], Indices(split.labels[rows]), eps, names
        )
        with (scratch / INSTANCES).open("w", encoding="utf-8", newline="") as file:
            tables.write_rows(file, [(f"../{out.name}", path.name, TIMEOUT_SECONDS) for path in paths])
    print(
        f"Wrote VNN-LIB 1.0 properties at eps {tables.eps_text(eps)} for {len(paths):,} of {len(split):,} "
        f"examples in {folder}. A verifier's unsat confirms that one is robust."
    )


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = flags.Parser("export", __doc__, f"The suffix of FILE chooses the format: {NPZ} or {ONNX}.")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("run", nargs="?", type=Path, metavar="RUN", help="a run folder or a model file")
    source.add_argument("--workdir", type=Path, metavar="RUN", help="the same, as a flag")
    add_output_flags(parser, "the run's name with .npz, in this folder")
    group = parser.add_argument_group("for a verifier such as Marabou (needs rho = 0)")
    group.add_argument(
        "--verifier", action="store_true", help="write ONNX that verifiers read, and VNN-LIB properties"
    )
    group.add_argument("--data", type=Path, metavar="PATH", help="their examples (default: the test split)")
    group.add_argument("--eps", help="their eps (default: what the model was trained for)")
    group.add_argument(
        "--limit", type=int, metavar="N", help=f"how many, drawn at random (default: {PROPERTIES})"
    )
    args = parser.parse_args(argv)
    for name in ("data", "eps", "limit"):
        if vars(args)[name] is not None and not args.verifier:
            parser.error(f"--{name} is about a verifier's properties, so it needs --verifier")
    if args.limit is not None and args.limit < 1:
        parser.error(f"--limit must be at least 1; got {args.limit}")
    return args


def add_output_flags(parser: flags.Parser, default: str) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help=f"(default: {default})")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def output_file(path: Path, force: bool) -> Path:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file with --out, such as {path / 'exported.npz'}.")
    if path.exists() and not force:
        raise UserError(f"{path} exists. Choose another --out, or add --force to replace it.")
    return path


def save(classifier: Any, out: Path, force: bool) -> None:
    with ownership.forced(force):
        (classifier.export_onnx if out.suffix.lower() == ONNX else classifier.save)(out)
    _announce(classifier, out)


def _announce(classifier: Any, out: Path) -> None:
    print(f"Wrote {out} ({out.stat().st_size / 1e6:,.2f} MB): {classifier!r}")
