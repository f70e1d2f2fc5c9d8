"""The folder that `certify` writes its reports in."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lipnets import ownership
from lipnets.errors import UserError
from lipnets.evaluation import images
from lipnets.runs import folder


@contextlib.contextmanager
def reports_folder(chosen: Path | None, source: Path, mark: str) -> Iterator[Path]:
    """A writable folder, found before the work starts. If the work fails, no empty one is left."""
    new = chosen is None or not chosen.exists()
    try:
        if chosen is None:
            name = f"certify-{mark}"
            out = _new_folder(source / name if source.is_dir() else source.with_name(f"{source.stem}-{name}"))
        else:
            out = chosen
            _check_reusable(out)
            out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        place = chosen or (source if source.is_dir() else source.parent)
        raise UserError(f"Cannot write in {place}: {error.strerror}. Choose a folder with --out.") from None
    try:
        yield out
    finally:
        if new and not any(out.iterdir()):
            out.rmdir()


def _new_folder(stem: Path) -> Path:
    numbered = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(2))
    for out in itertools.chain([stem], numbered):
        with contextlib.suppress(FileExistsError):
            out.mkdir()
            break
    return out


def _check_reusable(out: Path) -> None:
    """Only an earlier certification's reports may be replaced."""
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file. Choose a folder.")
    if (out / folder.CONFIG).exists() and any(
        (out / name).exists() for name in (folder.MODEL, folder.METRICS)
    ):
        raise UserError(f"{out} is a run folder, whose {folder.REPORT} is its own. Choose another --out.")
    if (out / images.BROKEN).exists():
        raise UserError(f"{out} holds the evidence of a failed audit. Choose another --out.")
    for name, kind in (folder.REPORT, "record"), (images.EXAMPLES, "examples"), (images.PAGE, "page"):
        ownership.check(out / name, kind)
