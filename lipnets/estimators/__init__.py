"""Certified models of tables, as scikit-learn estimators. See docs/tables.md."""

from lipnets.errors import UserError

try:
    import pandas  # noqa: F401
    import pyarrow  # noqa: F401
    import sklearn  # noqa: F401
except ImportError as error:
    raise UserError(
        f"Tables need pandas, pyarrow and scikit-learn ({error}). Install them: pip install '.[tables]'"
    ) from None

from lipnets.estimators import examination  # noqa: F401  # it registers the estimators for plot and report
from lipnets.estimators.base import certified_score
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.estimators.explanation import Explanation
from lipnets.estimators.regressor import CertifiedRegressor
from lipnets.estimators.row_results import RowAttacks, RowCertificates, RowIntervals

__all__ = [
    "CertifiedClassifier",
    "CertifiedRegressor",
    "Explanation",
    "RowAttacks",
    "RowCertificates",
    "RowIntervals",
    "certified_score",
]
