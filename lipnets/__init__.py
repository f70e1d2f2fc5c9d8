"""Neural networks whose robustness is proved."""

import lazy_loader

from lipnets import forking  # noqa: F401  (it must be there before any fork)

# The names of __init__.pyi, each imported on first use: `lipnets.models` loads no Orbax, TFDS or Matplotlib.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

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
    "pretrained",
    "report",
]
