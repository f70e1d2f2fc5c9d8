"""What is proved about a model. docs/architecture.md gives the argument."""

from lipnets.certification.prover import Certificates
from lipnets.certification.prover import Prover as Prover
from lipnets.certification.radius import radius as radius

__all__ = ["Certificates"]
