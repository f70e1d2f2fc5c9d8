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
        "categorical": "",
        "missing": "exact",
        "family": "auto",
        "effort": 1.0,
        "width_penalty": 0.05,
        "drop": "",
        "keep": "",
        "separator": "",
        "decimal": ".",
        "encoding": "utf-8",
        "skip_rows": 0,
        "missing_values": "?,NA,N/A,n/a,#N/A,NaN,nan,NULL,null",
    },
}

EARLIER: dict[str, Any] = {}

RULES = {
    "at least 0": "table.skip_rows",
}

# How a new file is read, which may differ from how a table's model was trained.
READING = tuple(
    f"table.{name}" for name in ("target", "separator", "decimal", "encoding", "skip_rows", "missing_values")
)
