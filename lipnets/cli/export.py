"""Write a model as one portable file, without optimiser state or pickle, or as ONNX with its certificates."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lipnets.cli import flags
from lipnets.errors import UserError
from lipnets.io import ownership

NPZ, ONNX = ".npz", ".onnx"


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)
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

    if args.verifier and (folder := out.with_name(f"{out.stem}-properties")).exists() and not args.force:
        raise UserError(f"{folder} exists. Choose another --out, or add --force to replace its properties.")

    from lipnets import kinds

    request = flags.request(args, {})
    kind, stored = kinds.opened(run, request)
    if suffix == NPZ:
        save(stored.model, out, args.force)
        return 0
    with ownership.forced(args.force):
        contents = kind.export(stored, out, request)
    _announce(stored.model, out)
    print(contents)
    return 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = flags.Parser("export", __doc__, f"The suffix of FILE chooses the format: {NPZ} or {ONNX}.")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("run", nargs="?", type=Path, metavar="RUN", help=flags.MODEL_HELP)
    source.add_argument("--workdir", type=Path, metavar="RUN", help="the same, as a flag")
    add_output_flags(parser, "the run's name with .npz, in this folder")
    group = parser.add_argument_group("for a verifier such as Marabou (needs rho = 0)")
    group.add_argument(
        "--verifier", action="store_true", help="write ONNX that verifiers read, and VNN-LIB properties"
    )
    group.add_argument("--data", type=Path, metavar="PATH", help="their examples (default: the test split)")
    group.add_argument("--eps", help="their eps (default: what the model was trained for)")
    group.add_argument("--limit", type=int, metavar="N", help="how many, drawn at random (default: 100)")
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
