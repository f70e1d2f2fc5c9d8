"""ONNX files: one for services, with a proved radius, and one for verifiers. See docs/deploy.md."""

import importlib

from lipnets.errors import UserError

try:
    for _package in ("onnx", "onnxruntime"):
        importlib.import_module(_package)
except ImportError as error:
    raise UserError(
        f"ONNX export needs onnx and onnxruntime ({error}). Install them: pip install '.[onnx]'"
    ) from None
