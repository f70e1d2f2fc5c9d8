"""Neural networks whose robustness is proved."""

import importlib
from typing import TYPE_CHECKING, Any

from lipnets import forking  # noqa: F401  (it must be there before any fork)

if TYPE_CHECKING:
    from lipnets.attacks.lipschitz import estimate_lipschitz
    from lipnets.classifier import Classifier
    from lipnets.classifier.ensemble import ensemble
    from lipnets.errors import UserError
    from lipnets.inputs import InputSpec
    from lipnets.reports.plots import plot
    from lipnets.runs.compress import compress
    from lipnets.runs.fit import fit
    from lipnets.runs.fit_graph import fit_graph
    from lipnets.runs.fit_graph_set import fit_graph_set
    from lipnets.runs.folder import load

# Imported on first use, so that `lipnets.models` loads no Orbax, TFDS or plotting library.
_HOMES = {
    "Classifier": "lipnets.classifier",
    "InputSpec": "lipnets.inputs",
    "UserError": "lipnets.errors",
    "compress": "lipnets.runs.compress",
    "ensemble": "lipnets.classifier.ensemble",
    "estimate_lipschitz": "lipnets.attacks.lipschitz",
    "fit": "lipnets.runs.fit",
    "fit_graph": "lipnets.runs.fit_graph",
    "fit_graph_set": "lipnets.runs.fit_graph_set",
    "load": "lipnets.runs.folder",
    "plot": "lipnets.reports.plots",
}
_PACKAGES = (
    "classifier",
    "config",
    "constructions",
    "data",
    "graphs",
    "layers",
    "models",
    "neuron",
    "ops",
    "testing",
    "training",
    "estimators",
)

__all__ = [
    "Classifier",
    "InputSpec",
    "UserError",
    "compress",
    "ensemble",
    "estimate_lipschitz",
    "fit",
    "fit_graph",
    "fit_graph_set",
    "load",
    "plot",
]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"lipnets.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'lipnets' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_PACKAGES])
