"""The config fields of tables."""

from typing import Any

DEFAULTS: dict[str, Any] = {
    "table": {
        "target": "",
        "kind": "auto",
        "eps": "",
        "range": "",
        "monotonic": "",
        "positive_class": "",
        "threshold": 0.0,
        "recall": 0.0,
        "categorical": "",
        "missing": "exact",
        "family": "auto",
        "effort": 1.0,
        "width_penalty": 0.05,
        "drop": "",
        "keep": "",
        "id": "",
        "separator": "auto",
        "decimal": "auto",
        "encoding": "auto",
        "header": "auto",
        "skip_rows": 0,
        "missing_values": "?,NA,N/A,n/a,#N/A,NaN,nan,NULL,null",
    },
}

# Runs of the formats 1 and 2 found nothing out about a file. The empty separator goes by the file's suffix.
EARLIER: dict[str, Any] = {
    "table.separator": "",
    "table.decimal": ".",
    "table.encoding": "utf-8",
    "table.header": "true",
}

RULES = {
    "at least 0": "table.skip_rows",
}

# How a new file is read, which may differ from how a table's model was trained.
READING = tuple(
    f"table.{name}"
    for name in ("target", "id", "separator", "decimal", "encoding", "header", "skip_rows", "missing_values")
)
