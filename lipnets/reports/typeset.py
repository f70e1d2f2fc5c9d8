"""A table of results as Markdown, CSV and LaTeX."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from lipnets.io import files, ownership
from lipnets.reports import text

SUFFIXES = (".md", ".csv", ".tex")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "[": "{[}",
    "]": "{]}",
}


@dataclasses.dataclass(frozen=True)
class Table:
    """A cell of None is empty. `caveat` must not be missed: it leads, and a CSV file has it on each row."""

    title: str
    header: list[str]
    rows: list[list[Any]]
    note: str
    caveat: str = ""

    def cells(self) -> list[list[str]]:
        return [self.header, *([_text(value) for value in row] for row in self.rows)]

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in self.cells())
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        caveat = self.caveat and f"**{_markdown(self.caveat)}**"
        return "\n\n".join(
            filter(None, [f"# {self.title}", caveat, grid, self.note, f"<!-- {ownership.MARK} -->\n"])
        )

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in self.cells())
        columns = "".join("l" if isinstance(value, str) else "r" for value in self.rows[0])
        caption = " ".join(map(_latex, filter(None, [f"{self.title}.", self.caveat, self.note])))
        lines = [
            f"% {ownership.MARK} It needs booktabs and graphicx.",
            r"\begin{table}",
            rf"\caption{{{caption}}}",
        ]
        lines += [r"\resizebox{\linewidth}{!}{%", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header]
        return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])

    def write(self, stem: Path) -> None:
        files.write_text(stem.with_suffix(".md"), self.markdown())
        files.write_text(stem.with_suffix(".tex"), self.latex())
        rows = (
            [round(v, 4) if isinstance(v, float) else v for v in (*row, self.caveat)] for row in self.rows
        )
        text.write_csv(stem.with_suffix(".csv"), [*self.header, "Caveat"], rows)


def _text(value: Any) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.2f}"
    return "-" if value is None else value


def _markdown(words: str) -> str:
    return re.sub(r"[\\`*_|<>&]", r"\\\g<0>", text.visible(words))


def _latex(words: str) -> str:
    return re.sub(
        r"[\\~^\[\]&%$#_{}]", lambda found: _LATEX.get(found[0], "\\" + found[0]), text.visible(words)
    )
