"""`Findings` as a Python user holds them."""

import dataclasses
import html
import os
from typing import Any

from lipnets.io.files import user_path
from lipnets.reports import page, writer
from lipnets.reports.findings import Findings
from lipnets.results import Columns, Result


@dataclasses.dataclass(frozen=True, repr=False)
class Report(Result):
    """What `lipnets.report` returns. `scores` is all of `report.json`, and `to_frame()` is `examples.csv`."""

    findings: Findings

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML page, which needs no other file."""
        page.write(user_path(path, "The report"), self.findings)

    def _scores(self) -> dict[str, Any]:
        return self.findings.report

    def _columns(self) -> Columns:
        return self.findings.examples or {}

    def __repr__(self) -> str:
        return writer.terminal(self.findings)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles stay out of the notebook."""
        content = html.escape(page.render(self.findings))
        return f'<iframe sandbox srcdoc="{content}" style="width: 100%; height: 40rem; border: 0"></iframe>'
