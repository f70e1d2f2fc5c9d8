"""The config fields of graphs."""

from typing import Any

DEFAULTS: dict[str, Any] = {
    "graph": {
        "rows": "diffused",
        "restart": 0.1,
        "keep": 128,
        "attributes": False,
        "largest_component": False,
        "edge_file": "",
        "label_file": "",
        "feature_file": "",
        "anchor_file": "",
        "edge_columns": "",
        "label_columns": "",
        "feature_columns": "",
        "anchor_columns": "",
        "missing_labels": "auto",
        "header": "auto",
        "label_check": True,
        "earlier_rules": False,
        "split_file": "",
        "attack": "none",
        "attack_rate": 0.1,
        "attacked_file": "",
        "poison": False,
        "inductive": False,
        "teacher": True,
        "negatives": 5,
        "clusters": 0,
        "folds": 10,
        "offset": False,
        "margin": 0.0,
    },
    "ernn": {
        "constraint": "2",
        "slopes": "1.5",
        "error_budget": 0.0,
        "terms": 5,
        "alpha": 0.0,
        "shift": 0.0,
        "outputs": 64,
        "sharpness": 20.0,
        "own_vote": 6.5,
    },
}

# Runs of the formats 1 and 2 guessed at doubtful files, and split without regard to copies and rare classes.
EARLIER: dict[str, Any] = {"graph.earlier_rules": True}

RULES = {
    "at least 0": "graph.clusters ernn.error_budget ernn.own_vote ernn.shift graph.margin",
    "at least 1": "graph.keep graph.negatives ernn.terms ernn.outputs",
    "at least 2": "graph.folds",
    "at most 1,000,000,000": "graph.negatives ernn.outputs",
    "above 0": "ernn.sharpness",
    "in (0, 1)": "graph.restart",
    "in [0, 1]": "graph.attack_rate ernn.alpha",
}

# How a graph's files are read. A run's fingerprint tells whether a change of these matters.
FILES = ("edge_file", "label_file", "feature_file", "anchor_file")
READING = tuple(
    f"graph.{name}"
    for name in DEFAULTS["graph"]
    if name.endswith("_columns")
    or name in (*FILES, "missing_labels", "header", "label_check", "earlier_rules")
)
