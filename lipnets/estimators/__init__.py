"""Certified models of tables, as scikit-learn estimators. See docs/tables.md."""

import importlib

from lipnets.errors import UserError

try:
    for _package in ("pandas", "pyarrow", "sklearn"):
        importlib.import_module(_package)
except ImportError as error:
    raise UserError(
        f"Tables need pandas, pyarrow and scikit-learn ({error}). Install them: pip install '.[tables]'"
    ) from None

from lipnets.estimators.base import certified_score
from lipnets.estimators.classifier import CertifiedClassifier, RowCertificates
from lipnets.estimators.regressor import CertifiedRegressor

__all__ = ["CertifiedClassifier", "CertifiedRegressor", "RowCertificates", "certified_score"]
