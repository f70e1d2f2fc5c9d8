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

from lipnets.estimators.base import certified_score
from lipnets.estimators.classifier import CertifiedClassifier, RowCertificates
from lipnets.estimators.regressor import CertifiedRegressor

__all__ = ["CertifiedClassifier", "CertifiedRegressor", "RowCertificates", "certified_score"]
