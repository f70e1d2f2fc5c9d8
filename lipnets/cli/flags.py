"""Flag parsing that the commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from lipnets.errors import UserError
from lipnets.io.files import user_path

if TYPE_CHECKING:
    from lipnets.runs.kind import Request

MODEL_HELP = "a run folder, a model file, or a pretrained model: mnist, mnist_eps03, cifar10 or cifar10_eps2"


class Parser(argparse.ArgumentParser):
    """Reports a bad flag like any other mistake."""

    def __init__(self, command: str, description: str | None, epilog: str | None = None) -> None:
        super().__init__(f"lipnets {command}", description=description, epilog=epilog, allow_abbrev=False)
        self.register("type", Path, _path)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _path(text: str) -> Path:
    """What every flag with `type=Path` goes through."""
    try:
        return user_path(text, "it")
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out each `--config.FIELD=VALUE` or `--config.FIELD VALUE`, wherever it stands."""
    rest, overrides, words = [], {}, iter(argv)
    for word in words:
        if not word.startswith("--config."):
            rest.append(word)
            continue
        field, equals, value = word.removeprefix("--config.").partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise UserError(f"{word} needs a value: write {word}=VALUE.")
        overrides[field] = value
    return rest, overrides


def request(args: argparse.Namespace, fields: dict[str, str]) -> "Request":
    """Of those flags that a command has, the ones that were given."""
    from lipnets.runs.kind import Request  # after parsing, so that help is instant

    return Request(
        **{k: v for k, v in vars(args).items() if k in vars(Request()) and v is not None}, fields=fields
    )
