"""The parts of training, for a loop of your own: the recipe, its losses and schedules, and calibration."""

from lipnets.training.calibration import calibrate
from lipnets.training.losses import cross_entropy, hinge, interval_hinge, margin, soft_hinge
from lipnets.training.recipe import Recipe
from lipnets.training.schedules import exponent, mixing, ramp, warmup

__all__ = [
    "Recipe",
    "calibrate",
    "cross_entropy",
    "exponent",
    "hinge",
    "interval_hinge",
    "margin",
    "mixing",
    "ramp",
    "soft_hinge",
    "warmup",
]
