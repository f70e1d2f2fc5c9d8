"""Write a run's model as one portable file, without optimiser state or pickle."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lipnets.cli import flags
from lipnets.errors import UserError


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser("export", __doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("run", nargs="?", type=Path, metavar="RUN", help="a run folder")
    source.add_argument("--workdir", type=Path, metavar="RUN", help="the same, as a flag")
    add_output_flags(parser, "the run's name with .npz, in this folder")
    args = parser.parse_args(argv)
    run = args.run or args.workdir
    out = output_file(args.out or Path(f"{Path(os.path.realpath(run)).name}.npz"), args.force)

    from lipnets.evaluation.stored_run import Subject

    save(Subject.load(run).classifier, out)
    return 0


def add_output_flags(parser: flags.Parser, default: str) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help=f"(default: {default})")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def output_file(path: Path, force: bool) -> Path:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file with --out, such as {path / 'exported.npz'}.")
    if path.exists() and not force:
        raise UserError(f"{path} exists. Choose another --out, or add --force to replace it.")
    return path


def save(classifier: Any, out: Path) -> None:
    classifier.save(out)
    print(f"Wrote {out} ({out.stat().st_size / 1e6:,.2f} MB): {classifier!r}")
