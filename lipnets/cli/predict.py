"""Classify images, arrays, a table or a graph. Writes CSV: each example's class, probability and radius."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from lipnets.cli import flags
from lipnets.errors import UserError
from lipnets.io import files, ownership

SOME_UNREAD = 1


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        "predict", __doc__, "Exit code 1 means that some inputs could not be read; their rows say why."
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="an image, a folder, an .npy, an .npz, a table or a graph",
    )
    parser.add_argument(
        "--eps", help="such as 0.1, 8/255 or weight=50,age=1 (default: what the model was trained for)"
    )
    parser.add_argument("--flips", type=int, metavar="K", help="for graphs: the edges changed (default: 1)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="(default: standard output)")
    parser.add_argument("--force", action="store_true", help="replace FILE even if predict did not write it")
    rest, overrides = flags.split_overrides(argv)
    args = parser.parse_intermixed_args(rest)
    if (args.flips or 0) < 0:
        parser.error(f"--flips must be at least 0; got {args.flips}")

    from lipnets import kinds
    from lipnets.reports import answers

    out, request = None if args.out == Path("-") else args.out, flags.request(args, overrides)
    kind, stored = kinds.opened(args.model, request)
    found = kind.predict(stored, args.paths, request, out)
    with ownership.forced(args.force):
        if out:
            _check_replaceable(out, ",".join(found.header), [args.model, *args.paths])
        with _opened(out) as file:
            unread = answers.write(file, found.header, found.batches, found.reach)
    return SOME_UNREAD if unread else 0


def _check_replaceable(out: Path, header: str, inputs: Sequence[Path]) -> None:
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file with --out, such as {out / 'predictions.csv'}.")
    if out.is_file():
        if any(os.path.exists(path) and out.samefile(path) for path in inputs):
            raise UserError(f"{out} is also an input. Choose another --out.")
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
