"""Flag parsing that the commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from lipnets.errors import UserError
from lipnets.files import user_path

# How a new file is read, which may differ from how a table's model was trained.
TABLE_FIELDS = tuple(
    f"table.{name}" for name in ("target", "separator", "decimal", "encoding", "skip_rows", "missing_values")
)
GRAPH_FIELDS = tuple(
    f"graph.{name}"
    for name in (
        *("edge_columns", "label_columns", "feature_columns", "anchor_columns"),
        *("missing_labels", "header", "label_check"),
    )
)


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


def check_table_fields(overrides: dict[str, str], subject: Any) -> None:
    for field in overrides:
        if not subject.is_table:
            raise UserError(f"--config.{field} is for a table's model, and {subject.source} is none.")
        if field not in TABLE_FIELDS:
            raise UserError(
                f"Of a trained model's config, {field} cannot change. These can: {', '.join(TABLE_FIELDS)}."
            )
