"""Building, checking and writing ONNX graphs, which needs an extra."""

from lipnets.errors import UserError

try:
    import onnx  # noqa: F401
    import onnxruntime  # noqa: F401
except ImportError as error:
    raise UserError(
        f"ONNX export needs onnx and onnxruntime ({error}). Install them: pip install '.[onnx]'"
    ) from None
